"""Reports and progress in a terminal, or in a log file that the output is redirected to."""

from __future__ import annotations

import os
import time
from textwrap import TextWrapper
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from percore import text
from percore.progress import Progress
from percore.reports.document import Block, Heading, Log, Paragraph, Table

_STYLES = {"answer": "bold", "warning": "yellow", "aside": "dim", "": ""}
_COLUMNS_OF_A_LOG = 100
_QUIET_S = 60  # A log that is silent for longer looks like a hang.


def show(blocks: list[Block], file: TextIO | None = None, verbose: bool | None = False) -> None:
    """Print a report's blocks to the file, or to standard output. Details need `verbose`."""
    # With soft wrapping, a narrow window never cuts a digit off a number, or breaks a command.
    console = Console(file=file, soft_wrap=True)
    columns = console.width if console.is_terminal or "COLUMNS" in os.environ else _COLUMNS_OF_A_LOG
    before: Block | None = None
    for block in (block for block in blocks if verbose or not block.detail):
        style = block.style if isinstance(block, Paragraph) else None
        ends_table = isinstance(before, Table) and style != "aside"  # An aside is its footnote.
        if before and (style == "answer" or isinstance(block, Heading | Table) or ends_table):
            console.print()
        parts = [block]
        if verbose and isinstance(block, Table):
            parts = [Paragraph(block.title), block, Paragraph(block.note, "aside")]
        for line, look in (line for part in parts for line in _lines(part, columns)):
            console.print(Text(line, look))
        before = block


def _lines(block: Block, columns: int) -> list[tuple[str, str]]:
    if isinstance(block, Heading):
        return [(text.printable(block.text), "bold underline")]
    if isinstance(block, Paragraph):
        wrapper = TextWrapper(columns, break_long_words=False, break_on_hyphens=False)
        sentences, style = text.printable(block.text).splitlines(), _STYLES[block.style]
        return [(line, style) for sentence in sentences for line in wrapper.wrap(sentence)]
    if isinstance(block, Log):
        return [(f"    {line}", "") for line in text.printable(block.text).splitlines()]
    rows = [[_single_line(cell) for cell in row] for row in [block.header, *block.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines: list[tuple[str, str]] = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            cell + gaps[i] if i < block.names else gaps[i] + cell for i, cell in enumerate(row)
        ]
        lines.append(("  ".join(cells).rstrip(), "" if lines else "bold"))
    return lines


def _single_line(words: str) -> str:
    return text.printable(words).replace("\n", " ")


class TerminalProgress(Progress):
    """Shows progress as a live line on a terminal. Elsewhere it writes only the notes.

    The line is redrawn when the coordinator wakes anyway, because a display thread would use a
    core that is being measured.
    """

    def __init__(self, file: TextIO, verbose: bool | None = False) -> None:
        self._file, self._verbose = file, verbose
        self._live = file.isatty() and os.environ.get("TERM") != "dumb"
        self._doing = self._shown = ""
        self._began = self._last_noted = time.monotonic()
        self._ends: float | None = None

    def note(self, line: str) -> None:
        """Write a line that stays on the screen."""
        self.clear()
        self._write(text.printable(line) + "\n")
        self._last_noted = time.monotonic()

    def detail(self, line: str) -> None:
        """Write a line if `verbose`, or else to a log that has been silent for a minute."""
        if self._verbose:
            self.note(line)
        elif not self._live and time.monotonic() > self._last_noted + _QUIET_S:
            self.note(f"{line} ({self._clock()})" if self._ends else line)

    def status(self, doing: str, seconds_left: float | None = None) -> None:
        """Set what the live line says is being done, and how long that will take if known."""
        now = time.monotonic()
        if doing != self._doing:
            self._doing, self._began = doing, now
        self._ends = None if seconds_left is None else now + seconds_left
        self.tick()

    def tick(self) -> None:
        """Redraw the live line. In a log that has no details to show, say what is being done."""
        now, clock = time.monotonic(), self._clock()
        silent_s = now - max(self._began, self._last_noted)
        if self._live:
            width = (os.get_terminal_size(self._file.fileno()).columns or 80) - len(clock) - 4
            line = f"{_single_line(self._doing)[:width]} ({clock})"
            if line != self._shown:
                self._write(f"\r{line}\x1b[K")
                self._shown = line
        elif silent_s > (2 * _QUIET_S if self._ends else _QUIET_S):
            self.note(f"{self._doing} ({clock})")

    def _clock(self) -> str:
        """Return the time that is left if that is known, or else the time that has passed."""
        if self._ends is None:
            return f"{time.monotonic() - self._began:.0f} s"
        return f"about {text.duration(max(1, round(self._ends - time.monotonic())))} left"

    def clear(self) -> None:
        """Erase the live line."""
        if self._shown:
            self._write("\r\x1b[K")
            self._shown = ""

    def _write(self, data: str) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError:
            self._live = False  # Nobody is watching, which is no reason to lose the run.
