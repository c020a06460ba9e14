"""Warnings about host settings and background load that would distort a measurement."""

from __future__ import annotations

import os
import time
from pathlib import Path

import psutil

from percore import text
from percore.host import cpu, description
from percore.host.sysfs import ROOT, read
from percore.instance_types.burstable import is_burstable

# Above what an idle host's daemons use, and enough to move a result beyond the default margin.
_BUSY_PERCENT = 10


def limits(topology: cpu.Topology, root: Path = ROOT) -> list[str]:
    """Return warnings about settings of the host that would distort a measurement."""
    warnings = []
    if len(topology.cpus) < topology.online:
        warnings.append(
            f"This process may use {len(topology.cpus)} of {topology.online} CPUs, so results will "
            "be for part of the instance. Widen its affinity or cpuset."
        )
    if topology.quota and topology.quota < len(topology.cpus):
        warnings.append(
            f"A cgroup quota allows {topology.quota:g} CPUs' worth of time; larger layouts will be "
            "throttled. Raise the container's CPU limit."
        )
    system = root / "sys/devices/system/cpu"
    governors = {read(system / f"cpu{n}/cpufreq/scaling_governor") for n in topology.numbers}
    if saving := sorted(filter(None, governors - {"performance"})):
        warnings.append(
            f"The CPU governor is {text.listed(saving)}, so clocks follow the load. Unless you "
            "deploy that way, run `cpupower frequency-set -g performance`."
        )
    clock = read(root / "sys/devices/system/clocksource/clocksource0/current_clocksource")
    if clock in ("hpet", "acpi_pm", "xen", "jiffies"):
        warnings.append(f"The clock source is {clock}, which is slow to read. Switch it to tsc.")
    if is_burstable(description.instance_type(root) or ""):
        warnings.append("This instance type is burstable: it slows when its CPU credits run out.")
    warnings += [
        f"{name} is set, and moves threads off their workers' CPUs. Unset it."
        for name in ("GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES")
        if os.environ.get(name)
    ]
    return warnings


def disturbances(topology: cpu.Topology) -> list[str]:
    """Watch the host for half a second, and warn of other processes' load and of swapping."""
    swapped = psutil.swap_memory().sout
    psutil.cpu_percent(percpu=True)
    time.sleep(0.5)
    online = cpu.online_cpus() or topology.numbers
    loads = dict(zip(online, psutil.cpu_percent(percpu=True), strict=False))
    warnings = []
    if busy := [number for number in topology.numbers if loads.get(number, 0) > _BUSY_PERCENT]:
        warnings.append(
            f"Other processes are using CPU {text.ranges(busy)} (up to "
            f"{max(loads[number] for number in busy):.0f}%). "
            "Stop them, or avoid those CPUs with --cores."
        )
    if psutil.swap_memory().sout > swapped:
        warnings.append("The host is swapping. Free some memory.")
    return warnings
