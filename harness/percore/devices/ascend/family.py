"""The family `npu`, and its sensor: each chip's load, clock, heat and power from `npu-smi`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from percore.devices.accelerator import Accelerator, Discovery
from percore.devices.ascend import discovery
from percore.devices.family import ContainerNeeds
from percore.host.places import Device, Place
from percore.host.sensor import Readings, Sensor
from percore.host.tools import tool_stdout
from percore.results.models import Case

_NPU_FIELDS = {
    "load": (r"Aicore Usage Rate\(%\)", 100),
    "mhz": (r"Aicore curFreq\(MHZ\)", 1),
    "celsius": (r"Temperature\(C\)", 1),
    "watts": (r"NPU Real-time Power\(W\)", 1),
}


class Ascend(Accelerator):
    """Ascend chips, by their logical ids."""

    name = "npu"
    title = "Ascend"
    pinning_variable = discovery.VISIBLE
    ray_resource = "NPU"
    device_files = "davinci[0-9]*"
    needs_spare_cpu = True
    pinning_advice = f"Start each process with its own {discovery.VISIBLE}."
    variables = (discovery.VISIBLE,)
    driver_files = {"ascend": "usr/local/Ascend/driver/version.info"}

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds | None:
        if not (series := re.search(r"910|310P|310", places[0].target)):
            return None
        count = len({core for place in places for core in place.cores})
        # Ascend's Docker runtime mounts the devices that this variable lists, and their driver.
        visible = {"ASCEND_VISIBLE_DEVICES": ",".join(map(str, range(count)))}
        compose = {"runtime": "ascend", "environment": visible}
        return ContainerNeeds({f"huawei.com/Ascend{series[0]}": count}, compose=compose)

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        return discovery.npus(counted)

    def why_not_grouped(self, devices: list[Device]) -> str | None:
        if discovery.is_virtual(devices[0].target):
            return "a worker can have only one virtual NPU"
        return None

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        cores = [core for device in devices for core in device.cores]
        return [partial(NpuSmi, cores)] if cores else []

    def report_notes(self, case: Case) -> list[str]:
        operators = case.effective.get("hf32")
        return [f"HF32 for {operators}."] if operators else []


def parse_npu_common(text: str) -> dict[int, Readings]:
    """Return each chip's readings from `npu-smi info -t common`, leaving out what is no number.

    The card's controller comes last, and is left out too.
    """
    chips = {}
    for block in re.split(r"Chip ID\s*:", re.split(r"(?i)Chip Name\s*: *mcu", text)[0])[1:]:
        if chip := re.match(r" *(\d+)\s", block):
            chips[int(chip[1])] = {
                name: float(value[1]) / scale
                for name, (field, scale) in _NPU_FIELDS.items()
                if (value := re.search(rf"{field}\s*: *(\d+(?:\.\d+)?)(?!\S)", block))
            }
    return chips


class NpuSmi(Sensor):
    """Reads the NPUs through `npu-smi`.

    Each question starts a process, so only one card is asked each time.
    """

    def __init__(self, cores: list[str]) -> None:
        self._chips = [chip for chip in discovery.chips() if f"npu:{chip.logical}" in cores]
        self._cards = sorted({chip.card for chip in self._chips})

    def gauges(self) -> Readings:
        if not self._cards:
            return {}
        self._cards.append(card := self._cards.pop(0))
        command = ["npu-smi", "info", "-t", "common", "-i", str(card)]
        readings = parse_npu_common(tool_stdout(command, discovery.TOOLS))
        return {
            f"npu:{chip.logical}.{name}": value
            for chip in self._chips
            if chip.card == card
            for name, value in readings.get(chip.chip, {}).items()
        }
