"""What a command hands to the formats: finished blocks, charts and tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from percore.errors import UsageError
from percore.reports.charts.shapes import Bars, Chart
from percore.reports.document import Block


@dataclass(frozen=True)
class Page:
    """A report for somebody who did not see the run, in which the answers come first."""

    title: str
    answers: list[tuple[str, str]]  # What each is about, and the answer.
    body: list[Block | Chart]


class Report(ABC):
    """One subject, such as some results or an order, in each form that it can take."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Return the words and tables in the order that suits a terminal, with the answer last."""

    def next_step(self) -> list[Block]:
        """Return what to do next, which a terminal shows under the answer."""
        return []

    @abstractmethod
    def headline(self) -> Chart | None:
        """Return the one chart that best stands for the subject, if there is anything to draw."""

    @abstractmethod
    def page(self) -> Page:
        """Return the blocks and charts in the order that suits a page."""

    def data_files(self, path: str, ending: str) -> dict[str, bytes]:
        """Return the files of a format that holds data, such as CSV, by their paths."""
        raise UsageError(f"write this as .html, .md or .png, and not as {ending}; or use --json")


def with_data(charts: Iterable[Chart | None]) -> list[Chart]:
    """Return the charts that have something to draw."""
    return [
        chart
        for chart in charts
        if chart and (chart.bars if isinstance(chart, Bars) else chart.points)
    ]
