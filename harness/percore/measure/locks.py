"""Keeps two runs off the same cores. The kernel frees these locks however a run ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

import psutil

from percore import text
from percore.errors import UsageError
from percore.host import sysfs
from percore.progress import Progress

_MAY_BE_SECRET = re.compile(r"server:|://|header|--(path|ready)")


@contextlib.contextmanager
def holding(
    cores: Iterable[str], progress: Progress, before_waiting: Callable[[], None]
) -> Iterator[None]:
    """Hold the cores, waiting for any that another run has. `before_waiting` may refuse to."""
    # Not TMPDIR: two users, or two jobs of one, must find the same files.
    folder = Path(os.environ.get("PERCORE_LOCK_DIR") or "/tmp/percore-locks")
    with contextlib.ExitStack() as held:
        waited = False
        for core in sorted(set(cores)):  # One order for everyone, so that none can deadlock.
            descriptor = _open(folder, core)
            held.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not waited:
                    before_waiting()
                    progress.note(
                        f"waiting for another percore run, which holds {core}: "
                        f"{_describe_holder(descriptor)}"
                    )
                waited = True
                # filelock would poll, on the very cores that are being measured.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _describe_holder(descriptor: int) -> str:
    """Name the process that holds a lock. The kernel lists only those of this container."""
    inode = f":{os.fstat(descriptor).st_ino}"
    for line in (sysfs.read(Path("/proc/locks")) or "").splitlines():
        # A line reads `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`; a waiter's has `->`.
        _, kind, _, _, pid, file, *_ = line.split()
        if kind == "FLOCK" and file.endswith(inode):
            with contextlib.suppress(psutil.Error, ValueError):
                process = psutil.Process(int(pid))
                age = text.duration(max(1, time.time() - process.create_time()))
                # Its later words may hold a secret, in a header or in a server's command.
                shown = takewhile(lambda word: not _MAY_BE_SECRET.search(word), process.cmdline())
                command = shlex.join(shown)
                return f"process {pid} of {process.username()}, started {age} ago as {command}"
    return "its process cannot be seen from here, so it may be in another container"


def _open(folder: Path, core: str) -> int:
    path = folder / f"{core.replace(':', '-').replace('/', '-')}.lock"
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.chmod(0o644)
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise UsageError(
            f"cannot lock {path}: {error.strerror}; set PERCORE_LOCK_DIR to a local folder that "
            "every run on this machine uses"
        ) from error
