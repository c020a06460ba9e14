"""The two kinds of chart, as data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from percore.reports.charts.axis import Axis

Point = tuple[float, float]
Whisker = tuple[float, float, float | None]  # It is x, low and high; with no high, it has no end.
Style = Literal["line", "dashed", "dots", "both"]  # "both" is a line with dots.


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
    extra_x: Sequence[float] = ()  # The x axis covers these too, so that plots line up.
    extra_y: Sequence[float] = ()  # The y axis covers these too.
    y_limit: float = math.inf  # The y axis need not cover anything above it.
    short: bool = False

    @property
    def legend(self) -> list[Series]:
        """Return the series that have points."""
        return [series for series in self.series if any(series.segments)]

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
        return x_axis, Axis.linear(ys)


Chart = Bars | Plot
