"""Peaks that a file's averages would hide."""

from pathlib import Path

import numpy as np
import pytest

import percore
from percore.artifacts.cache import file_digest
from percore.commands.deploy.replicas import replicas_for
from percore.commands.plan.order_answer import answer
from percore.commands.plan.order_report import how_to_run
from support.served_results import case, limit, result

START = 1_800_000_000 - 1_800_000_000 % 86_400
HOUR_S = 3600


def log(moments, tick=0.001):
    rows = (f"{START + moment // tick * tick:.3f}" for moment in np.sort(moments))
    Path("log.csv").write_text("\n".join(["timestamp", *rows]))


def at_random(rate, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(0, HOUR_S, random.poisson(rate * HOUR_S))


def with_a_job_each_minute():
    """Return 10 requests a second, and 200 more a second for 5 s of each minute."""
    job = at_random(1000 / 60, seed=1)
    return np.concatenate([at_random(10), job // 60 * 60 + 27.5 + job % 60 / 12])


def plan(measured=None, **settings):
    measured = measured or result(case(30, capacity=limit(25)))
    given = {"traffic": "log.csv", "traffic_gaps": "skip", "price": 1, "p99": "200ms"}
    return percore.plan(measured, **given | settings)


@pytest.mark.parametrize("tick", [0.001, 1])
def test_a_fleet_is_sized_for_a_burst_within_a_minute(tick):
    log(with_a_job_each_minute(), tick)
    order = plan()
    [option] = order.options
    # Each instance takes 20 a second. The busiest minute's mean would give it 2 instances.
    assert 9 <= option.instances <= 11 and "worst burst" in answer(order)
    mean = order.demand.traffic.mean
    assert mean == pytest.approx(10 + 1000 / 60, rel=0.02)
    assert option.cost_per_million == pytest.approx(option.cost_per_hour / mean / HOUR_S * 1e6)
    assert option.min_instances >= 9


def test_an_autoscaler_that_sees_only_the_mean_still_covers_a_bursty_spell():
    job = with_a_job_each_minute()
    log(np.concatenate([at_random(2), job[job < 600]]))
    [option] = plan().options
    assert option.min_instances == 1 and option.instance_hours_per_day < 4 * 24
    assert np.ceil((2 + 10 + 1000 / 60) / option.autoscaler_target) >= 9


def test_no_autoscaler_is_left_to_react_to_a_burst_that_is_over_in_seconds():
    log(np.concatenate([at_random(2), 1810 + np.linspace(0, 2, 400)]))
    order = plan(start_time=0)
    [option] = order.options
    assert option.min_instances <= 2 and option.min_without_schedule == option.instances
    assert option.instances >= 9 and "scaling by a schedule" in answer(order)
    assert replicas_for(order, case(30), "local")[0].min_instances == option.instances


def test_the_autoscalers_minimum_is_given_even_if_the_bursts_are_below_the_peak():
    job = with_a_job_each_minute()
    log(np.concatenate([job[job < 3300], at_random(25) / 12 + 3300]))
    order = plan(start_time=0)
    assert not order.demand.traffic.highest_mean
    order.options[0].min_without_schedule, order.options[0].min_instances = None, 9
    assert "Set its minimum to 9" in how_to_run(order, order.options[0])[-1].text


def test_a_burst_far_shorter_than_a_second_must_be_served_within_the_limit():
    clumps = np.arange(0, HOUR_S, 30).repeat(300) + np.tile(np.linspace(0, 0.04, 300), 120)
    log(np.concatenate([at_random(5), clumps]))
    assert 0.7 < plan().demand.target / (300 / 0.24) < 1


def test_a_small_burst_on_a_quiet_service_is_not_put_down_to_chance():
    log(np.concatenate([at_random(2), np.arange(0, HOUR_S, 10).repeat(60)]))
    assert 200 < plan().demand.target < 300


def test_a_minute_in_which_the_traffic_begins_is_no_burst():
    moments = at_random(100)
    log(moments[moments > 52])
    [option] = plan().options
    assert (option.autoscaler_target, option.min_without_schedule) == (20, None)


def test_a_short_log_is_averaged_over_a_long_limit():
    log(np.concatenate([at_random(5) / 8, 100 + np.linspace(0, 1, 2000)]))
    assert 150 < plan(p99="10s").demand.target < 260


@pytest.mark.parametrize("period_s, tick", [(1, 0.001), (5, 0.001), (10, 1)])
def test_clumps_with_nothing_between_may_be_only_how_a_log_is_flushed(period_s, tick):
    flushed = at_random(100) // period_s * period_s
    log(flushed + np.random.default_rng(0).uniform(0, 0.004, len(flushed)), tick)
    with pytest.raises(percore.UsageError, match="--traffic-bursts average"):
        plan()
    assert plan(traffic_bursts="average").demand.target < 110
    assert plan(traffic_bursts="serve").demand.target > 300


def test_bursts_count_only_where_they_would_be_late_and_were_not_measured():
    log(with_a_job_each_minute())
    measured = result(case(30, capacity=limit(25)))
    measured.arrivals_digest = file_digest(Path("log.csv"))[:12]
    for order in (plan(p99=None), plan(p99="60s"), plan(measured)):
        assert order.demand.target < 30
    measured.arrivals_digest = "of another file"
    assert plan(measured).demand.target > 150


@pytest.mark.parametrize("rate", [0.3, 5, 60])
@pytest.mark.parametrize("tick", [0.001, 0.1, 1, 60])
def test_chance_and_a_coarse_clock_are_not_taken_for_bursts(rate, tick):
    log(at_random(rate), tick)
    told = {"traffic_unit": "requests"}
    assert plan(**told).demand.target == plan(p99=None, **told).demand.target


def test_long_steps_give_a_peak_only_if_their_values_are_the_highest_rates():
    def daily(heading):
        rows = [f"2027-03-{day:02},{100 + day % 3}" for day in range(1, 15)]
        return "\n".join([f"date,{heading}", *rows])

    for content in (daily("requests per day"), daily("rps"), "time,count\n00:00,50\n12:00,900"):
        Path("log.csv").write_text(content)
        with pytest.raises(percore.UsageError, match="hides the day's peak"):
            plan()
    for heading, gaps in (("peak rps", None), ("rps", "hold")):
        Path("log.csv").write_text(daily(heading))
        assert plan(traffic_gaps=gaps).demand.target == 102
