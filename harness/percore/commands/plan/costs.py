"""Turns one instance type's rate into a fleet, a bill and an autoscaler's target."""

from __future__ import annotations

from statistics import fmean

import numpy as np

from percore import text
from percore.commands.plan import fleets, predictions
from percore.commands.plan.fleets import Fleet, LoadProfile
from percore.commands.plan.order import ON_DEMAND, Demand, InstanceOption
from percore.instance_types.pooling import PooledRate
from percore.results.models import Case

HOURS_A_MONTH = 730


def instances(demand: Demand, rate: float) -> int:
    """Return how many instances of this rate meet the peak, with its headroom, zones and spares."""
    return int(fleets.needed(demand, np.array([demand.target]), rate)[0])


def complete(
    option: InstanceOption,
    pooled: PooledRate,
    demand: Demand,
    load: LoadProfile,
    prices: dict[str, float],
) -> None:
    """Fill in an option's fleet and its costs."""
    case, rate = pooled.case, pooled.rate.mean
    sizes = fleets.needed(demand, load.rates, rate)
    option.start_s = demand.start_time_s + fmean(_start_s(run.case) for run in pooled.averaged)
    fleet = fleets.fleet(sizes, load.step_s, option.start_s)
    option.min_instances = int(fleet.sizes.min())
    option.instance_hours_per_day = fleet.hours_per_day
    usable = (1 - demand.headroom) * ((demand.zones - 1) / demand.zones or 1)
    option.autoscaler_target = usable * rate / demand.items_per_request
    # A flat fleet has no autoscaler, and runs at whatever its rounding leaves.
    usual_rate = usable * rate if demand.traffic else demand.items_per_s / option.instances
    per_request = int(demand.items_per_request) if demand.is_grouped else 1
    option.busy_share = predictions.busy_share(case, pooled.first.result, usual_rate, per_request)
    peaks = [use.peak for phase, use in case.memory.get("host", {}).items() if phase != "compile"]
    option.memory_bytes = max(peaks, default=None)
    if demand.traffic:
        capacity = sizes * rate / demand.items_per_request
        option.timeline = fleets.timeline(load, capacity)
        if rise := fleets.steepest_rise(load, capacity, option.start_s):
            option.warnings.append(
                f"Traffic rises from {text.number(rise[0], 3)} to {text.number(rise[1], 3)}/s "
                f"sooner than a new instance is ready, in {text.duration(option.start_s)}. "
                "The plan starts them beforehand, so scale by a schedule, or add headroom."
            )
    if ON_DEMAND in prices:
        _add_costs(option, demand, fleet, prices, float(load.rates.mean()))


def _add_costs(
    option: InstanceOption, demand: Demand, fleet: Fleet, prices: dict[str, float], mean_rate: float
) -> None:
    bill = fleets.cheapest(fleet, prices, demand.spot_share)
    option.prices, option.price_per_hour = prices, prices[ON_DEMAND]
    option.reserved_instances, option.spot_hours_per_day = bill.reserved, bill.spot_hours
    per_hour = bill.cost / 24
    if len(prices) == len(fleet.sizes) == 1:  # This avoids rounding in the last digit.
        per_hour = option.instances * option.price_per_hour
    option.cost_per_hour, option.cost_per_day = per_hour, round(bill.cost, 9)
    option.cost_per_month = per_hour * HOURS_A_MONTH
    option.cost_per_million = per_hour / (mean_rate * demand.items_per_request * 3600) * 1e6
    all_day = Fleet(np.array([float(option.instances)]), np.array([24.0]))
    option.fixed_cost_per_day = fleets.cheapest(all_day, prices, demand.spot_share).cost


def _start_s(case: Case) -> float:
    """Return how long a case's workers took to load and warm up, or its server to start."""
    ready = [
        max(worker.ready_at or 0 for worker in trial.workers) - trial.started_at
        for trial in case.trials
        if trial.workers and trial.started_at is not None
    ]
    return max(0.0, fmean(ready)) if ready else sum(case.start_s.values())
