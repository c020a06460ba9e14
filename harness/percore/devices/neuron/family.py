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
from percore.host.places import Device, Place, Placement, index_of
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
        in_order = sorted(places, key=lambda place: index_of(place.core))
        physical = [name.rpartition(":") for place in in_order for name in place.occupies]
        chips = list(dict.fromkeys(chip for chip, _, _ in physical))
        lnc, target = int(places[0].environment[discovery.LNC] or 1), places[0].target
        per_chip = 8 if "LNC" in target else 4 if "inf1" in target else 2
        # A container's chips count from 0, and each core keeps its place within its chip.
        numbers = {(chips.index(chip) * per_chip + int(core)) // lnc for chip, _, core in physical}
        return ContainerNeeds(
            {"aws.amazon.com/neuron": len(chips)},
            compose={"devices": [f"/dev/neuron{number}" for number in range(len(chips))]},
            environment={discovery.VISIBLE: ",".join(map(str, sorted(numbers)))},
        )

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        return discovery.cores(discovery.list_chips(lnc or 1), lnc or 1)

    def why_not_grouped(self, devices: list[Device]) -> str | None:
        """Apply AWS's rules for the cores of a process, and for collectives between chips."""
        count, first, chip = len(devices), devices[0].index, devices[0].target
        if devices[-1].index != first + count - 1:
            return "a worker's Neuron cores must be consecutive"
        # Inferentia2's chips have two cores and form a ring, of which any stretch will do.
        if chip.startswith("inf2") and (count % 2 or first % 2):
            return "on inf2, a worker has one core or whole chips, which have two each"
        # Trainium's chips form a torus. On trn1, AWS allocates only 1, 4, 8 or 16 of them.
        if chip.startswith("trn1") and count not in (2, 8, 16, 32):
            return "on trn1, a worker has 1, 2, 8, 16 or 32 cores"
        if chip.startswith("trn") and (count.bit_count() > 1 or first % count):
            return (
                "on Trainium, a worker's number of cores must be a power of two, "
                "and its first core a multiple of that"
            )
        return None

    def group_environment(self, devices: list[Device]) -> dict[str, str]:
        return discovery.pinning_variables([device.index for device in devices])

    def placements(self, request: CoreRequest) -> list[Placement]:
        placements = super().placements(request)
        by_size = sorted(placements, key=_physical_cores)
        most_at_lnc = {placement.lnc: _physical_cores(placement) for placement in by_size}
        if len(set(most_at_lnc.values())) == 1:
            return placements
        source = "--cores" if request.cores[self.name] else discovery.VISIBLE
        if request.settings.layout:
            source = "--layout"
        unfair = (
            f"{source} gives each LNC a different amount of hardware, so their totals cannot be "
            "compared."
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
