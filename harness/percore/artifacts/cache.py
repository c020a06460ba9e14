"""The cache: folders keyed by a digest of their inputs, each written atomically."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock
from pydantic import ByteSize, TypeAdapter, ValidationError

import percore_workers
from percore.errors import UsageError

MANIFEST = "manifest.json"
_USUAL_LIMIT = "50GB"
# The folder may be shared with other things, and `clear` must leave those alone.
_OURS = re.compile(r"percore-[0-9a-f]{24}(\.lock|\.part|\.work)?")


@dataclass(frozen=True)
class CacheEntry:
    """One finished folder of the cache."""

    folder: Path
    title: str
    facts: dict[str, Any]  # What the job that filled it answered.
    bytes: int
    cached: bool = True


def digest(*parts: Any) -> str:
    """Return a short hash of some values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    total = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


@cache
def code_digest() -> str:
    """Return a hash of the workers' code, for the entries that are quick to make again."""
    files = sorted(Path(percore_workers.__file__).parent.rglob("*.py"))
    return digest([file_digest(file) for file in files])


class Cache:
    """The folder that holds prepared inputs, exports and compiled artifacts."""

    def __init__(self, root: Path | None = None) -> None:
        default = os.environ.get("PERCORE_CACHE_DIR") or platformdirs.user_cache_dir("percore")
        self.root = (root or Path(default)).expanduser().absolute()

    def get(self, key: str) -> CacheEntry | None:
        """Return the entry with that key, or None if it is absent or damaged."""
        return _read_entry(self.root / f"percore-{key}")

    def get_or_make(
        self, key: str, title: str, make: Callable[[Path], Mapping[str, Any]]
    ) -> CacheEntry:
        """Return the entry with that key, making it first if need be.

        `make` fills the folder that it is given, and returns the facts to keep with it.
        """
        folder = self.root / f"percore-{key}"
        with self._writing(), FileLock(folder.with_suffix(".lock"), poll_interval=0.5):
            if entry := _read_entry(folder):
                os.utime(folder)  # A folder's time is when it was last used.
                return entry
            part = folder.with_suffix(".part")
            for stale in (folder, part):
                shutil.rmtree(stale, ignore_errors=True)
            part.mkdir()
            try:
                facts = dict(make(part))
                files = _describe_files(part)
                manifest = {"title": title, "facts": facts, "files": files}
                (part / MANIFEST).write_text(json.dumps(manifest))
                os.utime(part.rename(folder))
            finally:
                shutil.rmtree(part, ignore_errors=True)
        return CacheEntry(
            folder, title, facts, sum(size for size, _, _ in files.values()), cached=False
        )

    def work_folder(self, key: str, fresh: bool = False) -> Path:
        """Return a folder for a compiler's log and intermediate files.

        Unlike an entry, it outlives a failure.
        """
        folder = self.root / f"percore-{key}.work"
        with self._writing():
            if fresh:
                shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            os.utime(folder)
        return folder

    @contextmanager
    def in_use(self, clearing: bool = False) -> Iterator[None]:
        """Lock the cache inside the block. Runs share the lock, and `clear` needs it alone."""
        with self._writing():
            self.root.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.root / "in-use.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(
                    descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if clearing else fcntl.LOCK_SH
                )
            except BlockingIOError:
                raise UsageError("a run is using the cache; clear it when that has ended") from None
            yield
        finally:
            os.close(descriptor)

    def entries(self) -> list[CacheEntry]:
        """Return every whole entry, in the order of their titles."""
        entries = (_read_entry(path) for path in self._percore_paths() if not path.suffix)
        return sorted(filter(None, entries), key=lambda entry: entry.title)

    def clear(self) -> None:
        """Remove all that percore put in the folder. It refuses while a run uses the cache."""
        with self.in_use(clearing=True), self._writing():
            for path in self._percore_paths():
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def trim(self, limit: int, used_since: float) -> int:
        """Remove what was used longest ago, until the cache fits. Return the bytes removed.

        It keeps what has been used since that Unix time. While a run uses the cache, it keeps all.
        """
        removed = 0
        with suppress(UsageError), self.in_use(clearing=True), self._writing():
            sizes = {path: _bytes_in(path) for path in self._percore_paths() if path.is_dir()}
            excess = sum(sizes.values()) - limit
            for folder in sorted(sizes, key=os.path.getmtime):
                if removed >= excess or os.path.getmtime(folder) >= used_since:
                    break
                shutil.rmtree(folder)
                folder.with_suffix(".lock").unlink(missing_ok=True)
                removed += sizes[folder]
        return removed

    def _percore_paths(self) -> list[Path]:
        return [path for path in self.root.glob("percore-*") if _OURS.fullmatch(path.name)]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot write the cache in {self.root}: {error.strerror}; "
                "set PERCORE_CACHE_DIR to a folder with room, or run `percore cache clear`"
            ) from error


def size_limit() -> int:
    """Return the most bytes that the cache keeps between runs."""
    typed = os.environ.get("PERCORE_CACHE_LIMIT") or _USUAL_LIMIT
    try:
        return int(TypeAdapter(ByteSize).validate_python(typed))
    except ValidationError:
        raise UsageError(f"PERCORE_CACHE_LIMIT={typed} is not a size; write it as 50GB") from None


def _bytes_in(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def _describe_files(folder: Path) -> dict[str, tuple[int, int, str]]:
    files = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        status = path.stat()
        files[str(path.relative_to(folder))] = status.st_size, status.st_mtime_ns, file_digest(path)
    return files


def _read_entry(folder: Path) -> CacheEntry | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        for name, (size, changed, content) in manifest["files"].items():
            status = (folder / name).stat()
            # Gigabytes are read again only if something has touched them.
            if status.st_size != size or (
                status.st_mtime_ns != changed and file_digest(folder / name) != content
            ):
                return None
        total = sum(size for size, _, _ in manifest["files"].values())
        return CacheEntry(folder, manifest["title"], manifest["facts"], total)
    except (OSError, ValueError, KeyError, TypeError):
        return None
