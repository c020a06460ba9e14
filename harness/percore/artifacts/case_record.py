"""The record that a case starts with in the result file."""

from __future__ import annotations

import re
import shlex

from percore import text
from percore.artifacts.cache import digest
from percore.artifacts.prepared import PreparedModel, PreparedPart
from percore.artifacts.server_record import server_case
from percore.cases.specs import CaseSpec
from percore.results.models import Case, CaseWorker, Check, Complexity, Part
from percore.results.sizes import Sized, Sizes
from percore.settings.sizes import UNPADDED, fixed_buckets
from percore.settings.table import Settings
from percore.settings.timing import Timing
from percore.sizes import mix


def new_case(spec: CaseSpec, parts: list[PreparedPart], settings: Settings, timing: Timing) -> Case:
    """Return the record of a case that has not run."""
    records = [_single_model_case(part, settings, timing) for part in parts]
    case = records[0] if len(parts) == 1 else _multi_model_case(spec, parts, records)
    if parts[0].spec.source.server:
        case = server_case(case, parts[0], settings)
    if spec.marks:
        case = marked(case, spec.marks)
    if settings.nvtx:
        case.caveats.append("NVTX ranges were on, and add to the time of every call.")
    if error := next((part.error for part in parts if part.error), None):
        case.status = "skipped" if settings.policy.skips_declined else "failed"
        case.error = error
    return case


def marked(case: Case, marks: dict[str, str]) -> Case:
    """Return a copy of a case with these fields set, and with an id that depends on them."""
    return case.model_copy(update={**marks, "id": digest(case.id, marks)[:12]})


def _single_model_case(part: PreparedPart, settings: Settings, timing: Timing) -> Case:
    spec, model, places = part.spec, part.model, part.spec.placement.counted
    case = Case(
        id=digest(*_id_fields(part))[:12],
        model=spec.title,
        model_digest=part.identity.digest,
        backend=spec.backend.name,
        layout=spec.placement.layout,
        batch=model.batch,
        lnc=spec.placement.lnc,
        streams=spec.streams,
        cores=list(dict.fromkeys(core for place in places for core in place.cores)),
        dtype=part.task.dtype,
        shapes=model.shapes,
        chosen_dimensions=model.chosen,
        made_up_sizes=model.made_up,
        missing_flags=model.missing_flags,
        generative=model.generative,
        batch_axis=model.batch_axis,
        options={**spec.options, **_changed_options(part)},
        whole_instance=spec.placement.whole_instance,
        timing="sliced" if timing.slice_s else "sustained",
        check=Check(reason=_why_unchecked(model, settings)),
        # The counts are those of one shape.
        complexity=Complexity(**model.complexity) if model.complexity and not spec.sizes else None,
        unit="rows/s" if model.batch_guessed else model.unit,
        module=model.details.get("module"),
        random_weights=settings.random_weights and spec.source.takes_random_weights,
        caveats=spec.placement.warnings
        + _guess_caveats(model)
        + (part.calls.caveats if part.calls else []),
        workers=[
            CaseWorker(
                index=index,
                core=place.core,
                kind=place.kind,
                cpus=place.cpus,
                devices=list(place.devices),
            )
            for index, place in enumerate(places)
        ],
    )
    record_sizes(case, part)
    return case


def _multi_model_case(spec: CaseSpec, parts: list[PreparedPart], records: list[Case]) -> Case:
    """Join the records that the parts would have as cases of their own."""
    names = _part_names(parts)
    placed = records[:1] if spec.shares_workers else records
    workers = [
        (number, worker) for number, record in enumerate(placed) for worker in record.workers
    ]
    counts = [part.spec.per_request for part in parts]
    caveats = [
        caveat if caveat in part.spec.placement.warnings else f"{name}: {caveat}"
        for name, part, record in zip(names, parts, records, strict=True)
        for caveat in record.caveats
    ]
    return Case(
        id=digest([record.id for record in records], counts, spec.shares_workers)[:12],
        model=" + ".join(record.model for record in records),
        model_digest=digest([record.model_digest for record in records]),
        backend="+".join(dict.fromkeys(record.backend for record in records)),
        layout="+".join(record.layout for record in placed),
        batch=records[0].batch,
        lnc=next((record.lnc for record in records if record.lnc), None),
        streams=records[0].streams,
        cores=list(dict.fromkeys(core for record in records for core in record.cores)),
        whole_instance=all(record.whole_instance for record in records),
        timing=records[0].timing,
        check=Check(reason="each part has its own check"),
        unit="requests/s",
        random_weights=any(record.random_weights for record in records),
        caveats=list(dict.fromkeys(caveats)),
        shares_workers=spec.shares_workers,
        parts=[
            Part(name=name, per_request=count, **record.model_dump(include=set(Part.model_fields)))
            for name, count, record in zip(names, counts, records, strict=True)
        ],
        workers=[
            worker.model_copy(update={"index": index, "part": number})
            for index, (number, worker) in enumerate(workers)
        ],
    )


