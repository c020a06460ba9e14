"""The backends and cores that `tune` tries, and the ways of placing workers on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from percore.cases import backends, expansion
from percore.cases.expansion import Runtime
from percore.cases.machine import Machine, parse_cores
from percore.cases.specs import PartSpec, Registered
from percore.commands.tune.settings import TuneSettings
from percore.devices.inventory import Inventory
from percore.devices.registry import families
from percore.errors import UsageError
from percore.settings.table import Settings
from percore_workers.sources.base import Source

# These lists are filled in once the model has been read.
_LEFT_FOR_THE_MODEL: dict[str, Any] = {"batch": [], "buckets": [], "batching": []}


@dataclass(frozen=True)
class Placements:
    """The set-ups that are known before the model has been read. None has a batch yet."""

    specs: list[PartSpec]
    default: PartSpec  # How the first runtime would run the model, if it were left to itself.
    left_out: dict[str, str]  # The reason for each thing that a user might expect to be tried.


def placements(settings: TuneSettings, machine: Machine) -> Placements:
    """Return every backend, layout, type and number of streams to try."""
    left_out: dict[str, str] = {}
    pairs_for = partial(_backends_and_cores, machine=machine, left_out=left_out)
    runtimes = expansion.runtimes_of(settings, machine.fetch, pairs_for)
    specs: list[PartSpec] = []
    for runtime in runtimes:
        filled = _with_core_defaults(runtime, settings, machine)
        if runtime.source.server == "url":
            specs += expansion.multiplied(runtime, filled, machine, len(specs))
        else:
            placed = machine.placements(runtime.cores, runtime.backend.name, filled, True)
            specs += expansion.on_placements(runtime, filled, placed, len(specs))
    if settings.generates:  # A start outside the space would cost too much.
        return Placements(specs, min(specs, key=lambda spec: len(spec.placement.places)), left_out)
    return Placements(specs, _default(runtimes[0], settings, machine), left_out)


def has_accelerator() -> bool:
    """Return whether this machine has any cores but its CPUs."""
    return bool(_accelerator_groups())


def installed_for(spec: PartSpec, machine: Machine) -> list[str]:
    """Return the installed backends that can run a part's model on its cores, its own first."""
    needed = set(parse_cores(spec.cores))
    able = [backend for backend in _backends_for(spec.source) if needed <= set(backend.families)]
    installed = [backend.name for backend in able if machine.is_installed(backend)]
    return list(dict.fromkeys([spec.backend.name, *installed]))


def _backends_and_cores(
    source: Source, settings: Settings, machine: Machine, left_out: dict[str, str]
) -> list[tuple[Registered, str]]:
    """Return the backends to try, each with its cores, and add what is skipped to `left_out`."""
    # This refuses what cannot work in the words that `run` would use, and is the last resort.
    as_run = expansion.backends_and_cores(source, settings)
    if (settings.backend and settings.cores) or not source.takes_inputs:
        return as_run  # A call: workload does not say which cores it can use.
    able = [backends.find(name) for name in settings.backend] or _backends_for(source)
    groups = settings.cores or (["cpu"] if settings.layout else [])
    if settings.lnc:
        groups = groups or [cores for _, cores in as_run[:1]]
    pairs = _usable(able, groups or _accelerator_groups(), machine, left_out)
    if not pairs and not groups:
        pairs = _usable(able, ["cpu"], machine, left_out)
    elif pairs and not groups and not settings.backend:
        left_out["the CPUs"] = "this machine has an accelerator; to try them, give --cores cpu"
    # A backend that was asked for is tried on its own cores, or else its absence is an error.
    used = {backend.name for backend, _ in pairs}
    unused = [pair for pair in as_run if settings.backend and pair[0].name not in used]
    return pairs + unused or as_run


def _backends_for(source: Source) -> list[Registered]:
    """Return the backends that can run a model, plug-ins included."""
    known = []
    for name in backends.addresses():
        try:
            known.append(backends.find(name))
        except UsageError:
            continue  # A broken plug-in is for `doctor` to report.
    return expansion.able_to_run(source, known)


def _accelerator_groups() -> list[str]:
    """Return each family that is here, and then each set of families that can work together."""
    present = {device.family for device in Inventory().present()}
    here = [family for name, family in families().items() if name in present]
    alone = [family.name for family in sorted(here, key=lambda family: bool(family.works_with))]
    pairs = [(family.name, other) for family in here for other in family.works_with]
    return alone + [f"{name},{other}" for name, other in pairs if other in present]


def _usable(
    able: list[Registered], groups: list[str], machine: Machine, left_out: dict[str, str]
) -> list[tuple[Registered, str]]:
    """Pair each installed backend with each group of cores that it can use on this machine."""
    pairs = []
    for cores in groups:
        names = set(parse_cores(cores))
        for backend in (backend for backend in able if names <= set(backend.families)):
            if not machine.is_installed(backend):
                left_out[backend.name] = f"it is not installed ({backend.about.install})"
                continue
            try:
                for name in names - {"cpu"}:
                    machine.inventory.find(name, backend.name)
                pairs.append((backend, cores))
            except UsageError as error:
                left_out[f"{backend.name} on {cores}"] = str(error).partition("\n")[0]
    return pairs


def _with_core_defaults(runtime: Runtime, settings: TuneSettings, machine: Machine) -> TuneSettings:
    """Fill in the lists that depend on the kind of core."""
    plain = replace(settings, **_LEFT_FOR_THE_MODEL, streams=settings.streams or [1], per_core=[1])
    if not runtime.source.takes_inputs:
        # Nothing says that a call: workload is safe to run twice at once on one core.
        return replace(plain, per_core=settings.per_core or [1])
    [placement, *_] = machine.placements(runtime.cores, runtime.backend.name, plain)
    place = placement.places[0]
    shareable = placement.accelerated and not (place.exclusive or runtime.backend.about.exclusive)
    return replace(
        plain,
        streams=settings.streams or list(families()[place.family].streams_to_tune),
        per_core=settings.per_core or ([1, 2] if shareable else [1]),
    )


def _default(runtime: Runtime, settings: TuneSettings, machine: Machine) -> PartSpec:
    """Return one process with the runtime's own threads, batch, type and options.

    An option whose default the user has excluded stays as given, since the model may need it.
    """
    backend, wanted = runtime.backend, parse_cores(runtime.cores)
    request = machine.request(runtime.cores, backend.name, settings)
    untuned = families()[next(iter(wanted))].untuned(request)
    bare = replace(settings, **_LEFT_FOR_THE_MODEL, dtype=[], streams=[1], per_core=[1], **untuned)
    runtime = replace(runtime, cores=untuned.get("cores", [runtime.cores])[0])
    specs = expansion.multiplied(runtime, bare, machine)
    return min(specs, key=lambda spec: len(spec.changed_options))
