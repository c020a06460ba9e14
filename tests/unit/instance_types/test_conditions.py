"""Settings that change a figure keep cases apart, in `plan` and in `compare`."""

from dataclasses import dataclass

import pytest

import percore
from percore import registry
from percore.instance_types import conditions
from percore.results.models import Capacity
from percore.settings.load import LoadSettings
from percore.settings.table import Effect, switch
from support.results import case, result

# Whoever adds a setting to this list says that it cannot change a figure.
HARMLESS = """oversubscribe check skip_output recompile duration warmup trials margin budget quick
dry_run solo keep_samples seed timeout python instance_type ray node send node_timeout out resume
overwrite report p99 p95 p90 p50 rate same_model reference ready ttft tpot attainment
side_by_side"""


def loaded(rate, **settings):
    capacity = Capacity(target="p99 200 ms", rate=rate, confirmed=True, percentile=99, limit_ms=200)
    measured = result("t", case(1000, batch=8, capacity=[capacity]))
    return measured.model_copy(update={"kind": "load", "settings": settings})


def order(*results, **settings):
    [option] = percore.plan(*results, target=5000, p99="200ms", **settings).options
    return option


def test_results_with_another_max_wait_are_alternatives():
    option = order(loaded(500, max_wait=0.0), loaded(900, max_wait=0.02))
    assert (option.rate.mean, option.instances, option.machines) == (900, 7, 1)
    assert "max wait 20 ms" in option.setup
    assert "with the defaults and not --max-wait 20ms: result 1" in option.warnings[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"max_wait": 0.02},
        {"arrivals": "constant"},
        {"nvtx": True},
        {"random_weights": True},
        {"inputs": "real.npz"},
        {"value": {"speed": ["2"]}},
    ],
)
def test_a_setting_that_changes_a_figure_keeps_cases_apart(settings):
    usual, other = loaded(900), loaded(500, **settings)
    assert order(usual, other, same_model=True).rate.mean == 900
    with pytest.raises(
        percore.UsageError, match=f"no set-up is in both.* --{next(iter(settings))[:3]}"
    ):
        percore.compare(usual, other)
    assert len(percore.compare([usual, other], [usual, other]).cases) == 2


def test_sliced_timing_is_not_compared_with_sustained():
    with pytest.raises(percore.UsageError, match=r"sliced timing.*sustained timing"):
        percore.compare(result("t", case(100)), result("t", case(80, timing="sustained")))


def test_a_new_setting_keeps_cases_apart_unless_it_says_otherwise(monkeypatch):
    @dataclass(frozen=True)
    class Later(LoadSettings):
        turbo: bool = switch("Something new.")

    monkeypatch.setattr(conditions, "LoadSettings", Later)
    assert order(loaded(500), loaded(900, turbo=True)).rate.mean == 900
    table = LoadSettings.offered()
    harmless = {name for name in table if table[name].metadata["effect"] is Effect.NONE}
    assert harmless == set(HARMLESS.split())


@pytest.mark.parametrize("kind", ["run", "tune", "diagnose", "load", "deploy"])
def test_every_setting_that_changes_a_figure_is_among_the_conditions(kind):
    table = registry.measuring(kind).settings_type.offered()
    effects = (Effect.FIGURE, Effect.WORK)
    changing = {name for name in table if table[name].metadata["effect"] in effects}
    assert "inputs" in changing and changing <= set(LoadSettings.offered())


def test_what_changes_only_the_precision_or_the_folder_is_pooled():
    first = loaded(500, trials=3, budget=45.0, seed=0, arrivals="/a/trace.csv", max_wait=0.0)
    second = loaded(900, trials=9, budget=600.0, seed=1, arrivals="b/trace.csv")
    assert order(first, second).machines == 2
    assert len(percore.compare(first, second).cases) == 1
    peaks = loaded(500, max_wait=0.02), loaded(900, arrivals="constant")
    assert percore.plan(*peaks, target=1).options[0].machines == 2
