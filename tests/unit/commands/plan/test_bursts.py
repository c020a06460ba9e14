"""Peaks that a file's averages would hide."""

from pathlib import Path

import numpy as np
import pytest

import percore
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
    assert 9 <= option.instances <= 11 and "worst burst" in order.demand.traffic.reading
    mean = order.demand.traffic.mean
    assert mean == pytest.approx(10 + 1000 / 60, rel=0.02)
    assert option.cost_per_million == pytest.approx(option.cost_per_hour / mean / HOUR_S * 1e6)
    assert 8 <= mean / option.autoscaler_target <= 11


def test_bursts_count_only_where_they_would_be_late_and_were_not_measured():
    log(with_a_job_each_minute())
    replayed = result(case(30, capacity=limit(25))).model_copy(update={"arrivals_digest": "log"})
    for order in (plan(p99=None), plan(p99="60s"), plan(replayed)):
        assert order.demand.target < 30


@pytest.mark.parametrize("rate", [0.3, 5, 60])
@pytest.mark.parametrize("tick", [0.001, 1, 10, 60])
def test_chance_and_a_coarse_clock_are_not_taken_for_bursts(rate, tick):
    log(at_random(rate), tick)
    told = {"traffic_unit": "requests"}
    assert plan(**told).demand.target == plan(p99=None, **told).demand.target


def test_daily_totals_give_no_peak():
    rows = [f"2027-03-{day:02},{864_000 + day % 3}" for day in range(1, 15)]
    Path("log.csv").write_text("\n".join(["date,requests per day", *rows]))
    with pytest.raises(percore.UsageError, match=r"hides the day's peak.*--target"):
        plan()
