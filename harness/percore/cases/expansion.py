"""Multiplies the settings into cases, and refuses what is wrong before any child starts."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from itertools import product
from pathlib import PurePath

from percore.cases import backends, servers
from percore.cases.machine import Machine, parse_cores
from percore.cases.specs import CaseSpec, PartSpec, Registered
from percore.devices import registry
from percore.devices.family import Family
from percore.errors import UsageError, unknown
from percore.host.places import Placement
from percore.readers import observed_sizes
from percore.results.sizes import Sizes
from percore.settings.table import Settings
from percore.sizes.batching import ARRIVAL
from percore_workers.protocol import Refusal
from percore_workers.runtimes import BUILT_IN
from percore_workers.sources import source_for
from percore_workers.sources.base import Source
from percore_workers.sources.servers import ServerUrl


@dataclass(frozen=True)
class Runtime:
    """A model, with a backend and a group of cores that can run it."""

    source: Source
    name: str  # The model, with only as many of its folders as tell it from the others.
    backend: Registered
    cores: str
    sizes: Sizes | None


def expand(settings: Settings, machine: Machine) -> list[CaseSpec]:
    """Return a spec for each case."""
    parts: list[PartSpec] = []
    for runtime in runtimes_of(settings, machine.fetch, backends_and_cores):
        earlier = 0 if settings.policy.limits_cases_per_model else len(parts)
        parts += multiplied(runtime, settings, machine, earlier)
    return [CaseSpec([part]) for part in parts]


def runtimes_of(
    settings: Settings,
    fetch: Callable[[Source], Source],
    pairs_for: Callable[[Source, Settings], list[tuple[Registered, str]]],
) -> list[Runtime]:
    """Return each model with each backend and group of cores that `pairs_for` gives it."""
    sizes = None if settings.api else observed_sizes.read(settings.sizes)
    sources = sources_of(settings, fetch)
    servers.check_flags(settings, [source for source, _ in sources])
    runtimes = [
        Runtime(source, name, servers.with_options(backend, source, settings), cores, sizes)
        for source, name in sources
        for backend, cores in pairs_for(source, settings)
    ]
    check_used(settings, runtimes)
    return runtimes


def multiplied(
    runtime: Runtime, settings: Settings, machine: Machine, earlier: int = 0
) -> list[PartSpec]:
    """Return a spec for each way of running a model on one backend and one group of cores.

    The `earlier` cases count towards the limit.
    """
    if isinstance(runtime.source, ServerUrl):
        placed = [servers.at_url(machine.topology)]
    else:
        placed = machine.placements(runtime.cores, runtime.backend.name, settings)
    return on_placements(runtime, settings, placed, earlier)


def on_placements(
    runtime: Runtime, settings: Settings, placed: list[Placement], earlier: int = 0
) -> list[PartSpec]:
    """Return a spec for each combination of the settings' lists with the given placements."""
    source, backend, cores = runtime.source, runtime.backend, runtime.cores
    options = _option_choices(backend, settings)
    batches: list[int | None] = [*settings.batch] or [None]
    dtypes: list[str | None] = [*settings.dtype] or [None]
    bucketings: list[str | None] = [*settings.buckets] or [None]
    paddings = list(product(bucketings, settings.batching or [ARRIVAL]))
    stream_counts = settings.streams or [1]
    lists: list[Sized] = [*options.values(), dtypes, batches, placed, stream_counts, paddings]
    check_count(earlier + math.prod(map(len, lists)), settings)
    return [
        PartSpec(
            _for_lnc(source, placement.lnc), source.title, runtime.name, backend, cores,
            placement, batch, dtype, streams, dict(zip(options, chosen, strict=True)),
            sizes=runtime.sizes, bucketing=bucketing, batching=batching,
        )
        for chosen in product(*options.values())
        for dtype, batch, placement in product(dtypes, batches, placed)
        for streams in stream_counts
        for bucketing, batching in paddings
    ]  # fmt: skip


def check_count(count: int, settings: Settings) -> None:
    """Refuse more cases than the command takes."""
    if count > (most := settings.policy.most_cases):
        raise UsageError(
            f"these lists multiply into {count:,} set-ups or more, and the limit is {most:,}; "
            "shorten them, or split the sweep into several runs"
        )


def _for_lnc(source: Source, lnc: int | None) -> Source:
    """Return the source for one LNC: `model_lnc{lnc}.pt` stands for one file for each."""
    resolved = source_for(source.model.replace("{lnc}", str(lnc))) if lnc else source
    if resolved.path:
        _check_file(resolved.path)
    return resolved


def checked_source(model: str) -> Source:
    """Return the source that a MODEL names, whose file must exist."""
    try:
        source = source_for(model)
    except Refusal as error:
        raise UsageError(str(error)) from None
    if source.path and "{lnc}" not in source.path:
        _check_file(source.path)
    return source


def sources_of(settings: Settings, fetch: Callable[[Source], Source]) -> list[tuple[Source, str]]:
    """Return the source of each model once, with its short name."""
    sources: dict[str, Source] = {}
    for model in settings.models:
        source = fetch(checked_source(model))
        sources.setdefault(
            source.at(os.path.abspath(source.path)) if source.path else model, source
        )
    if settings.inputs and not os.path.isdir(settings.inputs):
        _check_file(settings.inputs)
    names = short_names(list(sources.values()))
    return [(source, names[source.model]) for source in sources.values()]


def _check_file(path: str) -> None:
    if not os.path.isfile(path):
        cause = "it is not a file" if os.path.exists(path) else "there is no such file"
        raise UsageError(f"cannot read {path}: {cause}; check the path")


