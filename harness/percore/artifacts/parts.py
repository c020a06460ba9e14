"""Prepares one model for one backend at one shape, and records why it cannot run, if so."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from percore.artifacts.model_jobs import ModelJobs
from percore.artifacts.prepared import Identity, PreparedModel, PreparedPart
from percore.cases.specs import PartSpec
from percore.settings.table import Settings
from percore_workers.inputs import rows as saved_rows
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Task


def part_at(
    spec: PartSpec,
    models: ModelJobs,
    settings: Settings,
    shape: Sequence[int] = (),
    like: PreparedModel | None = None,
) -> PreparedPart:
    """Prepare a part, for calls of one `shape` if it has sizes. A bad model raises ChildFailed."""
    identity, model = models.prepare(spec, shape, like)
    part = _new_part(spec, identity, model, models, settings)
    if spec.sizes:
        part.task = replace(part.task, sizes=dict(zip(spec.sizes.dimensions, shape, strict=True)))
    if rows := models.rows(spec):
        part.task = replace(part.task, real_inputs=str(rows.folder / saved_rows.FILE))
    if not (error := _format_or_dtype_error(spec, model)):
        part.reference = models.reference(spec, model)
    part.error = error or _backend_error(part)
    return part


def declined_part(
    spec: PartSpec, cause: str, models: ModelJobs, settings: Settings
) -> PreparedPart:
    """Return a placeholder, with the error, for a part whose model could not be prepared."""
    part = _new_part(spec, Identity("", {}), PreparedModel(1, folder=Path()), models, settings)
    part.error = cause
    return part


def _new_part(
    spec: PartSpec, identity: Identity, model: PreparedModel, models: ModelJobs, settings: Settings
) -> PreparedPart:
    return PreparedPart(
        spec,
        model,
        identity,
        runtime=models.probe(spec.backend, settings.python),
        exporter=models.interpreter_for(spec.source) if spec.needs_export else None,
        task=_task(spec, model, settings),
        reference=None,
    )


def _task(spec: PartSpec, model: PreparedModel, settings: Settings) -> Task:
    about, source = spec.backend.about, spec.source
    path = os.path.abspath(source.path) if source.path else None
    families = {place.family for place in spec.placement.counted}
    return Task(
        model=str(model.folder / model.model) if model.model else path or "",
        inputs=str(model.folder / model.inputs) if model.inputs else None,
        artifact=None,
        batch=model.batch,
        dtype=spec.dtype or about.default_dtype(model.dtype, families),
        threads=spec.placement.places[0].threads,
        streams=spec.streams,
        lnc=spec.placement.lnc,
        options=spec.options,
        compiler_args=settings.compiler_args if about.takes_compiler_args else None,
        details={
            **model.details,
            "dtype": model.dtype,
            "batch_axes": model.batch_axes,
            **spec.details,
        },
        source=source.at(path) if path else source.model,
        random_weights=settings.random_weights,
        real_inputs=os.path.abspath(settings.inputs) if settings.inputs else None,
    )


def _format_or_dtype_error(spec: PartSpec, model: PreparedModel) -> str | None:
    backend = spec.backend
    if spec.format is None:
        return f"{backend.name} cannot run a model of the form {spec.source.example}"
    if spec.dtype and spec.dtype not in (model.dtype, *backend.about.dtypes):
        able = filter(None, dict.fromkeys([model.dtype, *backend.about.conversions(model.dtype)]))
        return (
            f"--dtype {spec.dtype}: {backend.name} runs {spec.name} as "
            f"{', '.join(able) or 'it is written'}; choose one of those, or convert the model first"
        )
    return None


def _backend_error(part: PreparedPart) -> str | None:
    """Return why the machine or the backend refuses a part, if either does."""
    backend = part.spec.backend
    if part.task.converted and (dtype := part.task.dtype) in part.runtime.lacking_dtypes:
        return f"--dtype {dtype}: this machine has no {dtype} for {backend.name}; leave it out"
    try:
        for place in part.targets:
            backend.about.validate(part.task_for(place))
    except Refusal as refusal:
        return str(refusal)
    return None
