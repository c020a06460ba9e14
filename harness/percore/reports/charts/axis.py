"""The range, ticks and tick labels of a chart's axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from percore import text


@dataclass(frozen=True)
class Axis:
    """An axis runs from its first tick to its last, on a linear or a logarithmic scale."""

    ticks: list[float]
    log: bool = False

    @classmethod
    def linear(cls, values: Sequence[float], integer: bool = False) -> Axis:
        """Return an axis that covers the values. It starts at zero, so that lengths compare."""
        return cls(_even_ticks(0, max(values) or 1, integer))

    @classmethod
    def logarithmic(cls, values: Sequence[float]) -> Axis:
        """Return a logarithmic axis that covers the positive values.

        Values that are too close together for logarithmic ticks get a linear axis around them.
        """
        highest = max(values) or 1
        lowest = min((value for value in values if value > 0), default=highest)
        if highest <= 2.5 * lowest:
            return cls(_even_ticks(0.98 * lowest, 1.02 * highest))
        powers = range(math.floor(math.log10(lowest)), math.ceil(math.log10(highest)) + 2)
        steps = (1, 2, 5) if highest < 30 * lowest else (1,)
        ticks = [step * 10.0**power for power in powers for step in steps]
        first = max((tick for tick in ticks if tick <= lowest), default=lowest)
        last = min(tick for tick in ticks if tick >= highest)
        return cls([tick for tick in ticks if first <= tick <= last], log=True)

    def percent(self, value: float) -> float:
        """Return how far along the axis a value lies, in percent."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.log:
            low, high, value = math.log(low), math.log(high), math.log(max(value, low))
        return round(100 * (value - low) / (high - low), 2)

    def label(self, tick: float) -> str:
        """Return a tick's label. A long axis uses SI prefixes, as in `20k`."""
        if self.ticks[-1] >= 10_000 and tick >= 1000:
            digits, prefix = text.large(tick).split(" ")
            return f"{float(digits.replace(',', '')):g}{prefix}"
        return f"{tick:.6g}"


def _even_ticks(low: float, high: float, integer: bool = False) -> list[float]:
    """Return ticks that cover a range, at the least round step that is a fifth of it or more."""
    if not 1e-280 < high - low < math.inf:  # Only a damaged file gives such a range.
        low, high = 0, 1
    least_step = (high - low) / 5
    scale = 10.0 ** math.floor(math.log10(least_step))
    steps = [multiple * scale for multiple in (1, 2, 2.5, 5, 10)]
    if integer and high >= 1:
        steps = [1.0, *filter(float.is_integer, steps)]
    step = min(step for step in steps if step >= least_step)
    slack = 1e-10  # A rounding error must not add a tick at either end.
    first, last = math.floor(low / step + slack), math.ceil(high / step - slack)
    return [index * step for index in range(first, last + 1)]
