"""How many instances run at each moment, and the cheapest way to pay for them."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from percore.commands.plan.order import ON_DEMAND, RESERVED, SPOT, Demand
from percore.commands.plan.readers.traffic import Traffic
from percore.readers.columns import Numbers

_MOST_POINTS = 400
_MOST_MINIMUMS = 20


@dataclass(frozen=True)
class Fleet:
    """The sizes that a fleet takes, with the hours a day that it spends at each."""

    sizes: Numbers
    hours: Numbers

    @property
    def hours_per_day(self) -> float:
        """The instance-hours of an average day."""
        return round(float(self.sizes @ self.hours), 9)


@dataclass(frozen=True)
class Bill:
    """A day's cost, with the instances that are reserved, and the hours that are bought as spot."""

    cost: float
    reserved: int
    spot_hours: float


def needed(demand: Demand, rates: Numbers, operating_rate: float) -> Numbers:
    """Return the instances for each rate of requests, if each is sent so many items a second."""
    # It is rounded first, or 500 / (125 * 0.8) could come to just over 5.
    shares = np.round(rates * demand.items_per_request / operating_rate, 9)
    counts, zones = np.maximum(1, np.ceil(shares)), demand.zones
    if zones > 1:
        counts = zones * np.ceil(counts / (zones - 1))
    sizes: Numbers = zones * np.ceil((counts + demand.spares) / zones)
    return sizes


def autoscaled(demand: Demand, load: Traffic, operating_rate: float) -> tuple[Numbers, float]:
    """Return the instances in each step, and the factor by which they allow for bursts.

    An autoscaler sees only the mean rate. So it must multiply that by one factor, which covers
    every burst that its smallest fleet does not. The cheapest such pair is chosen.
    """
    if load.bursts is None:
        return needed(demand, load.rates, operating_rate), 1.0
    bursts, means = load.bursts, load.rates
    wanted = needed(demand, bursts, operating_rate)

    def with_at_least(fewest: float) -> tuple[Numbers, float]:
        is_beyond = wanted > fewest
        factor = float((bursts[is_beyond] / means[is_beyond]).max(initial=1))
        return needed(demand, means * factor, operating_rate).clip(fewest, wanted.max()), factor

    choices = np.unique(wanted)
    tried = choices[np.linspace(0, len(choices) - 1, _MOST_MINIMUMS).astype(int)]
    return min(map(with_at_least, np.unique(tried)), key=lambda choice: choice[0].sum())


def fleet(sizes: Numbers, step_s: float, start_s: float) -> Fleet:
    """Return the fleet that has `sizes` ready, if instances are started `start_s` in advance."""
    steps, part = divmod(start_s / step_s, 1)
    # The end of each step sees one step further ahead than the rest of it does.
    running = np.concatenate([_highest_ahead(sizes, int(steps) + more) for more in (0, 1)])
    weights = np.repeat([1 - part, part], len(sizes)) * 24 / len(sizes)
    levels, which = np.unique(running[weights > 0], return_inverse=True)
    return Fleet(levels, np.bincount(which, weights[weights > 0]).astype(float))


def steepest_rise(load: Traffic, capacity: Numbers, start_s: float) -> tuple[float, float] | None:
    """Return the highest rise beyond the fleet's capacity, before more instances can start.

    Samples that are hours apart do not show how traffic rises within seconds, so give None.
    """
    if start_s < load.step_s / 100 and load.bursts is None:
        return None
    ahead = _highest_ahead(load.needed, max(1, math.ceil(start_s / load.step_s)), repeats=False)
    worst = int(np.argmax(ahead * (ahead > capacity)))
    return (
        (float(load.needed[worst]), float(ahead[worst])) if ahead[worst] > capacity[worst] else None
    )


def cheapest(fleet: Fleet, prices: dict[str, float], spot_share: float) -> Bill:
    """Return a day's bill, with the best number of reserved instances."""

    def bill(reserved: int) -> Bill:
        """Reserved instances are paid for all day, whether or not they run."""
        rest, spot_price = np.maximum(0, fleet.sizes - reserved), prices.get(SPOT, math.inf)
        spot = np.minimum(rest, np.floor(np.round(spot_share * fleet.sizes, 9)))
        spot_hours = float(spot @ fleet.hours) if spot_price < prices[ON_DEMAND] else 0.0
        cost = (float(rest @ fleet.hours) - spot_hours) * prices[ON_DEMAND]
        cost += spot_hours * prices.get(SPOT, 0) + 24 * reserved * prices.get(RESERVED, 0)
        return Bill(cost, reserved, spot_hours)

    def is_enough(reserved: int) -> bool:
        return bill(reserved + 1).cost >= bill(reserved).cost * (1 - 1e-12)

    # Each further reserved instance saves no more than the last, so a bisection finds the best.
    counts = range(int(fleet.sizes.max()) if RESERVED in prices else 0)
    return bill(bisect_left(counts, True, key=is_enough))


def timeline(load: Traffic, capacity: Numbers) -> list[tuple[float, float, float]]:
    """Return few enough points to draw. Each has the highest of the steps that it stands for."""
    firsts = np.arange(0, len(capacity), math.ceil(len(capacity) / _MOST_POINTS))
    demands, capacities = np.maximum.reduceat([load.needed, capacity], firsts, axis=1).tolist()
    return list(zip((firsts * load.step_s / 3600).tolist(), demands, capacities, strict=True))


def _highest_ahead(values: Numbers, steps: int, repeats: bool = True) -> Numbers:
    """Return the highest of each value and the `steps` that follow it."""
    from scipy.ndimage import maximum_filter1d

    size = min(steps + 1, len(values))
    mode = "wrap" if repeats else "nearest"
    highest: Numbers = maximum_filter1d(values, size, mode=mode, origin=-(size // 2))
    return highest
