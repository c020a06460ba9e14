"""The search for a capacity, against a queue that is simulated apart from it."""

from functools import cache

import numpy as np
import pytest

import percore
from percore.capacity import sentences
from percore.capacity.bracket import Bracket
from percore.capacity.sequential_test import SequentialTest
from percore.capacity.steps import Step
from percore.commands.load import report
from percore.reports.document import Table
from percore.targets import Target
from support import queues, results
from support.queues import P99, fixed

STRICT = Target(99, 0.04)


@cache
def truth(service_s, workers, target=P99):
    return queues.true_rate(fixed(service_s), workers, target, count=100_000)


@cache
def undisturbed():
    return queues.search(fixed(0.01), 2, 90, target=STRICT)


def test_a_long_budget_closes_the_bracket_round_the_true_rate():
    capacity, search = queues.search(fixed(0.01), 1, budget_s=3000)
    ends = np.array([capacity.at_least, capacity.predicted, capacity.at_most]) / truth(0.01, 1)
    assert 0.9 <= ends[0] < 1 < ends[2] <= 1.15 and ends[1] == pytest.approx(1, abs=0.03)
    assert (capacity.rate, capacity.confirmed) == (capacity.at_least, True)
    assert search._workers.clock < 0.8 * 3000 and not sentences.is_loose(capacity)


def test_a_short_budget_proves_a_lower_rate_and_a_tiny_one_only_predicts():
    capacity, _ = undisturbed()
    assert 0.8 <= capacity.at_least / truth(0.01, 2, STRICT) < 0.94 and sentences.is_loose(capacity)
    capacity, _ = queues.search(fixed(0.01), 1, budget_s=8)
    assert (capacity.confirmed, capacity.at_least) == (False, None) and capacity.confirm_s > 8
    assert 0.9 <= capacity.rate / truth(0.01, 1) <= 1


def test_the_default_budget_proves_something_for_calls_of_40_ms():
    for workers in (1, 2):
        capacity, _ = queues.search(fixed(0.04), workers, 180, target=Target(99, 0.2))
        assert capacity.at_least > 0.5 * capacity.predicted


def test_one_slow_spell_is_set_aside_and_told_with_both_figures():
    usual, _ = undisturbed()
    capacity, search = queues.search(queues.with_spells(fixed(0.01), 30), 2, 90, target=STRICT)
    assert capacity.at_least >= 0.9 * usual.at_least
    change = search.host_change()
    assert change.kind == "set aside" and change.call_ms > 1.5 * change.usual_call_ms
    [warning] = sentences.host_change(results.case(1, host_change=change))
    assert "The host changed" in warning and "usually took 10.0 ms" in warning
    assert "set aside" in [point.outcomes[str(STRICT)] for point in search.points()]


@pytest.mark.parametrize("seed", [2, 6, 29])
def test_a_search_does_not_give_up_within_a_spell(seed):
    """These spells cover the closed loop, or the first windows, or begin as a window ends."""
    times = queues.with_spells(queues.log_normal(0.01), seed * 4 / 3)
    capacity, _ = queues.search(times, 2, 90, seed, STRICT)
    assert 100 <= capacity.at_least <= 131  # The truth is 131.


@pytest.mark.slow
def test_slow_spells_that_come_again_all_count():
    times = queues.with_spells(fixed(0.01), *range(20, 200, 25), seconds=6)
    capacity, search = queues.search(times, 2, 200, target=STRICT)
    assert (capacity.at_least or 0) < 0.7 * truth(0.01, 2, STRICT)
    assert search.host_change().kind == "counted"


LOOSE = Target(99, 0.06)


@cache
def slowed_from(moment, budget_s=180):
    times = queues.with_spells(fixed(0.01), moment, seconds=1e9, slower=1.5)
    return queues.search(times, 2, budget_s, target=LOOSE)


def test_a_proof_does_not_outlive_a_lasting_slowdown():
    capacity, search = slowed_from(86)
    assert "135/s meets p99 60 ms" in search._workers.said
    assert capacity.at_least < truth(0.015, 2, LOOSE)


