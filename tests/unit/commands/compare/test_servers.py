"""Saved results of servers, and the live comparisons that are refused."""

import shlex
import sys

import pytest

import percore
from percore.commands.compare.report import changes_chart
from percore.results.figures import Latency
from support.served_results import COMMAND, case, limit, result


def compared(old, new, **settings):
    return percore.compare(result(old), result(new), run_noise="0.5%", **settings)


def test_another_command_or_url_is_the_change_that_is_judged():
    assert compared(case(100), case(80, f"{COMMAND} --loop asyncio")).verdict == "worse"
    old, new = (result(case(100, f"http://{host}/"), cpu=host) for host in "ab")
    comparison = percore.compare(old, new, run_noise="0.5%")
    assert (comparison.verdict, comparison.differences) == ("same", {})
    assert comparison.cases[0].unit == "requests/s"


def test_a_client_on_the_servers_cpus_hides_no_loss():
    """A server that costs 12% more loses only 7% of its rate, if the client takes 40%."""
    old, new = case(100), case(100 / (0.4 + 0.6 * 1.12))
    assert compared(old, new, threshold="10%").verdict == "same"
    for trial in old.trials + new.trials:
        trial.client.cpu, trial.client.shared_cpus = 0.8, 2
    assert compared(old, new, threshold="10%").verdict != "same"


def test_requests_are_alike_by_their_content_and_not_their_files_name():
    def sent(file, digest):
        return result(case(100, requests_digest=digest), settings={"request": file})

    assert percore.compare(sent("a.jsonl", "1"), sent("b.jsonl", "1")).cases
    with pytest.raises(percore.UsageError, match=r"no set-up is in both.*digest of the bodies"):
        percore.compare(sent("a.jsonl", "1"), sent("a.jsonl", "2"))


def test_latency_is_not_judged_under_unlike_concurrency():
    new = case(100, in_flight=8, latency_ms=Latency(p50=40))
    [match] = compared(case(100), new).cases
    assert (match.verdict, match.latency_p50_ms) == ("cannot tell", None)
    assert "--streams 8" in match.notes[-1]
    assert compared(case(100, in_flight=8), new).verdict == "worse"


@pytest.mark.parametrize(
    "old, new, in_flight, verdict",
    [
        ({}, {"500": 10}, 4, "worse"),
        ({}, {"500": 1}, 4, "cannot tell"),
        ({"500": 100}, {"cut off": 104}, 4, "same"),
        ({"500": 10}, {}, 4, "same"),
        ({}, {"429": 100}, 4, "worse"),
        ({}, {"429": 100}, 8, "cannot tell"),
    ],
)
def test_a_side_that_fails_more_requests_is_worse(old, new, in_flight, verdict):
    sides = case(100, failures=old), case(100, failures=new, in_flight=in_flight)
    assert compared(*sides).verdict == verdict


@pytest.mark.parametrize("rate", [50, 100, 200])
def test_a_peak_that_is_the_clients_decides_nothing(rate):
    assert compared(case(100), case(rate, saturated=True)).verdict == "cannot tell"
    assert compared(case(100, saturated=True), case(rate)).verdict == "cannot tell"


@pytest.mark.parametrize(
    "new, verdict",
    [
        (limit(80, proven=0.5), "same"),
        (limit(70), "worse"),
        (limit(70, error=0.3), "cannot tell"),
        (limit(80, error=0.3), "cannot tell"),
        ([limit(80)[0].model_copy(update={"predicted": None})], "cannot tell"),
    ],
)
def test_limits_are_compared_within_their_intervals(new, verdict):
    sides = case(100, capacity=limit(80)), case(100, capacity=new, in_flight=8)
    assert compared(*sides).verdict == verdict


def test_a_latency_target_is_refused_with_the_commands_that_judge_it():
    with pytest.raises(percore.UsageError) as refusal:
        percore.compare(COMMAND, f"{COMMAND} -x", p99="50ms", path="/e", header="X-Key: abcdef")
    old, new, last = map(shlex.split, str(refusal.value).splitlines()[1:])
    flags = ["--path", "/e", "--header", "X-Key: ${X_KEY}", "--out"]
    assert old == ["percore", "load", COMMAND, *flags, "old.json", "--p99", "50ms"]
    assert new[2] == f"{COMMAND} -x" and last[:4] == ["percore", "compare", "old.json", "new.json"]


def test_a_command_that_ignores_the_new_python_is_refused():
    with pytest.raises(percore.UsageError, match="both sides would run"):
        percore.compare(f"server:{sys.executable} app.py {{port}}", new_python="new/bin/python")


def test_the_chart_says_that_failures_decided():
    chart = changes_chart(compared(case(100), case(100, failures={"500": 20})))
    assert "from 0% to 2.0%" in chart.note
