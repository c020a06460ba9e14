"""The two kinds of chart as data, and their axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from percore import text

Point = tuple[float, float]
Whisker = tuple[float, float, float | None]  # It is x, low and high; with no high, it has no end.
Style = Literal["line", "dashed", "dots", "both"]  # "both" is a line with dots.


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


@dataclass(frozen=True)
class Bar:
    """A bar is one row of a bar chart, with an optional interval and reference value."""

    label: str
    parts: Sequence[float]  # They are stacked.
    value_text: str
    low: float | None = None
    high: float | None = None
    reference: float | None = None  # It is drawn as a tick across the bar.
    muted: bool = False


@dataclass(frozen=True)
class Bars:
    """A bar chart compares values as horizontal bars on one axis."""

    title: str
    unit: str
    bars: list[Bar]
    note: str = ""
    part_names: Sequence[str] = ()

    @property
    def legend(self) -> list[Series]:
        """Return an entry for each of the stacked parts."""
        return [Series(name, [], colour, "dots") for colour, name in enumerate(self.part_names)]

    @property
    def axis(self) -> Axis:
        """Return an axis that covers the bars, and their intervals up to 1.5 times the longest.

        An interval from few trials can be many times its bar, which would then be too short to see.
        """
        longest = max(max(sum(bar.parts), bar.reference or 0) for bar in self.bars)
        interval_end = min(1.5 * longest, max(bar.high or 0 for bar in self.bars))
        return Axis.linear([longest, interval_end])


@dataclass(frozen=True)
class Series:
    """A series holds the points of a plot that share a colour and an entry in the legend."""

    name: str
    segments: Sequence[Sequence[Point]]  # Each holds the points of an unbroken line.
    colour: int | None = 0  # None is grey.
    style: Style = "line"
    labels: Sequence[str] = ()  # They name the points of the first segment.
    whiskers: Sequence[Whisker] = ()


@dataclass(frozen=True)
class Plot:
    """A plot shows series of lines and dots on two axes."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    note: str = ""
    log_x: bool = False
    integer_x: bool = False
    integer_y: bool = False
    extra_x: Sequence[float] = ()  # The x axis covers these too, so that plots line up.
    extra_y: Sequence[float] = ()  # The y axis covers these too.
    y_limit: float = math.inf  # The y axis need not cover anything above it.
    short: bool = False
    x_axis: Axis | None = None  # By default it is fitted to the points.

    @property
    def legend(self) -> list[Series]:
        """Return the series that have a name and points."""
        return [series for series in self.series if series.name and any(series.segments)]

    @property
    def points(self) -> list[Point]:
        """Return the points of every series."""
        return [point for series in self.series for segment in series.segments for point in segment]

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """Return the x axis and the y axis."""
        xs = [*(x for x, _ in self.points), *self.extra_x]
        ys = [min(y, self.y_limit) for _, y in self.points] + [*self.extra_y]
        highs = [high or 0 for series in self.series for _, _, high in series.whiskers]
        ys.append(min(max(highs, default=0), 1.5 * max(ys), self.y_limit))
        x_axis = Axis.logarithmic(xs) if self.log_x else Axis.linear(xs, self.integer_x)
        return self.x_axis or x_axis, Axis.linear(ys, self.integer_y)


Chart = Bars | Plot
