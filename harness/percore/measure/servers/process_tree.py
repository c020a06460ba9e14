"""All the processes of one copy of a server: their pinning, their ports and what they use."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterator

import psutil

from percore import text
from percore_workers.process.usage import descendants

# After a longer pause, a server's supervisor may take its workers to have hung.
_LONG_PAUSE_S, _HEAD_START_S = 5.0, 0.02


class ProcessTree:
    """The descendants of a reaper, which include any that have left their parent or session."""

    def __init__(self, reaper: int) -> None:
        self._reaper = reaper
        self._paused: list[int] = []
        self._paused_at = 0.0

    def pause(self) -> None:
        """Stop every process, even one that is forked meanwhile."""
        self._paused_at = time.monotonic()
        while running := [pid for pid in descendants(self._reaper) if pid not in self._paused]:
            for pid in running:
                _signal(pid, signal.SIGSTOP)
            self._paused += running

    def resume(self) -> None:
        """Let the processes go on, each before its parent."""
        while self._paused:
            if len(self._paused) == 1 and time.monotonic() > self._paused_at + _LONG_PAUSE_S:
                time.sleep(_HEAD_START_S)
            _signal(self._paused.pop(), signal.SIGCONT)

    def listening(self) -> dict[int, str]:
        """Return the address at which each TCP port is listened on."""
        return {port: address for _, port, address in self._listening_sockets()}

    def listeners(self, port: int) -> int:
        """Return how many of the processes listen on a port."""
        return len({pid for pid, number, _ in self._listening_sockets() if number == port})

    def threads(self) -> list[tuple[int, int]]:
        """Return the id of every thread, after that of its process."""
        threads = []
        for pid in descendants(self._reaper):
            with contextlib.suppress(OSError):
                threads += [(pid, int(thread)) for thread in os.listdir(f"/proc/{pid}/task")]
        return threads

    def escape(self, cpus: Collection[int]) -> str | None:
        """Read back every thread's affinity, and describe one that may run outside `cpus`."""
        for pid, thread in self.threads():
            with contextlib.suppress(ProcessLookupError):
                if not (allowed := os.sched_getaffinity(thread)) <= set(cpus):
                    return (
                        f"a thread of its process {pid} escaped its pinning: it may run on CPUs "
                        f"{text.ranges(allowed)}, and this copy owns {text.ranges(cpus)}. Switch "
                        "off the server's own pinning, or give it {cpus} and {threads}"
                    )
        return None

    def counters(self) -> dict[str, float]:
        """Return the seconds of CPU time and of waiting for a CPU so far, and the wall clock."""
        counters = {"wall": time.monotonic(), "cpu": 0.0, "waiting": 0.0}
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                counters["cpu"] += sum(process.cpu_times()[:4])
        for pid, thread in self.threads():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/schedstat") as file:
                counters["waiting"] += int(file.read().split()[1]) / 1e9
        return counters

    def memory(self) -> dict[str, int]:
        """Return the bytes that are the processes' `own`, and those of the `files` they map."""
        own = files = 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                used = process.memory_info()
                own, files = own + used.rss - used.shared, max(files, used.shared)
        return {"own": own, "files": files}

    def _listening_sockets(self) -> Iterator[tuple[int, int, str]]:
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                for socket in process.net_connections("tcp"):
                    if socket.status == psutil.CONN_LISTEN:
                        yield process.pid, socket.laddr.port, socket.laddr.ip

    def _processes(self) -> list[psutil.Process]:
        processes = []
        for pid in descendants(self._reaper):
            with contextlib.suppress(psutil.Error):
                processes.append(psutil.Process(pid))
        return processes


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