def _part_names(parts: list[PreparedPart]) -> list[str]:
    """Name each part by the end of its model's name, adding a number to any duplicates."""
    names = [part.spec.name for part in parts]
    ends = [re.split("[:/]", re.sub(r":(onnx/)?model\.onnx$", "", name))[-1] for name in names]
    names = ends if len(set(ends)) == len(set(names)) else names
    return [f"{name} #{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def record_sizes(record: Sized, part: PreparedPart) -> None:
    """Record a part's sizes, and how they are padded and batched, as far as that is settled."""
    spec, calls = part.spec, part.calls
    if not spec.sizes or not calls:
        record.fixed_lengths = part.model.lengths
        return
    record.sizes, record.bucketing, record.batching = spec.sizes, spec.bucketing, spec.batching
    if not calls.to_choose:
        is_plain = len(spec.sizes.dimensions) == 1
        record.buckets = [size for [size] in calls.buckets] if is_plain else calls.buckets
        record.bucket_choice, record.call_shapes = calls.choice, calls.shapes
        record.padding = calls.padding


def _id_fields(part: PreparedPart) -> list[list[object]]:
    """Return the values that are hashed into a case's id. Released ids depend on its exact form."""
    spec, model, dtype = part.spec, part.model, part.task.dtype
    what = [spec.name, spec.backend.name, model.batch, dtype, model.shapes, _changed_options(part)]
    if spec.sizes:
        what += [*_by_dimension_name(spec.sizes, spec.bucketing), spec.batching]
    return [what, [spec.cores, spec.placement.layout, spec.placement.lnc, spec.streams]]


def _by_dimension_name(sizes: Sizes, bucketing: str | None) -> list[object]:
    """Return the values, shares and buckets of a mix, whatever order its flags were typed in."""
    order = sorted(range(len(sizes.dimensions)), key=sizes.dimensions.__getitem__)
    if order != sorted(order):
        values = [[size[index] for index in order] for size in sizes.values]
        sizes = mix.of(sorted(sizes.dimensions), values, sizes.shares)
        buckets = [
            bucket if len(bucket) == 1 else [bucket[index] for index in order]
            for bucket in fixed_buckets(bucketing or UNPADDED)
        ]
        bucketing = "/".join("x".join(map(str, bucket)) for bucket in buckets) or bucketing
    return [sizes.values, sizes.shares, bucketing]


def _changed_options(part: PreparedPart) -> dict[str, str]:
    """Return the options that are not at their defaults, so that a new option changes no id."""
    changed = part.spec.changed_options
    if part.task.compiler_args:
        changed["compiler_args"] = part.task.compiler_args
    return changed


def _why_unchecked(model: PreparedModel, settings: Settings) -> str:
    if not settings.check:
        return "--no-check was given"
    return "the set-up has had no full trial" if model.reference else model.no_reference


def _guess_caveats(model: PreparedModel) -> list[str]:
    """Return a caveat for each guess about the inputs that could change the work."""
    caveats = []
    if model.batch_guessed and model.batch_axis:
        name, axis = model.batch_axis
        caveats.append(
            f"The model does not say what an item is, so the rate is in rows: a call has "
            f"{model.batch}, along axis {axis} of {name}. If each is an item, give --batch-axis "
            f"{name}:{axis}; if a call is one item, --batch-axis none."
        )
    if model.needs_real:
        caveats.append(
            f"The model's work depends on the values in {text.listed(model.needs_real, 6)}, so "
            "these figures are for made-up ones only. For yours, give --inputs."
        )
    if model.padded_to:
        caveats.append(f"The rows of --inputs ran with their padding, at {model.padded_to}.")
    if model.doubtful:
        guessed = [f"{name} is {size}" for name, size in model.doubtful.items()]
        example = shlex.quote(f"{next(iter(model.doubtful))}=N")
        caveats.append(
            f"percore guessed that {text.listed(guessed, 6)}, as the model does not say. The work "
            f"depends on it; set it as in --shape {example}."
        )
    if model.steering:
        made_up = [f"{name}={value}" for name, value in model.steering.items()]
        example = shlex.quote(f"{next(iter(model.steering))}=N")
        effect = f" The work depends on {text.listed(model.sets_work)}." if model.sets_work else ""
        caveats.append(
            f"percore made up {text.listed(made_up, 6)}.{effect} Set yours as in --value {example}."
        )
    return caveats
