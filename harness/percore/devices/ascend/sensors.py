"""The load, clock, heat and power of each NPU, from `npu-smi`."""

from __future__ import annotations

import re

from percore.devices.ascend import discovery
from percore.host.sensor import Readings, Sensor
from percore.host.tools import tool_stdout

_NPU_FIELDS = {
    "load": (r"Aicore Usage Rate\(%\)", 100),
    "mhz": (r"Aicore curFreq\(MHZ\)", 1),
    "celsius": (r"Temperature\(C\)", 1),
    "watts": (r"NPU Real-time Power\(W\)", 1),
}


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
