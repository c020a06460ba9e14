"""The experiments that `percore diagnose` adds to a case, each to tell two causes apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from percore.analysis.findings.neighbours import beside
from percore.cases.specs import CaseSpec, PartSpec
from percore.devices.family import Experiment, Family
from percore.devices.registry import families, families_of
from percore.host.cpu import Topology
from percore.host.places import Place
from percore.settings.table import Settings
from percore.settings.timing import timing_of

# Enough to fill a socket's memory channels; each holds 128 MiB.
_MOST_NEIGHBOURS = 32


def experiments(
    case: CaseSpec, names: list[str], settings: Settings, topology: Topology
) -> list[CaseSpec]:
    """Return the variations of a case to measure beside it. Its parts have those `names`."""
    if len(case.parts) > 1 and not case.shares_workers:
        return list(_between_parts(case.parts, names, topology))
    # A family's own experiments vary a runtime, and a server's is not percore's to vary.
    with_options = not (case.shares_workers or case.parts[0].source.server)
    chosen = _for_one_part(case.parts[0], settings, topology, with_options)
    specs = []
    for name, experiment in {experiment.name: experiment for experiment in chosen}.items():
        parts = [_varied(part, experiment) for part in case.parts]
        specs.append(CaseSpec(parts, name, experiment.timing, case.shares_workers))
    return specs


def _between_parts(
    parts: list[PartSpec], names: list[str], topology: Topology
) -> Iterator[CaseSpec]:
    """Yield the experiments that show which part slows which, and through what shared resource."""
    no_solo = {"solo": False}
    if len(parts) > 2:
        for first, second in combinations(range(len(parts)), 2):
            name = beside(names[first], names[second])
            yield CaseSpec([parts[first], parts[second]], name, no_solo)
    first_place = parts[0].placement.places[0]
    family = families()[first_place.family]
    # The second part tries each of the case's places that is like its own.
    like = parts[1].placement.places[0]
    places = [place for part in parts for place in part.placement.places]
    wanted = first_place.family, like.threads, len(like.devices)
    others = [p for p in places[1:] if (p.family, p.threads, len(p.devices)) == wanted]
    pairs = _pairs([first_place, *others], family, topology) if like.family == family.name else []
    for pair in pairs:
        placed = zip(parts, pair.places or [], strict=False)
        moved = [_varied(part, Experiment("", [place])) for part, place in placed]
        yield CaseSpec(moved, pair.name, no_solo)
    for name, part in zip(names, parts, strict=True):
        victim = part.placement.places[0]
        if families()[victim.family].shares_host_memory:
            rest = [place for place in places if place not in part.placement.places]
            for experiment in _beside_neighbours([victim, *rest]):
                title = f"{name} {experiment.name}"
                yield CaseSpec([_varied(part, experiment)], title, experiment.timing)


def _for_one_part(
    spec: PartSpec, settings: Settings, topology: Topology, with_options: bool
) -> Iterator[Experiment]:
    places = spec.placement.places
    first_family = families()[places[0].family]
    count = 2
    while count < len(places):
        yield Experiment(f"{count} workers", places[:count])
        count *= 2
    yield from _pairs(places, first_family, topology)
    if first_family.shares_host_memory and not spec.source.server:
        yield from _beside_neighbours(places)
    for family in families_of(place.core for place in places) if with_options else ():
        yield from family.experiments(spec)
    timing = timing_of(settings, spec.placement.accelerated)
    if timing.slice_s:  # Otherwise the case itself is the sustained window.
        unbroken = {"solo": False, "slice": 0, "duration": 2 * timing.duration_s}
        yield Experiment("sustained", timing=unbroken)


def _pairs(places: list[Place], family: Family, topology: Topology) -> list[Experiment]:
    """Pair the first worker with one that it shares something with, and one that it does not."""
    pairs: dict[str, Experiment] = {}
    for other in places[1:]:
        if name := family.relation(places[0], other, topology):
            pairs.setdefault(name, Experiment(name, [places[0], other]))
    return list(pairs.values()) if len(pairs) > 1 else []


def _beside_neighbours(places: list[Place]) -> Iterator[Experiment]:
    """Run the first worker while the other workers' CPUs compute, or stream memory."""
    spare = {number for place in places[1:] for number in place.cpus} - set(places[0].cpus)
    if not spare:
        return
    cpus = sorted(spare)[:_MOST_NEIGHBOURS]
    for name, work in (("beside compute", "compute"), ("beside memory traffic", "memory")):
        neighbours = [Place(f"cpu:{cpu}", "cpu", [cpu], 1, neighbour=work) for cpu in cpus]
        yield Experiment(name, [places[0], *neighbours], timing={"solo": True})


def _varied(spec: PartSpec, experiment: Experiment) -> PartSpec:
    placement = replace(spec.placement, warnings=[])
    if places := experiment.places:
        placement = replace(placement, places=places, whole_instance=False)
        if len(placement.counted) != len(spec.placement.places):
            width = placement.width if placement.layout_setting else places[0].family
            placement = replace(placement, layout=f"{len(placement.counted)}x{width}")
    return replace(
        spec,
        placement=placement,
        options=spec.options | experiment.options,
        streams=experiment.streams or spec.streams,
        details=experiment.details,
    )
