"""Workloads that gain from rests, or speed up late, on a simulated clock."""

import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore.analysis.statistics import stopping_rules
from percore.measure import pretest
from support import results


class Bucket:
    """It saves up 100 calls a second, and spends them at `fastest`. Its clock is its own."""

    call_s = 0.01

    def __init__(self, size, saved, fastest):
        self.size, self.saved, self.fastest, self.now = size, saved, fastest, 0.0

    def rest(self, seconds):
        self.now += seconds
        self.saved = min(self.size, self.saved + 100 * seconds)

    def run_uncounted(self, seconds, pieces=1):
        return [self.piece(seconds / pieces) for _ in range(pieces)]

    def piece(self, seconds):
        calls = min(self.fastest * seconds, self.saved + 100 * seconds)
        self.saved += 100 * seconds - calls
        self.now += seconds
        return calls / seconds


class Unlimited(Bucket):
    """Its rate is a function of the time alone."""

    def __init__(self, rate_at):
        super().__init__(0, 0, 0)
        self.rate_at = rate_at

    def piece(self, seconds):
        moments = [self.now + seconds * step / 10 for step in range(10)]
        self.now += seconds
        return sum(map(self.rate_at, moments)) / 10


@given(st.floats(0, 1), st.floats(125, 2000), st.booleans())
def test_a_bucket_or_a_queue_of_any_size_is_found_and_used_up(share, fastest, starts_full):
    size = 2 + share * 7 * (fastest - 100)  # The largest lasts for 7 s.
    saved = size if starts_full else 0
    gain = pretest.examine(Bucket(size, saved, fastest), 8).rest_gain
    assert gain.sustained == pytest.approx(100, rel=0.1)
    fresh = Bucket(size, saved, fastest)
    for rest_s in (0.1, 1):
        fresh.rest(rest_s)
        pretest.drain(fresh, gain)
        assert fresh.run_uncounted(3) == pytest.approx([100])


@pytest.mark.parametrize("lasts_s", [4.2, 4.6, 4.8, 4.9])
def test_savings_that_end_in_the_last_second_are_not_in_the_sustained_rate(lasts_s):
    gain = pretest.examine(Bucket(100 * lasts_s, 100 * lasts_s, 200), 5).rest_gain
    assert gain.sustained == pytest.approx(100) and gain.drain_s > lasts_s


class SlowCalls:
    """Each call takes `call_s`, and one of `size` permits, which come back every `period_s`."""

    def __init__(self, call_s, period_s, size):
        self.call_s, self.period_s, self.size, self.saved, self.now = (
            call_s,
            period_s,
            size,
            size,
            0,
        )

    def rest(self, seconds):
        self.now += seconds
        self.saved = min(self.size, self.saved + seconds / self.period_s)

    def call(self):
        self.saved -= 1
        self.rest(max(self.call_s, -self.saved * self.period_s))

    def run_uncounted(self, seconds, pieces=1):
        self.call()
        return [self.piece(seconds / pieces) for _ in range(pieces)]

    def piece(self, seconds):
        began, calls = self.now, 0
        while self.now < began + seconds:
            self.call()
            calls += 1
        return calls / (self.now - began)


@pytest.mark.parametrize("call_s", [1.5, 20])
def test_slow_calls_are_tested_in_the_time_of_about_ten(call_s):
    limited, free = SlowCalls(call_s, 2 * call_s, 2), SlowCalls(call_s, call_s / 2, 2)
    limited.run_uncounted(4 * call_s)  # This is its warm-up.
    gain = pretest.examine(limited, 3).rest_gain
    assert gain.sustained == pytest.approx(0.5 / call_s)
    limited.rest(100)
    pretest.drain(limited, gain)
    assert limited.run_uncounted(3) == pytest.approx([0.5 / call_s])
    assert not pretest.examine(free, 3).rest_gain and free.now <= 10 * call_s


def test_a_rest_saves_up_for_calls_that_have_slowed_since_warm_up():
    gain = pretest.examine(SlowCalls(0.1, 2, 3), 8).rest_gain
    assert gain.sustained == pytest.approx(0.5) and gain.rested > 1


def test_a_wandering_host_seldom_passes_for_a_quota():
    def wandering(seed):
        """The speed has a spread of 10%, and forgets itself in about a second."""
        random, levels = Random(seed), [0.0]
        for _ in range(400):
            levels.append(0.9 * levels[-1] + random.gauss(0, 0.1 * math.sqrt(1 - 0.9**2)))
        return Unlimited(lambda now: 100 * math.exp(levels[int(now * 10)]))

    assert sum(bool(pretest.examine(wandering(seed), 3).rest_gain) for seed in range(300)) <= 9


@pytest.mark.parametrize("step_s", [0.5, 1.9, 3.1, 6.5])
def test_a_late_step_up_calls_for_more_warm_up_and_is_no_gain_from_rests(step_s):
    _, cold_s, gain = pretest.examine(Unlimited(lambda now: 30 if now < step_s else 100), 8)
    assert step_s <= cold_s <= step_s + 2 and not gain


@pytest.mark.parametrize("rate_at", [lambda now: 100, lambda now: 100 / (1 + now)])
def test_a_steady_or_a_slowing_workload_is_left_as_it_is(rate_at):
    assert pretest.examine(Unlimited(rate_at), 8)[1:] == (0, None)


def test_later_rounds_are_not_expected_to_repeat_the_pretest():
    result = results.result("c7i", results.case(100))
    [case] = result.cases
    case.trials[0].pretest_s, result.measuring_s = 10, 10 + 4 * len(case.trials)
    assert stopping_rules.next_round_s(result) == pytest.approx(4)
