"""The set-ups that `tune` can choose among, once the model has been read."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Literal

from percore import text
from percore.artifacts import servable
from percore.artifacts.prepared import PreparedModel
from percore.artifacts.preparer import Preparer
from percore.cases import expansion
from percore.cases.labels import disambiguated, setting_words
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune import call_costs, precision
from percore.commands.tune.runtimes import Placements
from percore.commands.tune.screening.candidates import BuildStep, Candidate
from percore.commands.tune.settings import TuneSettings
from percore.devices.registry import families
from percore.errors import UsageError
from percore.reports.sections.setup import runtime_name, spelt_layout
from percore.settings.sizes import UNPADDED, USUAL_BUCKETS, buckets_to_choose, fixed_buckets
from percore.sizes.batching import ARRIVAL, BY_SIZE
from percore_workers.messages import IsolationReply
from percore_workers.runtimes import BUILT_IN
from percore_workers.runtimes.base import ShapeSupport

# These are guesses, for a model of ordinary size, until the steps have been timed.
_PREPARE_S, _EXPORT_S = 1.0, 10.0
_COSTLY_S = 30.0  # On CPUs, a backend that compiles for this long is tried only if time allows.
_AUTOMATIC_BUCKETS = (USUAL_BUCKETS, "auto:6")

# While it is screened, a set-up may have these in common with those of other batches and sizes.
Sharing = Literal["nothing", "export", "artifact"]


@dataclass(frozen=True)
class Space:
    """The set-ups, none of them prepared yet. One index serves all four lists."""

    specs: list[PartSpec]
    candidates: list[Candidate]
    labels: list[str]
    sharing: list[Sharing]
    default: int
    left_out: dict[str, str]
    lower_precisions: list[str]  # These types are not in the space, for want of `--min-agreement`.

    @property
    def choosable(self) -> list[PartSpec]:
        """The set-ups that may be picked, which leaves out a default that the settings exclude."""
        return self.specs if self.candidates[-1].choosable else self.specs[:-1]

    def name(self, index: int) -> str:
        """Name a set-up for a reader, as in `2 workers of 1 thread (OpenVINO, batch 1)`."""
        spec = self.specs[index]
        placement, is_server = spec.placement, bool(spec.source.server)
        words = _label_words(spec, text.short_names(other.title for other in self.specs))
        words["backend"] = "" if is_server else runtime_name(spec.backend.name)
        typed = words.pop("layout")
        layout = spelt_layout(typed, placement.accelerated, is_server) or typed
        if len({other.cores for other in self.specs}) > 1:
            layout += f" on {spec.cores}"
        others = ", ".join(filter(None, words.values()))
        return f"{layout} ({others})" if others else layout

    @property
    def accelerated(self) -> bool:
        """Whether any set-up is on an accelerator."""
        return any(spec.placement.accelerated for spec in self.specs)


def build(placements: Placements, settings: TuneSettings, preparer: Preparer) -> Space:
    """Multiply the placements by the batch sizes and options that suit the model."""
    placed, left_out, lower = placements.specs, dict(placements.left_out), []
    if settings.min_agreement:
        preparer.answers(placements.default)  # It refuses inputs that are too few to judge by.
        placed = placed + precision.lowered(placed, settings, preparer, left_out)
    elif not settings.dtype:
        lower = [str(spec.dtype) for spec in precision.conversions(placed, preparer)]
    firsts: dict[str, PartSpec] = {}
    for spec in (placements.default, *placed):
        firsts.setdefault(spec.name, spec)
    models = {name: preparer.model(spec) for name, spec in firsts.items()}
    if placements.default.source.server == "url":
        left_out["other set-ups"] = (
            "a URL has only one. To search, give the server's command as server:COMMAND"
        )
    batches = {
        name: settings.batch or batches_of(spec, models[name], preparer, left_out)
        for name, spec in firsts.items()
    }
    asked = product(firsts.values(), settings.batch)
    preparer.vet([CaseSpec([replace(spec, batch=batch)]) for spec, batch in asked])
    specs, paddings = [], _Paddings(settings, preparer)
    for spec in placed:
        model = models[spec.name]
        if not _has_allowed_type(spec, model, settings, left_out):
            continue
        specs += [
            replace(spec, options=options, batch=batch, bucketing=bucketing, batching=batching)
            for options in _option_sets(spec, model, settings)
            for batch in batches[spec.name]
            for bucketing, batching in paddings.of(spec, batch)
        ]
        expansion.check_count(len(specs), settings)
    specs = _deployable(specs, settings, preparer, left_out)
    default = replace(placements.default, batch=models[placements.default.name].batch)
    default = replace(default, bucketing=paddings.usual(default))
    keys = [_identity(spec, models[spec.name]) for spec in specs]
    choosable = len(specs)
    if (default_key := _identity(default, models[default.name])) not in keys:
        specs.append(default)
        keys.append(default_key)
    option_keys = sorted({key for spec in specs for key in spec.changed_options})
    sizes = {name: preparer.sizes(spec) for name, spec in firsts.items()}
    filled = cache(lambda name, bucketing, batch: call_costs.filled(sizes[name], bucketing, batch))
    sharing, given = _sharing(specs, preparer), {spec.name for spec in placements.specs}
    original = default.name, models[default.name].dtype
    candidates = [
        replace(
            _candidate(spec, option_keys, sharing[index]),
            choosable=index < choosable,
            filled=filled(spec.name, spec.bucketing, spec.batch if spec.batching == ARRIVAL else 1),
            is_optional=_is_optional(spec, models[spec.name], spec.name in given, settings),
            is_lowered=bool(settings.min_agreement) and _kind(spec, models[spec.name]) != original,
        )
        for index, spec in enumerate(specs)
    ]
    labels, types = _full_labels(specs), sorted(set(lower), reverse=True)
    return Space(specs, candidates, labels, sharing, keys.index(default_key), left_out, types)


def settings_of(spec: PartSpec, settings: TuneSettings) -> dict[str, Any]:
    """Return the settings with which `run` measures just this set-up."""
    placement = spec.placement
    copies = placement.layout.partition("*")[2]
    # A model on a hub, or one with a file for each LNC, is named by its title and not its file.
    model = next((given for given in settings.models if given == spec.source.model), spec.title)
    run: dict[str, Any] = {
        "models": [model],
        "backend": [spec.backend.name],
        "cores": [] if spec.cores == "cpu" else [spec.cores],
        "layout": placement.layout_setting,
        "lnc": [placement.lnc] if placement.lnc else [],
        "per_core": [int(copies or 1)],
        "streams": [spec.streams] if settings.streams or spec.streams > 1 else [],
        "batch": [spec.batch],
        "buckets": [spec.bucketing] if spec.bucketing else [],
        "batching": [BY_SIZE] if spec.batching == BY_SIZE else [],
        "dtype": [spec.dtype] if spec.dtype else [],
        "option": {
            f"{spec.backend.name}.{key}": [value] for key, value in spec.changed_options.items()
        },
        "compiler_args": settings.compiler_args if spec.backend.about.takes_compiler_args else None,
    }
    if spec.source.server:
        run |= {"backend": [], "batch": []}
    return run | {"layout": []} if spec.source.server == "url" else run


def batches_of(
    spec: PartSpec, model: PreparedModel, preparer: Preparer, left_out: dict[str, str]
) -> list[int]:
    """Return powers of two if the model can take them, and otherwise its own batch."""
    reason = None
    if spec.source.server:
        return [model.batch]  # It forms its own batches.
    if not spec.source.takes_inputs:
        reason = (
            "a call counts as `worker.batch` items, so give --batch only if your workload uses "
            "that value"
        )
    elif model.batch_axis is None:
        reason = "the model has no batch axis"
    elif model.batch > 1:
        reason = f"the model's batch is set at {model.batch}"
    elif names := preparer.unbatched_inputs(spec):
        reason = f"the rows differ in {', '.join(names)}, of which a whole batch has one value"
    else:
        try:
            preparer.vet([CaseSpec([replace(spec, batch=2)])])
        except UsageError:
            reason = "the model's batch is fixed; export it with a dynamic one"
    if reason:
        left_out["other batch sizes"] = reason
        return [model.batch]
    largest = families()[spec.placement.places[0].family].largest_batch_to_tune
    return [2**power for power in range(largest.bit_length())]


def _deployable(
    specs: list[PartSpec], settings: TuneSettings, preparer: Preparer, left_out: dict[str, str]
) -> list[PartSpec]:
    """Return the set-ups that `deploy` can serve, or all of them if it can serve none."""
    may_be_offline = not (settings.batching or settings.targets)
    if may_be_offline and any(spec.bucketing and spec.batch != 1 for spec in specs):
        left_out["batching by size"] = (
            "it may be faster, but cannot be deployed. For an offline job, give --batching by-size"
        )
    isolations: dict[str, IsolationReply | None] = {}
    kept, causes = [], Counter[str]()
    for spec in specs:
        batch = spec.batch or 1
        is_mixed = batch > 1 and spec.batching != BY_SIZE
        pads = bool(spec.bucketing) and (spec.bucketing != UNPADDED or is_mixed)
        if (batch > 1 or pads) and spec.name not in isolations:
            isolations[spec.name] = preparer.isolation(spec)
        # Whoever asks for batches by size has no server in mind.
        as_served = replace(spec, batching=ARRIVAL)
        if cause := servable.obstacle(as_served, batch, pads, isolations.get(spec.name)):
            causes[cause.rpartition(";")[0]] += 1
        else:
            kept.append(spec)
    if kept and causes:
        left_out[f"{text.counted(causes.total(), 'set-up')} that cannot be deployed"] = (
            "; and ".join(causes)
        )
    return kept or specs


def _resolved_dtype(spec: PartSpec, model: PreparedModel) -> str | None:
    kinds = {place.family for place in spec.placement.places}
    return spec.dtype or spec.backend.about.default_dtype(model.dtype, kinds)


def _has_allowed_type(
    spec: PartSpec, model: PreparedModel, settings: TuneSettings, left_out: dict[str, str]
) -> bool:
    """Return whether a spec computes in the model's own type, or in one that was asked for."""
    dtype = _resolved_dtype(spec, model)
    if dtype == model.dtype or settings.dtype or settings.cores or settings.min_agreement:
        return True
    left_out[f"the cores {spec.cores}"] = (
        f"they compute in {dtype}; to try them, give --dtype {model.dtype},{dtype}"
    )
    return False


