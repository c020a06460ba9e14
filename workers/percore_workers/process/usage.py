"""Measures a process's memory through one phase, and its use of the CPU during its turns."""

from __future__ import annotations

import contextlib
import os
import resource
import threading
import time
from typing import TYPE_CHECKING, Callable, Iterator, Optional

if TYPE_CHECKING:
    from percore_workers.messages import MemorySummary

DeviceBytes = Callable[[], Optional[int]]


class MemoryMeter:
    """Samples this process's memory every `period_s`, and with `children` its descendants' too.

    It samples only while it is watching, so a resting worker stays asleep. Making one resets the
    kernel's record of the process's peak.
    """

    def __init__(self, period_s: float, device: DeviceBytes, children: bool = False) -> None:
        self._period_s, self._device, self._children = period_s, device, children
        self._seconds = self._last = 0.0
        self._mapped = 0
        self._figures: dict[str, dict[str, float]] = {}
        self._exact_peak = _reset_peak()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Sample from a background thread for as long as the `with` block runs."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(self._period_s):
                self._sample()

        self._last = time.monotonic()
        self._sample()
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self._sample()

    def summary(self) -> MemorySummary:
        """Return the `begin`, `mean`, `peak` and `end` of each kind of memory."""
        if not self._figures:  # The budget can end before a worker's first turn.
            with self.watching():
                pass
        by_kind = {
            kind: {
                moment: round(size / self._seconds if moment == "mean" else size)
                for moment, size in figures.items()
            }
            for kind, figures in self._figures.items()
        }
        if self._exact_peak:  # The kernel saw what fell between the samples.
            peak = _proc_sizes("/proc/self/status").get("VmHWM", 0) - self._mapped
            by_kind["own"]["peak"] = max(by_kind["own"]["peak"], peak)
        return by_kind

    def _sample(self) -> None:
        status = _proc_sizes("/proc/self/status")
        anon, shared = status.get("RssAnon", status.get("VmRSS", 0)), status.get("RssShmem", 0)
        files = status.get("RssFile", 0)
        self._mapped = max(self._mapped, files + shared)
        if shared > 2**20:  # This is slower to read, but is divided among those who share it.
            shared = _proc_sizes("/proc/self/smaps_rollup").get("Pss_Shmem", shared)
        for pid in descendants(os.getpid()) if self._children else ():
            anon += _proc_sizes(f"/proc/{pid}/status").get("RssAnon", 0)
        # `own` adds up over workers. `files` (libraries, mapped weights) is the same pages in each.
        reading = {"own": anon + shared, "files": files, "device": self._device()}
        now = time.monotonic()
        elapsed, self._last = now - self._last, now
        self._seconds += elapsed
        for kind, value in reading.items():
            if value is not None:
                first = {"begin": value, "mean": 0.0, "peak": value, "end": value}
                figures = self._figures.setdefault(kind, first)
                figures["mean"] += elapsed * (figures["end"] + value) / 2
                figures.update(peak=max(figures["peak"], value), end=value)


def _reset_peak() -> bool:
    """Reset the kernel's record of this process's peak, and return whether that worked."""
    try:
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
    except OSError:
        return False
    return True


def _proc_sizes(path: str) -> dict[str, int]:
    """Return the sizes in a file of /proc, in bytes by name, or none if it cannot be read."""
    try:
        with open(path, "rb") as file:
            sizes = [line.split() for line in file.read().splitlines() if line.endswith(b" kB")]
    except OSError:
        return {}
    return {words[0][:-1].decode("latin-1"): int(words[-2]) * 1024 for words in sizes}


def descendants(pid: int) -> list[int]:
    """Return the ids of all the processes below `pid`, in which a compiler may do its work."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as file:
                children += map(int, file.read().split())
    return [descendant for child in children for descendant in (child, *descendants(child))]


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


class RestingCpu:
    """Adds up a worker's rests, and the CPU time that it and its descendants use in them."""

    def __init__(self) -> None:
        self.cpu_s = self.seconds = 0.0
        self.begin()

    def begin(self) -> None:
        """Start a rest."""
        self._children = descendants(os.getpid())
        self._began: tuple[float, float] | None = self._used_s(), time.monotonic()

    def end(self) -> None:
        """End the rest, if one was started."""
        if self._began:
            self.cpu_s += max(0, self._used_s() - self._began[0])
            self.seconds += time.monotonic() - self._began[1]
        self._began = None

    def _used_s(self) -> float:
        return _scheduled_s(self._children)[0] + time.process_time()


def _read_counters() -> dict[str, float]:
    usage, ended = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    counters = {
        "wall": time.monotonic(),
        "cpu": time.process_time() + ended.ru_utime + ended.ru_stime,
        "voluntary_switches": usage.ru_nvcsw,
        "involuntary_switches": usage.ru_nivcsw,
    }
    # A worker's subprocesses do its work, so their CPU time must not look like outside load.
    children_s, children_waiting_s = _scheduled_s(descendants(os.getpid()))
    counters["cpu"] += children_s
    if os.path.exists("/proc/self/schedstat"):
        counters["waiting"] = _scheduled_s([os.getpid()])[1] + children_waiting_s
    return counters


def _scheduled_s(pids: list[int]) -> tuple[float, float]:
    """Return how long the threads of some processes have run, and have waited for a CPU."""
    running = waiting = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                path = f"/proc/{pid}/task/{thread}/schedstat"
                with contextlib.suppress(OSError), open(path) as file:
                    ran, waited = map(int, file.read().split()[:2])
                    running, waiting = running + ran, waiting + waited
    return running / 1e9, waiting / 1e9
