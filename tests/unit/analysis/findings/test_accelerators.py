"""The rules for accelerators, on made-up results."""

import pytest

from percore.results.models import Window
from support.cases import analysed, case_of_workers, findings


def on_devices(*cores, sensors=None, **fields):
    """Return a healthy case with one worker on each of two cores."""
    case = case_of_workers([100, 100], sensors=sensors or {}, **fields)
    case.cores = list(cores)
    for worker, core in zip(case.workers, cores, strict=True):
        worker.core = core
    return case


@pytest.mark.parametrize(
    ("second_dla", "placement", "codes"),
    [
        ([True, True, True], "confirmed", []),
        ([True, False, True], "unverified", []),
        ([False, False, False], "contradicted", ["same_core"]),
    ],
)
def test_placement_is_contradicted_only_by_a_dla_that_never_worked(second_dla, placement, codes):
    case = on_devices("dla:0", "dla:1")
    for trial, worked in zip(case.trials, second_dla, strict=True):
        powered = {"dla:0": True, "dla:1": worked}
        trial.windows = [Window(opened_at=0, seconds=1, throughput=200, powered=powered)]
    assert [code for code, _ in findings(case)] == codes
    assert analysed(case)[0].placement == placement


@pytest.mark.parametrize(
    ("cores", "load", "codes"),
    [
        (("dla:0", "dla:1"), None, []),
        (("dla:0", "cuda:0"), None, []),
        (("cuda:0", "cuda:1"), 0.99, []),
        (("cuda:0", "cuda:1"), 0.3, ["host_bound"]),
        (("cuda:0", "cuda:1"), None, ["host_bound"]),
    ],
)
def test_an_enqueue_that_waits_for_the_device_is_not_the_hosts_fault(cores, load, codes):
    case = on_devices(*cores, sensors={f"{core}.load": load for core in cores if load})
    for worker in (worker for trial in case.trials for worker in trial.workers):
        worker.call_parts_ms = {"device": 10, "enqueue": 9.9}
    assert [code for code, _ in findings(case)] == codes


def test_a_backends_own_warnings_are_shown_with_its_case():
    case = on_devices("cuda:0", "cuda:1", effective={"warnings": ["Its waits may sleep."]})
    assert analysed(case)[0].warnings == ["Its waits may sleep."]
