"""The family `cpu`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from percore import text
from percore.devices.cpu import host_checks, layouts
from percore.devices.cpu.sensors import Linux
from percore.devices.family import ContainerNeeds, CoreRequest, Family
from percore.errors import UsageError
from percore.host import sysfs
from percore.host.cpu import Topology
from percore.host.places import MOST_WORKERS, Device, Place, Placement
from percore.results.models import Case
from percore_workers.runtimes.base import Backend


class Cpu(Family):
    """Groups of CPUs, to which workers are pinned by their affinity."""

    name = "cpu"
    title = "CPU"
    ray_resource = "CPU"
    shares_host_memory = True

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds:
        return ContainerNeeds()

    def triton_instance(self, place: Place, rank: int) -> str:
        return "kind: KIND_CPU"

    def placements(self, request: CoreRequest) -> list[Placement]:
        settings, numbers, usable = request.settings, request.cores["cpu"], request.topology.numbers
        if missing := set(numbers or ()) - set(usable):
            raise UsageError(
                f"--cores: this process may not use CPU {text.ranges(missing)}; "
                f"choose from {text.ranges(usable)}"
            )
        topology = request.topology.only(numbers or usable)
        placements = []
        usual = self.default_layouts(topology)[: settings.policy.default_layouts]
        for layout in settings.layout or usual:
            workers, threads = map(int, layout.split("x"))
            for copies in settings.per_core:
                _check_size(workers, threads, copies, topology, settings.oversubscribe)
                placements.append(_copied(layouts.place(topology, workers, threads), copies))
        return placements

    def default_layouts(self, topology: Topology) -> list[str]:
        return [f"{workers}x{threads}" for workers, threads in layouts.default_layouts(topology)]

    def untuned(self, request: CoreRequest) -> dict[str, Any]:
        topology = request.topology.only(request.cores["cpu"] or request.topology.numbers)
        return {"layout": [f"1x{len(topology.physical)}"]}

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        return [partial(Linux, cpus, sysfs.ROOT)]

    def host_warnings(self, topology: Topology) -> list[str]:
        return host_checks.disturbances(topology) + host_checks.limits(topology)

    def placement(self, case: Case) -> str | None:
        return "confirmed"  # A worker reads back the affinity of every thread, or fails.

    def relation(self, first: Place, second: Place, topology: Topology) -> str | None:
        cpus = {cpu.number: cpu for cpu in topology.cpus}
        first_cpu, second_cpu = cpus[first.cpus[0]], cpus[second.cpus[0]]
        if first_cpu == second_cpu:
            return None
        if first_cpu.siblings == second_cpu.siblings:
            return "2 on one physical core"
        same_node = first_cpu.node == second_cpu.node
        return "2 on one NUMA node" if same_node else "2 on separate NUMA nodes"

    def check_settings(self, name: str, backend: Backend, cpus: int) -> dict[str, Any]:
        return {"layout": f"{min(2, cpus)}x1"}


def _check_size(workers: int, threads: int, copies: int, topology: Topology, allow: bool) -> None:
    name = f"--layout {workers}x{threads}" + (f" with --per-core {copies}" if copies > 1 else "")
    if max(workers * copies, threads) > MOST_WORKERS:
        raise UsageError(f"{name} is too large: the limit is {MOST_WORKERS} workers, or threads")
    if (copies > 1 or workers * threads > len(topology.cpus)) and not allow:
        raise UsageError(
            f"{name} needs {workers * threads * copies} CPUs, and its workers would share "
            f"{min(workers * threads, len(topology.cpus))}; make it smaller, or add --oversubscribe"
        )


def _copied(placement: Placement, copies: int) -> Placement:
    if copies == 1:
        return placement
    return replace(
        placement,
        layout=f"{placement.layout}*{copies}",
        places=[place for place in placement.places for _ in range(copies)],
    )
