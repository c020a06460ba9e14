"""Measures what the scheduler did with a worker during its turns."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from typing import Iterator

from percore_workers.process.memory import descendants


class CpuUsage:
    """Adds up CPU time, time spent waiting for a CPU, and context switches, over several turns."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Add what is used during the `with` block to the totals."""
        before = _read_counters()
        yield
        for name, value in _read_counters().items():
            self._totals[name] = self._totals.get(name, 0) + max(0, value - before.get(name, 0))

    def per_second(self) -> dict[str, float]:
        """Return each total divided by the time counted. It can be called only once."""
        seconds = self._totals.pop("wall", 0)
        return {name: round(total / seconds, 4) for name, total in self._totals.items()}


def _read_counters() -> dict[str, float]:
    usage, ended = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    counters = {
        "wall": time.monotonic(),
        "cpu": time.process_time() + ended.ru_utime + ended.ru_stime,
        "voluntary_switches": usage.ru_nvcsw,
        "involuntary_switches": usage.ru_nivcsw,
    }
    # A worker's subprocesses do its work, so their CPU time must not look like outside load.
    for pid in (os.getpid(), *descendants(os.getpid())):
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                path = f"/proc/{pid}/task/{thread}/schedstat"
                with contextlib.suppress(OSError), open(path) as file:
                    running, waiting = (int(ns) / 1e9 for ns in file.read().split()[:2])
                    counters["waiting"] = counters.get("waiting", 0) + waiting
                    if pid != os.getpid():  # The worker's own time is counted above.
                        counters["cpu"] += running
    return counters
