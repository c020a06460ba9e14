"""Searches, orders and gates on a language model's server whose costs are known."""

import json
import os
from pathlib import Path

import pytest

import percore
from percore.commands.deploy.copies import launcher
from percore.commands.tune.command import Tune
from percore.reports.document import Table
from support import token_server
from support.running import CPUS, invoke

LENGTHS = (16, 8)
WORK = {
    "api": "chat",
    "sizes": [f"prompt_tokens={LENGTHS[0]}", f"output_tokens={LENGTHS[1]}"],
    "layout": "1x1",
    "cores": f"cpu:{CPUS[0]}",
}
LOOSE = {"ttft": "1s", "tpot": "200ms", "attainment": "90%"}


def counting_starts(*flags):
    """Return a MODEL that adds a line to the file `starts` each time that it starts."""
    words = token_server.command(*flags).removeprefix("server:")
    return f"server:sh -c 'echo {{slots}} >> starts; exec \"$@\"' - {words}"


def starts():
    return sorted(map(int, Path("starts").read_text().split()))


@pytest.mark.long
def test_the_only_set_up_that_runs_is_started_once():
    model = counting_starts("--slots={slots}", "--most-slots=8", "--slot-ms=0", "--loading-s=1")
    result = percore.tune(
        model, **WORK, **LOOSE, option={"server.slots": [64, 4]}, budget=5, compile_budget=60,
        out="best.json",
    )  # fmt: skip
    assert result.pick.options == {"slots": "4"} and starts() == [4, 64]
    assert "is 1 copy of 1 thread, slots=4.\nIt " in Tune.describe(result)[-1].text
    assert result.search.compile_s > 1
    [trial, *_] = result.pick.trials
    assert 0 <= trial.started_at < trial.workers[0].loaded_at - 1
    table = next(block for block in Tune.describe(result) if isinstance(block, Table))
    standings = [row[1] for row in table.rows]
    assert standings == ["best", "out of memory"]
    [plot, _] = Tune.headlines(result)
    assert plot.legend[-1].segments[0][0][0] == 5  # A TPOT of 200 ms is five tokens a second.
    assert len(plot.legend[0].segments[0]) > 1

    [option] = percore.plan("best.json", **LOOSE, target=500, price=1, partial=True).options
    assert option.case_id == result.pick.id
    per_hour = 500 * LENGTHS[1] * 3600 / 1e6
    assert option.cost_per_million_tokens == pytest.approx(option.instances / per_hour)

    folder = percore.deploy("best.json").folder
    [copy] = json.loads(Path(folder, "deployment.json").read_text())["copies"]
    assert "--slots=4" in copy["command"]


@pytest.mark.slow
def test_a_search_with_time_for_one_start_says_so_in_the_order():
    model = counting_starts("--slots={slots}", "--loading-s=4")
    result = percore.tune(
        model, **WORK, **LOOSE, option={"server.slots": [1, 4]}, budget=20, compile_budget=7
    )
    assert starts() == [1] and result.search.limited_by == "compile_budget"
    [option] = percore.plan(result, **LOOSE, target=500, partial=True).options
    assert any("did not try 1 copy of 1 thread (slots=4)" in line for line in option.warnings)


@pytest.mark.slow
def test_many_slots_win_far_under_their_peak():
    costs, flags = (0.05, 15, 5), ["--prefill-ms=0.05", "--step-ms=15", "--slot-ms=5"]
    one, many = (
        token_server.true_limit(token_server.Costs(count, *costs), LENGTHS, 1, 0.055, 0.9)
        for count in (1, 32)
    )
    result = percore.tune(
        token_server.command("--slots={slots}", *flags), **WORK, ttft="1s", tpot="55ms",
        attainment="90%", option={"server.slots": [1, 32]}, budget=90,
    )  # fmt: skip
    assert result.pick.options == {"slots": "32"}
    assert 1.4 * one < many < 0.6 * result.pick.throughput.mean


@pytest.mark.slow
def test_load_with_a_tiny_budget_still_finds_a_limit():
    result = percore.load(token_server.command("--slot-ms=0"), **WORK, **LOOSE, budget=1)
    assert result.cases[0].capacity[0].predicted and result.measuring_s < 20


def test_a_search_needs_a_target():
    with pytest.raises(percore.UsageError, match="give a target, as in --ttft"):
        percore.tune(token_server.command(), **WORK)


