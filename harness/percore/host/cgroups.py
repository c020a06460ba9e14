"""The limits that a container or a service puts on this process, under cgroup v1 or v2."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from percore.host.sysfs import ROOT, read, read_int


def folders(controller: str, root: Path = ROOT) -> Iterator[Path]:
    """Yield the folders of this process's group and its ancestors, whose limits apply too."""
    groups = {}
    for line in (read(root / "proc/self/cgroup") or "").splitlines():
        _, names, group = line.split(":", 2)
        groups.update(dict.fromkeys(names.split(","), PurePosixPath(group)))
    for line in (read(root / "proc/self/mountinfo") or "").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if system[:1] == ["cgroup2"]:
            path = groups.get("")
        elif system[:1] == ["cgroup"] and controller in system[-1].split(","):
            path = groups.get(controller)
        else:
            continue
        if path is not None:
            # A container sees only its own part of the tree, mounted as if it were the whole.
            inside = path.relative_to(mount[3]) if path.is_relative_to(mount[3]) else Path()
            yield from (root / mount[4].lstrip("/") / part for part in (inside, *inside.parents))


def cpu_quota(root: Path = ROOT) -> float | None:
    """Return how many CPUs' worth of time this process may use, or None if it has no quota."""
    quotas = []
    for folder in folders("cpu", root):
        v1 = f"{read(folder / 'cpu.cfs_quota_us')} {read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (read(folder / "cpu.max") or v1).partition(" ")
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_room(root: Path = ROOT) -> int | None:
    """Return the bytes left under the tightest limit. The page cache counts as free."""
    rooms = []
    for folder in folders("memory", root):
        limit = read_int(folder / "memory.max") or read_int(folder / "memory.limit_in_bytes")
        if limit:
            stat = dict(line.split() for line in (read(folder / "memory.stat") or "").splitlines())
            held = (stat.get(name, 0) for name in ("anon", "shmem", "total_rss", "total_shmem"))
            rooms.append(limit - sum(map(int, held)))
    return min(rooms, default=None)
