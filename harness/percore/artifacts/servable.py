"""Checks whether `deploy` can serve a set-up as it was measured."""

from __future__ import annotations

from percore.artifacts.prepared import PreparedCase, PreparedPart
from percore.artifacts.preparer import Preparer
from percore.cases import backends, expansion
from percore.cases.specs import PartSpec
from percore.results.models import Case
from percore.sizes.batching import BY_SIZE
from percore_workers.messages import IsolationReply
from percore_workers.runtimes import BUILT_IN


def case_obstacle(prepared: PreparedCase, preparer: Preparer) -> str | None:
    """Return why a case cannot be deployed and what to do about it, or None if it can be."""
    if prepared.case.random_weights:
        return "its weights are made up; measure it without --random-weights"
    if len({part.runtime.python for part in prepared.parts}) > 1:
        return (
            "its parts have different values of --python, and a server can use only one interpreter"
        )
    causes = (
        _part_obstacle(part, prepared.spec.shares_workers, preparer) for part in prepared.parts
    )
    return next(filter(None, causes), None)


def unchecked_conversion(prepared: PreparedCase, measured: Case) -> str | None:
    """Return why nothing shows that a case gives its model's answers, or None if something does.

    A model needs no such evidence on the runtime of its own format, in its own type.
    """
    if measured.agreement or measured.random_weights:  # Made-up weights have no right answers.
        return None
    for part, record in zip(prepared.parts, measured.models, strict=True):
        if not part.reference or record.check.status == "passed":
            continue
        own, *_ = expansion.able_to_run(part.spec.source, list(map(backends.find, BUILT_IN)))
        if part.spec.backend.name != own.name or part.task.converted:
            return (
                f"it converts {part.spec.name}, and its outputs could not be checked, since "
                f"{record.check.reason}; measure it with --backend {own.name} and no --dtype, with "
                "other --inputs, with `tune --min-agreement`, or with --no-check"
            )
    return None


def obstacle(
    spec: PartSpec, batch: int, pads: bool, isolation: IsolationReply | None
) -> str | None:
    """Return why a part cannot be deployed, using only what is known before it is prepared."""
    if spec.batching == BY_SIZE and batch > 1:
        return "no server that percore writes can batch by size; measure it with --batching arrival"
    if spec.format == "torch" and not (spec.source.path or spec.source.tokenizer):
        return (
            f"{spec.name} keeps its weights in its library's own cache; measure it with "
            "--backend onnxruntime or openvino, or build it in a torch:FILE.py:FUNC"
        )
    if isolation and batch > 1 and (fault := isolation["batching"]["fault"]):
        return f"{fault}; measure it with --batch 1"
    if isolation and pads and (fault := isolation["padding"]["fault"]):
        return f"{fault}; measure it with --batch 1 --buckets none"
    return None


def _part_obstacle(part: PreparedPart, shares_workers: bool, preparer: Preparer) -> str | None:
    spec, batch = part.spec, part.task.batch
    for place in part.targets:
        if cause := spec.backend.about.why_not_served(part.task_for(place)):
            return cause
    if shares_workers and batch > spec.per_request:
        return (
            f"a worker that serves several models batches only within a request, and "
            f"{spec.name} has batch {batch} for {spec.per_request} a request"
        )
    if part.task.inputs and batch > 1 and not part.model.batch_axes:
        return "its inputs have no batch axis; measure it with --batch-axis INPUT:N"
    isolation = preparer.isolation(spec) if batch > 1 or part.pads else None
    return obstacle(spec, batch, part.pads, isolation)