@pytest.mark.slow
def test_load_starts_each_server_once_and_outside_its_budget():
    model = counting_starts("--slots={slots}", "--loading-s=12")
    result = percore.load(model, **WORK, **LOOSE, option={"server.slots": [1, 4]}, budget=30)
    assert starts() == [1, 4] and result.measuring_s < 36
    few, many = (case.capacity[0].predicted for case in result.cases)
    assert 0 < few < many


@pytest.mark.slow
def test_an_interrupted_search_does_not_start_a_screened_set_up_again():
    class Interrupting(percore.Progress):
        def detail(self, line):
            if line.startswith("screened 1 of"):
                raise KeyboardInterrupt

    model, option = counting_starts("--slots={slots}"), {"server.slots": [1, 4]}
    with pytest.raises(KeyboardInterrupt):
        percore.tune(
            model, **WORK, **LOOSE, option=option, budget=50, out="a.json", progress=Interrupting()
        )
    assert percore.tune(out="a.json", resume=True).pick.options == {"slots": "4"}
    assert starts() == [1, 4, 4]


@pytest.mark.slow
def test_embeddings_are_searched_and_priced_by_their_input():
    work = {**WORK, "api": "embeddings", "sizes": ["prompt_tokens=20"], "p90": "200ms"}
    model = token_server.command("--prefill-ms={ms}")
    result = percore.tune(model, **work, option={"server.ms": [2, 0.5]}, budget=120)
    assert result.pick.options == {"ms": "0.5"}
    [option] = percore.plan(result, p90="200ms", target=500, price=1, partial=True).options
    assert option.cost_per_million_tokens == pytest.approx(option.instances / (500 * 20 * 0.0036))


@pytest.mark.slow
@pytest.mark.parametrize("tpot_s, slots", [(0.033, 2), (0.3, 16)])
def test_the_best_number_of_slots_depends_on_the_tpot(tpot_s, slots):
    costs = {"prefill_ms": 0.05, "step_ms": 15, "slot_ms": 5}
    limits = {
        count: token_server.true_limit(token_server.Costs(count, **costs), LENGTHS, 1, tpot_s, 0.9)
        for count in (1, 2, 16)
    }
    assert max(limits, key=limits.get) == slots
    flags = [f"--{name.replace('_', '-')}={cost}" for name, cost in costs.items()]
    result = percore.tune(
        token_server.command("--slots={slots}", *flags), **WORK, ttft="1s", tpot=f"{tpot_s}s",
        attainment="90%", option={"server.slots": list(limits)}, budget=100, out="best.json",
    )  # fmt: skip
    assert result.pick.options == {"slots": str(slots)}
    [capacity] = result.pick.capacity
    assert capacity.predicted_low <= limits[slots] <= capacity.predicted_high


@pytest.mark.slow
def test_a_target_that_no_set_up_meets():
    model = token_server.command("--slots={slots}")
    result = percore.tune(model, **WORK, tpot="5ms", option={"server.slots": [1, 4]}, budget=40)
    assert not result.pick and Tune.exit_status(result) == 1
    assert "No set-up that was tried has 99% within TPOT 5 ms" in Tune.describe(result)[-1].text


@pytest.mark.slow
@pytest.mark.skipif(not launcher.find_proxy(), reason="HAProxy is not installed")
def test_a_server_goes_to_an_order_in_one_command():
    flags = [f"--{name}={value}" for name, value in LOOSE.items()]
    flags += [f"--sizes={lengths}" for lengths in WORK["sizes"]]
    said = invoke(
        "plan", token_server.command("--slots={slots}"), "--api=chat", *flags, "--layout=2x1",
        "--option=server.slots=1,4", "--target=1000", "--price=1", "--budget=80s", "--save=order",
        "--oversubscribe", "--partial",
    ).stdout  # fmt: skip
    assert "A million output tokens cost" in said and "slots=4" in said
    [served, direct] = percore.load_result("order/served.json").cases
    assert served.capacity[0].confirmed and served.tokens.output_tokens == LENGTHS[1]
    assert served.tokens.cached_share < 0.6 and direct.tokens.cached_share < 0.6
    assert "output tokens/s for one user" in Path("order/order.html").read_text()
    assert os.path.exists("order/served/server.py")


@pytest.mark.slow
def test_an_upgrade_that_slows_each_token_is_held_back():
    old, new = (token_server.command(f"--step-ms={step}") for step in (10, 14))
    comparison = percore.compare(old, new, **WORK, trials=3, duration=1)
    tpot = comparison.cases[0].token_times_ms["TPOT"]
    assert comparison.verdict == tpot.verdict == "worse"
    assert tpot.new - tpot.old == pytest.approx(4, abs=1)