def _option_sets(
    spec: PartSpec, model: PreparedModel, settings: TuneSettings
) -> list[dict[str, str]]:
    """Vary the options that could matter, except those that the user gave."""
    # On a device the host's threads do none of the arithmetic.
    threads = 1 if spec.placement.accelerated else spec.placement.places[0].threads
    lists = {
        key: choices
        for key, choices in spec.backend.about.options_to_tune(threads, model.shapes).items()
        if f"{spec.backend.name}.{key}" not in settings.option
    }
    return [
        spec.options | dict(zip(lists, chosen, strict=True)) for chosen in product(*lists.values())
    ]


def _full_labels(specs: list[PartSpec]) -> list[str]:
    """Name each set-up in full, for a search that cannot know which will be shown together."""
    models = text.short_names(spec.title for spec in specs)
    names = [" ".join(filter(None, _label_words(spec, models).values())) for spec in specs]
    return disambiguated(names, [spec.cores for spec in specs])


def _label_words(spec: PartSpec, models: dict[str, str]) -> dict[str, str]:
    """Return the words for a set-up's settings, after its model's name if there are several."""
    words = {"model": models[spec.title] if len(models) > 1 else "", **setting_words(spec)}
    if spec.source.server:  # It forms its own batches.
        del words["batch"]
    return words


