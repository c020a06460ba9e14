"""Reading the kernel's small files. Any of them may be absent or forbidden."""

from __future__ import annotations

import errno
import os
from functools import partial
from pathlib import Path

from percore.host import capture

ROOT = Path("/")


def read(path: Path) -> str | None:
    """Return a file's text, or None if it cannot be read now."""
    recording = capture.current()
    try:
        content = _read_bytes(path).decode(errors="replace")
    except OSError as error:
        if recording and error.errno != errno.ENOENT:
            recording.note_unreadable(
                _system_path(path), errno.errorcode.get(error.errno or 0, "EIO")
            )
        return None
    if recording:
        recording.note_file(_system_path(path), content)
    return content.strip("\0 \n")


def find(folder: Path, pattern: str) -> list[Path]:
    """Return the paths in a folder that match a glob pattern, in order."""
    try:
        paths = sorted(folder.glob(pattern))
    except OSError:
        return []
    if recording := capture.current():
        recording.paths = sorted({*recording.paths, *map(_system_path, paths)})
    return paths


def _system_path(path: Path) -> str:
    """Return the path as the system knows it, even where ROOT is a copy of the system's files."""
    return str("/" / path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)


def _read_bytes(path: Path) -> bytes:
    """Read with no file object, which would turn EAGAIN into a TypeError.

    On some boards, a thermal zone answers EAGAIN while its block is powered down.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return b"".join(iter(partial(os.read, descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)


def read_int(path: Path) -> int | None:
    """Return the whole number in a file, or None if it holds none or cannot be read."""
    try:
        return int(read(path) or "")
    except ValueError:
        return None


def parse_ranges(text: str | None) -> list[int]:
    """Return the numbers in a list such as `0-3,8`."""
    numbers: list[int] = []
    for part in filter(str.strip, (text or "").split(",")):
        first, _, last = part.partition("-")
        numbers += range(int(first), int(last or first) + 1)
    return numbers
