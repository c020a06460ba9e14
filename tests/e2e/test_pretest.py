"""Which real cases are tested for a gain from rests, and how one that gains is timed."""

from pathlib import Path

import pytest

import percore
from percore.host import cgroups
from percore.measure import pretest
from percore.results.models import RestGain, Result, Search
from percore.settings.table import Settings
from support import graphs, quotas, token_server
from support.running import ROOT, brief, call

QUOTA = f"call:{ROOT / 'tests/support/quotas.py'}:refills"


def planned(model, **settings):
    return percore.run(model, layout="1x1", dry_run=True, **settings).cases


def test_a_fixed_graph_is_pretested_only_under_a_cpu_quota(monkeypatch):
    [case] = planned(graphs.relu())
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: None)
    assert pretest.expected_s([case], Settings(), 3) == 0
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: 0.5)
    assert (
        pretest.expected_s([case], Settings(), 3)
        > pretest.expected_s([case], Settings(budget=9), 3)
        > 0
    )


def test_experiments_and_screens_are_pretested_only_after_a_finding():
    first, screened = planned(call("sleeps"), batch="1,2")
    experiment = first.model_copy(update={"id": "experiment", "of": first.id})
    search = Search(space=2, default=first.id)
    result = Result(cases=[first, screened, experiment], rounds=1, search=search)
    assert not pretest.is_due(screened, result) and not pretest.is_due(experiment, result)
    search.finalists = [screened.id]
    assert pretest.is_due(screened, result)
    search.finalists, first.rest_gain = [], RestGain(rested=2, sustained=1, drain_s=3)
    assert [pretest.is_due(case, result) for case in result.cases] == [False, True, True]


def test_a_quota_is_timed_unbroken_and_stays_so_when_resumed():
    class Impatient(percore.Progress):
        def status(self, doing, seconds_left=None):
            if doing.startswith("round 2"):
                raise KeyboardInterrupt

    settings = {"layout": "2x1", "duration": 0.4, "warmup": "auto", "solo": True, "trials": 2}
    with pytest.raises(KeyboardInterrupt):
        brief(QUOTA, **settings, out="r.json", progress=Impatient())
    [case] = percore.run(resume=True, out="r.json").cases
    for trial in case.trials:
        assert trial.throughput < 1.15 * 2 * quotas.RATE
        assert all(worker.solo_throughput < 1.3 * quotas.RATE for worker in trial.workers)
        assert sum(window.together for window in trial.windows) == 1
    assert case.timing == "sustained" and "just after a rest" in case.warnings[-1]
    assert case.trials[1].pretest_s < 0.1 < case.trials[0].pretest_s


def beside_another_case(model):
    """Return the rate of a workload that would rest while the other case has its slices."""
    settings = {"layout": "1x1", "duration": 0.8, "warmup": "auto", "trials": 2}
    return brief(model, call("sleeps"), **settings).cases[0].throughput.mean


def test_a_quota_is_reported_at_the_rate_at_which_it_refills():
    assert 0.6 * quotas.RATE < beside_another_case(QUOTA) < 1.15 * quotas.RATE


def test_a_prefetch_queue_is_reported_at_its_producers_rate():
    with quotas.producing():
        rate = beside_another_case(QUOTA.replace(":refills", ":prefetches"))
    assert 0.6 * quotas.RATE < rate < 1.15 * quotas.RATE


def test_credit_that_outlasts_the_pretest_is_in_no_cases_trials():
    credit = QUOTA.replace("refills", "spends_credit")
    result = brief(credit, call("sleeps"), duration=0.3, warmup="auto", trials=2)
    limited, other = result.cases
    assert limited.rest_gain and limited.throughput.mean < 1.15 * quotas.RATE
    for case in (limited, other):
        assert len(case.trials) == 2 and case.trials[0].round >= 1


@pytest.mark.slow
def test_a_generating_server_with_a_quota_is_tested_on_its_first_trials_copies():
    server = token_server.command("--prefill-ms=0.01", "--step-ms=1", "--slot-ms=0", "--quota=10")
    sizes = ["prompt_tokens=32", "output_tokens=4"]
    [case] = brief(server, api="chat", sizes=sizes, streams=2, duration=2, warmup=1).cases
    assert case.rest_gain.sustained == pytest.approx(10, rel=0.1)
    assert case.timing == "sustained" and case.throughput.mean < 11


@pytest.mark.slow
def test_a_language_models_peak_leaves_out_the_windows_before_its_credit_ran_out():
    class Spender(percore.Progress):
        windows = 0

        def status(self, doing, seconds_left=None):
            self.windows += doing.startswith("the peak")
            if self.windows == 2:
                Path("spent").touch()

    server = token_server.command("--prefill-ms=0.01", "--quota=10", "--quota-once=spent")
    sizes = ["prompt_tokens=32", "output_tokens=4"]
    settings = {"layout": "1x1", "streams": 2, "duration": 1, "trials": 2, "warmup": 1, "rate": 4}
    [case] = percore.load(server, api="chat", sizes=sizes, progress=Spender(), **settings).cases
    assert len(case.trials) == 2 and case.throughput.mean < 11.5
