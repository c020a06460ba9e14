"""Reads a text file however an editor or a spreadsheet saved it."""

from __future__ import annotations

import re

from percore import text
from percore.errors import UsageError

# This leaves room for the most timestamps that `load` takes, each in a wide row.
MOST_BYTES = 256 * 2**20
# They are tried in order, unless there is a byte order mark. The last one takes any bytes.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


def read(path: str) -> str:
    """Return a file's text, with plain line ends and spaces."""
    from bs4 import UnicodeDammit  # Not at the top, where `--help` would wait for it.

    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MOST_BYTES:
        raise UsageError(f"{path} is larger than {text.size(MOST_BYTES)}; give a part of it")
    if data.startswith(_ARCHIVES):
        raise UsageError(f"{path} is a workbook or an archive; save it as plain text, such as CSV")
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup if data else ""
    return re.sub(r"\r(?:\r*\n)?", "\n", decoded or "").replace("\xa0", " ").replace("\u202f", " ")
