"""AWS Neuron's logical cores, from `neuron-ls`."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from percore.devices.accelerator import Discovery
from percore.errors import UsageError
from percore.host import description, sysfs
from percore.host.places import Device
from percore.host.sysfs import parse_ranges
from percore.host.tools import run_tool

TOOLS = ["/opt/aws/neuron/bin"]
VISIBLE, LNC = "NEURON_RT_VISIBLE_CORES", "NEURON_LOGICAL_NC_CONFIG"
# Each of these would compete with the two above.
_CONFLICTING = dict.fromkeys(
    ["NEURON_RT_NUM_CORES", "NEURON_RT_VIRTUAL_CORE_SIZE", "NEURON_VISIBLE_DEVICES"]
)
TAG_PREFIX = "percore-"  # neuron-monitor shows a worker's tag, which ends with its cores.


@dataclass(frozen=True)
class NeuronChip:
    """One chip, as `neuron-ls` lists it."""

    number: int  # In a container, chips are numbered from 0 whichever of the host's they are.
    physical: range  # Its physical cores, numbered over the listed chips.
    near: tuple[int, ...]
    holders: tuple[int, ...]
    pci_address: str | None = None
    neighbours: tuple[int, ...] = ()  # The chips that it is linked to, by the host's numbers.

    def lock_name(self, core: int) -> str:
        """Name one of its physical cores as every container on the host would."""
        return f"neuron:{self.pci_address or self.number}:{core - self.physical.start}"


@dataclass(frozen=True)
class Listing:
    """What `neuron-ls` says of the instance."""

    chips: list[NeuronChip]
    instance_type: str | None
    has_lnc: bool  # From trn2 on, physical cores can be paired.


def parse(text: str) -> Listing:
    """Read either JSON format of `neuron-ls`, or raise ValueError."""
    try:
        data = json.loads(text)
        info, devices = (
            (data["instance_info"], data["devices"]) if "devices" in data else ({}, data)
        )
        described = [{**info, **device} for device in devices]
        instance_type = described[0].get("instance_type")
        has_lnc = "logical_neuroncore_config" in described[0]
        has_lnc = not re.match("inf[12]|trn1", instance_type) if instance_type else has_lnc
        return Listing([_chip(device) for device in described], instance_type, has_lnc)
    except (LookupError, TypeError) as error:
        raise ValueError(f"it lists no device ({error!r})") from None


def _chip(device: dict[str, Any]) -> NeuronChip:
    size, count = device.get("logical_neuroncore_config") or 1, device["nc_count"]
    first = min(device.get("neuroncore_ids") or [device["neuron_device"] * count])
    return NeuronChip(
        device["neuron_device"],
        range(first * size, (first + count) * size),
        tuple(parse_ranges(device.get("cpu_affinity"))),
        tuple(process["pid"] for process in device.get("neuron_processes") or ()),
        device.get("bdf"),
        tuple(device.get("connected_to") or ()),
    )


def tool_variables(lnc: int) -> dict[str, str | None]:
    """Return the variables that make AWS's tools show every core, numbered at that LNC."""
    return {**_CONFLICTING, LNC: str(lnc), VISIBLE: None}


def pinning_variables(numbers: list[int]) -> dict[str, str]:
    """Return the variables that give a process these consecutive logical cores."""
    span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
    return {VISIBLE: span, "NEURON_PROCESS_TAG": TAG_PREFIX + span}


def list_chips(lnc: int) -> Listing:
    """Run `neuron-ls` at that LNC and return its listing, or raise UsageError."""
    complaint = ""
    for flags in (["--output-format", "json"], ["--json-output"]):
        answer = run_tool(["neuron-ls", *flags], TOOLS, **tool_variables(lnc))
        if answer is None:
            raise UsageError(
                "there are no Neuron cores here: neuron-ls is not on PATH or in "
                "/opt/aws/neuron/bin. On an inf2 or trn instance, install aws-neuronx-dkms, "
                "aws-neuronx-runtime-lib and aws-neuronx-tools from AWS's repository"
            )
        try:
            return parse(answer.stdout)
        except ValueError:
            if "unknown flag" not in answer.stdout + answer.stderr:
                complaint = " ".join((answer.stderr or answer.stdout).split())[-300:]
    raise UsageError(
        f"neuron-ls finds no Neuron device ({complaint or 'it printed nothing'}). Check that the "
        "driver is loaded (aws-neuronx-dkms; `lsmod | grep neuron`), and that a container is given "
        "/dev/neuron*"
    )


def cores(listing: Listing, lnc: int) -> Discovery:
    """Return the logical cores that percore may use at that LNC, or raise UsageError."""
    if lnc > 1 and not listing.has_lnc:
        raise UsageError(
            f"--lnc {lnc} needs trn2 or later, and this is {listing.instance_type or 'older'}"
        )
    instance_type = listing.instance_type or description.instance_type(sysfs.ROOT)
    family = re.match(r"trn1n|[a-z]+\d", instance_type or "")
    target = family[0] if family else "unknown"
    if listing.has_lnc:
        target += " with LNC"
    allocated, devices = _allocated_cores(lnc), []
    for chip in _openable(listing.chips):
        for first in chip.physical[::lnc]:
            physical = range(first, first + lnc)
            if allocated is not None and not allocated.issuperset(physical):
                continue
            pids = ", ".join(map(str, chip.holders))
            devices.append(
                Device(
                    "neuron",
                    first // lnc,
                    target,
                    {**_CONFLICTING, **pinning_variables([first // lnc]), LNC: str(lnc)},
                    chip.near,
                    tuple(map(chip.lock_name, physical)),
                    exclusive=True,
                    caveat=f"Before the run, process {pids} held Neuron cores." if pids else None,
                )
            )
    if not devices:
        raise UsageError(
            f"{VISIBLE} and /dev/neuron* leave no whole core at LNC={lnc}; widen the allocation"
        )
    listed = sum(len(chip.physical[::lnc]) for chip in listing.chips)
    return Discovery(
        devices,
        whole=len(devices) == listed and _is_whole_host(listing.chips),
        core_sizes=(1, 2) if listing.has_lnc else (1,),
        instance_type=listing.instance_type,
    )


def _openable(chips: list[NeuronChip]) -> list[NeuronChip]:
    """Return the chips whose device files are here.

    A listing that is no longer than the list of files already holds just those chips. It may
    have renumbered them, whereas the files keep the host's numbers.
    """
    files = {path.name for path in sysfs.find(sysfs.ROOT / "dev", "neuron[0-9]*")}
    if not files or len(chips) <= len(files):
        return chips
    return [chip for chip in chips if f"neuron{chip.number}" in files]


def _is_whole_host(chips: list[NeuronChip]) -> bool:
    """Tell whether these are all of the host's chips, which sysfs shows even to a container."""
    if on_host := sysfs.find(sysfs.ROOT / "sys/devices/virtual/neuron_device", "neuron[0-9]*"):
        return len(on_host) <= len(chips)
    linked = {number for chip in chips for number in chip.neighbours}
    return linked <= {chip.number for chip in chips}


def _allocated_cores(lnc: int) -> set[int] | None:
    """Return the physical cores that percore's own environment allows, or None for all of them."""
    text, size = os.environ.get(VISIBLE), os.environ.get(LNC, "")
    if not text:
        return None
    try:
        ids = parse_ranges(text)
    except ValueError:
        raise UsageError(f"{VISIBLE}={text} is not a list of cores such as 0-3; unset it") from None
    # The ids are of the inherited size, if one is set.
    width = int(size) if size in ("1", "2") else lnc
    return {number * width + offset for number in ids for offset in range(width)}
