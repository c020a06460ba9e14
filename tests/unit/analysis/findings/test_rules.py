"""The rules, on made-up results: two workers that give 100/s each when alone."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import percore
from percore.results.figures import Histogram
from percore.results.models import ClientUse, RestGain, Result
from support.cases import analysed, case_of_workers, findings


def beside(kind, rate):
    return case_of_workers([rate], id=kind, role="experiment", of="a", experiment=f"beside {kind}")


QUOTA = {"cpu:0.busy": 0.5, "cpu:1.busy": 0.5, "cgroup.periods": 10, "cgroup.throttled_periods": 9}
HALF = {"cpu:0.busy": 0.5, "cpu:1.busy": 0.5}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (case_of_workers([94, 90]), []),
        (case_of_workers([80, 75], rounds=1), []),
        (case_of_workers([50, 50], cpu=(0.5, 0.5), sensors=HALF), [("serialized", 0.5)]),
        (case_of_workers([90, 10], cpu=(0.9, 0.1), sensors=HALF), [("serialized", 0.5)]),
        (case_of_workers([100, 50], solo=(100, 50)), [("straggler", 0.25)]),
        (case_of_workers([100, 100], fall=0.5), [("drift", 0.25)]),
        (
            case_of_workers([100, 50], solo=(100, 50), cpu=(1, 0.5), waiting=(0, 0.5)),
            [("foreign_load", 0.25)],
        ),
        (case_of_workers([50, 50], waiting=(1, 1)), [("oversubscribed", 0.5)]),
        (case_of_workers([100], cpu=(0.2,), waiting=(0.2,), sensors={"cpu:0.busy": 0.2}), []),
        (
            case_of_workers([50, 50], cpu=(0.5, 0.5), waiting=(0.5, 0.5), sensors=QUOTA),
            [("cpu_throttled", 0.5)],
        ),
        (case_of_workers([100, 100], fall=0.5, sensors={"cpu.heat_events": 3}), [("thermal", 0.5)]),
        (case_of_workers([60, 60]), [("unexplained", 0.4)]),
        (case_of_workers([60, 60], sensors={}), [("unexplained", 0.4)]),
    ],
)
def test_each_cause_is_named_alone_with_its_share(case, expected):
    assert findings(case) == expected
    assert all(finding.evidence and finding.next_step for finding in analysed(case)[0].findings)


def test_a_small_gain_from_a_rest_is_not_rounded_up():
    """An H100 at its power limit had these rates."""
    case = case_of_workers([603], rest_gain=RestGain(rested=640.8, sustained=609.8, drain_s=3))
    assert "5% faster just after a rest, as with a power limit" in analysed(case)[0].warnings[-1]


@pytest.mark.parametrize(("later", "expected"), [(2, []), (1, ["drift"])])
def test_a_quota_that_is_spent_early_in_each_period_is_no_drift(later, expected):
    case = case_of_workers([100], rest_gain=RestGain(rested=2, sustained=1, drain_s=3))
    for trial in case.trials:
        trial.workers[0].timeline = [2, 2, 0, 0, later, later, 0, 0, 0]
    assert [code for code, _ in findings(case)] == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_crowds_its_own_cpu_is_told_so_with_no_loss(workers):
    case = case_of_workers([100] * workers, waiting=(1, 1))
    assert findings(case) == [("oversubscribed", None)]
    assert "start fewer threads or processes" in analysed(case)[0].findings[0].next_step


def test_workers_that_share_a_cpu_are_told_to_be_fewer():
    case = case_of_workers([50, 50], cpu=(0.5, 0.5), waiting=(0.5, 0.5))
    case.workers[1].cpus = [0]
    assert findings(case) == [("oversubscribed", 0.5)]
    assert "fewer workers" in analysed(case)[0].findings[0].next_step


def test_a_findings_own_figures_support_it():
    crowded, foreign, throttled = [], [], []
    by_code = {"oversubscribed": crowded, "foreign_load": foreign, "cpu_throttled": throttled}

    @given(st.floats(0.05, 1), st.floats(0, 2), st.floats(0, 1), st.floats(0, 1))
    @example(1, 1, 0, 0)  # Whatever else is drawn, these three give each finding.
    @example(0.5, 0.5, 0.5, 0)
    @example(0.9, 0, 0, 0.9)
    def collect(cpu, waiting, others, periods):
        sensors = {f"cpu:{n}.busy": min(1, cpu + others) for n in (0, 1)}
        sensors |= {"cgroup.periods": 10, "cgroup.throttled_periods": 10 * periods}
        case = case_of_workers([100, 100], cpu=(cpu, cpu), waiting=(waiting,) * 2, sensors=sensors)
        for finding in analysed(case, cpu_quota=2)[0].findings:
            by_code[finding.code].append((finding.evidence, cpu, waiting))

    collect()
    assert crowded and foreign and throttled
    for evidence, cpu, waiting in crowded:
        assert evidence["runnable_threads"] == pytest.approx(2 * (cpu + waiting), abs=0.01)
        assert evidence["runnable_threads"] > evidence["cpus"] == 2
    for evidence, _, _ in foreign:
        assert min(evidence["foreign_share"], evidence["waiting_share"]) > 0.05
    for evidence, cpu, waiting in throttled:
        assert evidence["cpus_used"] == pytest.approx(2 * cpu, abs=0.01)
        assert evidence["cpus_used"] >= evidence["quota"] / 2 or waiting > 0.05


def test_only_the_neighbours_can_show_that_it_is_memory():
    told = findings(case_of_workers([60, 60]), beside("compute", 100), beside("memory traffic", 60))
    assert told == [("memory_bound", 0.4)]
    either = findings(
        case_of_workers([60, 60]), beside("compute", 62), beside("memory traffic", 60)
    )
    assert either == [("unexplained", 0.4)]


def test_a_slow_solo_turn_does_not_hide_what_the_neighbours_show():
    unlucky = case_of_workers([64, 64], solo=(74, 74), rounds=1)
    assert findings(unlucky) == []
    told = findings(unlucky, beside("compute", 100), beside("memory traffic", 64))
    assert [code for code, _ in told] == ["memory_bound"]
    healthy = case_of_workers(
        [95, 95], rounds=1
    )  # It is hurt by such neighbours, but not by its own peers.
    assert findings(healthy, beside("compute", 100), beside("memory traffic", 64)) == []


def test_a_fact_that_explains_no_scaling_does_not_hide_the_loss():
    assert findings(case_of_workers([60, 60]), power_mode="MODE_15W") == [
        ("power_mode", None),
        ("unexplained", 0.4),
    ]


def test_experiments_are_never_ranked_and_energy_needs_a_meter():
    main, other = case_of_workers([100, 100], sensors={"cpu.watts": 50}), beside("compute", 900)
    main, other = analysed(main, other)
    assert (main.standing, other.standing, other.findings) == ("best", None, [])
    assert (main.items_per_joule, main.power_source, other.items_per_joule) == (4, "cpu", None)


@pytest.mark.parametrize(("second_at", "codes"), [(0.3, ["same_core"]), (2, [])])
def test_watched_processes_share_a_core_only_if_they_overlap(second_at, codes):
    from percore.analysis.findings import watched
    from percore.results.models import Watch

    process = {"pid": 1, "name": "p", "seconds": 2, "cpu": 0.5, "cpus": [0]}
    processes = [process, process | {"first_at": second_at}]
    sensors = {"cpu:0.busy": 1, "cpu:1.busy": 0}
    watch = Watch(command=[], exit_status=0, seconds=4, sensors=sensors, processes=processes)
    assert [finding.code for finding in watched.examine(watch)] == codes


def test_a_starved_worker_breaks_no_figure_or_report():
    case = case_of_workers([100, 1], solo=(100, 0), cpu=(1, 0))
    for trial in case.trials:
        trial.throughput, trial.workers[1].throughput, trial.workers[1].timeline = 100, 0, [0] * 3
        trial.spans = [(0, 1), (1, 1), (2, 1)]
    case.workers[1].histogram = case.workers[1].solo_histogram = Histogram()
    assert findings(case) == [("straggler", 0.5)]
    for kind in ("run", "diagnose", "load"):
        result = Result(kind=kind, cases=[case], rounds=3)
        assert len(percore.report(result, f"{kind}.html", f"{kind}.csv")) > 2


@pytest.mark.parametrize(
    ("rates", "cpu", "client", "expected"),
    [
        ([70, 70], (0.7, 0.7), {"cpu": 0.6}, [("client_load", 0.3)]),
        ([100, 40], (1, 0.4), {"cpu": 0.6}, [("client_load", 0.3)]),
        ([50, 50], (0.5, 0.5), {"cpu": 1, "saturated": True}, [("client_bound", 0.5)]),
        ([54, 54], (0.3, 0.3), {"cpu": 1.3}, [("client_bound", 0.46)]),
        ([50, 50], (0.5, 0.5), {"cpu": 0.04}, [("serialized", 0.5)]),
    ],
)
def test_a_servers_client_is_not_taken_for_another_cause(rates, cpu, client, expected):
    is_locked = client["cpu"] < 0.1
    waiting = [0 if is_locked else 1 - used for used in cpu]
    case = case_of_workers(rates, cpu=cpu, waiting=waiting, server="command")
    for trial in case.trials:
        trial.client = ClientUse(processes=1, shared_cpus=2, **client)
    assert findings(case) == expected
