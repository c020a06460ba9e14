"""A record of what percore read from the system and from vendors' tools.

Every read of a system file and every run of a tool is noted here while `recording` is in force.
The tests replay such a record through the same code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from percore.results.figures import Record


class ToolOutput(Record):
    """One run of a vendor's tool, and what it printed."""

    command: list[str]
    variables: dict[str, str | None] = {}  # Set for the tool. None means removed.
    status: int | None = None  # None if it did not end, as a monitor does not.
    stdout: str = ""  # For a monitor, the last line that was used.
    stderr: str = ""


class Capture(Record):
    """All that was read from the system during one recording.

    Where something was read more than once, this holds the last answer.
    """

    variables: dict[str, str] = {}  # The inherited ones that choose devices.
    paths: list[str] = []  # Those that a search found.
    files: dict[str, str] = {}
    unreadable: dict[str, str] = {}  # Files that are there, each with an error such as EACCES.
    tools: list[ToolOutput] = []
    monitors: list[ToolOutput] = []
    # Calls to a vendor's library, by function and device: the answer, or the error.
    queries: dict[str, int | str] = {}
    sensor_errors: dict[str, str] = {}

    def note_file(self, path: str, content: str) -> None:
        """Record a file's content."""
        self.files[path] = content
        self.unreadable.pop(path, None)

    def note_unreadable(self, path: str, error: str) -> None:
        """Record that a file is there, but cannot be read."""
        self.unreadable[path] = error
        self.files.pop(path, None)

    def note_tool(self, output: ToolOutput) -> None:
        """Record a tool's output, in place of any from the same command and variables."""
        asked = (output.command, output.variables)
        others = [tool for tool in self.tools if (tool.command, tool.variables) != asked]
        self.tools = [*others, output]


_current: Capture | None = None


def current() -> Capture | None:
    """Return the capture that is being recorded, if one is."""
    return _current


@contextmanager
def recording() -> Iterator[Capture]:
    """Record all that is read inside the block. It is raw, and may hold private names."""
    global _current
    _current = Capture()
    try:
        yield _current
    finally:
        _current = None