def test_a_slowdown_that_the_load_ends_in_is_not_set_aside():
    capacity, search = slowed_from(42, 60)
    assert any(" meets " in line and "trying" not in line for line in search._workers.said)
    assert capacity.rate < truth(0.015, 2, LOOSE) and search.host_change().kind == "lasting"
    assert capacity.predicted == pytest.approx(truth(0.015, 2, LOOSE), rel=0.1)
    outcomes = {point.outcomes[str(LOOSE)] for point in search.points()}
    assert "outdated" in outcomes and not outcomes & {"set aside", "passed"}


def test_a_case_that_had_no_load_since_takes_on_a_lasting_slowdown():
    _, later = slowed_from(42, 60)
    earlier_capacity, earlier = queues.search(fixed(0.01), 2, 50, target=LOOSE)
    assert earlier_capacity.at_least > truth(0.015, 2, LOOSE) and earlier.adopt_slowdown(later)
    capacity = earlier.capacity(LOOSE)
    assert not capacity.confirmed
    assert capacity.predicted == pytest.approx(truth(0.015, 2, LOOSE), rel=0.1)


def test_the_report_gives_the_peak_of_the_slowed_host():
    capacity, search = slowed_from(42, 60)
    case = results.case(200, capacity=[capacity], host_change=search.host_change())
    [table] = [
        block for block in report.describe(results.result("t", case)) if isinstance(block, Table)
    ]
    assert table.rows[0][table.header.index("peak")] == "133"
    [option] = percore.plan(results.result("t", case), target=400, headroom="0%").options
    assert option.instances > 2


def test_an_early_lasting_slowdown_is_told_with_both_figures():
    change = slowed_from(12)[1].host_change()
    assert (change.call_ms, change.usual_call_ms) == pytest.approx((15, 10), rel=0.05)


@pytest.mark.parametrize("really_s", [0.013, 0.007])
def test_real_load_corrects_a_prediction_either_way(really_s):
    capacity, _ = queues.search(fixed(really_s), 1, budget_s=600, believed=fixed(0.01))
    assert 0.8 <= capacity.at_least / truth(really_s, 1) < 1


def test_a_stall_before_the_load_does_not_outweigh_requests_that_were_on_time():
    stalled = queues.with_spells(fixed(0.01), 3, seconds=0.01, slower=60)
    capacity, search = queues.search(fixed(0.01), 2, 180, target=LOOSE, believed=stalled)
    limit = truth(0.01, 2, LOOSE)
    assert search._closed_loop.highest_rate(LOOSE) < 0.7 * limit
    assert capacity.predicted_low < limit < capacity.predicted_high
    assert capacity.predicted == pytest.approx(limit, rel=0.1) and capacity.at_least > 0.7 * limit


def test_a_target_under_the_service_time_has_no_rate_and_a_floor():
    capacity, search = queues.search(fixed(0.01), 1, budget_s=100, target=Target(99, 0.009))
    assert (capacity.rate, capacity.predicted, capacity.floor_ms) == (None, None, 10)
    assert not search.steps


def window(rate, requests, late=0):
    tests = {P99: SequentialTest(P99, 0.001, burst=5)}
    return Step(rate, tests, requests, requests / rate, False, {P99: late}, {P99: 1}, {}, 200, [])


def test_evidence_counts_for_lower_rates_and_never_for_higher_ones():
    steps = [window(110, 1000), window(100, 1000)]
    assert [Bracket(P99, [step]).at_least for step in steps] == [None, None]
    assert Bracket(P99, steps).at_least == 100
    assert Bracket(P99, steps, is_monotonic=False).at_least is None


def test_a_failure_spoils_only_the_rates_above_it():
    passes = [window(100, 3000), window(120, 3000)]
    bracket = Bracket(P99, [*passes, window(110, 500, late=100)])
    assert (bracket.at_least, bracket.at_most) == (100, 110)
