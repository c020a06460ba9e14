"""Are the intervals honest, with drift and with early stopping?"""

import pytest

from percore.analysis.statistics import intervals, stopping_rules
from support.simulation import coverage, false_slower, simulate

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("rates", "host"),
    [
        ([100], {"load_noise": 0.025, "drift": 0.005}),  # Where early stopping hurts most.
        ([100], {"load_noise": 0.01}),
        ([100, 97], {"load_noise": 0.015}),
        ([100, 99, 80], {"load_noise": 0.01, "budget_s": 45}),
    ],
)
def test_intervals_cover_the_truth(rates, host):
    assert min(coverage(400, rates, **host)) >= 0.93


@pytest.mark.slow
def test_early_stopping_needs_the_wider_intervals(monkeypatch):
    widened = coverage(1500, [100], load_noise=0.025, drift=0.005)[0]
    monkeypatch.setattr(intervals, "risk", lambda rounds, adaptive: 0.05)
    assert coverage(1500, [100], load_noise=0.025, drift=0.005)[0] < 0.95 <= widened


@pytest.mark.parametrize(("count", "host"), [(2, {}), (2, {"trials": 3}), (5, {"budget_s": 90})])
def test_identical_cases_are_rarely_called_slower(count, host):
    assert false_slower(400, count, load_noise=0.02, **host) <= 0.06


def test_a_real_gap_is_found_and_the_run_stops_early():
    results = [simulate(seed, [100, 94], load_noise=0.005)[0] for seed in range(50)]
    assert all([case.standing for case in r.cases] == ["best", "slower"] for r in results)
    assert all(r.rounds >= 5 for r in results)
    assert sum(r.rounds < 10 for r in results) > 40


@pytest.mark.parametrize("rates", [[100, 50], [100, 98, 50], [100, 98, 90, 80, 70, 60, 55, 50]])
def test_a_case_twice_as_slow_is_called_slower_in_three_noisy_rounds(rates):
    results = [simulate(seed, rates, load_noise=0.1, budget_s=1)[0] for seed in range(300)]
    assert {result.rounds for result in results} == {3}
    assert sum(result.cases[-1].standing == "slower" for result in results) >= 0.95 * 300


def test_pooling_does_not_make_a_noisy_pair_look_different():
    rates, noise = [100, 100, 90, 90, 80, 80], [0.08, 0.08, 0.01, 0.01, 0.01, 0.01]
    results = [simulate(seed, rates, load_noise=noise, budget_s=1)[0] for seed in range(300)]
    assert sum("slower" in [c.standing for c in r.cases[:2]] for r in results) <= 0.05 * 300


def test_the_interval_of_a_case_that_was_eliminated_still_covers_the_truth():
    assert min(coverage(300, [90, 100], load_noise=0.02)) >= 0.93


def test_a_slower_case_gives_its_time_to_the_rest():
    result, _ = simulate(0, [100, 99.5, 40, 30], load_noise=0.05, budget_s=90)
    assert [len(case.trials) for case in result.cases] == [13, 13, 3, 3]
    assert [case.eliminated for case in result.cases] == [False, False, True, True]
    assert 85 < result.measuring_s <= 90
    fixed, _ = simulate(0, [100, 40], load_noise=0.05, trials=6)
    assert [len(case.trials) for case in fixed.cases] == [6, 6]
    decided, _ = simulate(0, [100, 40], load_noise=0.05)
    assert (decided.rounds, stopping_rules.reason_to_stop(decided, None, 0.02, 120)) == (
        5,
        "decision",
    )
