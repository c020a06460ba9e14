"""Copies what the workers load into a folder, and describes them with no path of this machine."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import percore_workers
from percore.artifacts.cache import MANIFEST, Cache
from percore.artifacts.prepared import PreparedPart, PreparedWorker
from percore.commands.deploy.setup import Setup
from percore.devices.registry import families
from percore.processes.process import usual_variables
from percore_workers.deployed import manifest
from percore_workers.deployed.manifest import FOLDER, Manifest, ModelEntry, Shapes, WorkerEntry
from percore_workers.inputs import feed_sets
from percore_workers.inputs.row_files import ATTENTION_MASK
from percore_workers.runtimes.base import Task
from percore_workers.sources.python_file import with_neighbours

_NOT_COPIED = shutil.ignore_patterns(MANIFEST, "__pycache__")
_HUB = "hub"


class Packer:
    """Fills one folder."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._homes: dict[str, str] = {}  # Each folder here has a name in the new one.

    def pack(self, with_models: list[bool]) -> Manifest:
        """Write the workers' package and the manifest; and the files of the models that need it."""
        setup, package = self._setup, Path(percore_workers.__file__).parent
        shutil.copytree(package, self._folder / package.name, ignore=_NOT_COPIED)
        models = [self._model(index, needed) for index, needed in enumerate(with_models)]
        deployment = Manifest(
            case_id=setup.case.id,
            host=setup.listening.host,
            port=setup.listening.port,
            models=models,
            workers=[self._worker(worker, models) for worker in setup.prepared.workers],
        )
        (self._folder / manifest.FILE).write_text(json.dumps(deployment, indent=1) + "\n")
        return deployment

    def _model(self, index: int, with_files: bool) -> ModelEntry:
        setup = self._setup
        part, name = setup.prepared.parts[index], setup.names[index]
        backend, sizes = part.spec.backend, part.spec.sizes
        buckets = part.calls.buckets if part.calls else []
        return ModelEntry(
            name=name,
            path=setup.path_of(index),
            batch=part.task.batch,
            max_wait_s=setup.max_wait_s,
            backend=backend.address,
            plugin=self._copy(backend.plugin) if backend.plugin else None,
            tasks={
                place.target: [self._task(own, own.task_for(place)) for own in part.compiled_parts]
                for place in (part.targets if with_files else ())
            },
            padded_to=_padded_to(part),
            varies=bool(sizes),
            free_axes=_free_axes(part),
            buckets=[dict(zip(sizes.dimensions, b, strict=True)) for b in buckets] if sizes else [],
        )

    def _worker(self, worker: PreparedWorker, models: list[ModelEntry]) -> WorkerEntry:
        setup, place = self._setup, worker.place
        own = [
            n for n, part in enumerate(setup.prepared.parts) if id(part) in map(id, worker.parts)
        ]
        variables: dict[str, str | None] = {**usual_variables(place.threads)}
        for index in own:
            part = setup.prepared.parts[index]
            for task in models[index]["tasks"].get(place.target, [])[-1:]:
                variables |= part.environment(place, Task(**task))
            if (self._folder / _HUB).exists():
                variables["HF_HUB_CACHE"] = f"{FOLDER}/{_HUB}"
        # A device's own name, such as a UUID, would mean nothing on another machine.
        if variable := families()[place.family].pinning_variable:
            variables[variable] = str(setup.rank_of(place))
        return WorkerEntry(
            models=own,
            index=worker.index,
            count=len(worker.part.spec.placement.counted),
            core=place.core,
            target=place.target,
            cpus=[setup.cpus.index(cpu) for cpu in place.cpus],
            threads=place.threads,
            streams=len(worker.slots),
            environment=variables,
            device_variable=variable,
        )

    def _task(self, part: PreparedPart, task: Task) -> dict[str, Any]:
        source, is_built_here = part.spec.source, part.spec.format == "torch"
        model = os.path.basename(task.model)
        if task.model and part.spec.backend.about.loads_model_file(task):
            model = self._copy(task.model, files_beside(part, task.model))
        elif is_built_here and not source.path:
            self._copy_from_the_hub(part)
        inputs = None
        if task.inputs:  # A torch function's weights lie beside its inputs.
            beside = Path(task.inputs).parent.iterdir() if is_built_here else ()
            inputs = self._copy(task.inputs, [str(own) for own in beside if own.name != MANIFEST])
        moved = replace(
            task,
            model=model,
            inputs=inputs,
            artifact=self._copy(task.artifact) if task.artifact else None,
            source=source.at(model) if source.path else source.model,
            real_inputs=task.real_inputs and inputs,  # Loading asks only whether there were any.
            other_inputs=[self._copy(path) for path in task.other_inputs],
        )
        return asdict(moved)

    def _copy(self, path: str, beside: list[str] | None = None) -> str:
        """Copy a file or a folder, and any files that must lie beside it. Return its new path."""
        parent = path if os.path.isdir(path) and _is_cached(path) else os.path.dirname(path)
        home = self._homes.setdefault(parent, f"models/{len(self._homes)}")
        for own in (path, *(beside or [])):
            relative = os.path.relpath(own, parent)
            if relative.startswith(os.pardir):
                raise self._setup.refusal(f"it needs {own}; move that into the model's own folder")
            copy_file_or_folder(own, self._folder / home / relative)
        return os.path.normpath(f"{FOLDER}/{home}/{os.path.relpath(path, parent)}")

    def _copy_from_the_hub(self, part: PreparedPart) -> None:
        from huggingface_hub import constants

        repository = part.spec.source.tokenizer or ""
        cached = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
        if not repository or not cached.is_dir():
            raise self._setup.refusal(
                f"{part.spec.name} keeps its weights in its library's own cache; measure it with "
                "--backend onnxruntime or openvino, or build it in a torch:FILE.py:FUNC"
            )
        for name in ("refs", "snapshots"):
            copy_file_or_folder(str(cached / name), self._folder / _HUB / cached.name / name)


