"""Solo turns that resting workers disturbed give no efficiency."""

import pytest

from percore.commands.diagnose.report import answer
from percore.reports.sections import export_tables
from percore.results.models import Result
from support.cases import analysed, case_of_workers


def halved_alone(family="cuda", cpus=(0, 0), resting_cpu=0.5):
    """Two workers give 100/s each together, and only 50/s when alone."""
    case = case_of_workers([100, 100], solo=(50, 50))
    case.cores = [f"{family}:0", f"{family}:1"]
    for worker, cpu in zip(case.workers, cpus, strict=True):
        worker.cpus = [cpu]
    for trial in case.trials:
        trial.workers[1].resting_cpu = resting_cpu
    return analysed(case)[0]


def test_nothing_is_derived_from_solo_turns_beside_a_spinning_worker():
    case = halved_alone()
    assert case.throughput.mean == 200
    assert (case.efficiency, case.solo_throughput, case.solo_latency_ms) == (None, None, None)
    tables = export_tables.tables({"r": Result(cases=[case])})
    rows = tables["cases"] + tables["cores"] + tables["workers"]
    assert {row["solo_items_per_s"] for row in rows} == {None}
    assert "the efficiency is unknown" in " ".join(case.warnings)
    assert "scaling is unknown" in answer(case) and "--no-solo" not in answer(case)
    assert "Nothing was found wrong" not in answer(case)


@pytest.mark.parametrize("harmless", [{"family": "cpu"}, {"cpus": (0, 1)}, {"resting_cpu": 0.01}])
def test_a_worker_that_is_frozen_or_idle_or_has_its_own_cpu_disturbs_nobody(harmless):
    case = halved_alone(**harmless)
    assert case.efficiency.mean == 2 and not case.warnings
