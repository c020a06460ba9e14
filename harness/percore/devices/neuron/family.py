"""The family `neuron`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from percore.devices.accelerator import Accelerator, Discovery
from percore.devices.family import ContainerNeeds, CoreRequest
from percore.devices.neuron import discovery
from percore.devices.neuron.monitor import NeuronMonitor
from percore.host.cpu import Topology
from percore.host.places import Device, Place, Placement
from percore.results.models import Case
from percore_workers.runtimes.base import Backend


class Neuron(Accelerator):
    """Logical NeuronCores, each of one physical core or two."""

    name = "neuron"
    title = "Neuron"
    core_sizes = (1, 2)
    pinning_variable = discovery.VISIBLE
    ray_resource = "neuron_cores"
    device_files = "neuron[0-9]*"
    asks_runtime = False
    needs_spare_cpu = True
    variables = (discovery.LNC, discovery.VISIBLE)
    driver_files = {"neuron": "sys/module/neuron/version"}

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds:
        chips = len({name.rpartition(":")[0] for place in places for name in place.occupies})
        files = [f"/dev/neuron{number}" for number in range(chips)]
        return ContainerNeeds({"aws.amazon.com/neuron": chips}, compose={"devices": files})

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        return discovery.cores(discovery.list_chips(lnc or 1), lnc or 1)

    def placements(self, request: CoreRequest) -> list[Placement]:
        placements = super().placements(request)
        if len(set(map(_physical_cores, placements))) == 1:
            return placements
        source = "--cores" if request.cores[self.name] else discovery.VISIBLE
        unfair = (
            f"{source} gives each LNC another amount of hardware, so their totals are not alike."
        )
        return [
            replace(placement, warnings=[*placement.warnings, unfair]) for placement in placements
        ]

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        return [partial(NeuronMonitor)] if devices else []

    def placement(self, case: Case) -> str | None:
        # A core has an `own_load` only if neuron-monitor saw its own worker at work on it.
        loads = [
            trial.sensors.get("together", {}).get(f"{core}.own_load")
            for trial in case.trials
            for core in case.cores
        ]
        return "confirmed" if all(loads) else None

    def relation(self, first: Place, second: Place, topology: Topology) -> str | None:
        if _memory_banks(first) & _memory_banks(second):
            return "2 on one memory bank"
        return "2 on separate memory banks"

    def check_settings(self, name: str, backend: Backend, cpus: int) -> dict[str, Any]:
        return {"duration": 3}  # neuron-monitor's first record of a turn comes after two seconds.


def _physical_cores(placement: Placement) -> int:
    return len({core for place in placement.places for core in place.occupies})


def _memory_banks(place: Place) -> set[tuple[str, int]]:
    """Return a logical core's banks. Each pair of a chip's physical cores has one."""
    physical = (name.rpartition(":") for name in place.occupies)
    return {(chip, int(core) // 2) for chip, _, core in physical}
