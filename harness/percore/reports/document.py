"""What a report says, apart from how a format shows it. All text here is plain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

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
    """A table whose first `names` columns hold words, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    names: int = 1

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
