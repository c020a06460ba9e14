"""The host: its CPUs' time, its cgroup, pressure, swap, clocks, heat and energy."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from statistics import fmean

from percore.host import cgroups
from percore.host.sensor import Readings, Sensor, known
from percore.host.sysfs import find, read, read_int

# Reading a CPU's frequency can interrupt it, so a few stand for all.
_CLOCKS_SAMPLED = 4


class Linux(Sensor):
    """Reads the host's figures from /proc and /sys."""

    def __init__(self, cpus: list[int], root: Path) -> None:
        self._cpus, self._root = {f"cpu{number}" for number in cpus}, root
        system = root / "sys/devices/system/cpu"
        step = math.ceil(len(cpus) / _CLOCKS_SAMPLED)
        self._sampled = [system / f"cpu{number}" for number in cpus[::step]]
        self._groups = list(cgroups.folders("cpu", root))
        self._zones = find(root / "sys/class/thermal", "thermal_zone*/temp")
        # `intel-rapl:0:1` is a part of a package, and `psys` holds all of them.
        zones = find(root / "sys/class/powercap", "intel-rapl:[0-9]")
        self._packages = [zone for zone in zones if "package" in (read(zone / "name") or "")]
        self._energy: dict[Path, tuple[int, int]] = {}

    def counters(self) -> Readings:
        readings = self._cpu_times()
        for name in ("cpu", "memory"):
            if stalled := re.search(r"some.*total=(\d+)", self._text(f"proc/pressure/{name}")):
                readings[f"pressure.{name}"] = int(stalled[1]) / 1e6
        if pages := re.findall(r"^pswp(?:in|out) (\d+)", self._text("proc/vmstat"), re.MULTILINE):
            readings["swap.pages"] = sum(map(int, pages))
        stats = "\n".join(read(group / "cpu.stat") or "" for group in self._groups)
        for name, field in (("periods", "nr_periods"), ("throttled_periods", "nr_throttled")):
            if counts := re.findall(rf"^{field} (\d+)", stats, re.MULTILINE):
                readings[f"cgroup.{name}"] = sum(map(int, counts))
        events = [read_int(cpu / "thermal_throttle/core_throttle_count") for cpu in self._sampled]
        if None not in events:
            readings["cpu.heat_events"] = sum(filter(None, events))
        return readings | known({"cpu.watts": self._joules()})

    def gauges(self) -> Readings:
        clocks = [
            khz for cpu in self._sampled if (khz := read_int(cpu / "cpufreq/scaling_cur_freq"))
        ]
        # A sensor that is off reads -256 C, and a Jetson's PMIC always reads 100.
        heat = [
            level
            for level in map(read_int, self._zones)
            if level and level > 0 and level != 100_000
        ]
        return known(
            {
                "cpu.mhz": fmean(clocks) / 1000 if clocks else None,
                "host.celsius": max(heat) / 1000 if heat else None,
            }
        )

    def forbidden(self) -> list[str]:
        unreadable = any(read(zone / "energy_uj") is None for zone in self._packages)
        return ["RAPL energy"] if unreadable else []

    def _cpu_times(self) -> Readings:
        readings, tick = {}, os.sysconf("SC_CLK_TCK")
        for line in self._text("proc/stat").splitlines():
            name, _, rest = line.partition(" ")
            if name in self._cpus:
                user, nice, system, _, _, _, _, steal = map(int, rest.split()[:8])
                readings[f"cpu:{name[3:]}.busy"] = (user + nice + system) / tick
                readings[f"cpu:{name[3:]}.steal"] = steal / tick
        return readings

    def _joules(self) -> float | None:
        for zone in self._packages:
            if (now := read_int(zone / "energy_uj")) is None:
                return None
            before, total = self._energy.get(zone, (now, 0))
            wraps_at = read_int(zone / "max_energy_range_uj") or 2**63
            self._energy[zone] = now, total + (now - before) % wraps_at
        return sum(total for _, total in self._energy.values()) / 1e6 if self._energy else None

    def _text(self, name: str) -> str:
        return read(self._root / name) or ""
