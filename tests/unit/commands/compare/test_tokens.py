"""The gate on servers that generate tokens."""

import pytest

from percore.commands.compare import comparison, paired, report
from support.served_results import result
from support.token_results import case, limit


def saved(old, new):
    return comparison.compare([result(old)], [result(new)], 0.05)


def in_turns(old, new):
    old.side, new.side = "old", "new"
    return paired.compare(result(old, new, settings={"threshold": 0.05}))


@pytest.mark.parametrize("compare", [saved, in_turns])
@pytest.mark.parametrize(
    "name, times", [("TTFT", {"ttft_ms": 600}), ("TPOT", {"ttft_ms": 250, "tpot_ms": 60})]
)
def test_either_time_fails_the_gate_at_the_same_throughput(compare, name, times):
    judged = compare(case(10), case(10, **times))
    [match] = judged.cases
    assert (judged.verdict, match.throughput.verdict) == ("worse", "same")
    assert match.token_times_ms[name].ratio.mean == pytest.approx(1.2, rel=0.02)
    assert f"median {name} ms went from" in report.describe(judged)[-1].text


@pytest.mark.parametrize("compare", [saved, in_turns])
def test_the_same_times_pass(compare):
    judged = compare(case(10), case(10))
    assert judged.verdict == "same" and "median TTFT or TPOT" in report.describe(judged)[-1].text


def test_a_lower_limit_fails_the_gate_and_so_does_none():
    for predicted, verdict in ((8, "same"), (5, "worse"), (None, "worse")):
        old, new = case(10, capacity=limit(8)), case(10, capacity=limit(predicted))
        assert saved(old, new).verdict == verdict


def test_trials_without_a_whole_request_cannot_pass():
    new = case(10)
    new.trials[0].workers[0].tokens = None
    assert saved(case(10), new).verdict == "cannot tell"
