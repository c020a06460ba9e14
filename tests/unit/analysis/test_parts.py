"""The figures and findings of a case with several models."""

import pytest

from percore.analysis.parts import as_case, shares_of_time
from percore.reports.sections import together
from percore.results.figures import Estimate
from percore.results.models import Part, TrialPart
from support.cases import analysed, case_of_workers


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


def test_a_part_whose_batch_axis_was_guessed_is_counted_in_rows():
    case, rate = case_of_workers([100, 100]), {"throughput": Estimate(mean=100)}
    usual, guess = {"model": "m", "backend": "b", "layout": "1x1", "batch": 8}, ["--batch-axis x:0"]
    case.parts = [Part(name="a", **usual, **rate), Part(name="b", missing_flags=guess, **usual)]
    assert [as_case(case, index).unit for index in (0, 1)] == ["items/s", "rows/s"]
    case.throughput = rate["throughput"]
    assert "items/s or rows/s" in together.describe([case])[0].header
