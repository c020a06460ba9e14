"""Puts a deployed worker on its CPUs and its device. It imports no runtime, and not even numpy."""

from __future__ import annotations

import os
from typing import Sequence

from percore_workers.deployed.manifest import Manifest, WorkerEntry
from percore_workers.process import pinning


def given_cpus(manifest: Manifest) -> list[int]:
    """Return the CPUs that this process may use, or exit if they are too few for its workers."""
    given = sorted(os.sched_getaffinity(0))
    needed = 1 + max(place for worker in manifest["workers"] for place in worker["cpus"])
    if len(given) < needed:
        raise SystemExit(
            f"this set-up was measured on {needed} CPUs, and has been given {len(given)}"
        )
    return given


def cpus_of(worker: WorkerEntry, given: Sequence[int]) -> list[int]:
    """Return a worker's CPUs, among those that the server was given."""
    return [given[place] for place in worker["cpus"]]


def place(worker: WorkerEntry, cpus: list[int]) -> None:
    """Pin this process, and set its variables. Call it before any runtime is imported."""
    pinning.pin_every_thread(cpus)
    variables = dict(worker["environment"])
    if (name := worker["device_variable"]) and (inherited := os.environ.get(name)):
        devices, index = _expand_devices(inherited), int(variables[name] or 0)
        if index >= len(devices):
            raise SystemExit(f"{name}={inherited} has too few devices for this set-up")
        variables[name] = devices[index]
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
