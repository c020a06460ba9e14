"""Ascend NPUs, from `npu-smi`."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass, replace

from percore.devices.accelerator import Discovery
from percore.errors import UsageError
from percore.host import sysfs
from percore.host.places import Device
from percore.host.sysfs import parse_ranges, read
from percore.host.tools import tool_stdout

TOOLS = ["/usr/local/sbin", "/usr/local/bin", "/usr/local/Ascend/driver/tools"]
VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"
_PCI_VENDOR, _PCI_ACCELERATOR_CLASS, _PCI_310P = "0x19e5", "0x1200", "0xd500"
# The ids of Ascend chips begin so. A Kunpeng's compression engine has the same vendor and class.
_PCI_ASCEND = "0xd"


@dataclass(frozen=True)
class AscendChip:
    """One chip, as `npu-smi` lists it."""

    card: int
    chip: int
    logical: int  # Not the card's id: card 8 may hold devices 0 and 1.
    name: str
    on_card: int = 1  # Its card has at least this many chips, whether or not they are listed.


def parse_map(text: str) -> list[AscendChip]:
    """Return the chips in `npu-smi info -m`. Some models have no column of logical ids."""
    lines = [re.split(r"\s{2,}|\t", line.strip()) for line in text.strip().splitlines()]
    rows = [dict(zip(lines[0], line, strict=False)) for line in lines[1:]]
    chips, on_card = [], Counter[int]()
    for row in rows:
        card, chip = row.get("NPU ID", ""), row.get("Chip ID", "0")
        logical, name = row.get("Chip Logic ID", card), row.get("Chip Name", "")
        if not (card.isdecimal() and chip.isdecimal()):
            continue
        # A card numbers its chips from 0, and its microcontroller after the last of them.
        is_mcu = name.lower() == "mcu"
        on_card[int(card)] = max(on_card[int(card)], int(chip) if is_mcu else int(chip) + 1)
        if logical.isdecimal() and not is_mcu:
            chips.append(AscendChip(int(card), int(chip), int(logical), name))
    return [replace(chip, on_card=on_card[chip.card]) for chip in chips]


def parse_topology(text: str) -> dict[int, tuple[int, ...]]:
    """Return the CPUs near each device, from `npu-smi info -t topo`."""
    rows = re.findall(r"^NPU(\d+)\s.*\s(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\s*$", text, re.MULTILINE)
    return {int(number): tuple(parse_ranges(cpus)) for number, cpus in rows}


def chips() -> list[AscendChip]:
    """Return the chips that `npu-smi` lists, or none if it does not answer."""
    return parse_map(tool_stdout(["npu-smi", "info", "-m"], TOOLS))


def npus(counted: int | None) -> Discovery:
    """Find the visible NPUs, or raise UsageError.

    `counted` is what the runtime sees, for where npu-smi lists none.
    """
    listed = chips() or [AscendChip(i, 0, i, "NPU") for i in range(counted or 0)]
    near = parse_topology(tool_stdout(["npu-smi", "info", "-t", "topo"], TOOLS))
    visible = listed
    if (inherited := os.environ.get(VISIBLE)) is not None:
        # torch_npu stops reading at any other character, so 0-3 means 0.
        ids = re.split(r"[^\d,]", inherited)[0].split(",")
        visible = [chip for chip in listed if str(chip.logical) in ids]
    if not visible:
        raise UsageError(
            f"{VISIBLE}={inherited!r} hides every NPU; unset it"
            if listed
            else "there is no Ascend NPU here: `npu-smi info -m` lists none. Install the driver, "
            "CANN, and the torch_npu that matches your torch"
        )
    devices = [
        Device(
            "npu",
            chip.logical,
            chip.name,
            {VISIBLE: str(chip.logical), "CPU_AFFINITY_CONF": None},  # That does its own pinning.
            near.get(chip.logical, ()),
        )
        for chip in visible
    ]
    return Discovery(devices, len(visible) == len(listed) and _is_whole_host(listed))


def is_virtual(name: str) -> bool:
    """Tell whether a name is that of a share of a chip, such as `310P3vir02`."""
    return "vir" in name


def _is_whole_host(listed: list[AscendChip]) -> bool:
    """Tell whether these are all of the host's chips, and the whole of each.

    In a container npu-smi lists only those that are mounted, but the PCI bus shows every card.
    """
    per_card = Counter(chip.card for chip in listed)
    if any(per_card[chip.card] < chip.on_card or is_virtual(chip.name) for chip in listed):
        return False
    on_bus = [
        read(folder / "device")
        for folder in sysfs.find(sysfs.ROOT / "sys/bus/pci/devices", "*")
        if read(folder / "vendor") == _PCI_VENDOR
        and (read(folder / "class") or "").startswith(_PCI_ACCELERATOR_CLASS)
        and (read(folder / "device") or "").startswith(_PCI_ASCEND)
        and not sysfs.find(folder, "physfn")  # A virtual function is a share of another device.
    ]
    if _PCI_310P in on_bus:  # Its card is one PCI device, whether it has one chip or two.
        return len(per_card) >= len(on_bus)
    return len(listed) >= len(on_bus)
