"""How a run says what it is doing."""

from __future__ import annotations


class Progress:
    """Shows nothing. Subclass it to follow a run, and return quickly: workers may be timed."""

    def note(self, line: str) -> None:
        """Show a line worth keeping: a wait, a download, the time that the run will take."""

    def detail(self, line: str) -> None:
        """Show a routine step, such as a compile or a finished trial. By default it is a note."""
        self.note(line)

    def status(self, doing: str, seconds_left: float | None = None) -> None:
        """Show what is happening now. Without `seconds_left`, how long it takes is unknown."""

    def tick(self) -> None:
        """Refresh the display. This is called about twice a second during a wait."""
