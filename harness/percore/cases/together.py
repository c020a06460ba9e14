"""Multiplies the settings of `--together` into cases of several parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

from percore import text
from percore.cases import backends, core_partitions, expansion
from percore.cases.core_partitions import Claim
from percore.cases.expansion import Runtime
from percore.cases.machine import Machine, parse_cores
from percore.cases.specs import CaseSpec, PartSpec
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.places import Placement
from percore.readers import observed_sizes
from percore.results.sizes import Sizes
from percore.settings import parts
from percore.settings.table import Settings, check_sizes
from percore_workers.sources.base import Source

# These settings go in step, and do not say where a model runs.
VARIED = [name for name in parts.IN_STEP if name not in parts.PLACING]


@dataclass(frozen=True)
class Model:
    """One of the models, with those of its settings that are the same in every case."""

    source: Source
    name: str
    sizes: Sizes | None
    settings: Settings


@dataclass(frozen=True)
class Arrangement:
    """Where the parts of a case run."""

    claims: list[Claim]
    placements: list[Placement]
    shares_workers: bool = False


def models_of(settings: Settings, machine: Machine) -> list[Model]:
    """Return each model, with its files found and its sizes read."""
    tables = [parts.of_model(settings, index) for index in range(len(settings.models))]
    sources = [expansion.sources_of(table, machine.fetch)[0][0] for table in tables]
    names = expansion.short_names(list({source.model: source for source in sources}.values()))
    for table in tables:
        check_sizes(replace(table, buckets=[], batching=[]))
    return [
        Model(source, names[source.model], observed_sizes.read(table.sizes), table)
        for source, table in zip(sources, tables, strict=True)
    ]


def expand(settings: Settings, machine: Machine, models: Sequence[Model] = ()) -> list[CaseSpec]:
    """Return a spec for each case."""
    models = models or models_of(settings, machine)
    specs: list[CaseSpec] = []
    for variant in _variants(settings, models):
        for arrangement in _arrangements(settings, variant, machine):
            specs += _cases(variant, arrangement)
            expansion.check_count(len(specs), settings)
    _check_used(settings, specs)
    return specs


def _arrangements(
    settings: Settings, models: list[Model], machine: Machine
) -> Iterator[Arrangement]:
    """Yield each way of placing the parts that the settings ask for, or else the sensible ones."""
    count = len(models)
    # An entry is whether it was joined with +, and its value for each model.
    layout_entries, core_entries = (
        [(True, values) for values in parts.joined(settings, name)]
        + [(False, (value,) * count) for value in getattr(settings, name)]
        or [(False, (None,) * count)]
        for name in parts.PLACING
    )
    most = settings.policy.default_layouts
    # If any part runs on CPUs, a layout with no + is only for such parts.
    uses_cpus = any(
        claim.family == "cpu" for _, cores in core_entries for claim in map(_claim, models, cores)
    )
    for (cores_joined, cores), (layouts_joined, layouts) in product(core_entries, layout_entries):
        is_given = bool(cores[0] or layouts[0])
        claim = partial(_claim, on_devices_too=layouts_joined or not uses_cpus)
        for claims in _at_each_lnc(list(map(claim, models, cores, layouts)), settings, machine):
            is_one_group = len({claim.cores for claim in claims}) == 1
            may_share = is_one_group and not (cores_joined or layouts_joined)
            if may_share and is_given:
                yield from _shared(claims, machine)
                continue
            if not cores_joined:
                claims = core_partitions.with_own_devices(claims, machine)
            # Too few cores to divide is no fault if the workers can be shared.
            divisions = _divisions(claims, machine) or ([] if may_share else [claims])
            for division in divisions[:most]:
                placed = core_partitions.placements(division, machine, not cores_joined)
                yield Arrangement(division, placed)
            if may_share and not (divisions and most):
                yield from _shared(claims, machine, most=1)


def divisible(settings: Settings, machine: Machine, models: Sequence[Model]) -> list[list[Claim]]:
    """Return the parts' claims for each LNC, if it is left to percore to divide their cores.

    The settings have one value for each model.
    """
    if settings.layout or settings.cores or parts.joined(settings, "layout"):
        return []
    [cores, *_] = _entries(settings, "cores")
    asked = list(map(_claim, next(_variants(settings, models)), cores))
    return [
        claims
        for claims in _at_each_lnc(asked, settings, machine)
        if rivals_of(claims) and _divisions(claims, machine)
    ]


def _variants(settings: Settings, models: Sequence[Model]) -> Iterator[list[Model]]:
    """Yield the models with each combination of the entries of the `VARIED` settings."""
    for entries in product(*(_entries(settings, name) for name in VARIED)):
        yield [
            _with_values(model, dict(zip(VARIED, values, strict=True)))
            for model, *values in zip(models, *entries, strict=True)
        ]


def _entries(settings: Settings, name: str) -> list[tuple[Any, ...]]:
    """Return the entries of a setting's list, each with a value, or None, for every model."""
    joined, plain = parts.joined(settings, name), getattr(settings, name)
    if joined and plain == getattr(Settings(), name):
        plain = []
    count = len(settings.models)
    return joined + [(value,) * count for value in plain] or [(None,) * count]