def able_to_run(source: Source, known: list[Registered]) -> list[Registered]:
    """Return the backends that can run a model, those for its own format first."""
    able = {
        backend.name: backend
        for format in source.formats
        for backend in known
        if format in backend.about.formats
    }
    return list(able.values())


def backends_and_cores(source: Source, settings: Settings) -> list[tuple[Registered, str]]:
    """Pair each backend with each group of cores that it can use. Either implies the other."""
    asked = [backends.find(name) for name in settings.backend]
    able = able_to_run(source, [backends.find(name) for name in BUILT_IN])
    if asked and not any(set(backend.about.formats) & set(source.formats) for backend in asked):
        raise UsageError(
            f"--backend {','.join(settings.backend)} cannot run {source.title}; "
            f"use {' or '.join(backend.name for backend in able)}"
        )
    groups = settings.cores
    if not groups and not asked and (settings.lnc or "{lnc}" in source.model):
        groups = [_families_with_lnc()[0].name]
    if not groups:
        return [(backend, backend.families[0]) for backend in asked or able[:1]]
    pairs = []
    for cores in groups:
        families = set(parse_cores(cores))
        fitting = [backend for backend in asked or able if families <= set(backend.families)]
        if not fitting:
            others = [backend.name for backend in able if families <= set(backend.families)]
            fix = (
                f"use --backend {others[0]}" if others else f"no backend runs {source.title} there"
            )
            raise UsageError(
                f"{' and '.join(settings.backend) or 'percore'} cannot use --cores {cores}; {fix}"
            )
        pairs += [(backend, cores) for backend in (fitting if asked else fitting[:1])]
    for idle in {backend.name for backend in asked} - {backend.name for backend, _ in pairs}:
        kinds = " or ".join(backends.find(idle).families)
        raise UsageError(f"{idle} cannot use any of those cores; add --cores {kinds}")
    return pairs


def _families_with_lnc() -> list[Family]:
    return [family for family in registry.families().values() if family.core_sizes]


def check_used(settings: Settings, runtimes: Sequence[Runtime | PartSpec]) -> None:
    """Refuse a setting that changes nothing, since the user would believe that it had."""
    sources = [runtime.source for runtime in runtimes]
    used = {runtime.backend.name: runtime.backend for runtime in runtimes}
    known = (runtime.backend for runtime in runtimes)
    keys = [*{f"{backend.name}.{key}": None for backend in known for key in backend.about.options}]
    for key in settings.option:
        if key not in keys and "server" in used and key.startswith("server."):
            raise UsageError(f"--option {key}: the server's command has no {{{key[7:]}}} to fill")
        if key not in keys:
            raise unknown(f"option for {' and '.join(used)}:", key, keys)
    families = {name for runtime in runtimes for name in parse_cores(runtime.cores)}
    if settings.lnc and not any(family.name in families for family in _families_with_lnc()):
        titles = " and ".join(family.title for family in _families_with_lnc())
        raise UsageError(f"--lnc applies to {titles} cores only; leave it out")
    single = [name for name, backend in used.items() if not backend.about.spans_devices]
    if settings.layout and single and "cpu" not in families and "layout" in settings.offered():
        raise UsageError(
            "on devices, --layout is for call: and server: only, since a worker of "
            f"{' or '.join(single)} uses one device; use --cores, --per-core and --streams"
        )
    if settings.compiler_args and not any(
        backend.about.takes_compiler_args for backend in used.values()
    ):
        raise UsageError(f"{' and '.join(used)}: no compiler takes --compiler-args; see --option")
    if settings.random_weights and not any(source.takes_random_weights for source in sources):
        raise UsageError("--random-weights is for models given by name, such as hf:ORG/NAME")
    sets_inputs = settings.shape or settings.inputs or settings.batch_axis or settings.value
    takes_inputs = any(source.takes_inputs for source in sources)
    if settings.reference and not takes_inputs:
        raise UsageError("a call: workload has no outputs to check; leave out --reference")
    if sets_inputs and not takes_inputs and not settings.api:
        raise UsageError("a call: workload makes its own inputs; leave out the flags that set them")


def _option_choices(backend: Registered, settings: Settings) -> dict[str, list[str]]:
    choices = {}
    for key, option in backend.about.options.items():
        given = settings.option.get(f"{backend.name}.{key}", [option.default])
        if option.choices:
            given = [_choice(f"{backend.name}.{key}", value, option.choices) for value in given]
        choices[key] = list(dict.fromkeys(given))
    return choices


def _choice(key: str, value: str, choices: tuple[str, ...]) -> str:
    switches = {"true": "on", "1": "on", "yes": "on", "false": "off", "0": "off", "no": "off"}
    for candidate in (value, value.lower(), switches.get(value.lower())):
        if candidate in choices:
            return candidate
    raise unknown(f"value for {key}:", value, choices)


def short_names(sources: list[Source]) -> dict[str, str]:
    """Name each model with only as many of its folders as tell it from the others."""

    def shortened(source: Source, depth: int) -> str:
        if source.path is None or source.title != source.model:
            return source.title
        return source.at(os.path.join(*PurePath(os.path.abspath(source.path)).parts[-depth:]))

    names: dict[str, str] = {}
    for depth in range(1, 64):
        short = {
            source.model: shortened(source, depth)
            for source in sources
            if source.model not in names
        }
        counts = Counter(short.values())
        names.update({model: name for model, name in short.items() if counts[name] == 1})
    return {source.model: names.get(source.model, source.model) for source in sources}
