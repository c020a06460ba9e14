"""The settings, divisions, queues and orders of several models, with no workers."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.analysis.parts import shares_of_time
from percore.capacity.stations import last_items
from percore.cases import together
from percore.cases.core_partitions import sensible_divisions
from percore.cases.machine import Machine
from percore.commands.tune.core_allocation import best_division
from percore.results.models import Part, TrialPart
from percore.settings import toml_file
from percore.settings.table import Settings
from percore.settings.words import words_for
from support import hosts, results
from support.cases import analysed, case_of_workers
from support.running import call, invoke

PAIR = [call("embeds"), call("reranks")]


def settings_of(**typed):
    return toml_file.parsed({"models": PAIR, "together": True, **typed}, Settings)


def cases_on(cpus, **typed):
    topology = hosts.machine(Path("host"), hosts.server(cpus, 1, cpus, smt=False))
    machine = Machine(topology, None, lambda source: source, lambda backend: True)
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


@given(st.lists(st.floats(0.1, 100), min_size=2, max_size=3), st.integers(3, 9))
def test_the_division_is_the_best_of_all(rates, cores):
    def served(counts):
        return min(count * rate for count, rate in zip(counts, rates, strict=True))

    every = [
        counts for counts in product(range(1, cores), repeat=len(rates)) if sum(counts) == cores
    ]
    assert served(best_division(rates, cores)) == max(map(served, every))


@given(st.integers(1, 200), st.integers(2, 5))
def test_sensible_divisions_are_few_and_use_every_core(cores, parts):
    divisions = sensible_divisions(cores, parts)
    assert bool(divisions) == (cores >= parts) and len(divisions) <= 8
    assert all(sum(counts) == cores and min(counts) >= 1 for counts in divisions)


def test_a_request_is_as_late_as_its_last_item():
    first = map(np.array, ([0, 1], [0, 50], [10, 10]))
    second = map(np.array, ([0, 0, 1, 1], [0, 8, 50, 53], [8, 8, 3, 3]))
    began, lengths = last_items(2, [tuple(first), tuple(second)])
    assert (began + lengths).tolist() == [16, 60]


def test_workers_of_different_parts_are_neither_compared_nor_averaged():
    case = case_of_workers([100, 50], solo=(100, 50))
    case.workers[1].part = 1
    case.parts = [Part(name=name, model=name, backend="b", layout="1x1", batch=1) for name in "ab"]
    for trial in case.trials:
        trial.throughput = 50
        trial.parts = [TrialPart(throughput=100), TrialPart(throughput=50)]
    [case] = analysed(case)
    assert (case.efficiency.mean, case.findings, case.solo_throughput) == (1, [], None)


def experiment(name, case):
    return case.model_copy(update={"id": name, "role": "experiment", "of": "a", "experiment": name})


def of_parts(**rates):
    """Make a case whose parts each give 100/s alone, and these rates together."""
    count = len(rates)
    case = case_of_workers(list(rates.values()), [100] * count, [1] * count, [0] * count, {})
    case.parts = [Part(model=n, name=n, backend="b", layout="1x1", batch=1) for n in rates]
    for worker in case.workers:
        worker.part = worker.index
    for trial in case.trials:
        trial.throughput = min(rates.values())
        trial.parts = [TrialPart(throughput=rate, alone_throughput=100) for rate in rates.values()]
        for worker in trial.workers:
            worker.usage["alone"] = worker.usage["solo"]
    return case


def test_pair_experiments_say_which_part_hurts_which_and_by_what():
    cases = analysed(
        of_parts(x=60, y=99, z=98),
        experiment("x beside y", of_parts(x=99, y=99)),
        experiment("x beside z", of_parts(x=61, z=99)),
        experiment("x beside compute", case_of_workers([97])),
        experiment("x beside memory traffic", case_of_workers([62])),
    )
    [finding] = cases[0].findings
    assert (finding.code, finding.loss) == ("memory_bound", pytest.approx(0.4))
    assert finding.message.startswith("x keeps 60% of its rate beside z:")


@pytest.mark.parametrize(
    ("cpu", "waiting", "code"),
    [(0.5, 0.5, "shared_cores"), (0.5, None, "shared_cores"), (0.01, 0, "serialized")],
)
def test_a_shared_cpu_is_not_blamed_for_time_spent_asleep(cpu, waiting, code):
    case = of_parts(x=50, y=50)
    case.workers[1].cpus = [0]
    for worker in (worker for trial in case.trials for worker in trial.workers):
        worker.usage["together"].cpu, worker.usage["together"].waiting = cpu, waiting
        worker.usage["alone"].cpu = 2 * cpu
    assert {
        finding.code for finding in analysed(case)[0].findings if "part" in finding.evidence
    } == {code}


def test_the_shares_of_a_shared_worker_are_those_of_the_calls_as_they_ran():
    [case] = analysed(of_parts(x=88, y=43))
    case.shares_workers = True
    case.parts[1].per_request, case.parts[1].batch = 6, 2
    for part in case.parts:
        part.latency_ms.mean = 10
    assert shares_of_time(case) == pytest.approx([0.25, 0.75])
    case.parts[0].latency_ms = None
    assert sum(shares_of_time(case)) == pytest.approx(1)


@pytest.mark.parametrize(("apart", "codes"), [(98, ["shared_hardware"]), (62, ["unexplained"])])
def test_pair_experiments_name_what_two_workers_share(apart, codes):
    near = experiment("2 on one physical core", case_of_workers([60, 60]))
    far = experiment("2 on separate physical cores", case_of_workers([apart, apart]))
    assert [
        finding.code for finding in analysed(case_of_workers([60, 60]), near, far)[0].findings
    ] == codes


def test_a_plan_sets_sharing_beside_separate_instances():
    parts = [
        Part(
            model=name,
            name=name,
            model_digest=name,
            per_request=count,
            backend="b",
            layout="1x1",
            batch=1,
        )
        for name, count in (("a", 1), ("b", 6))
    ]
    shared = results.case(100, model="a + b", model_digest="both", unit="requests/s", parts=parts)
    for trial in shared.trials:
        trial.parts = [TrialPart(throughput=100), TrialPart(throughput=600)]
    alone = [results.case(rate, model=m, model_digest=m) for m, rate in (("a", 400), ("b", 800))]
    for name, case in zip(("both", "a", "b"), (shared, *alone), strict=True):
        Path(f"{name}.json").write_text(results.result("c7i", case).model_dump_json())
    order = percore.plan("both.json", "a.json", "b.json", target=900, headroom=0, price="c7i=1")
    assert order.options[0].instances == 9
    assert [model_order.options[0].instances for model_order in order.separate] == [3, 7]
    shown = invoke("plan", "both.json", "a.json", "b.json", "--target=900", "--headroom=0").stdout
    assert "separate instances" in shown.lower()
    percore.report(["both.json", "a.json"], "all.md")
    assert "gives 100.0 requests/s" in (page := Path("all.md").read_text())
    assert "gives 400.0 items/s" in page and "1+6 a request" in page