def _with_values(model: Model, values: dict[str, Any]) -> Model:
    """Return a model with one value, or the default, of each setting that goes in step."""
    lists: dict[str, Any] = {
        name: getattr(Settings(), name) if value is None else [value]
        for name, value in values.items()
    }
    if not (model.sizes or model.settings.inputs):  # They are for the other models.
        lists |= {"buckets": [], "batching": []}
    return replace(model, settings=replace(model.settings, **lists))


def _claim(
    model: Model, cores: str | None, layout: str | None = None, on_devices_too: bool = False
) -> Claim:
    settings = replace(model.settings, cores=[cores] if cores else [], layout=[])
    [(backend, cores)] = expansion.backends_and_cores(model.source, settings)
    takes_layout = "cpu" in parse_cores(cores) or (on_devices_too and backend.about.spans_devices)
    return Claim(model.name, backend.name, cores, layout if takes_layout else None, settings)


def _at_each_lnc(
    claims: list[Claim], settings: Settings, machine: Machine
) -> Iterator[list[Claim]]:
    """Yield the claims for each size of logical core, which the whole machine shares."""
    sized = [claim.family for claim in claims if families()[claim.family].core_sizes]
    if not sized:
        yield claims
        return
    for lnc in settings.lnc or machine.inventory.find(sized[0]).core_sizes:
        yield [replace(claim, settings=replace(claim.settings, lnc=[lnc])) for claim in claims]


def rivals_of(claims: Sequence[Claim]) -> list[int]:
    """Return the parts that ask for the same cores, and leave it to percore to divide them."""
    for claim in claims:
        rivals = [index for index, other in enumerate(claims) if other.cores == claim.cores]
        is_open = claim.cores == claim.family and not any(claims[index].layout for index in rivals)
        if len(rivals) > 1 and is_open:
            return rivals
    return []


def divided(claims: Sequence[Claim], counts: Sequence[int], machine: Machine) -> list[Claim]:
    """Return the claims, with the cores of their `rivals_of` divided by these counts."""
    rivals, claims = rivals_of(claims), list(claims)
    numbers = core_partitions.core_numbers(claims[rivals[0]], machine)
    for index, (low, high) in zip(rivals, pairwise(accumulate([0, *counts])), strict=True):
        claim, share = claims[index], numbers[low:high]
        if claim.family == "cpu":
            claims[index] = replace(claim, layout=f"{len(share)}x1")
        else:
            claims[index] = claim.on(share)
    return claims


def _divisions(claims: list[Claim], machine: Machine) -> list[list[Claim]]:
    """Return the claims under each sensible division of the cores that they compete for."""
    if not (rivals := rivals_of(claims)):
        return [claims]
    cores = len(core_partitions.core_numbers(claims[rivals[0]], machine))
    return [
        division
        for counts in core_partitions.sensible_divisions(cores, len(rivals))
        for division in _divisions(divided(claims, counts, machine), machine)
    ]


def _shared(claims: list[Claim], machine: Machine, most: int | None = None) -> list[Arrangement]:
    """Return the ways to have every worker serve every model in turn."""
    first = claims[0]
    for name in ("per_core", "streams", "python"):
        if any(getattr(claim.settings, name) != getattr(first.settings, name) for claim in claims):
            if most:
                return []
            raise UsageError(
                f"workers that serve every model need one {name.replace('_', '-')} setting; "
                "give it without +, or give each model its own workers, as in --layout 1x1+1x1"
            )
    placed = first.placements(machine)
    return [Arrangement(claims, [placement] * len(claims), True) for placement in placed[:most]]


def _cases(models: list[Model], arrangement: Arrangement) -> list[CaseSpec]:
    per_model: list[list[PartSpec]] = []
    for model, claim, placement in zip(
        models, arrangement.claims, arrangement.placements, strict=True
    ):
        backend = backends.find(claim.backend)
        runtime = Runtime(model.source, model.name, backend, claim.cores, model.sizes)
        specs = expansion.on_placements(runtime, model.settings, [placement])
        per_model.append([replace(spec, settings=model.settings) for spec in specs])
    return [
        CaseSpec(list(chosen), shares_workers=arrangement.shares_workers)
        for chosen in product(*per_model)
    ]


def _check_used(settings: Settings, specs: list[CaseSpec]) -> None:
    """Refuse a setting that changes nothing: for any model, or for the one that it was given to."""
    all_parts = [part for spec in specs for part in spec.parts]
    expansion.check_used(settings, all_parts)
    if (settings.buckets or settings.batching) and not any(
        part.settings and (part.sizes or part.settings.inputs) for part in all_parts
    ):
        check_sizes(replace(settings, sizes=[], inputs=None))
    for index, table in enumerate(settings.parts):
        given = {name: value for name, value in table.items() if name not in parts.IN_STEP}
        given |= {name: list(filter(None, table.get(name, []))) for name in ("layout", "buckets")}
        alone, used = Settings(**given), [spec.parts[index] for spec in specs]
        try:
            expansion.check_used(alone, used)
            check_sizes(
                replace(parts.of_model(settings, index), buckets=alone.buckets, batching=[])
            )
        except UsageError as error:
            raise UsageError(f"{text.without_folders(used[0].name)}: {error}") from None
