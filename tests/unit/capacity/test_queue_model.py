"""The simulated queue, and the test of a rate."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore.capacity import sequential_test, steps
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.capacity.simulation import serve_queue
from percore.targets import Target
from percore_workers.timing.batching import next_batch
from support import queues
from support.cases import case_of_workers

P99 = Target(99, 0.05)


def test_the_mean_wait_is_pollaczek_and_khinchines():
    waits, _ = queues.model(0.01, 1).simulate(70)
    assert waits.mean() / 1e9 == pytest.approx(0.7 * 0.01 / (2 * 0.3), rel=0.03)


def test_bursts_keep_a_rate_that_just_misses_from_passing():
    """Consulted after every 500 requests, at a rate whose true share of late ones is 1.05%."""
    model = queues.model(0.01, 1)
    test = model.test(0.94 * model.highest_rate(P99), P99)
    waits, _ = queues.model(0.01, 1, seed=5).simulate(60, calls=2_000_000)
    counts = (waits > np.percentile(waits, 98.95)).reshape(200, 20, 500).sum(axis=2).cumsum(axis=1)

    def passes(test):
        evidence = [[test.for_pass(500 * (i + 1), n) for i, n in enumerate(run)] for run in counts]
        return np.mean(np.max(evidence, axis=1) > sequential_test.TO_PASS)

    assert (
        passes(test) <= 0.05 < passes(sequential_test.SequentialTest(P99, test.predicted, burst=1))
    )


@pytest.mark.parametrize(("percentile", "fewest"), [(99, 459), (95, 90), (90, 44)])
def test_no_rate_passes_on_fewer_requests_than_loadgen_needs(percentile, fewest):
    test = sequential_test.SequentialTest(Target(percentile, 1), 0, burst=1)
    assert [test.is_enough(fewest + more, 0) for more in (-1, 0)] == [False, True]


def test_a_starved_worker_adds_nothing_to_the_peak():
    case = case_of_workers([100, 1], rounds=1)
    [trial] = case.trials
    trial.seconds, trial.workers[1].throughput = 2, 0
    trial.workers[0].kept = [(index / 100, 10) for index in range(200)]
    assert QueueModel.of(case, 0, Arrivals(0)).peak == pytest.approx(100, rel=0.01)


def test_waiting_for_a_batch_counts():
    model = queues.model(0.01, 1, batch=4, max_wait_s=0.1)
    assert np.median(model.simulate(0.1, calls=500)[0]) == 0.1e9
    assert model.highest_rate(Target(99, 0.09)) > 300  # Only there do batches fill in time.


@given(
    st.lists(st.integers(0, 100), min_size=1).map(sorted),
    st.integers(0, 150),
    st.integers(1, 5),
    st.integers(0, 30),
)
def test_a_batch_leaves_when_full_or_overdue_with_all_that_have_arrived(times, now, batch, wait):
    due, after = next_batch(times, 0, len(times), now, batch, wait)

    def ready(moment):
        return sum(time <= moment for time in times) >= batch or moment >= times[0] + wait

    assert due == next(moment for moment in range(now, 200) if ready(moment))
    assert after == min(batch, sum(time <= due for time in times)) > 0


@pytest.mark.parametrize("seed", range(6))
def test_the_curve_crosses_a_target_at_the_predicted_limit(seed):
    model = replace(queues.model(0.01, 2, seed=seed), calls=8000)
    curve = steps.simulated_curve(model, [P99])
    crossing = np.interp(
        50, [point.latency_ms.p99 for point in curve], [point.rate for point in curve]
    )
    assert crossing == pytest.approx(model.highest_rate(P99), rel=0.01)


def replaying(gaps):
    return replace(queues.model(0.01, 1), arrivals=Arrivals(0, gaps))


def test_a_long_file_is_seldom_simulated_whole(monkeypatch):
    model = replaying(np.random.default_rng(0).exponential(size=200_000))
    on_the_whole_file = model.highest_rate(P99)
    lengths, excerpts = [], Arrivals.excerpts
    monkeypatch.setattr(Arrivals, "excerpts", lambda *a: lengths.append(a[2]) or excerpts(*a))
    model = replace(model, calls=40_000)
    rate = model.highest_rate(P99)
    model.test(rate, P99)
    steps.simulated_curve(model)
    assert rate == pytest.approx(on_the_whole_file, rel=0.03)
    assert lengths.count(200_000) <= 3 < len(lengths) / 8


@pytest.mark.parametrize("start", [0, 3000])
def test_a_burst_counts_the_same_whether_or_not_the_excerpts_hold_it(start):
    gaps = np.random.default_rng(0).exponential(size=200_000)
    gaps[start : start + 5000] /= 3
    whole = replaying(gaps).highest_rate(P99)
    assert (
        replace(replaying(gaps), calls=40_000).highest_rate(P99) == pytest.approx(whole, rel=0.03)
        and whole < 35
    )


def test_the_quick_simulation_is_the_general_one():
    service = {"cpu": np.random.default_rng(0).integers(10**6, 10**7, 500)}
    model = replace(queues.model(0.01, 3), service=service)
    times = model.arrivals.times(400, 5000)
    began, lengths = serve_queue(times.tolist(), model.kinds, model.rules, model._equal_calls(5000))
    assert np.array_equal(model.serve(times), (began - times, lengths))


def test_replayed_gaps_are_scaled_and_carry_on():
    assert (Arrivals(0, [1, 3]).times(0.5, 3, skip=1) / 1e9).tolist() == [3, 4, 7]


def test_a_queue_for_each_worker_is_a_round_robin_over_single_servers():
    case = case_of_workers([100, 100], rounds=1, queue="per-worker")
    for worker in case.trials[0].workers:
        worker.kept = [(index / 100, 10) for index in range(200)]
    model = QueueModel.of(case, 0, Arrivals(0))
    times = model.arrivals.times(150, 2000)
    waits, _ = model.serve(times)
    for turn in (0, 1):
        expected, _ = queues.serve((times[turn::2] / 1e9).tolist(), lambda moment: 0.01, 1)
        assert waits[turn::2] / 1e9 == pytest.approx(expected, abs=1e-6)
    case.workers[1].kind = "slow"
    case.trials[0].workers[1].kept = [(index / 50, 20) for index in range(100)]
    assert QueueModel.of(case, 0, Arrivals(0)).peak == pytest.approx(100)