def _identity(spec: PartSpec, model: PreparedModel) -> list[object]:
    """Return a key that is equal for two specs only if they give the same case."""
    where = [spec.cores, spec.placement.layout, spec.placement.lnc, spec.streams]
    return [
        spec.name,
        spec.backend.name,
        spec.batch,
        _resolved_dtype(spec, model),
        spec.options,
        spec.bucketing,
        spec.batching,
        where,
    ]


def _sharing(specs: list[PartSpec], preparer: Preparer) -> list[Sharing]:
    """Return what each set-up shares. An accelerator needs all that it runs made to measure."""
    varies = len({(spec.batch, spec.bucketing) for spec in specs}) > 1
    kinds = [(_runtime(spec), spec.bucketing == UNPADDED) for spec in specs]
    known: dict[tuple[str, bool], Sharing] = {}
    for spec, kind in zip(specs, kinds, strict=True):
        if kind not in known:
            known[kind] = "nothing"
            if varies and _stays_loaded(spec):
                known[kind] = "artifact" if preparer.takes_any_shape(spec) else "export"
    return [known[kind] for kind in kinds]


def _stays_loaded(spec: PartSpec) -> bool:
    """Return whether a set-up is a built-in runtime on CPUs, with none of the user's own code."""
    is_plain = spec.source.takes_inputs and not spec.source.builds_each_size
    return is_plain and spec.backend.name in BUILT_IN and not spec.placement.accelerated


def _is_optional(
    spec: PartSpec, model: PreparedModel, is_given: bool, settings: TuneSettings
) -> bool:
    """Return whether a winner may be named without trying a set-up's runtime.

    Of the lower precisions that the user did not list, int8 and conversions for ONNX gain most.
    """
    if spec.placement.accelerated:
        return False
    if not is_given:
        return model.dtype != "int8"
    if spec.dtype and not settings.dtype and spec.format == "torch":
        return True
    return spec.backend.about.usual_compile_s > _COSTLY_S and not settings.backend


def _kind(spec: PartSpec, model: PreparedModel) -> tuple[str, str | None]:
    return spec.name, _resolved_dtype(spec, model)


