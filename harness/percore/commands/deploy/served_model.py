"""Decides which requests a deployed model takes, and which artifact answers each."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from percore.artifacts.prepared import PreparedCase, PreparedPart, PreparedWorker
from percore.errors import UsageError
from percore.host.process import ChildFailed
from percore.measure.measurement import Toolchain
from percore.results.models import Case
from percore.settings.table import Settings
from percore_workers.deployed.manifest import FixedCall, LengthEntry, Requests
from percore_workers.inputs import feed_sets, feeds
from percore_workers.inputs.declared import Axis
from percore_workers.messages import LengthReport, Probe, ServingReply

_MOST_ITEMS = 256  # A worker holds the unpooled outputs of all a request's items at once.
# A length with no limit of its own may go to the greater of this, and a multiple of what was tried.
_LEAST_LENGTH_LIMIT, _BEYOND_TRIED = 4096, 4


@dataclass
class ServedModel:
    """One part of a case, as its server runs it. A `call:` workload has only its artifacts."""

    index: int  # It is its position among the case's models.
    name: str  # It is safe in a path, a URL, a unit and a Kubernetes label.
    path: str  # Its requests are posted here.
    part: PreparedPart
    artifacts: list[PreparedPart]
    call_s: float  # A call was measured to take this long.
    real_inputs: str  # This is the file or the folder of --inputs, or else empty.
    requests: Requests | None = None
    longest: int | None = None  # The model itself takes no more tokens than this.
    # For each prepared feed, which may hold the user's data, this has one that holds none.
    examples: dict[str, Path] = field(default_factory=dict)
    folder: Path = Path()  # The probes' own folders are in this one.
    probes: list[Probe] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def most_items(self) -> int:
        """The most items in one request."""
        return max(_MOST_ITEMS, self.part.task.batch)

    def runs_on(self, worker: PreparedWorker) -> bool:
        """Return whether a worker serves this model."""
        return any(part is self.part for part in worker.parts)


def served_models(
    case: Case, prepared: PreparedCase, settings: Settings, tools: Toolchain
) -> list[ServedModel]:
    """Return each model of a recorded case that has been compiled again, ready to be served."""
    models = []
    names = [_safe_name(part.name) for part in case.parts] or [_safe_name(case.model)]
    for index, (part, name) in enumerate(zip(prepared.parts, names, strict=True)):
        if names.count(name) > 1:
            name = f"{name}-{index + 1}"
        path = f"/predict/{name}" if case.has_parts else "/predict"
        latency = case.models[index].latency_ms
        call_s = (latency.mean if latency and latency.mean else 1) / 1e3
        real = (part.spec.settings or settings).inputs or ""
        models.append(ServedModel(index, name, path, part, part.compiled_parts, call_s, real))
        if part.task.inputs:
            _prepare_for_requests(models[-1], part.task.inputs, tools)
    return models


def _safe_name(model: str) -> str:
    end = re.split("[:/]", re.sub(r":(onnx/)?model\.onnx$|\.\w+$", "", model))[-1]
    name = re.sub("[^a-z0-9]+", "-", end.lower())[:40].strip("-")
    return name if name[:1].isalpha() else f"model-{name}".rstrip("-")


def _prepare_for_requests(model: ServedModel, inputs: str, tools: Toolchain) -> None:
    """Test which requests a model takes, and compile it for any length if that is needed too."""
    part = model.part
    smaller = [other.task.inputs or "" for other in part.calls.others] if part.calls else []
    paths = [*smaller, inputs]
    model.folder, facts = tools.preparer.serving(part, paths)
    model.examples = {path: model.folder / f"example-{n}.npz" for n, path in enumerate(paths)}
    model.probes = facts["probes"]
    axes = [(name, axis) for length in facts["lengths"] for name, axis in length["axes"]]
    any_length = _for_any_length(part, axes, tools) if axes else None
    if any_length and any_length is not part:
        model.artifacts.append(any_length)
        model.notes.append(
            "Each worker also loads a copy of the model that takes any length, for requests that "
            "do not fit the measured shapes. That takes more memory."
        )
    if part.spec.backend.about.can_add_index_checks:
        model.artifacts = [_with_index_checks(built, tools) for built in model.artifacts]
    model.requests = _requests(part, facts, any_length)
    model.notes += _limit_notes(model.requests, facts["lengths"])
    for entry, report in zip(model.requests["lengths"], facts["lengths"], strict=False):
        if any_length and not entry["most"]:
            entry["most"] = max(_LEAST_LENGTH_LIMIT, _BEYOND_TRIED * report["longest"])
    model.longest = _most_tokens(part, facts)


def _most_tokens(part: PreparedPart, facts: ServingReply) -> int | None:
    if not (facts["outputs"] and "input_ids" in part.model.shapes):
        return None
    for report in facts["lengths"]:
        if any(name == "input_ids" for name, _ in report["axes"]):
            return report["longest"] if report["is_limit"] else None
    return part.model.shapes["input_ids"][-1]  # Its length is fixed.


def _for_any_length(part: PreparedPart, axes: list[Axis], tools: Toolchain) -> PreparedPart | None:
    """Return the part, or a new artifact, that takes any size on some axes; or else None."""
    about, task = part.spec.backend.about, part.task_for(part.targets[0])
    unpadded, padded = (about.shape_support(task, p, part.runtime.versions) for p in (False, True))
    is_built_for_each_size = padded == "any" and len(part.compiled_parts) > 1
    if unpadded != "any" or is_built_for_each_size:
        return None
    if part.spec.needs_export:
        if set(axes) <= set(task.dynamic_axes):
            return part
    elif padded == "any" or task.dynamic_axes:
        return part
    if task.batch > 1:
        axes = [*axes, *((name, axis) for name, axis in part.model.batch_axes)]
    dynamic = replace(part, task=replace(part.task, dynamic_axes=axes), artifacts={}, calls=None)
    try:
        tools.compiler.build(dynamic)
    except ChildFailed as failure:
        tools.jobs.progress.detail(f"it cannot be compiled for any length: {failure.cause}")
        return None
    return dynamic


def _with_index_checks(part: PreparedPart, tools: Toolchain) -> PreparedPart:
    """Return an artifact that raises where the measured one would read zeros beyond a table."""
    task = replace(part.task, details={**part.task.details, "checks_indices": True})
    checking = replace(part, task=task, artifacts={}, calls=None)
    try:
        tools.compiler.build(checking)
    except ChildFailed as failure:
        raise UsageError(f"{part.spec.name} cannot be compiled for serving: {failure}") from None
    return checking


def _length(report: LengthReport, any_length: PreparedPart | None) -> LengthEntry:
    """Return the sizes that a length may have. Without `any_length`, the fixed calls bound it."""
    entry = LengthEntry(name=report["name"], axes=report["axes"], least=1, most=None)
    if not any_length:
        return entry
    # An accelerator reads beyond a table without an error, so it takes only what was tried.
    if report["is_limit"] or any_length.spec.placement.accelerated:
        entry["most"] = report["longest"]
    for axis, least, most in any_length.task.details.get("bounds", []):
        if axis in report["axes"]:
            entry["least"] = max(entry["least"], least)
            entry["most"] = min(filter(None, (entry["most"], most)), default=None)
    return entry


def _ranges(part: PreparedPart, tables: dict[str, int]) -> dict[str, tuple[int, int]]:
    """Return the values that each input of whole numbers may hold."""
    ranges = {}
    if largest := part.spec.backend.about.largest_integer:
        inputs = feeds.load(part.task.inputs).items()
        ranges = {name: (-largest, largest) for name, array in inputs if array.dtype.kind in "iu"}
    counts_from_the_end = part.spec.source.formats[0] == "onnx"  # torch's embeddings do not.
    return ranges | {name: (-rows * counts_from_the_end, rows - 1) for name, rows in tables.items()}


def _requests(part: PreparedPart, facts: ServingReply, any_length: PreparedPart | None) -> Requests:
    batching, padding = facts["isolation"]["batching"], facts["isolation"]["padding"]["way"]
    fixed_calls = _fixed_calls(part)
    if any_length and not part.pads:
        padding = None
    lengths = [_length(report, any_length) for report in facts["lengths"]]
    if padding and not lengths:  # The model's length is fixed, and its mask hides the padding.
        lengths = [LengthEntry(name="the length", axes=padding["axes"], least=1, most=None)]
    if not facts["outputs"]:  # Nothing could be tested, so only the measured shapes are taken.
        lengths = [
            LengthEntry(name=f"{n}[{a}]", axes=[(n, a)], least=1, most=None)
            for n, a in part.varying_axes
        ]
    return Requests(
        lengths=lengths,
        ranges=_ranges(part, facts["tables"]),
        fixed_calls=fixed_calls,
        takes_any_length=bool(any_length or not fixed_calls),
        padding=padding,
        outputs=facts["outputs"],
        output_axes=batching["axes"],
        single_items=bool(batching["fault"]),
        warms_up=facts["warms_up"],
    )


def _fixed_calls(part: PreparedPart) -> list[FixedCall]:
    """Return the calls that were measured at a bucket, or at a shape that was compiled for."""
    calls = part.calls
    if not (part.spec.sizes and calls and calls.feeds):
        return [FixedCall(shapes=part.model.shapes, task=0)]
    if not calls.buckets and calls.support == "any":
        return []
    by_shape, _ = feed_sets.load(calls.feeds, part.task.inputs)
    return [
        FixedCall(
            shapes={name: list(array.shape) for name, array in first.items()},
            task=index if calls.support == "each" else 0,
        )
        for index, (first, *_) in enumerate(by_shape)
    ]


def _limit_notes(requests: Requests, reports: list[LengthReport]) -> list[str]:
    """Return a note for each way in which the server accepts fewer lengths than the model."""
    if not requests["takes_any_length"] and reports:
        largest = requests["fixed_calls"][-1]["shapes"]
        if requests["padding"]:
            return [f"Its backend needs fixed shapes, so it takes at most {largest}."]
        return ["Its backend needs fixed shapes, so it takes only those that were measured."]
    notes = []
    for entry, report in zip(requests["lengths"], reports, strict=False):
        limit = report["longest"] if report["is_limit"] else None
        if entry["least"] > 1 or entry["most"] != limit:
            most = f"to {entry['most']:,}" if entry["most"] else "up"
            notes.append(
                f"It takes a {entry['name']} only from {entry['least']:,} {most}, since its "
                "compiled form is not known to hold beyond that."
            )
    return notes
