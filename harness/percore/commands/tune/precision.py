"""The lower precisions that `--min-agreement` adds to a search: other files, and conversions."""

from __future__ import annotations

from dataclasses import replace

from percore.artifacts import hub_files
from percore.artifacts.prepared import PreparedModel
from percore.artifacts.preparer import Preparer
from percore.cases import expansion
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune.settings import TuneSettings
from percore.errors import UsageError
from percore.host import description

# These types can be lowered, to those that follow them.
_LOWER = {"fp32": ("int8", "bf16", "fp16"), "bf16": ("int8",), "fp16": ("int8",)}
# A CPU without one of these flags only imitates the type, which is slower than fp32.
_CPU_FLAGS = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "asimdhp"}}


def conversions(specs: list[PartSpec], preparer: Preparer) -> list[PartSpec]:
    """Return each set-up in each lower type that its backend and its cores can compute in."""
    usable: dict[tuple[object, ...], bool] = {}
    lowered = []
    for spec in (spec for spec in specs if spec.source.takes_inputs and not spec.dtype):
        for dtype in _types(spec, preparer.model(spec)):
            if (key := (spec.name, spec.backend.name, spec.cores, dtype)) not in usable:
                usable[key] = not preparer.refusal(replace(spec, dtype=dtype))
            lowered += [replace(spec, dtype=dtype)] if usable[key] else []
    return lowered


def lowered(
    specs: list[PartSpec], settings: TuneSettings, preparer: Preparer, left_out: dict[str, str]
) -> list[PartSpec]:
    """Return the set-ups that `--min-agreement` adds. Types or files that were listed stand."""
    added = [] if settings.dtype else conversions(specs, preparer)
    if len(settings.models) > 1 or settings.dtype or settings.random_weights:
        return added
    # Quantised files are written for ONNX Runtime's kernels, which other backends only imitate.
    hosts = [spec for spec in specs if spec.backend.name == "onnxruntime"]
    progress = preparer.jobs.progress
    for model in hub_files.lower_precisions(specs[0].source, progress) if hosts else []:
        try:
            source = hub_files.fetched(expansion.checked_source(model), False, progress)
            others = [
                replace(s, source=source, title=source.title, name=source.title) for s in hosts
            ]
            preparer.cases([CaseSpec([others[0]])])
            added += others
        except UsageError as error:
            left_out[model] = str(error).partition("\n")[0]
    return added


def _types(spec: PartSpec, model: PreparedModel) -> list[str]:
    offered = spec.backend.about.conversions(model.dtype)
    types = [dtype for dtype in _LOWER.get(model.dtype or "", ()) if dtype in offered]
    if spec.placement.accelerated:
        return types
    flags = set(" ".join(description.cpu_target()).split())
    return [dtype for dtype in types if dtype not in _CPU_FLAGS or flags & _CPU_FLAGS[dtype]]
