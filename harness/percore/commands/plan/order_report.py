"""Puts the words, the charts and the table of an order together."""

from __future__ import annotations

from dataclasses import dataclass

from percore.commands.plan import charts, export, report
from percore.commands.plan.order import Order
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block, Paragraph
from percore.reports.formats import spreadsheets
from percore.reports.report import Page, Report, with_data


@dataclass
class OrderReport(Report):
    """The report of `percore plan`."""

    order: Order

    def blocks(self) -> list[Block]:
        return report.describe(self.order)

    def next_step(self) -> list[Block]:
        return report.next_step(self.order)

    def headline(self) -> Chart | None:
        return next(iter(with_data(charts.of(self.order))), None)

    def page(self) -> Page:
        *blocks, answer = self.blocks()
        assert isinstance(answer, Paragraph)
        body = [*with_data(charts.of(self.order)), *blocks, *report.audit(self.order)]
        return Page("Capacity plan", [("", answer.text)], [*body])

    def data_files(self, path: str, ending: str) -> dict[str, bytes]:
        if ending == ".csv":
            return {path: spreadsheets.csv_file(export.options(self.order))}
        return super().data_files(path, ending)
