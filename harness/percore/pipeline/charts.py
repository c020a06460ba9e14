"""The charts of an order for one machine: the day's fleet, and latency against rate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from percore import text
from percore.commands.plan.charts import over_time
from percore.commands.plan.order import InstanceOption, Order
from percore.pipeline.measured_order import MeasuredOrder
from percore.reports.charts import token_rates
from percore.reports.charts.shapes import Plot, Point, Series
from percore.results import models


def of_the_day(order: Order, best: InstanceOption) -> list[Plot]:
    """Plot the demand and the instances that serve it, on one axis of time."""
    if not best.timeline:
        return []
    _, demands, capacities = zip(*best.timeline, strict=True)
    sizes = [round(best.instances * capacity / max(capacities)) for capacity in capacities]
    fleet = over_time(order, "The instances that serve it", "instances", {"": sizes})
    traffic = over_time(order, "The traffic", "requests/s", {"": demands})
    return [traffic, replace(fleet, integer_y=True)]


def latency(order: MeasuredOrder) -> Plot | None:
    """Plot one instance's latency against its rate, with the operating point and the limit."""
    if order.demand.token_target:
        chosen = order.cases[0] if order.measured and order.cases else None
        return next(iter(token_rates.instance_against_user(order.cases, chosen)), None)
    if not (order.options and (measured := order.measured)):
        return None
    [best] = order.options
    [(percentile, limit_ms)] = order.demand.limits_ms.items()
    top_ms = 1.9 * limit_ms

    def points(chosen: list[models.Point]) -> list[Point]:
        pairs = ((p.rate, getattr(p.latency_ms, f"p{percentile}", None)) for p in chosen)
        return sorted((rate, latency_ms) for rate, latency_ms in pairs if latency_ms)

    if not (best.limit and (rate := best.operating_rate)):
        return None
    loads = [point for point in measured.curve if point.measured]
    # The latency of a rate at which requests were refused is that of the others only.
    sound = [p for p in loads if 100 * sum(p.failures.values()) <= (100 - percentile) * p.requests]
    real = [point for point in points(sound) if point[1] <= top_ms]
    beyond = [p.rate for p in loads if p.overloaded or p not in sound]
    beyond += [point[0] for point in points(sound) if point not in real]
    operating = points([best.operating_point] if best.operating_point else [])
    low, high = best.limit.low or best.limit.mean, best.limit.high or best.limit.mean
    last = 1.03 * max([high, *beyond, *(x for x, _ in real)])
    label, limit_words = f"{text.rounded_down(rate)}/s", f"{text.number(best.limit.mean, 3)}/s"
    at_limit = (best.limit.mean, limit_ms)
    lone = [(0.0, measured.lone_ms)] if measured.lone_ms else []
    requests = {point.rate: point.requests for point in sound if point.requests}
    trend = _trend(real, [requests[x] for x, _ in real]) if real else []
    target = [(last / 5, limit_ms), (0, limit_ms), (last, limit_ms)]
    series = [
        Series("the trend", [[*lone, *trend]], 0),
        Series("real load", [[point for point in real if point not in operating]], 0, "dots"),
        Series("far over the target (not to scale)", [[(x, top_ms) for x in beyond]], None, "dots"),
        Series("", [target[1:]], None, "dashed"),
        Series("", [target[:1]], None, "dashed", [f"target {limit_ms:g} ms"]),
        Series("", [[(low, limit_ms), (high, limit_ms)]], 2),
        Series("the limit, and its range", [[at_limit]], 2, "both", [f"limit {limit_words}"]),
        Series("", [[(rate, 0.8 * limit_ms), (rate, 0)]], 1, "dashed", [f"run at {label}"]),
        Series("real load at or just above the operating rate", [operating], 1, "dots"),
    ]
    note = (
        f"Each dot is the p{percentile} latency of real requests at one rate. Brief tests "
        "scatter, so long ones count for more in the trend. The limit is the estimated rate at "
        "which latency reaches the target, and each instance is run below it."
    )
    title = f"Latency rises with the rate that one {best.instance_type} is sent"
    return Plot(
        title, "requests/s", f"p{percentile} latency, ms", series, note,
        extra_y=[1.25 * limit_ms], y_limit=1.02 * top_ms,
    )  # fmt: skip


def _trend(points: list[Point], weights: list[int]) -> list[Point]:
    """Return the rising line that best fits some points, which are in order of their rates."""
    from scipy.optimize import isotonic_regression

    rates, latencies = np.transpose(points)
    fit = isotonic_regression(latencies, weights=weights)
    sums = np.add.reduceat(rates * weights, fit.blocks[:-1])
    return list(zip((sums / fit.weights).tolist(), fit.x[fit.blocks[:-1]].tolist(), strict=True))
