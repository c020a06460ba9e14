"""The settings of several models, and the divisions of the cores among them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.cases import together
from percore.cases.core_partitions import sensible_divisions
from percore.cases.machine import Machine
from percore.devices.inventory import Inventory
from percore.settings import toml_file
from percore.settings.table import Settings
from percore.settings.words import words_for
from support import graphs, hosts
from support.running import call

PAIR = [call("embeds"), call("reranks")]


def settings_of(**typed):
    return toml_file.parsed({"models": PAIR, "together": True, **typed}, Settings)


def cases_on(cpus, **typed):
    topology = hosts.machine(Path("host"), hosts.server(cpus, 1, cpus, smt=False))
    machine = Machine(topology, None)
    return together.expand(Settings(**settings_of(**typed)), machine)


def cpus_of(spec):
    return [[place.cpus for place in part.placement.places] for part in spec.parts]


def test_with_no_layout_the_divisions_and_the_shared_workers_are_tried():
    specs = cases_on(4)
    layouts = [[part.placement.layout for part in spec.parts] for spec in specs]
    assert layouts == [["2x1", "2x1"], ["1x1", "3x1"], ["3x1", "1x1"], ["4x1", "4x1"]]
    assert [spec.shares_workers for spec in specs] == [False, False, False, True]
    for first, second in map(cpus_of, specs[:3]):
        assert sorted(first + second) == [[0], [1], [2], [3]]


def test_a_model_that_is_left_on_cpus_keeps_its_backend_beside_one_on_neuron(machine):
    machine()
    topology = hosts.machine(Path("host"), hosts.server(4, 1, 4, smt=False))
    settings = Settings(**settings_of(models=[PAIR[0], graphs.relu()], cores="neuron+"))
    specs = together.expand(settings, Machine(topology, Inventory()))
    assert {spec.parts[1].backend.name for spec in specs} == {"onnxruntime"}


def test_joined_lists_go_in_step_and_the_others_multiply():
    specs = cases_on(4, layout="1x2+2x1", batch="1+8,2+16", streams="1,2")
    assert sorted(tuple((p.batch, p.streams) for p in spec.parts) for spec in specs) == [
        ((1, 1), (8, 1)),
        ((1, 2), (8, 2)),
        ((2, 1), (16, 1)),
        ((2, 2), (16, 2)),
    ]
    assert cpus_of(specs[0]) == [[[0, 1]], [[2], [3]]]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"cores": "cpu:0-1+cpu:1-2"}, "would share cpu:1; add --oversubscribe"),
        ({"models": PAIR[:1] * 2, "cores": "cpu:0+cpu:0"}, "embeds #1 and .*embeds #2 would share"),
        ({"models": None, "parts": [{"models": PAIR}, {"batch": 2}]}, "one model in each part"),
        ({"layout": "3x1+2x1"}, "needs 5 CPUs"),
        ({"batch": "1+2+3"}, "joins 3 values with"),
        ({"per_request": "1+0"}, "--per-request"),
        ({"together": False, "batch": "1+2"}, "add --together"),
        ({"layout": "4x1", "streams": "1+2"}, "need one streams setting"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cure(typed, message):
    with pytest.raises(percore.UsageError, match=message.replace("+", r"\+")):
        cases_on(4, **typed)


def test_the_settings_survive_being_written_as_a_command():
    typed = {"layout": "1x1+2x1,4x1", "batch": "1+8", "per_request": "1+20", "sizes": "+n=3:1,9:2"}
    _, *words = words_for(Settings, settings_of(**typed))
    flags = [word for word in words if word not in (*PAIR, "--together")]
    again = {}
    for name, value in zip(flags[::2], flags[1::2], strict=True):
        again.setdefault(name, []).append(value)
    again["--per-request"] = again["--per-request"][0]
    assert settings_of(**again) == settings_of(**typed)


@pytest.mark.parametrize(("for_all", "joined"), [({"per_request": 3}, "3+4"), ({}, "1+4")])
def test_a_command_gives_a_value_for_all_and_that_of_one_part_in_one_flag(for_all, joined):
    words = words_for(Settings, settings_of(parts=[{}, {"per_request": 4}], **for_all))
    assert words[3:] == ["--together", "--per-request", joined]


@given(st.integers(1, 200), st.integers(2, 5))
def test_sensible_divisions_are_few_and_use_every_core(cores, parts):
    divisions = sensible_divisions(cores, parts)
    assert bool(divisions) == (cores >= parts) and len(divisions) <= 8
    assert all(sum(counts) == cores and min(counts) >= 1 for counts in divisions)
