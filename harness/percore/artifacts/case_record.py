"""The record that a case starts with in the result file."""

from __future__ import annotations

import shlex

from percore import text
from percore.artifacts.cache import digest
from percore.artifacts.prepared import PreparedModel, PreparedPart
from percore.results.models import Case, CaseWorker, Check, Complexity
from percore.results.sizes import Sized
from percore.settings.table import Settings
from percore.settings.timing import Timing


def new_case(parts: list[PreparedPart], settings: Settings, timing: Timing) -> Case:
    """Return the record of a case that has not run. A field for one model is the first part's."""
    first = parts[0]
    spec, model = first.spec, first.model
    places = [
        (number, place)
        for number, part in enumerate(parts)
        for place in part.spec.placement.counted
    ]
    caveats = [
        caveat for part in parts for caveat in part.spec.placement.warnings + _guesses(part.model)
    ]
    caveats += [caveat for part in parts if part.calls for caveat in part.calls.caveats]
    if settings.nvtx:
        caveats.append("NVTX ranges were on, and add to the time of every call.")
    is_one_call = len(parts) == 1 and not spec.sizes  # The counts are those of one shape.
    digests = [part.identity.digest for part in parts]
    case = Case(
        id=digest(*(item for part in parts for item in _what_and_where(part)))[:12],
        model=" + ".join(part.spec.title for part in parts),
        model_digest=digest(digests) if len(parts) > 1 else digests[0],
        backend="+".join(dict.fromkeys(part.spec.backend.name for part in parts)),
        layout="+".join(part.spec.placement.layout for part in parts),
        batch=model.batch,
        lnc=spec.placement.lnc,
        streams=spec.streams,
        cores=list(dict.fromkeys(place.core for _, place in places)),
        dtype=first.task.dtype,
        shapes=model.shapes,
        chosen_dimensions=model.chosen,
        batch_axis=model.batch_axis,
        options={**spec.options, **_changed_options(first)},
        whole_instance=all(part.spec.placement.whole_instance for part in parts),
        timing="sliced" if timing.slice_s else "sustained",
        check=Check(reason=_why_unchecked(model, settings)),
        complexity=Complexity(**model.complexity) if model.complexity and is_one_call else None,
        unit="requests/s" if len(parts) > 1 else model.unit,
        module=model.details.get("module"),
        random_weights=settings.random_weights and spec.source.takes_random_weights,
        caveats=caveats,
        workers=[
            CaseWorker(index=index, core=place.core, kind=place.kind, cpus=place.cpus, part=number)
            for index, (number, place) in enumerate(places)
        ],
    )
    record_sizes(case, first)
    if error := next((part.error for part in parts if part.error), None):
        case.status = "skipped" if settings.policy.skips_declined else "failed"
        case.error = error
    return case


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


def _what_and_where(part: PreparedPart) -> list[list[object]]:
    """Return what a case's id is made from. Released ids depend on its exact form."""
    spec, model, dtype = part.spec, part.model, part.task.dtype
    what = [spec.name, spec.backend.name, model.batch, dtype, model.shapes, _changed_options(part)]
    if spec.sizes:
        what += [spec.sizes.values, spec.sizes.shares, spec.bucketing, spec.batching]
    return [what, [spec.cores, spec.placement.layout, spec.placement.lnc, spec.streams]]


def _changed_options(part: PreparedPart) -> dict[str, str]:
    """Leave out the options at their defaults, so that a release that adds one keeps the ids."""
    changed = part.spec.changed_options
    if part.task.compiler_args:
        changed["compiler_args"] = part.task.compiler_args
    return changed


def _why_unchecked(model: PreparedModel, settings: Settings) -> str:
    if not settings.check:
        return "--no-check was given"
    return "the case has not run" if model.reference else model.no_reference


def _guesses(model: PreparedModel) -> list[str]:
    """Return a caveat for each guess about the inputs that could change the work."""
    caveats = []
    if model.batch_guessed and model.batch_axis:
        name, axis = model.batch_axis
        caveats.append(
            f"A call is counted as {model.batch} items, on the guess that axis {axis} of {name} "
            f"is the batch. Confirm or correct it with --batch-axis {name}:{axis}, or none."
        )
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
        caveats.append(
            f"percore made up {text.listed(made_up, 6)}. The time can depend on such small inputs; "
            f"set them as in --value {example}."
        )
    return caveats