def copy_file_or_folder(source: str, copy: Path) -> None:
    """Copy a file or a folder, following links, unless that has been done."""
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    if os.path.isdir(source):
        shutil.copytree(source, copy, ignore=_NOT_COPIED)
    else:
        shutil.copyfile(source, copy)


def files_beside(part: PreparedPart, path: str) -> list[str]:
    """Return the other files that a model's file needs: its weights, or the modules it imports."""
    if _is_cached(path):
        return [str(own) for own in Path(path).parent.glob(f"{Path(path).name}*.data")]
    return [*part.identity.stamps, *(with_neighbours(path) if path.endswith(".py") else [])]


def _is_cached(path: str) -> bool:
    return Path(path).is_relative_to(Cache().root)


def _padded_to(part: PreparedPart) -> list[Shapes]:
    """Return the inputs' shapes at each bucket. One fixed length with a mask is like a bucket."""
    calls, shapes = part.calls, part.model.shapes
    if not part.spec.sizes:
        return [shapes] if any(map(ATTENTION_MASK.search, shapes)) else []
    if not (calls and calls.feeds and calls.buckets):
        return []
    by_shape, _ = feed_sets.load(calls.feeds, part.task.inputs)
    return [{name: list(array.shape) for name, array in first.items()} for first, *_ in by_shape]


def _free_axes(part: PreparedPart) -> list[tuple[str, int]]:
    """Return the axes that are lengths. Padding any other would give a wrong answer in silence."""
    shapes, batch_axes = part.model.shapes, dict(part.model.batch_axes)
    others = [other.model.shapes for other in part.calls.others] if part.calls else []
    # With one shape there is nothing to compare, so an axis is known by its size.
    masks = filter(ATTENTION_MASK.search, shapes)
    lengths = {n for own in masks for at, n in enumerate(shapes[own]) if at != batch_axes.get(own)}
    if part.spec.sizes:
        lengths = set() if others and len(part.task.sizes) == 1 else set(part.task.sizes.values())
    return [
        (name, axis)
        for name, sizes in shapes.items()
        for axis, size in enumerate(sizes)
        if size in lengths or any(other[name][axis] != size for other in others)
    ]
