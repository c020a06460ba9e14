"""Real load on copies of a real server."""

import pytest

import percore
from support.http_servers import command
from support.running import invoke, needs_two_cpus


@needs_two_cpus
def test_both_kinds_of_queue_take_a_given_rate_and_count_its_failures():
    result = percore.load(
        command("--ms=5", "--every=10"), layout="2x1", queue="shared,per-worker", streams=2,
        trials=1, warmup="0.2s", rate=100, duration="1s", p99="2s", p50="2s",
    )  # fmt: skip
    assert [case.queue for case in result.cases] == [None, "per-worker"]
    for case in result.cases:
        [point] = case.curve
        assert point.failures["500"] == pytest.approx(point.requests / 10, abs=2)
        assert point.late["p99 2000 ms"] == point.failures["500"]
        assert (point.queue_ms, point.service_ms) == (None, None)
        assert point.client.cpu > 0
        assert case.capacity[0].rate is None


@pytest.mark.slow
def test_a_search_goes_to_an_order_for_its_own_target_only():
    flags = ["--layout", "1x1", "--p50", "500ms", "--budget", "40s", "--instance-type", "c7i.large"]
    assert "limit is estimated" in invoke("load", command(), *flags, "--out", "a.json").stdout
    [capacity] = percore.load_result("a.json").cases[0].capacity
    assert capacity.confirmed
    assert capacity.rate < 100
    plan = ["plan", "a.json", "--partial", "--target", "500", "--p50"]
    invoke(*plan, "500ms")
    assert "percore load" in invoke(*plan, "100ms", status=2).stderr
