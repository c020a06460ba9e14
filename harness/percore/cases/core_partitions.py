"""Divides a machine between the models of `--together`, and places each one's workers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, pairwise

from percore import text
from percore.cases.machine import Machine, parse_cores
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.places import Placement, index_of
from percore.settings.table import Settings

_MOST_DIVISIONS = 7


@dataclass(frozen=True)
class Claim:
    """What one part asks of the machine."""

    name: str
    backend: str
    cores: str
    layout: str | None
    settings: Settings  # It has one value at most of `per_core` and of `lnc`.

    @property
    def family(self) -> str:
        """The family of its first core."""
        return next(iter(parse_cores(self.cores)))

    def on(self, numbers: Iterable[int]) -> Claim:
        """Return a claim for only these cores of its family."""
        return replace(self, cores=f"{self.family}:{text.ranges(numbers)}")

    def placements(self, machine: Machine) -> list[Placement]:
        """Return the ways to place its workers, the usual one first."""
        settings = replace(self.settings, layout=[self.layout] if self.layout else [])
        return machine.placements(self.cores, self.backend, settings)


def core_numbers(claim: Claim, machine: Machine) -> list[int]:
    """Return the numbers of the physical cores or devices that a claim may use."""
    asked = parse_cores(claim.cores)[claim.family]
    if claim.family == "cpu":
        topology = machine.topology.only(asked or machine.topology.numbers)
        return [cpu.number for cpu in topology.physical][: int(topology.quota or 0) or None]
    lnc = next(iter(claim.settings.lnc), None)
    devices = machine.inventory.find(claim.family, claim.backend, lnc).devices
    return [device.index for device in devices if not asked or device.index in asked]


def sensible_divisions(cores: int, parts: int) -> list[tuple[int, ...]]:
    """Return some ways to give each part at least one of the cores, the most even first."""
    if cores < parts:
        return []
    steps = cores
    while math.comb(steps - 1, parts - 1) > _MOST_DIVISIONS and steps > parts + 1:
        steps -= 1
    cuts = combinations([round(cores * step / steps) for step in range(1, steps)], parts - 1)
    divisions = [tuple(high - low for low, high in pairwise([0, *cut, cores])) for cut in cuts]
    even = tuple(cores // parts + (part < cores % parts) for part in range(parts))
    return list(dict.fromkeys([even, *divisions]))


def placements(claims: Sequence[Claim], machine: Machine, divides_cpus: bool) -> list[Placement]:
    """Place each part, and refuse cores that overlap unless `--oversubscribe` allows it.

    With `divides_cpus`, parts that name the same CPUs each get some of their own.
    """
    on_cpus = [claim for claim in claims if claim.family == "cpu"]
    on_devices = [claim for claim in claims if claim.family != "cpu"]
    # Each worker needs a CPU of the host for each of its devices.
    counts = [
        sum(len(place.devices) for place in claim.placements(machine)[0].places)
        for claim in on_devices
    ]
    placed = dict(
        zip(map(id, on_cpus), _on_cpus(on_cpus, sum(counts), machine, divides_cpus), strict=True)
    )
    taken = {
        cpu for placement in placed.values() for place in placement.places for cpu in place.cpus
    }
    free = [cpu.number for cpu in machine.topology.cpus if cpu.number not in taken]
    free = free or [cpu.number for cpu in machine.topology.cpus]
    for claim, (low, high) in zip(on_devices, pairwise(accumulate([0, *counts])), strict=True):
        first, after = (edge * len(free) // sum(counts) for edge in (low, high))
        host_cpus = machine.topology.only(free[first : max(after, first + 1)])
        placed[id(claim)] = claim.placements(replace(machine, topology=host_cpus))[0]
    ordered = [placed[id(claim)] for claim in claims]
    whole, warnings = _is_whole(claims, ordered, machine), _overlaps(claims, ordered)
    return [
        replace(placement, whole_instance=whole, warnings=placement.warnings + warnings)
        for placement in ordered
    ]


def with_own_devices(claims: Sequence[Claim], machine: Machine) -> list[Claim]:
    """Narrow the claims that name the same devices to what each one's layout needs.

    The widest workers choose first, and a claim with no layout gets what is left.
    """
    narrowed, taken = list(claims), set[str]()
    by_width = sorted(
        enumerate(claims), key=lambda pair: (not pair[1].layout, -_width(pair[1].layout))
    )
    for index, claim in by_width:
        rivals = [other for other in claims if other.cores == claim.cores]
        if claim.family == "cpu" or len(rivals) == 1 or not any(other.layout for other in rivals):
            continue
        numbers = core_numbers(claim, machine)
        free = [number for number in numbers if f"{claim.family}:{number}" not in taken]
        if len(free) < _threads(claim.layout):
            continue  # The parts overlap, which `placements` refuses or warns of.
        [placement, *_] = claim.on(free).placements(machine)
        cores = {core for place in placement.places for core in place.devices}
        narrowed[index] = claim.on(map(index_of, cores))
        taken |= cores
    return narrowed


def _on_cpus(
    claims: list[Claim], reserved: int, machine: Machine, divides_cpus: bool
) -> list[Placement]:
    """Place the parts that run on CPUs. With no layout, a part leaves `reserved` CPUs alone."""
    placed: dict[int, Placement] = {}
    for cores in dict.fromkeys(claim.cores for claim in claims):
        rivals = {index: claim for index, claim in enumerate(claims) if claim.cores == cores}
        numbers = core_numbers(claims[min(rivals)], machine)
        spare = len(numbers) - reserved if cores == "cpu" else len(numbers)
        spare -= sum(_threads(claim.layout) for claim in rivals.values() if claim.layout)
        without_layout = sum(not claim.layout for claim in rivals.values())
        usual = f"{max(1, spare // max(1, without_layout))}x1"
        for index, claim in rivals.items():
            rivals[index] = replace(claim, layout=claim.layout or usual)
        if len(rivals) == 1 or not (divides_cpus or cores == "cpu"):
            placed |= {index: claim.placements(machine)[0] for index, claim in rivals.items()}
            continue
        # The parts get the CPUs that one layout of all their threads would, the widest first.
        free = pool = _pool(list(rivals.values()), machine)
        for index, claim in sorted(rivals.items(), key=lambda pair: -_width(pair[1].layout)):
            enough = free if len(free) >= _threads(claim.layout) else pool
            share = replace(machine, topology=machine.topology.only(enough))
            placed[index] = replace(claim, cores="cpu").placements(share)[0]
            free = free - {cpu for place in placed[index].places for cpu in place.cpus}
    return [placed[index] for index in range(len(claims))]


def _pool(claims: list[Claim], machine: Machine) -> set[int]:
    """Return the CPUs that one layout of all the claims' threads would get."""
    needed, first = sum(_threads(claim.layout) for claim in claims), claims[0]
    settings = replace(first.settings, per_core=[1], oversubscribe=True)
    whole = replace(first, layout=f"{needed}x1", settings=settings).placements(machine)[0]
    cpus = {cpu for place in whole.places for cpu in place.cpus}
    if len(cpus) < needed and not first.settings.oversubscribe:
        raise UsageError(
            f"--layout {'+'.join(claim.layout or '' for claim in claims)} needs {needed} CPUs, and "
            f"its workers would share {len(cpus)}; make it smaller, or add --oversubscribe"
        )
    return cpus


