"""The family `cuda`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from percore.cases.specs import PartSpec
from percore.devices.accelerator import Discovery
from percore.devices.cuda import discovery, findings, jetson, tensorrt
from percore.devices.cuda.nvml import Nvml
from percore.devices.family import ContainerNeeds, Experiment
from percore.devices.layouts import vendor_ids
from percore.host.cpu import Topology
from percore.host.places import Device, Place, index_of
from percore.host.tools import tool_stdout
from percore.results.models import Case


class Cuda(tensorrt.NvidiaAccelerator):
    """GPUs and MIG slices. On a Jetson, it also reads the board's sensors and power mode."""

    name = "cuda"
    title = "CUDA"
    pinning_variable = discovery.VISIBLE
    ray_resource = "GPU"
    device_files = "nvidia[0-9]*"
    rules = findings.RULES
    pinning_advice = f"Start each process with its own {discovery.VISIBLE}."
    variables = (discovery.VISIBLE,)
    driver_files = {"nvidia": "sys/module/nvidia/version", "jetson": "etc/nv_tegra_release"}

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds | None:
        if any(discovery.is_mig(place.device_ids) for place in places):
            return None
        if jetson.is_jetson():
            return jetson.CONTAINER_NEEDS
        numbers = sorted({index_of(core) for place in places for core in place.cores})
        gpus = {"driver": "nvidia", "device_ids": list(map(str, numbers)), "capabilities": ["gpu"]}
        compose = {"deploy": {"resources": {"reservations": {"devices": [gpus]}}}}
        return ContainerNeeds({"nvidia.com/gpu": len(numbers)}, compose=compose)

    def portable(self, place: Place) -> Place:
        if "GPU-" not in place.device_ids:
            return place
        listed = tool_stdout(["nvidia-smi", "-L"])
        found = re.findall(r"^GPU (\d+):.*UUID: (GPU-[\w-]+)", listed, re.MULTILINE)
        numbers = {uuid: number for number, uuid in found}
        ids = ",".join(numbers.get(uuid, uuid) for uuid in place.device_ids.split(","))
        # CUDA then numbers the GPUs as nvidia-smi does.
        variables = {discovery.VISIBLE: ids, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return replace(place, device_ids=ids, environment=place.environment | variables)

    def triton_instance(self, place: Place, rank: int) -> str:
        return f"kind: KIND_GPU gpus: [{rank}]"

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        return discovery.gpus(counted)

    def why_not_grouped(self, devices: list[Device]) -> str | None:
        if discovery.is_mig(vendor_ids(devices)):
            return "CUDA gives a process only one MIG slice"
        return None

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        if jetson.is_jetson():
            return [partial(jetson.Jetson)]
        uuids = dict(pair for gpu in devices for pair in zip(gpu.cores, gpu.occupies, strict=False))
        return [partial(Nvml, uuids)] if devices else []

    def power_mode(self) -> str | None:
        return jetson.power_mode()

    def host_warnings(self, topology: Topology) -> list[str]:
        if jetson.caps_clocks(mode := jetson.power_mode()):
            return [f"The power mode is {mode}, which caps the clocks. See `nvpmodel -m`."]
        return []

    def experiments(self, spec: PartSpec) -> Iterator[Experiment]:
        yield from tensorrt.with_option(spec, "without copies", "copies", "off")
        if len({place.core for place in spec.placement.places}) == 1:
            yield from tensorrt.as_threads(spec, {})

    def report_notes(self, case: Case) -> list[str]:
        if case.dtype == "fp32" and (operators := case.effective.get("tf32")):
            return [f"TF32 for {operators}, if the GPU has it."]
        return []
