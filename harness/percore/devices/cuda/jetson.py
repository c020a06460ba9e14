"""A Jetson: sysfs, `tegrastats` and `nvpmodel`. NVML answers almost nothing there."""

from __future__ import annotations

import re
from pathlib import Path

from percore.devices.family import ContainerNeeds
from percore.host import sysfs
from percore.host.sensor import Readings, Sensor, known
from percore.host.sysfs import find, read, read_int
from percore.host.tools import Monitor, tool_stdout

_WHOLE_BOARD = ("VDD_IN", "VIN", "POM_5V_IN")
# NVIDIA's runtime gives a container the GPU and the DLAs.
CONTAINER_NEEDS = ContainerNeeds({"nvidia.com/gpu": 1}, "nvidia", {"runtime": "nvidia"})


def dla_folders() -> dict[str, Path]:
    """Return the folder in sysfs of each of the board's DLAs, by its core's name."""
    paths = find(sysfs.ROOT / "sys/bus/platform/devices", "*.nvdla[01]")
    return {f"dla:{path.name[-1]}": path for path in paths}


def is_jetson() -> bool:
    """Return whether this machine is a Jetson board."""
    return bool(find(sysfs.ROOT, "etc/nv_tegra_release") or dla_folders())


def power_mode() -> str | None:
    """Return the name of the board's power mode, or None if `nvpmodel` does not say."""
    match = re.search(r"NV Power Mode: *(\S+)", tool_stdout(["nvpmodel", "-q"], ["/usr/sbin"]))
    return match[1] if match else None


def caps_clocks(mode: str | None) -> bool:
    """Return whether a power mode keeps the clocks below their highest."""
    return bool(mode and "MAXN" not in mode.upper())


def parse_tegrastats(line: str) -> Readings:
    """Return the readings in one line of `tegrastats`.

    A field that is missing is unknown, not idle: without root, several are.
    """
    readings: Readings = {}
    for name, field in (("emc", "EMC_FREQ"), ("cuda:0", "GR3D_FREQ")):
        if match := re.search(rf"{field} +(?:(\d+)%)?(?:@\[?(\d+))?", line):
            load, clock = (None if digits is None else int(digits) for digits in match.groups())
            share = None if load is None else load / 100
            readings |= known({f"{name}.load": share, f"{name}.mhz": clock})
    for core, load in re.findall(r"NVDLA(\d) +(off|\d+)(?:%|\b(?<=off))", line):
        readings[f"dla:{core}.load"] = 0 if load == "off" else int(load) / 100
    rails = {
        name: int(mw) for name, mw in re.findall(r"\b([A-Z]\w+) +(\d+)(?:mW)?/\d+(?:mW|\s|$)", line)
    }
    if "VIN_SYS_5V0" in rails:  # On an AGX Orin it feeds the memory's rail, and so includes it.
        rails.pop("VDDQ_VDD2_1V8AO", None)
    if rails:  # The AGX boards have no rail for the whole, and theirs add up to it.
        whole_board = (rails[name] for name in _WHOLE_BOARD if name in rails)
        readings["board.watts"] = next(whole_board, sum(rails.values())) / 1e3
    return readings


class Jetson(Sensor):
    """Reads a board's loads, clocks, power and overcurrent events."""

    def __init__(self) -> None:
        self._tegrastats = Monitor(["tegrastats", "--interval", "500"], ["/usr/bin"])
        monitors = find(sysfs.ROOT / "sys/class/hwmon", "hwmon*")
        overcurrent = [monitor for monitor in monitors if read(monitor / "name") == "soctherm_oc"]
        self._events = [path for monitor in overcurrent for path in find(monitor, "oc*_event_cnt")]

    def begin(self) -> None:
        self._tegrastats.discard()  # What it printed so far belongs to the turn before.

    def counters(self) -> Readings:
        counts = [count for count in map(read_int, self._events) if count is not None]
        return {"board.heat_events": sum(counts)} if counts else {}

    def gauges(self) -> Readings:
        loads = {}
        for core in dla_folders():
            if re.fullmatch(r"\d+\.\d+", percent := read(self._utilisation(core)) or ""):
                loads[f"{core}.load"] = float(percent) / 100
        for name in ("sys/devices/platform/gpu.0/load", "sys/devices/gpu.0/load"):
            if (tenths := read_int(sysfs.ROOT / name)) is not None:
                loads["cuda:0.load"] = tenths / 1000
        return parse_tegrastats(self._tegrastats.newest() or "") | loads

    def forbidden(self) -> list[str]:
        hidden = any(read(self._utilisation(core)) is None for core in dla_folders())
        return ["DLA utilisation, and the memory controller's load"] if hidden else []

    def close(self) -> None:
        self._tegrastats.close()

    def _utilisation(self, core: str) -> Path:
        return sysfs.ROOT / f"sys/kernel/debug/nvdla{core[-1]}/firmware/utilization_rate"