def _width(layout: str | None) -> int:
    return int((layout or "1x1").partition("x")[2])


def _threads(layout: str | None) -> int:
    return math.prod(map(int, (layout or "1x1").split("x")))


def _hardware(placement: Placement) -> set[str]:
    if placement.accelerated:
        return {name for place in placement.places for name in place.occupies}
    return {f"cpu:{cpu}" for place in placement.places for cpu in place.cpus}


def _overlaps(claims: Sequence[Claim], placed: list[Placement]) -> list[str]:
    """Return a warning for each two parts that share cores, or refuse them."""
    warnings = []
    names = [claim.name for claim in claims]
    claims = [
        replace(claim, name=f"{claim.name} #{number}") if names.count(claim.name) > 1 else claim
        for number, claim in enumerate(claims, 1)
    ]
    for (claim, ours), (other, theirs) in combinations(zip(claims, placed, strict=True), 2):
        if not (shared := sorted(_hardware(ours) & _hardware(theirs))):
            continue
        both = f"{claim.name} and {other.name} would share {text.listed(shared)}"
        in_turn = "give one --cores without +, and each worker serves both in turn"
        if any(place.exclusive for place in ours.places):
            title = families()[claim.family].title
            raise UsageError(
                f"{both}, and a {title} core can be used by only one process; {in_turn}"
            )
        if not claim.settings.oversubscribe:
            raise UsageError(f"{both}; add --oversubscribe to allow it, or {in_turn}")
        warnings.append(f"{claim.name} and {other.name} shared {text.listed(shared)}.")
    return warnings


def _is_whole(claims: Sequence[Claim], placed: list[Placement], machine: Machine) -> bool:
    """Return whether the parts use all their families' devices, or with no device, all CPUs."""
    on_devices = (placement for placement in placed if placement.accelerated)
    places = (place for placement in on_devices for place in placement.places)
    cores = {core for place in places for core in place.devices}
    if not cores:
        threads = len(set().union(*map(_hardware, placed)))
        return machine.topology.whole and threads >= len(machine.topology.physical)
    lnc = next((placement.lnc for placement in placed if placement.lnc), None)
    groups = [
        machine.inventory.find(family, claim.backend, lnc)
        for claim in claims
        for family in parse_cores(claim.cores)
        if family != "cpu"
    ]
    return all(
        group.whole and {device.core for device in group.devices} <= cores for group in groups
    )