def _runtime(spec: PartSpec) -> str:
    targets = "+".join(dict.fromkeys(place.target for place in spec.placement.places))
    runtime = f"{spec.name} {spec.backend.name} {spec.dtype} {targets} {spec.placement.lnc}"
    # A model that is too large for one device fails in every narrow layout, and may run in a wide.
    return f"{runtime} {len(spec.placement.places[0].devices)}"


def _candidate(spec: PartSpec, option_keys: list[str], sharing: Sharing) -> Candidate:
    placement = spec.placement
    first = placement.places[0]
    loads = [_runtime(spec), placement.layout, spec.streams, spec.options]
    if sharing != "artifact":
        loads += [spec.batch, spec.bucketing, spec.batching]
    choices = [spec.name, spec.backend.name, spec.dtype, spec.cores, placement.lnc]
    choices += [spec.bucketing, spec.batching]
    choices += [placement.layout, spec.streams, *map(spec.changed_options.get, option_keys)]
    return Candidate(
        choices=tuple(map(str, choices)),
        batch=spec.batch or 1,
        runtime=_runtime(spec),
        workers=len(placement.places),
        threads=first.threads,
        streams=spec.streams,
        steps=_steps(spec, sharing),
        has_buckets=spec.bucketing not in (None, UNPADDED),
        flags=tuple(spec.options.items()) if spec.source.server else (),
        loads=str(loads) if _stays_loaded(spec) else "",
    )


def _steps(spec: PartSpec, sharing: Sharing) -> tuple[BuildStep, ...]:
    """Return the work before a set-up's first trial. Most of it is shared by all of one batch."""
    about, model = spec.backend.about, f"{spec.name}, batch {spec.batch}"
    steps, runtime = [BuildStep("prepare", model, spec.name, _PREPARE_S)], _runtime(spec)
    if spec.needs_export:
        exported = model if sharing == "nothing" else spec.name
        steps.append(BuildStep("export", exported, spec.name, _EXPORT_S))
    if about.compiles:
        compiled_in = {
            key: value for key, value in spec.options.items() if about.options[key].compiled_in
        }
        artifact = f"{spec.name if sharing == 'artifact' else model}, {runtime}, {compiled_in}"
        if about.compiles_per_threads:
            artifact += f", {spec.placement.places[0].threads} threads, {spec.streams} streams"
        shapes = 1
        if spec.bucketing and spec.bucketing != UNPADDED and sharing != "artifact":
            artifact += f", buckets {spec.bucketing}, {spec.batching}"
            runtime += " with buckets"
            # On an accelerator, twice as many candidates are compiled in order to time them.
            chosen = buckets_to_choose(spec.bucketing) * (1 + spec.placement.accelerated)
            shapes = len(fixed_buckets(spec.bucketing)) or chosen
            runtime += f" {shapes}"
        steps.append(BuildStep("compile", artifact, runtime, shapes * about.usual_compile_s))
    return tuple(steps)


class _Paddings:
    """Lists the buckets and batchings to try for mixed sizes, asking each backend only once."""

    def __init__(self, settings: TuneSettings, preparer: Preparer) -> None:
        self._settings, self._preparer = settings, preparer
        self._support: dict[tuple[object, ...], ShapeSupport | None] = {}

    def usual(self, spec: PartSpec) -> str | None:
        """Return the entry of `--buckets` that `run` would take, or None without sizes."""
        if (support := self._supported(spec, padded=False)) is None:
            return None
        return UNPADDED if support == "any" else USUAL_BUCKETS

    def of(self, spec: PartSpec, batch: int) -> list[tuple[str | None, str]]:
        """Return each entry of `--buckets` with each way of batching that is worth a trial."""
        if (usual := self.usual(spec)) is None:
            return [(None, ARRIVAL)]
        settings = self._settings
        batchings = (settings.batching or [ARRIVAL]) if batch > 1 else [ARRIVAL]
        if settings.buckets:
            return [(buckets, batching) for buckets in settings.buckets for batching in batchings]
        pairs: list[tuple[str | None, str]] = []
        for batching in batchings:
            # Batches of one exact size would hardly ever fill, outside an offline job.
            if usual == UNPADDED and batching == ARRIVAL:
                pairs.append((UNPADDED, batching))
            # Where buckets neither sort the items nor fix the shapes, they only add padding.
            if batching == BY_SIZE or self._supported(spec, padded=True) != "any":
                pairs += [(buckets, batching) for buckets in _AUTOMATIC_BUCKETS]
        return pairs

    def _supported(self, spec: PartSpec, padded: bool) -> ShapeSupport | None:
        if not (self._settings.sizes or self._settings.inputs):
            return None
        key = spec.name, spec.backend.name, spec.cores, spec.dtype, padded
        if key not in self._support:
            self._support[key] = self._preparer.shape_support(spec, padded)
        return self._support[key]
