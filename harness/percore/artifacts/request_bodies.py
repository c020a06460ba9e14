"""Reads the bodies of `--request`: JSON, JSON lines, or files that are sent as they are."""

from __future__ import annotations

import json
import mimetypes
from dataclasses import dataclass
from pathlib import Path

from percore import text
from percore.errors import UsageError
from percore.readers import typed_text

MOST_BYTES = 128 * 2**20  # Every process of the client holds them all.
JSON = "application/json"
_CLUTTER = ("thumbs.db", "desktop.ini")  # File managers leave these in a folder of pictures.


@dataclass(frozen=True)
class Body:
    """What one request carries."""

    content: bytes
    media_type: str
    name: str  # An upload gives this as its file's name.


def read(path: str) -> list[Body]:
    """Return the bodies in a file, or in all the files of a folder."""
    files = [Path(path)]
    if files[0].is_dir():
        files = sorted(file for file in files[0].rglob("*") if _is_wanted(file, files[0]))
    try:
        if sum(file.stat().st_size for file in files) > MOST_BYTES:
            raise UsageError(f"{path} holds over {text.size(MOST_BYTES)}; give a sample of it")
        bodies = [body for file in files for body in _bodies_in(file)]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    if not any(body.content for body in bodies):
        raise UsageError(f"{path} holds no request; --request takes a body, or a folder of them")
    return bodies


def _is_wanted(file: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not is_hidden and file.name.lower() not in _CLUTTER


def _bodies_in(file: Path) -> list[Body]:
    suffix = file.suffix.lower()
    if suffix not in (".json", ".jsonl", ".ndjson"):
        media_type = mimetypes.guess_type(file)[0] or "application/octet-stream"
        return [Body(file.read_bytes(), media_type, file.name)]
    content = typed_text.read(str(file))
    bodies = []
    for number, piece in enumerate([content] if suffix == ".json" else content.split("\n")):
        try:
            if piece.strip():
                json.loads(piece)
                bodies.append(Body(piece.strip().encode(), JSON, file.name))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{file}, line {number + error.lineno}, is not JSON: {error.msg}. A .json file is "
                "one body, a .jsonl file has one on each line, and any other is sent as it is"
            ) from None
        except (RecursionError, ValueError):
            raise UsageError(f"{file} nests too deeply, or has too long a number") from None
    return bodies
