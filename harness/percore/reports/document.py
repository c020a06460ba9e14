"""What a report says, apart from how a format shows it. All text here is plain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from percore.reports.charts.shapes import Bars, Chart
from percore.results.models import Case


@dataclass(frozen=True)
class _Block:
    # A detail is in every report file, but a terminal shows it only with --verbose.
    detail: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Heading(_Block):
    """The title of a section."""

    text: str
    cases: Sequence[Case] = ()  # Those that its section is about.


@dataclass(frozen=True)
class Paragraph(_Block):
    """Some running text. A terminal begins a new line at each line break in it."""

    text: str
    style: str = ""  # answer, warning or aside


@dataclass(frozen=True)
class Log(_Block):
    """Text to show as it is, such as a command or the end of a log."""

    text: str


@dataclass(frozen=True)
class Table(_Block):
    """A table whose first `names` columns hold words, and the others numbers.

    A terminal shows its title and its note only with --verbose.
    """

    header: list[str]
    rows: list[list[str]]
    names: int = 1
    title: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)  # Of columns, by their headings.

    @property
    def note(self) -> str:
        """The meanings of the columns that it has, each on a line."""
        headings = filter(self.meanings.__contains__, self.header)
        return "\n".join(f"{heading}: {self.meanings[heading]}." for heading in headings)

    def without_empty_columns(self) -> Table:
        """Return a copy without the columns in which every cell is blank or a dash."""
        columns = range(len(self.header))
        kept = [i for i in columns if any(row[i] not in ("", "-") for row in self.rows)]
        header, *rows = ([row[i] for i in kept] for row in [self.header, *self.rows])
        return replace(self, header=header, rows=rows, names=sum(i < self.names for i in kept))


Block = Heading | Paragraph | Log | Table


def as_details(blocks: Iterable[Block]) -> list[Block]:
    """Return the blocks, each marked as a detail."""
    return [replace(block, detail=True) for block in blocks]


def answer_of(*sentences: str) -> Paragraph:
    """Return an answer with a line for each of the sentences that is not empty."""
    return Paragraph("\n".join(filter(None, sentences)), "answer")


@dataclass(frozen=True)
class Page:
    """A report for somebody who did not see the run, in which the answers come first."""

    title: str
    answers: list[tuple[str, str]]  # What each is about, and the answer.
    body: list[Block | Chart]


class Report(ABC):
    """One subject, such as some results or an order, in each form that it can take."""

    # These are the formats that it can be written in. Any others come from `data_files`.
    endings: ClassVar[tuple[str, ...]] = (".html", ".md", ".png")

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Return the words and tables in the order that suits a terminal."""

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
        raise NotImplementedError


def with_data(charts: Iterable[Chart | None]) -> list[Chart]:
    """Return the charts that have something to draw."""
    return [
        chart
        for chart in charts
        if chart and (chart.bars if isinstance(chart, Bars) else chart.points)
    ]
