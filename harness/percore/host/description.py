"""The host as a result file describes it. Everything comes from local files."""

from __future__ import annotations

import hashlib
import platform
import secrets
from pathlib import Path

import psutil

from percore.host import cgroups
from percore.host.cpu import Topology
from percore.host.sysfs import ROOT, read
from percore.results.models import Host
from percore.version import __version__


def describe(topology: Topology, label: str | None = None, root: Path = ROOT) -> Host:
    """Return the record of this host. `label` replaces the instance type that is detected."""
    return Host(
        instance_type=label or instance_type(root),
        cpu=_cpuinfo(root, "model name") or None,
        architecture=platform.machine(),
        online_cpus=topology.online,
        usable_cpus=topology.numbers,
        physical_cores=len(topology.physical),
        numa_nodes=len({cpu.node for cpu in topology.cpus}),
        l3_domains=len({(cpu.node, cpu.l3) for cpu in topology.cpus}),
        cpu_quota=topology.quota,
        memory_bytes=psutil.virtual_memory().total,
        kernel=platform.release(),
        versions={"percore": __version__},
        fingerprint=_fingerprint(secrets.token_hex(8)),
        boot=_boot(root),
    )


def instance_type(root: Path = ROOT) -> str | None:
    """Return the EC2 instance type or the board's model, if the host has either."""
    dmi = root / "sys/devices/virtual/dmi/id"
    if read(dmi / "board_vendor") == "Amazon EC2":
        return read(dmi / "product_name")
    return read(root / "proc/device-tree/model")


def is_this_machine(host: Host) -> bool:
    """Return whether a saved record describes the machine that this runs on."""
    return host.fingerprint == _fingerprint((host.fingerprint or "").partition(":")[0])


def cpu_target() -> list[str]:
    """Return the facts about the CPU that compiled code may depend on."""
    fields = ("model name", "CPU part", "flags", "Features")
    return [platform.machine(), *(_cpuinfo(ROOT, name) for name in fields)]


def free_memory() -> int:
    """Return the bytes that can still be used, within any cgroup's limit."""
    available, room = psutil.virtual_memory().available, cgroups.memory_room()
    return available if room is None else min(available, room)


def _fingerprint(salt: str) -> str:
    # Machines made from one image can share an id, and containers may have none.
    identity = f"{salt} {read(ROOT / 'etc/machine-id')} {platform.node()}"
    return f"{salt}:{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _boot(root: Path) -> str | None:
    """Return a digest of the random number that the kernel draws when it starts.

    Containers on one host share that number, and machines made from one image do not. No name or
    address goes into it, and the digest keeps a result from being matched with the host's logs.
    """
    boot_id = read(root / "proc/sys/kernel/random/boot_id")
    return hashlib.sha256(f"percore {boot_id}".encode()).hexdigest()[:16] if boot_id else None


def _cpuinfo(root: Path, field: str) -> str:
    for line in (read(root / "proc/cpuinfo") or "").splitlines():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""
