"""`percore diagnose --watch`: reads the sensors while a user's own program runs."""

from __future__ import annotations

import contextlib
import time
from datetime import datetime, timezone

import psutil

from percore.analysis.findings import watched
from percore.devices.inventory import Inventory
from percore.errors import UsageError
from percore.host import cpu, description
from percore.measure import sampler
from percore.results.models import Result, Watch, WatchedProcess

_PERIOD_S = 0.25  # Some cores show that they worked for only half a second after a job.


def watch(command: list[str]) -> Result:
    """Run a command to its end, or until Ctrl-C, and say which cores worked."""
    if not command:
        raise UsageError("--watch needs a command: percore diagnose --watch -- python script.py")
    topology = cpu.discover()
    sensors = sampler.SensorSampler(topology.numbers, Inventory().present())
    seen: dict[int, WatchedProcess] = {}
    peaks: dict[str, float] = {}
    began = time.monotonic()
    with contextlib.closing(sensors):
        try:
            process = psutil.Popen(command)
        except OSError as error:
            raise UsageError(f"cannot start {command[0]}: {error.strerror}") from error
        try:
            while not _ended(process):
                for name, value in sensors.sample().items():
                    peaks[name] = max(value, peaks.get(name, value))
                _record_processes(process, seen, time.monotonic() - began)
        except KeyboardInterrupt:
            process.terminate()
            if psutil.wait_procs([process], timeout=5)[1]:
                process.kill()
        window = sensors.end()
    record = Watch(
        command=command,
        exit_status=process.wait() or 0,
        seconds=window.seconds,
        sensors=sampler.summary([window]),
        peaks=peaks,
        processes=list(seen.values()),
    )
    record.findings = watched.examine(record)
    created = datetime.now(timezone.utc).isoformat(timespec="seconds")
    host = description.describe(topology)
    return Result(kind="diagnose", status="complete", created=created, host=host, watch=record)


def _ended(process: psutil.Popen) -> bool:
    """Wait for one sampling period, and return whether the process has ended."""
    time.sleep(_PERIOD_S)
    return process.poll() is not None


def _record_processes(process: psutil.Popen, seen: dict[int, WatchedProcess], now: float) -> None:
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                # Its start is known to within a second only, so its age is counted from here.
                first = seen.get(member.pid)
                since = first.first_at if first else now
                age = now - since + _PERIOD_S
                share = sum(member.cpu_times()[:2]) / age
                seen[member.pid] = WatchedProcess(
                    pid=member.pid,
                    name=member.name(),
                    first_at=since,
                    seconds=age,
                    cpu=share,
                    cpus=member.cpu_affinity(),
                )
