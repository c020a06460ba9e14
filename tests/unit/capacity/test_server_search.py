"""The search for a server's limit, against simulated servers whose true limits are known."""

import numpy as np
import pytest

from percore.capacity import ideal_queue
from percore.capacity.queue_model import Arrivals
from percore.capacity.server_search import ServerSearch
from percore.capacity.void_windows import ClientTooSlow
from percore.results.models import Case
from percore.targets import Target
from support import simulated_servers as servers
from support.queues import fixed, log_normal, with_spells
from support.simulated_servers import KINDS, ImaginedServer, in_parallel, search

P99 = Target(99, 0.1)
STEADY = in_parallel(fixed(0.01))
STEADY_LIMIT = 76.5


def recorded(server_search):
    case = Case(id="a", model="server", backend="server", layout="1x1", batch=1)
    server_search.record(case)
    return case


def outcomes(kind, seeds, requests):
    server, peak, target, low = KINDS[kind]
    limit = servers.true_limit(server, target, low, 1.1 * peak, requests)
    return limit, [search(server, peak, target, seed=seed)[0] for seed in range(seeds)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_limit_is_found_and_a_rate_under_it_is_proven(kind):
    limit, [capacity] = outcomes(kind, 1, 40_000)
    assert capacity.predicted == pytest.approx(limit, rel=0.1)
    assert capacity.predicted_low < capacity.predicted < capacity.predicted_high
    assert capacity.confirmed
    assert 0.5 * limit < capacity.rate < limit


@pytest.mark.slow
def test_over_many_seeds_proofs_hold_and_intervals_cover_the_truth():
    wrong, close, covered = [], [], []
    for kind in KINDS:
        limit, capacities = outcomes(kind, 20, 400_000)
        assert all(capacity.confirmed for capacity in capacities)
        wrong += [capacity.rate > limit for capacity in capacities]
        close += [abs(capacity.predicted / limit - 1) < 0.1 for capacity in capacities]
        covered += [found.predicted_low <= limit <= found.predicted_high for found in capacities]
    assert np.mean(wrong) <= 0.02
    assert np.mean(close) >= 0.95
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("seed", [18, 20, 32])
def test_the_last_batch_of_each_window_does_not_prevent_a_proof(seed):
    server, peak, target, _ = KINDS["long wait"]
    assert search(server, peak, target, seed=seed)[0].confirmed


def test_the_first_proof_is_of_four_fifths_of_the_limit_and_then_it_goes_higher():
    capacity, _, server = search(STEADY, 100, P99, budget_s=900)
    first = next(float(line.split("/s")[0]) for line in server.said if "/s meets" in line[:12])
    assert first == pytest.approx(0.8 * STEADY_LIMIT, rel=0.06)
    assert 0.88 * STEADY_LIMIT < capacity.rate < STEADY_LIMIT
    assert server.clock < 901


def test_a_short_budget_proves_a_lower_rate():
    capacity, _, server = search(STEADY, 100, P99, budget_s=60)
    assert capacity.confirmed
    assert capacity.rate < 0.8 * STEADY_LIMIT
    assert server.clock < 61


def test_with_a_headroom_the_search_ends_once_the_rest_is_proven_and_the_limit_is_known():
    capacity, _, server = search(STEADY, 100, P99, budget_s=900, headroom=0.2)
    assert 0.8 * capacity.predicted <= capacity.at_least < 0.87 * STEADY_LIMIT
    assert capacity.predicted_high < 1.1 * capacity.predicted_low
    assert server.clock < 300


def test_a_server_of_a_dozen_requests_a_second_has_its_operating_rate_in_six_minutes():
    server, limit = in_parallel(log_normal(0.11, 0.2), 2), 12.8
    found = [search(server, 18, Target(99, 0.5), 360, seed, headroom=0.2)[0] for seed in range(5)]
    assert all(0.7 * limit < capacity.at_least < limit for capacity in found)


def test_a_lucky_pass_near_the_limit_does_not_replace_the_proof_under_it():
    capacity, server_search, _ = search(*KINDS["bursty"][:3], seed=15, headroom=0.2)
    points = server_search.points()
    passed = [point.rate for point in points if "passed" in point.outcomes.values()]
    assert any(0.75 < rate / capacity.predicted < 0.87 for rate in passed)


def test_typical_arrivals_are_never_easy_by_luck():
    def crowded(arrivals):
        return int((ideal_queue.waits(arrivals, 100) > 0.065e9).sum())  # That is about the p99.

    plain = [crowded(Arrivals(seed).times(70, 500)) for seed in range(20)]
    typical = [crowded(ideal_queue.typical_arrivals(70, 500, 100, [], [n])) for n in range(20)]
    assert min(plain) == 0 < min(typical)
    assert np.mean(typical) == pytest.approx(5, rel=0.4)


@pytest.mark.slow
def test_a_rate_just_over_the_limit_seldom_passes_on_typical_arrivals():
    server, target = in_parallel(log_normal(0.11, 0.2), 2), Target(99, 0.5)
    rate, passes = round(1.01 * servers.true_limit(server, target, 2, 18), 1), 0
    for seed in range(60):
        server_search = ServerSearch(ImaginedServer(server, seed), 18, [target], Arrivals(seed))
        server_search.try_rate(rate, 300, whole=False)
        passes += bool(server_search.bracket(target).at_least)
    assert passes <= 3


def test_failures_alone_miss_a_p99_but_not_a_p50():
    server, targets = ImaginedServer(KINDS["failing"][0]), [P99, Target(50, 0.03)]
    server_search = ServerSearch(server, 90, targets, Arrivals(0))
    server_search.narrow(P99, 80)
    assert server.clock < 50
    server_search.narrow(targets[1], 160)
    case = recorded(server_search)
    assert [capacity.rate for capacity in case.capacity] == [None, pytest.approx(76, rel=0.08)]
    point = max(case.curve, key=lambda point: point.requests)
    assert point.failures["500"] == pytest.approx(point.requests / 10, rel=0.02)
    assert point.late[str(P99)] >= point.failures["500"]
    assert point.latency_ms.samples == point.requests - point.failures["500"]
    assert point.latency_intervals_ms[99][1] is None
    assert point.client.lateness_ms == 0.5


def test_a_server_that_fails_every_request_has_no_rate():
    capacity, server_search, _ = search(in_parallel(fixed(0.01), fails_every=1), 100, P99)
    assert (capacity.rate, capacity.predicted) == (None, None)
    assert not any(point.latency_ms for point in recorded(server_search).curve)


def test_a_target_under_a_lone_request_is_given_up_at_once():
    capacity, _, server = search(STEADY, 100, Target(99, 0.008))
    assert (capacity.rate, capacity.floor_ms) == (None, pytest.approx(10))
    assert server.clock < 10


@pytest.mark.parametrize("gaps", [None, [1.0]])
@pytest.mark.parametrize("peak", [112, 140])
def test_a_growing_queue_proves_nothing_even_if_the_peak_was_overstated(peak, gaps):
    capacity, _, _ = search(in_parallel(log_normal(0.01)), peak, Target(50, 3), gaps=gaps)
    assert 0.75 * capacity.predicted < capacity.rate < 100
    assert capacity.predicted == pytest.approx(100, rel=0.1)


def test_refusing_nearly_half_the_requests_does_not_serve_more_than_the_peak():
    server = ImaginedServer(KINDS["refusing"][0])
    server_search = ServerSearch(server, 100, [Target(50, 1)], Arrivals(0))
    server_search.try_rate(150, 30, whole=True)
    assert server_search.bracket(Target(50, 1)).outcome(150) == "failed"


def test_a_pass_says_nothing_of_the_lower_rates_at_which_batches_do_not_fill():
    server, peak, target, _ = KINDS["long wait"]
    server_search = ServerSearch(ImaginedServer(server), peak, [target], Arrivals(0))
    for rate in (60, 200):
        server_search.try_rate(rate, 100, whole=False)
    case = recorded(server_search)
    assert [point.outcomes[str(target)] for point in case.curve] == ["failed", "passed"]
    assert (case.capacity[0].rate, case.capacity[0].searched) == (200, False)


def test_a_light_given_rate_gives_no_limit():
    server_search = ServerSearch(ImaginedServer(STEADY), 100, [P99], Arrivals(0))
    server_search.try_rate(20, 100, whole=False)
    capacity = server_search.capacity(P99)
    assert (capacity.at_least, capacity.predicted, capacity.predicted_high) == (20, None, None)


def test_a_file_of_arrivals_is_played_whole_and_its_bursts_lower_the_limit():
    gaps = np.random.default_rng(0).exponential(size=1500) * np.repeat([1, 0.4, 1], 500)
    capacity, server_search, _ = search(STEADY, 100, P99, budget_s=300, gaps=gaps.tolist())
    for rate, is_met in ((capacity.rate, True), (1.1 * capacity.predicted, False)):
        moments = np.cumsum(gaps / gaps.mean() / rate)
        ends, _ = STEADY(None)(moments.tolist())
        assert (np.mean(ends - moments > 0.1) <= 0.01) == is_met
    assert capacity.confirmed
    assert any(step.requests >= 1500 for step in server_search.steps)


def test_void_windows_are_not_the_servers_fault():
    capacity, server_search, _ = search(STEADY, 100, P99, is_void=lambda rate, at: 40 < at < 52)
    assert capacity.confirmed
    assert capacity.predicted == pytest.approx(STEADY_LIMIT, rel=0.05)
    case = recorded(server_search)
    assert case.host_change is None
    assert {"void"} in [set(point.outcomes.values()) for point in case.curve]


def test_a_client_that_cannot_reach_the_limit_gives_a_proof_and_no_limit():
    capacity, _, _ = search(STEADY, 100, P99, is_void=lambda rate, at: rate > 35)
    assert 20 < capacity.at_least < 35
    assert (capacity.predicted, capacity.at_most) == (None, None)


def test_a_client_that_never_keeps_up_says_so():
    _, server_search, server = search(STEADY, 100, P99, is_void=lambda rate, at: True)
    with pytest.raises(ClientTooSlow, match="limit is unknown"):
        recorded(server_search)
    assert server.clock < 60


def test_one_slow_period_is_set_aside_after_recovery():
    capacity, server_search, _ = search(in_parallel(with_spells(fixed(0.01), 50)), 100, P99)
    change = server_search.host_change()
    assert (change.kind, change.recovered) == ("set aside", True)
    assert capacity.predicted == pytest.approx(STEADY_LIMIT, rel=0.1)
    assert capacity.confirmed


def test_a_slowed_server_that_refuses_load_is_overloaded_and_not_faulty():
    target = Target(99, 0.5)
    limit = servers.true_limit(servers.bounded(fixed(0.04), 8), target, 1, 30, 40_000)
    server = servers.bounded(with_spells(fixed(0.01), 20, seconds=1000, slower=4), 8)
    capacity, server_search, _ = search(server, 100, target)
    assert server_search.host_change().kind == "lasting"
    assert limit / 2 < capacity.predicted < 1.15 * limit
    assert capacity.predicted_low < limit < capacity.predicted_high


def test_light_load_does_not_show_that_a_server_has_recovered():
    server = servers.bounded(with_spells(fixed(0.01), 20, seconds=1000, slower=4), 8)
    capacity, server_search, _ = search(server, 100, Target(99, 0.5), 45)
    assert server_search.host_change().kind == "lasting"
    assert capacity.predicted < 25 and capacity.rate < 25  # It now serves 25 a second at most.


def test_a_second_slow_period_makes_both_count():
    capacity, server_search, _ = search(in_parallel(with_spells(fixed(0.01), 45, 80)), 100, P99)
    assert server_search.host_change().kind == "counted"
    assert capacity.predicted < 0.8 * STEADY_LIMIT


@pytest.mark.parametrize("start_s", [30, 140])
@pytest.mark.parametrize("slower", [1.25, 2])
def test_a_slowdown_that_never_ends_lowers_the_answer(start_s, slower):
    server = in_parallel(with_spells(fixed(0.01), start_s, seconds=1000, slower=slower))
    limit = servers.true_limit(in_parallel(fixed(0.01 * slower)), P99, 5, 100, 40_000)
    capacity, server_search, _ = search(server, 100, P99)
    assert server_search.host_change().kind == "lasting"
    assert (capacity.rate or 0) < limit
    assert (capacity.predicted or 0) < 1.15 * limit


@pytest.mark.parametrize("seed", range(3))
def test_a_late_slowdown_leaves_an_operating_rate_near_that_of_the_slower_server(seed):
    def lasting(source):
        return with_spells(log_normal(0.0075), 50, seconds=1000, slower=1.5)(source)

    target, limit = Target(99, 0.2), 165  # This is the limit of the slower server.
    capacity, server_search, _ = search(in_parallel(lasting, 2), 266, target, 90, seed)
    assert server_search.host_change().kind == "lasting"
    assert 0.65 * limit < capacity.at_least < limit
    assert capacity.predicted == pytest.approx(limit, rel=0.15)


def test_the_time_before_a_slowdown_proves_nothing_for_a_server_that_now_misses_at_any_rate():
    def stalling(source):
        return lambda moment: 0.15 if moment > 100 and source.random() < 0.05 else 0.01

    capacity, _, _ = search(in_parallel(stalling), 100, P99, 200)
    assert not capacity.confirmed


def test_only_load_that_had_time_to_settle_has_a_latency_and_the_proven_rate_gets_that_time():
    server, target = in_parallel(log_normal(0.35, 0.2)), Target(99, 4)
    capacity, server_search, _ = search(server, 2.85, target, 1500, headroom=0.2)
    points = {point.rate: point for point in server_search.points()}
    brief = [point for point in points.values() if point.requests < 100]
    assert brief and all(point.settle_s and not point.latency_ms for point in brief)
    assert points[capacity.at_least].latency_ms.p99


SLOW_TARGET = Target(99, 0.5)


def slow_server(start_s, seconds):
    """Two workers serve 30 requests a second, and 23 in a slow period. The limits are 26 and 18."""
    return in_parallel(
        with_spells(log_normal(0.066, 0.12), start_s, seconds=seconds, slower=1.3), 2
    )


@pytest.mark.parametrize("seed", range(2))
def test_load_between_the_stalls_of_a_server_proves_no_rate(seed):
    def stalling(source):  # At any rate, over 1.5% of requests are late.
        usual = log_normal(0.009, 0.35)(source)
        return lambda moment: usual(moment) + (moment > 30) * max(0, 0.5 - (moment - 30) % 20)

    capacity, _, _ = search(in_parallel(stalling, 2), 222, Target(99, 0.2), 200, seed, headroom=0.2)
    assert not capacity.confirmed


def test_a_slowdown_in_which_every_request_queues_is_measured_by_the_answers():
    capacity, _, _ = search(slow_server(300, 1000), 30.3, SLOW_TARGET, 380, headroom=0.2)
    assert capacity.predicted == pytest.approx(18.4, rel=0.1)
    assert 0.7 * 18.4 < capacity.at_least < 18.4


def test_a_long_queue_that_drains_slowly_is_a_slow_period_and_more_load_keeps_the_proof():
    server = slow_server(20, 20)
    capacity, server_search, _ = search(server, 2 / 0.066, SLOW_TARGET, 380, headroom=0.2)
    assert server_search.host_change().kind == "set aside"
    assert capacity.predicted == pytest.approx(25.7, rel=0.1)
    assert 0.75 * 25.7 < capacity.at_least < 25.7


def test_a_long_slow_period_that_ended_counts_but_is_not_called_lasting():
    server = in_parallel(with_spells(fixed(0.01), 20, seconds=50, slower=1.3))
    capacity, server_search, _ = search(server, 100, P99, 300)
    assert server_search.host_change().kind == "counted"
    assert server_search.slowed_by == pytest.approx(1)
    assert capacity.confirmed and capacity.at_most < 1.02 * STEADY_LIMIT


def test_a_slowdown_that_is_noticed_late_keeps_the_load_that_already_met_it():
    server = in_parallel(with_spells(fixed(0.01), 30, seconds=1000, slower=1.25))
    capacity, server_search, _ = search(server, 100, P99)
    limit = servers.true_limit(in_parallel(fixed(0.0125)), P99, 5, 100, 40_000)
    assert server_search.slowed_by == pytest.approx(1.25)
    assert 0.8 * limit < capacity.at_least < limit
    assert capacity.predicted == pytest.approx(limit, rel=0.15)
