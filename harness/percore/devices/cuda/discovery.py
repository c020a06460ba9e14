"""NVIDIA's GPUs and their MIG slices, from `nvidia-smi`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass

from percore.devices.accelerator import Discovery
from percore.errors import UsageError
from percore.host import description, sysfs
from percore.host.places import Device
from percore.host.sysfs import parse_ranges, read
from percore.host.tools import tool_stdout

VISIBLE = "CUDA_VISIBLE_DEVICES"
MPS_SHARE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
# MIG divides a GPU into seven compute slices, apart from these (NVIDIA's MIG user guide).
_FEWER_SLICES = {r"\bA30\b|RTX PRO 6000": 4, r"RTX PRO (4500|5000)": 2}


@dataclass(frozen=True)
class ListedGpu:
    """One GPU or MIG slice, as `nvidia-smi` lists it."""

    gpu: int
    name: str
    uuid: str
    share: float = 1  # It takes up this much of its GPU.


def parse(text: str) -> list[ListedGpu]:
    """Return the GPUs in `nvidia-smi -L`. One that is split into MIG slices gives those."""
    listed: list[ListedGpu] = []
    for line in text.splitlines():
        if match := re.match(r"GPU (\d+): (.+?) \(UUID: (\S+)\)", line):
            gpu = ListedGpu(int(match[1]), match[2], match[3])
            listed.append(gpu)
        elif listed and (match := re.match(r"\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (\S+)\)", line)):
            listed = [device for device in listed if device is not gpu]
            share = _mig_share(gpu.name, match[1])
            listed.append(ListedGpu(gpu.gpu, f"{gpu.name} MIG {match[1]}", match[2], share))
    return listed


def is_mig(device_ids: str) -> bool:
    """Tell whether a value of CUDA_VISIBLE_DEVICES names a MIG slice."""
    return "MIG-" in device_ids


def _mig_share(gpu_name: str, profile: str) -> float:
    """Return the share of a GPU that a profile such as `2g.10gb` or `1c.3g.20gb` takes up."""
    if not (match := re.match(r"(?:(\d{1,2})c\.)?([1-9])g\.", profile)):
        return 0
    total = next((n for name, n in _FEWER_SLICES.items() if re.search(name, gpu_name, re.I)), 7)
    slices = int(match[2])
    # A 3g profile has half of the memory, so two of them leave no room for another.
    share = 0.5 if (slices, total) == (3, 7) else slices / total
    return share * int(match[1] or slices) / slices


def gpus(counted: int | None) -> Discovery:
    """Find the visible GPUs, or raise UsageError.

    `counted` is what the runtime sees, for where nvidia-smi is absent, as on older Jetsons.
    """
    listed = parse(tool_stdout(["nvidia-smi", "-L"]))
    inherited = os.environ.get(VISIBLE)
    # A Jetson's UUID is not one that CUDA takes.
    if not listed or not listed[0].uuid.startswith(("GPU-", "MIG-")):
        count = len(listed) or counted or len(sysfs.find(sysfs.ROOT, "etc/nv_tegra_release"))
        ids = inherited.split(",")[:count] if inherited else list(map(str, range(count)))
        name = description.instance_type(sysfs.ROOT) or "GPU"
        devices = [Device("cuda", i, name, {VISIBLE: gpu_id}) for i, gpu_id in enumerate(ids)]
        discovery = Discovery(devices, inherited is None)
    else:
        near = _near_cpus()
        visible = listed if inherited is None else _visible(listed, inherited)
        devices = [
            Device("cuda", i, gpu.name, {VISIBLE: gpu.uuid}, near.get(gpu.gpu, ()), (gpu.uuid,))
            for i, gpu in enumerate(visible)
        ]
        whole = len(visible) == len(listed) and _is_whole_host(listed) and not _is_limited_by_mps()
        discovery = Discovery(devices, whole)
    if not discovery.devices or inherited == "":
        raise UsageError(
            f"{VISIBLE}={inherited!r} hides every GPU; unset it"
            if inherited is not None
            else "there is no NVIDIA GPU here: `nvidia-smi -L` lists none. Install NVIDIA's "
            "driver, and give a container --gpus all"
        )
    return discovery


def _is_whole_host(listed: list[ListedGpu]) -> bool:
    """Tell whether these are all of the host's GPUs, and the whole of each.

    In a container nvidia-smi lists only the GPUs and MIG slices that it was given. Sysfs shows all
    the GPUs, and the profiles show whether a GPU has room for more slices.
    """
    shares: dict[int, float] = defaultdict(float)
    for device in listed:
        shares[device.gpu] += device.share
    on_host = sysfs.find(sysfs.ROOT / "sys/bus/pci/drivers/nvidia", "*:*")
    return len(shares) >= len(on_host) and round(min(shares.values()), 6) >= 1


def _is_limited_by_mps() -> bool:
    """Tell whether the Multi-Process Service gives this process only part of each GPU."""
    return bool(re.fullmatch(r"\d\d?(\.\d*)?", os.environ.get(MPS_SHARE, "").strip()))


def _visible(listed: list[ListedGpu], text: str) -> list[ListedGpu]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: it stops at the first entry that names no GPU."""
    visible: list[ListedGpu] = []
    for entry in map(str.strip, text.split(",")):
        named = [
            gpu for gpu in listed if entry == str(gpu.gpu) or gpu.uuid.startswith(entry or "?")
        ]
        if not named:
            break
        visible += [gpu for gpu in named if gpu not in visible]
    return visible


def _near_cpus() -> dict[int, tuple[int, ...]]:
    table = tool_stdout(["nvidia-smi", "--query-gpu=index,pci.bus_id", "--format=csv,noheader"])
    near = {}
    for index, address in re.findall(r"(\d+), \w{4}(\w{4}:\S+)", table):
        path = sysfs.ROOT / "sys/bus/pci/devices" / address.lower() / "local_cpulist"
        near[int(index)] = tuple(parse_ranges(read(path)))
    return near
