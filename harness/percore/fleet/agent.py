"""The Ray actor on a node, which starts `percore` and passes on its output and its result.

It is sent by value and imports only the standard library, so that it can report on a node that
has no percore.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1


class Agent:
    """Runs one percore command on a node, in a temporary folder."""

    def __init__(self, python: str | None = None) -> None:
        self._python = python or sys.executable
        self._folder = Path(tempfile.mkdtemp(prefix="percore-node-"))
        self._work, self._result = self._folder / "work", self._folder / "result.json"
        self._process: subprocess.Popen[bytes] | None = None
        self._sent = 0
        self._last_activity: tuple[list[str], float] = [], 0
        self._work.mkdir()

    def ready(self) -> None:
        """Do nothing. The answer shows that Ray has given the actor its node."""

    def append(self, name: str, data: bytes, executable: bool = False) -> None:
        """Add bytes to a file in the work folder, creating it if need be."""
        path = self._work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            file.write(data)
        if executable:
            path.chmod(0o700)

    def start(
        self,
        words: list[str],
        earlier: bytes | None,
        folder: str = ".",
        environment: dict[str, str] | None = None,
    ) -> None:
        """Start percore with these arguments, resuming from an `earlier` result if given."""
        (self._work / folder).mkdir(parents=True, exist_ok=True)
        command = [self._python, "-m", "percore", *words, f"--out={self._result}"]
        if earlier:
            self._result.write_bytes(earlier)
            command.append("--resume")
        with contextlib.suppress(OSError):  # Ray runs its workers at a low priority.
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        prctl = ctypes.CDLL(None).prctl
        self._process = subprocess.Popen(
            command,
            cwd=self._work / folder,
            env=os.environ | (environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # Ray kills an actor outright when its driver goes.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0),
        )

    def news(self, seconds: float) -> tuple[str, bytes | None, int | None, float]:
        """Return percore's new error output, any new result, its exit status, and its idle time.

        It waits up to `seconds` for output.
        """
        assert self._process and self._process.stderr
        output, status = b"", None
        if select.select([self._process.stderr], [], [], seconds)[0]:
            output = os.read(self._process.stderr.fileno(), 1 << 20)
            status = None if output else self._process.wait()
        result = None
        with contextlib.suppress(FileNotFoundError), open(self._result, "rb") as file:
            if (changed := os.fstat(file.fileno()).st_mtime_ns) != self._sent or status is not None:
                self._sent, result = changed, file.read()
        return output.decode(errors="replace"), result, status, self._idle_s(self._process.pid)

    def _idle_s(self, pid: int) -> float:
        """Return how long the process has gone without a context switch.

        A coordinator wakes twice a second, unless it is stopped or waits for a lock.
        """
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            switches = re.findall(r"ctxt_switches:\s*(\d+)", status)
            if switches and switches == self._last_activity[0]:
                return time.monotonic() - self._last_activity[1]
            self._last_activity = switches, time.monotonic()
        return 0

    def stop(self) -> None:
        """End percore, and remove the temporary folder."""
        if self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=20)
            self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
