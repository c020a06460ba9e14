"""Which changes in speed count as a lasting slowdown, and what `plan` makes of them."""

from random import Random

import numpy as np
import pytest

import percore
from percore.capacity import host_slowdowns, sentences
from percore.capacity.steps import Step
from percore.results.models import Capacity, HostChange
from percore.targets import Target
from support import queues, results


def windows(*rates_and_peaks):
    return [
        Step(rate, {}, 1000, 10, False, {}, {}, service, peak, [], final_peak=peak)
        for rate, peak in rates_and_peaks
        for service in [{"cpu": np.full(100, round(2e9 / peak))}]
    ]


def test_calls_that_contend_under_a_heavier_load_have_not_slowed():
    assert (
        host_slowdowns.lasting_slowdown(windows((100, 280), (190, 205)), closed_loop_peak=200)
        is None
    )


@pytest.mark.parametrize(
    ("steps", "usual_peak"),
    [
        (windows((100, 280), (190, 130)), 200),
        (windows((150, 280), (150, 205)), 280),
    ],
)
def test_a_slowdown_is_measured_against_like_load_or_else_the_peak(steps, usual_peak):
    assert host_slowdowns.lasting_slowdown(steps, closed_loop_peak=200).usual_peak == usual_peak


def test_a_proof_is_tested_again_if_the_load_ends_in_calls_that_are_too_long():
    def times(source):
        return lambda moment: 0.08 if moment > 31 and source.random() < 0.02 else 0.01

    capacity, search = queues.search(times, 2, 45, seed=3, target=Target(99, 0.06))
    assert "63.6/s meets p99 60 ms" in search._workers.said
    assert not capacity.confirmed and (capacity.rate or 0) <= 63.6


def instances(case):
    [option] = percore.plan(results.result("t", case), target=550).options
    return option.instances


@pytest.mark.parametrize(
    ("rates", "count"),
    [
        ([197, 197, 197, 99], 7),
        ([197, 197, 150, 99, 101, 99], 7),
        ([197, 197, 99, 197, 197], 4),
        ([197, 197, 197, 170], 4),
    ],
)
def test_trials_that_end_far_slower_are_planned_at_the_slower_rate(rates, count):
    case = results.case(0, rates=rates)
    assert instances(case) == count and bool(sentences.host_change(case)) == (count == 7)


def test_noisy_trials_are_rarely_taken_for_a_slowdown():
    random = Random(0)
    runs = ([random.lognormvariate(5, 0.1) for _ in range(5)] for _ in range(500))
    assert (
        sum(bool(host_slowdowns.slowed_trials(results.case(0, rates=rates))) for rates in runs) <= 5
    )


@pytest.mark.parametrize(("saved", "count"), [({}, 7), ({"recovered": True}, 4)])
def test_load_that_an_earlier_release_set_aside_is_not_taken_to_have_recovered(saved, count):
    change = HostChange(kind="set aside", seconds=8, call_ms=20, usual_call_ms=10, **saved)
    case = results.case(198, host_change=change)
    [warning] = sentences.host_change(case)
    assert instances(case) == count and ("It then recovered" in warning) == bool(saved)


def test_a_proof_is_not_planned_on_if_an_earlier_release_set_load_aside():
    change = HostChange(kind="set aside", seconds=8, call_ms=20, usual_call_ms=10)
    proof = Capacity(target="p99 60 ms", percentile=99, limit_ms=60, rate=150, confirmed=True)
    measured = results.result("t", results.case(198, host_change=change, capacity=[proof]))
    with pytest.raises(percore.UsageError, match="no limit for this latency target"):
        percore.plan(measured, target=550, p99="60ms")
