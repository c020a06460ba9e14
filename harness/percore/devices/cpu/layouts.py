"""Splitting CPUs into W workers of T threads. Pure functions of the topology."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from percore.host.cpu import LogicalCpu, Topology
from percore.host.places import Place, Placement

# From the closest neighbours to the farthest.
_DOMAINS: list[Callable[[LogicalCpu], object]] = [
    lambda cpu: (cpu.efficient, cpu.node, cpu.l3),
    lambda cpu: (cpu.efficient, cpu.node),
    lambda cpu: cpu.efficient,
    lambda cpu: None,
]


def default_layouts(topology: Topology) -> list[tuple[int, int]]:
    """Return the layouts to try if none is given, as workers and threads.

    There are at most six, from a worker on every CPU to one worker on every physical core.
    """
    logical = max(1, min(len(topology.cpus), int(topology.quota or len(topology.cpus))))
    cores = topology.physical[:logical]
    layouts = {(logical, 1), (len(cores), 1), (1, len(cores))}
    if len(cores) == len(topology.physical):
        for domain in _DOMAINS[:2]:
            sizes = set(Counter(map(domain, cores)).values())
            if len(sizes) == 1:
                layouts.add((len(cores) // min(sizes), min(sizes)))
        layouts.add((1, sum(not cpu.efficient for cpu in cores) or len(cores)))
    common = math.gcd(*Counter(map(_DOMAINS[0], cores)).values())
    middling = [size for size in range(2, common + 1) if common % size == 0 and size < len(cores)]
    if middling:
        threads = min(middling, key=lambda size: abs(size - math.sqrt(common)))
        layouts.add((len(cores) // threads, threads))
    if len(layouts) < 4:
        layouts.add((1, logical))
    return sorted(layouts, key=lambda layout: (-layout[0], layout[1]))


def place(topology: Topology, workers: int, threads: int) -> Placement:
    """Give each of some workers a group of CPUs, and warn if they must share them."""
    needed = workers * threads
    groups = _cpu_groups(topology, workers, threads)
    hybrid = len({cpu.efficient for cpu in topology.cpus}) > 1
    places = []
    for group in groups:
        numbers = sorted(cpu.number for cpu in group)
        designs = "+".join(sorted({"E" if cpu.efficient else "P" for cpu in group}))
        kind = f"cpu-{designs}" if hybrid else "cpu"
        places.append(Place(f"cpu:{numbers[0]}", kind, numbers, threads))
    places.sort(key=lambda place: place.cpus)
    warnings = []
    if needed > len(topology.cpus):
        warnings.append(f"{needed} threads shared {len(topology.cpus)} CPUs.")
    if topology.quota and topology.quota < min(needed, len(topology.cpus)):
        warnings.append(
            f"A quota allows {topology.quota:g} CPUs' worth of time to {needed} threads, so they "
            "may be throttled; a smaller --layout avoids that."
        )
    whole = topology.whole and needed >= len(topology.physical)
    return Placement(f"{workers}x{threads}", places, whole, warnings=warnings)


def _cpu_groups(topology: Topology, workers: int, threads: int) -> list[list[LogicalCpu]]:
    cpus, needed = topology.cpus, workers * threads
    if needed > len(cpus):
        width = min(threads, len(cpus))
        return [[cpus[(i * width + j) % len(cpus)] for j in range(width)] for i in range(workers)]
    # A second hardware thread is used only once every physical core is.
    chosen = set(topology.physical)
    chosen.update([cpu for cpu in cpus if cpu not in chosen][: max(0, needed - len(chosen))])
    free = [cpu for cpu in cpus if cpu in chosen]
    groups = []
    for _ in range(workers):
        groups.append(_neighbours(free, threads))
        free = [cpu for cpu in free if cpu not in groups[-1]]
    return groups


def _neighbours(free: list[LogicalCpu], count: int) -> list[LogicalCpu]:
    """Pick free CPUs that are close together, preferring fast cores, then the emptiest node."""
    on_node = Counter(cpu.node for cpu in free)
    for domain in _DOMAINS:
        parts: dict[object, list[LogicalCpu]] = {}
        for cpu in free:
            parts.setdefault(domain(cpu), []).append(cpu)
        if roomy := [part for part in parts.values() if len(part) >= count]:
            break
    return min(roomy, key=lambda p: (p[0].efficient, -on_node[p[0].node], -len(p)))[:count]
