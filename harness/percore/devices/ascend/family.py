"""The family `npu`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from percore.devices.accelerator import Accelerator, Discovery
from percore.devices.ascend import discovery
from percore.devices.ascend.sensors import NpuSmi
from percore.devices.family import ContainerNeeds
from percore.host.places import Device, Place
from percore.results.models import Case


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
        count = len({place.core for place in places})
        # Ascend's Docker runtime mounts the devices that this variable lists, and their driver.
        visible = {"ASCEND_VISIBLE_DEVICES": ",".join(map(str, range(count)))}
        compose = {"runtime": "ascend", "environment": visible}
        return ContainerNeeds({f"huawei.com/Ascend{series[0]}": count}, compose=compose)

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        return discovery.npus(counted)

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        return [partial(NpuSmi, [device.core for device in devices])] if devices else []

    def report_notes(self, case: Case) -> list[str]:
        operators = case.effective.get("hf32")
        return [f"HF32 for {operators}."] if operators else []
