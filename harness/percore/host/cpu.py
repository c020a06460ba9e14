"""The CPUs that this process may use, and what they share."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from percore.host import cgroups
from percore.host.sysfs import ROOT, find, parse_ranges, read, read_int

# Favoured cores of one design differ by a few percent; big and little ones by a third or more.
_LITTLE = 0.85


@dataclass(frozen=True)
class LogicalCpu:
    """One logical CPU, and what it shares with others."""

    number: int
    siblings: tuple[int, ...]  # The hardware threads of its physical core, itself included.
    node: int
    l3: int  # The first CPU that shares its last cache.
    efficient: bool  # An E core, or a little one.


@dataclass(frozen=True)
class Topology:
    """The usable CPUs, and how much of the host they are."""

    cpus: list[LogicalCpu]  # Fast ones first; then neighbours are adjacent.
    online: int
    quota: float | None

    @property
    def numbers(self) -> list[int]:
        """The usable CPUs' numbers, in order."""
        return sorted(cpu.number for cpu in self.cpus)

    @property
    def physical(self) -> list[LogicalCpu]:
        """One CPU of each physical core."""
        first: dict[tuple[int, ...], LogicalCpu] = {}
        for cpu in self.cpus:
            first.setdefault(cpu.siblings, cpu)
        return list(first.values())

    @property
    def whole(self) -> bool:
        """Whether all of the instance's CPU time is within reach."""
        return len(self.cpus) >= self.online and (self.quota or self.online) >= self.online

    def only(self, numbers: Collection[int]) -> Topology:
        """Return a copy that has only these CPUs."""
        return replace(self, cpus=[cpu for cpu in self.cpus if cpu.number in numbers])


def discover(root: Path = ROOT, allowed: Collection[int] | None = None) -> Topology:
    """Read the topology of the allowed CPUs, which by default are those of this process."""
    system = root / "sys/devices/system/cpu"
    allowed = os.sched_getaffinity(0) if allowed is None else allowed
    online = online_cpus(root) or list(allowed)
    efficient = _efficient(root, online)
    cpus = [_describe(system / f"cpu{number}", number, number in efficient) for number in allowed]
    cpus.sort(key=lambda cpu: (cpu.efficient, cpu.node, cpu.l3, cpu.siblings, cpu.number))
    return Topology(cpus, len(online), cgroups.cpu_quota(root))


def online_cpus(root: Path = ROOT) -> list[int]:
    """Return the numbers of the host's online CPUs, or none if sysfs does not say."""
    return parse_ranges(read(root / "sys/devices/system/cpu/online"))


def _describe(folder: Path, number: int, efficient: bool) -> LogicalCpu:
    topology = folder / "topology"
    siblings = read(topology / "core_cpus_list") or read(topology / "thread_siblings_list")
    shared = [
        read(cache / "shared_cpu_list")
        for cache in find(folder, "cache/index*")
        if read(cache / "level") == "3"
    ]
    node = next((int(path.name[4:]) for path in find(folder, "node[0-9]*")), 0)
    l3 = min(parse_ranges(shared[0] if shared else None), default=0)
    return LogicalCpu(number, tuple(parse_ranges(siblings) or [number]), node, l3, efficient)


def _efficient(root: Path, online: list[int]) -> set[int]:
    if read(root / "sys/devices/cpu_core/cpus"):
        return set(parse_ranges(read(root / "sys/devices/cpu_atom/cpus")))
    system = root / "sys/devices/system/cpu"
    capacity = {number: read_int(system / f"cpu{number}/cpu_capacity") or 0 for number in online}
    enough = _LITTLE * max(capacity.values())
    return {number for number, value in capacity.items() if 0 < value < enough}
