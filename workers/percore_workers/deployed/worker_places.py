"""Puts a deployed worker on its CPUs and its device. It imports no runtime, and not even numpy."""

from __future__ import annotations

import contextlib
import os
from typing import Sequence

from percore_workers.deployed.manifest import Manifest, WorkerEntry
from percore_workers.process import pinning


def given_cpus(manifest: Manifest) -> list[int]:
    """Return the CPUs that this process may use, or exit if they are too few for its workers."""
    given = sorted(os.sched_getaffinity(0))
    if len(given) < (needed := _needed_cpus(manifest)):
        raise SystemExit(
            f"this set-up was measured on {needed} CPUs, and has been given {len(given)}"
        )
    return given


def _needed_cpus(manifest: Manifest) -> int:
    return 1 + max(place for worker in manifest["workers"] for place in worker["cpus"])


def shares_cpus(manifest: Manifest, given: Sequence[int], cgroup: str = "/sys/fs/cgroup") -> bool:
    """Return whether this container has only a quota of time, on more CPUs than it needs.

    That is the kubelet's default, and what `docker run --cpus` does.
    """
    words = []
    for name in ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        with contextlib.suppress(OSError), open(os.path.join(cgroup, name)) as file:
            words += file.read().split()
    if len(words) < 2 or not words[0].isdecimal():
        return False
    return max(int(words[0]) / int(words[1]), _needed_cpus(manifest)) < len(given)


def choose_devices(manifest: Manifest) -> None:
    """List the measured devices for the workers, unless the server was given others."""
    for name, devices in manifest["devices"].items():
        os.environ.setdefault(name, devices)


def cpus_of(worker: WorkerEntry, given: Sequence[int]) -> list[int]:
    """Return a worker's CPUs, among those that the server was given."""
    return [given[place] for place in worker["cpus"]]


def change_policy(old: int, new: int) -> None:
    """Give this thread a new scheduling policy, if it has the old one and the kernel allows it."""
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == old:
            os.sched_setscheduler(0, new, os.sched_param(0))


def place(worker: WorkerEntry, cpus: list[int]) -> None:
    """Pin this process, and set its variables. Call it before any runtime is imported."""
    pinning.pin_every_thread(cpus)
    variables = dict(worker["environment"])
    if (name := worker["device_variable"]) and (inherited := os.environ.get(name)):
        devices = _expand_devices(inherited)
        indices = [int(word) for word in (variables[name] or "0").split(",")]
        if max(indices) >= len(devices):
            raise SystemExit(f"{name}={inherited} has too few devices for this set-up")
        variables[name] = ",".join(devices[index] for index in indices)
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _expand_devices(device_list: str) -> list[str]:
    """Return each device of a list such as `0-3,6`, or of a list of UUIDs."""
    devices: list[str] = []
    for word in map(str.strip, device_list.split(",")):
        first, _, last = word.partition("-")
        is_range = first.isdecimal() and last.isdecimal()
        devices += map(str, range(int(first), int(last) + 1)) if is_range else [word]
    return devices
