"""Plants each cause, and counts how often `diagnose` names it first.

Each run is a single short trial, which is harder than the default of three long ones.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import pytest

import percore
from bench import models
from bench.bare import CORES, CPUS
from bench.judging import judge_one


def real() -> None:
    """Score `diagnose` on causes that are planted on this host."""

    def diagnosing(model: str, layout: str = "2x1") -> Callable[[], percore.Result]:
        where = {"layout": layout, "cores": CORES, "oversubscribe": True}
        return lambda: percore.diagnose(model, trials=1, duration=0.8, warmup=5, **where)  # type: ignore[arg-type]

    computes = models.call("computes")
    _score("a shared lock", "serialized", diagnosing(models.call("behind_a_lock")))
    _score("one slow worker", "straggler", diagnosing(models.call("one_is_slow")))
    _score("slows with time", "drift", diagnosing(models.call("slows_with_time")))
    with _busy_process():
        _score("a busy process on one CPU", "foreign_load", diagnosing(computes))
    _score("four workers on two CPUs", "oversubscribed", diagnosing(computes, "4x1"))
    with _quota_of_one_cpu() as allowed:
        if allowed:
            _score("a quota of one CPU", "cpu_throttled", diagnosing(computes))
        else:
            print("  a CPU quota: not planted, since this host allows no cgroup to be made")
    streams = models.call("streams_memory")
    efficiency = percore.run(streams, layout="2x1", trials=3, duration=1).cases[0].efficiency
    if efficiency and efficiency.mean < 0.7:
        _score("a memory-bound kernel", "memory_bound", diagnosing(streams))
    else:
        shown = f"{efficiency.mean:.2f}" if efficiency else None
        print(f"  a memory-bound kernel: not planted, since two copy loops scale at {shown} here")
    _score("healthy: a small convolutional network", None, diagnosing("check-net"), runs=20)


def simulated() -> None:
    """Score `diagnose` on faults of simulated devices."""
    from support import device_faults

    for name, (code, _, _) in device_faults.FAULTS.items():
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            _score(f"SIMULATED {name}", code, device_faults.plant(name, patch, Path(folder)))


def _score(
    name: str, code: str | None, diagnose: Callable[[], percore.Result], runs: int = 10
) -> None:
    cases = [diagnose().cases[0] for _ in range(runs)]
    first = Counter(case.findings[0].code if case.findings else None for case in cases)
    if code:
        judge_one(f"{name}: {code} first", first.pop(code, 0) / runs, least=0.9)
    else:
        judge_one(f"{name}: any finding", 1 - first.pop(None, 0) / runs, most=0.0501)
    efficiency = median(case.efficiency.mean for case in cases if case.efficiency)
    print(f"    median efficiency {efficiency:.2f}; otherwise first: {dict(first) or 'nothing'}")


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        os.sched_setaffinity(process.pid, CPUS[1:])
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def _quota_of_one_cpu() -> Iterator[bool]:
    """Moves this process into a cgroup of its own making, and back."""
    from percore.host import cgroups

    limits = {"cpu.cfs_quota_us": "100000", "cpu.max": "100000 100000"}
    home = next(
        (folder for folder in cgroups.folders("cpu") if (folder / "cpu.stat").exists()), None
    )
    with contextlib.ExitStack() as undo:
        try:
            if home is None:
                raise FileNotFoundError
            (group := home / f"percore-bench-{os.getpid()}").mkdir()
            undo.callback(group.rmdir)
            [name] = [name for name in limits if (group / name).exists()]
            (group / name).write_text(limits[name])
            (group / "cgroup.procs").write_text(str(os.getpid()))
            undo.callback((home / "cgroup.procs").write_text, str(os.getpid()))
            allowed = True
        except (OSError, ValueError):
            allowed = False
        yield allowed
