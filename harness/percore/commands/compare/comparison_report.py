"""Puts the words and the chart of a comparison together."""

from __future__ import annotations

from dataclasses import dataclass, replace

from percore.commands.compare import charts, report
from percore.commands.compare.comparison import Comparison
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block, Paragraph
from percore.reports.report import Page, Report, with_data


@dataclass
class ComparisonReport(Report):
    """The report of `percore compare` on saved results."""

    comparison: Comparison

    def blocks(self) -> list[Block]:
        return report.describe(self.comparison)

    def headline(self) -> Chart | None:
        chart = charts.changes(self.comparison)
        if machine := self.comparison.machine:
            chart = replace(chart, note=f"{chart.note} The new side was measured on {machine}.")
        return chart if chart.bars else None

    def page(self) -> Page:
        *blocks, answer = self.blocks()
        assert isinstance(answer, Paragraph)
        return Page("Comparison", [("", answer.text)], [*with_data([self.headline()]), *blocks])
