"""Makes a deployed folder whole, or not at all."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from percore.errors import UsageError


@contextmanager
def new_folder(folder: str) -> Iterator[Path]:
    """Yield an empty folder to write in, which becomes `folder` if the block succeeds."""
    destination = Path(folder).absolute()
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".percore-", dir=destination.parent) as scratch:
            (new := Path(scratch, "new")).mkdir()
            yield new
            new.rename(destination)
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror or error}") from None
