"""The cache keys of exports, artifacts and call times, which cover all that could change them."""

from __future__ import annotations

from percore.artifacts.cache import code_digest, digest
from percore.artifacts.prepared import PreparedPart
from percore.host import description
from percore.host.places import Place
from percore_workers.runtimes import BUILT_IN

# Compiling can take hours, so percore's own version is no part of a key. Raise this, or a backend's
# number, with any change to percore that changes what is exported or compiled.
_EXPORT_VERSION, _DYNAMIC_EXPORT_VERSION = 1, 2
_ARTIFACT_VERSIONS = dict.fromkeys(BUILT_IN, 1)
_INT8_VERSION = 2  # It is of how models are quantised and calibrated.


def export_key(part: PreparedPart) -> str | None:
    """Return the key of a part's model as ONNX, or None if it needs no export."""
    if part.exporter is None:
        return None
    version = _DYNAMIC_EXPORT_VERSION if part.task.dynamic_axes else _EXPORT_VERSION
    return digest("export", version, _model_fields(part), part.exporter.versions)


def artifact_key(part: PreparedPart, place: Place) -> str | None:
    """Return the key of a part's artifact for a place, or None if its backend compiles nothing."""
    task, about = part.task_for(place), part.spec.backend.about
    if not about.compiles:
        return None
    threading = [task.threads, task.streams] if about.compiles_per_threads else False
    checks = ["checks_indices"] if task.details.get("checks_indices") else []
    int8 = [_INT8_VERSION] if task.converted and task.dtype == "int8" else []
    model: list[object] = [_model_fields(part), export_key(part)]
    if part.shares_artifact:
        model = [part.identity.digest, part.exporter and task.model, code_digest()]
    return digest(
        [*model, part.spec.backend.address, part.runtime.versions],
        {key: value for key, value in task.options.items() if about.options[key].compiled_in},
        [task.dtype, task.lnc, task.compiler_args, task.target or description.cpu_target()],
        [about.compile_variables(task), _ARTIFACT_VERSIONS.get(part.spec.backend.name)],
        threading,
        *checks,
        *int8,
    )


def artifact_keys(parts: list[PreparedPart]) -> set[str]:
    """Return the keys of all the artifacts that a case's parts need."""
    compiled = [at_shape for part in parts for at_shape in part.compiled_parts]
    keys = (artifact_key(part, place) for part in compiled for place in part.targets)
    return set(filter(None, keys))


def costs_key(part: PreparedPart) -> str:
    """Return a digest of everything that the time of a call at each size depends on.

    Options and streams are left out, so that the variations of a case pad as it does.
    """
    assert part.calls
    spec, place = part.spec, part.spec.placement.places[0]
    runs_on = [place.family, place.target, place.threads, spec.placement.lnc]
    model = [part.identity.digest, spec.backend.name, part.task.dtype, part.task.batch]
    return digest(model, runs_on, part.calls.buckets)


def _model_fields(part: PreparedPart) -> list[object]:
    model: list[object] = [part.identity.digest, part.model.shapes, part.task.batch]
    model.append(part.task.details.get("module"))
    if part.model.model:  # percore built it, so its code is the model's content.
        model.append(code_digest())
    if part.task.details.get("built_with_sizes"):
        model.append(part.task.sizes)
    if part.task.dynamic_axes:
        listed = part.calls.shapes.shapes if part.calls and part.task.other_inputs else None
        model += [part.task.dynamic_axes, listed]
    return model
