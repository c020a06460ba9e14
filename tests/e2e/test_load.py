"""`percore load` with real workers. Calls sleep for 5 ms or more."""

import shlex
from pathlib import Path

import pytest

import percore
from support.running import ROOT, call, cli, invoke

BRIEF = {"duration": 0.3, "trials": 1, "warmup": 1, "oversubscribe": True, "layout": "2x1"}


def test_a_search_goes_on_to_a_plan():
    flags = [
        "--layout=2x1",
        "--oversubscribe",
        "--trials=1",
        "--duration=0.3",
        "--budget=15s",
        "--no-solo",
    ]
    done = cli(
        "load",
        call("sleeps"),
        "--p50=100ms,1ms",
        *flags,
        "--arrivals=constant",
        "--out=r.json",
        "-v",
        status=1,  # One of the targets is missed.
    )
    assert done.stderr.startswith("Expected time: up to 15 s") and "/s meets p50" in done.stderr
    assert "p50 1 ms cannot be met, since" in done.stdout and "mean wait" in done.stdout
    [case] = (result := percore.load_result("r.json")).cases
    met, unmet = case.capacity
    assert (result.kind, result.status) == ("load", "complete")
    assert 0 < met.rate < case.throughput.mean and unmet.rate is None and unmet.floor_ms >= 5
    assert met.rate == met.at_least <= met.predicted and result.measuring_s < 1.15 * 15
    assert {point.measured for point in case.curve} == {True, False}
    [option] = percore.plan(result, target=1000, p50="100ms", partial=True).options
    assert option.rate.mean == met.rate


@pytest.mark.usefixtures("queues_settle_at_once")
def test_latency_runs_from_the_arrival_and_every_worker_serves():
    """Twenty items at once, for workers that take 10 and 30 ms: the last waits for most of them."""
    Path("t.txt").write_text("\n".join(["0"] * 20 + ["1"] * 20))
    settings = BRIEF | {"duration": 2.2, "budget": 5}
    [case] = percore.load(call("logs_calls"), arrivals="t.txt", **settings).cases
    [point] = [point for point in case.curve if point.measured]
    assert point.rate == 39 and point.queue_ms.max > 120
    assert point.service_ms.min < 30 <= point.service_ms.max
    assert point.latency_ms.mean == pytest.approx(point.queue_ms.mean + point.service_ms.mean)


def test_a_file_that_was_not_played_whole_gives_no_answer():
    Path("t.txt").write_text("\n".join(str(n / 20) for n in range(200)))
    result = percore.load(call("sleeps"), arrivals="t.txt", report="r.md", **BRIEF)
    [point] = [point for point in result.cases[0].curve if point.measured]
    assert (point.latency_ms, point.queue_ms, point.latency_intervals_ms) == (None, None, {})
    assert "too brief to tell; give --duration 10s" in Path("r.md").read_text()


@pytest.mark.usefixtures("queues_settle_at_once")
def test_a_queue_for_each_worker_gets_every_other_request():
    """One worker takes 10 ms and the other 30 ms, and yet each must serve half."""
    Path("t.txt").write_text("\n".join(["0"] * 20 + ["1"]))
    settings = {"arrivals": "t.txt", "queue": "per-worker", "duration": 1.3, "budget": 5}
    [case] = percore.load(call("logs_calls"), **BRIEF | settings, report=["r.md"]).cases
    assert "a queue for each worker" in Path("r.md").read_text()
    [point] = [point for point in case.curve if point.measured]
    closed = {f"calls-{worker.pid}" for worker in case.trials[0].workers}
    logs = [log for log in Path().glob("calls-*") if log.name not in closed]
    first, second = (len(log.read_text().splitlines()) for log in logs)
    assert abs(first - second) <= 1 and point.latency_ms.max > 9 * 30
    assert case.queue == "per-worker"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--p99=200ms", "--budget=15m"], "up to 15 min"),
        (["--p99=200ms"], "up to 3 min"),
        (["--rate=10", "--duration=10m"], "about 10 min: about 24 s for the service times"),
        (["--p99=200ms", "--budget=1s"], "over --budget, but it cannot take less"),
    ],
)
def test_a_dry_run_gives_the_real_time(flags, expected):
    assert expected in invoke("load", call("sleeps"), "--layout=1x1", "--dry-run", *flags).stdout


@pytest.mark.usefixtures("queues_settle_at_once")
def test_an_item_waits_for_its_batch():
    settings = {"rate": 4, "arrivals": "constant", "batch": 8, "max_wait": "100ms", "duration": 1}
    [case] = percore.load(call("sleeps"), **BRIEF | settings).cases
    [point] = [point for point in case.curve if point.measured]
    assert point.queue_ms.min >= 100


def test_an_overload_ends_and_gives_no_latency():
    [case] = percore.load(call("sleeps"), rate=1e9, p99="50ms", **BRIEF | {"duration": 1}).cases
    [point] = [point for point in case.curve if point.measured]
    assert point.overloaded and point.latency_ms is None and case.capacity[0].rate is None


def test_a_death_under_load_fails_the_case():
    [case] = percore.load(
        call("dies_in_the_second_load"), rate=100, **BRIEF | {"duration": 1}
    ).cases
    assert "failed while serving" in case.error and not case.throughput and not case.curve


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "give a target"), ({"p99": 200}, "needs a unit"), ({"arrivals": "no"}, "cannot read")],
)
def test_bad_settings(settings, cause):
    with pytest.raises(percore.UsageError, match=cause):
        percore.load(call("sleeps"), **settings)


def test_the_missing_command_runs():
    refusal = invoke(
        "plan", ROOT / "tests/data/format-1.json", "--target=9", "--p99=1s", status=2
    ).stderr
    words = shlex.split(refusal.partition(": percore ")[2])
    assert words[0] == "load" and "set-ups" in invoke(*words, "--dry-run", "--oversubscribe").stdout
