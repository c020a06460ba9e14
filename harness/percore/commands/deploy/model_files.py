"""Copies what the workers load into a folder, and describes them with no path of this machine."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from percore.artifacts.cache import MANIFEST, Cache
from percore.artifacts.prepared import PreparedPart, PreparedWorker
from percore.commands.deploy import processing
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.setup import DeployedSetup
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.places import Place
from percore.host.process import usual_variables
from percore_workers.deployed import manifest
from percore_workers.deployed.manifest import FOLDER, Manifest, ModelEntry, WorkerEntry
from percore_workers.runtimes.base import Task
from percore_workers.sources.python_file import with_neighbours
from percore_workers.sources.torch_sources import WEIGHTS

_NOT_COPIED = shutil.ignore_patterns(MANIFEST, "__pycache__")
_MODEL_FILE = re.compile(
    r"config\.json|(model.*\.safetensors|pytorch_model.*\.bin)(\.index\.json)?"
)


class Packer:
    """Writes the files that every target's folder has."""

    def __init__(self, setup: DeployedSetup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._homes: dict[str, str] = {}  # It maps each source folder to the path of its copy.

    def pack(self, copies_files: list[bool], with_processing: bool = False) -> Manifest:
        """Write the manifest, and copy the files of the flagged models."""
        setup = self._setup
        models = [self._model(model, copies_files[model.index]) for model in setup.models]
        for model, entry in zip(setup.models, models, strict=True) if with_processing else ():
            home, pooling = f"processors/{model.name}", setup.written_for["--pooling"]
            if steps := processing.write(model, self._folder / home, setup.notes, pooling):
                steps["folder"] = f"{FOLDER}/{home}"
                entry["processing"], entry["routes"] = steps, processing.routes_of(steps)
        used = [entry["processing"]["pooling"] for entry in models if entry["processing"]]
        if (asked := setup.written_for["--pooling"]) and [asked] not in used:
            raise UsageError(
                "--pooling is for a text embedder whose own files name no pooling; leave it out"
            )
        deployment = Manifest(
            case_id=setup.case.id,
            written_for=setup.written_for,
            host=setup.host,
            port=setup.port,
            limits=setup.limits,
            devices={} if setup.in_container else setup.device_lists(portable=True),
            models=models,
            workers=[self._worker(worker, models) for worker in setup.prepared.workers],
        )
        (self._folder / manifest.FILE).write_text(json.dumps(deployment, indent=1) + "\n")
        return deployment

    def _model(self, model: ServedModel, with_files: bool) -> ModelEntry:
        part = model.part
        backend, sizes = part.spec.backend, part.spec.sizes
        buckets = part.calls.buckets if part.calls else []
        return ModelEntry(
            name=model.name,
            routes=[manifest.PREDICT],
            processing=None,
            most_items=model.most_items,
            call_s=model.call_s,
            batch=part.task.batch,
            max_wait_s=self._setup.max_wait_s,
            backend=backend.address,
            plugin=self._copy(backend.plugin) if backend.plugin else None,
            tasks={
                place.target: [self._task(model, built, place) for built in model.artifacts]
                for place in (part.targets if with_files else ())
            },
            requests=model.requests,
            buckets=[dict(zip(sizes.dimensions, b, strict=True)) for b in buckets] if sizes else [],
        )

    def _worker(self, worker: PreparedWorker, models: list[ModelEntry]) -> WorkerEntry:
        setup, place = self._setup, worker.place
        served = [model for model in setup.models if model.runs_on(worker)]
        variables: dict[str, str | None] = {**usual_variables(place.threads)}
        for model in served:
            for task in models[model.index]["tasks"].get(place.target, [])[-1:]:
                variables |= model.part.environment(place, Task(**task))
        # A device's own name, such as a UUID, would mean nothing on another machine.
        if variable := families()[place.family].pinning_variable:
            variables[variable] = ",".join(map(str, setup.ranks_of(place)))
        return WorkerEntry(
            models=[model.index for model in served],
            index=worker.index,
            count=len(worker.part.spec.placement.counted),
            core=place.core,
            devices=list(place.devices),
            target=place.target,
            cpus=[setup.cpus.index(cpu) for cpu in place.cpus],
            threads=place.threads,
            streams=len(worker.slots),
            environment=variables,
            device_variable=variable,
        )

    def _task(self, served: ServedModel, part: PreparedPart, place: Place) -> dict[str, Any]:
        task, source = part.task_for(place), part.spec.source
        model, model_name = os.path.basename(task.model), source.model
        if task.model and part.spec.backend.about.loads_model_file(task):
            model = self._copy(task.model, files_beside(part, task.model))
        if source.path:
            model_name = source.at(model)
        elif repository := source.tokenizer:
            model_name = self._copy_repository(repository, part.spec.format == "torch")
        inputs = task.inputs and self._copy_example(served, task.inputs)
        if task.inputs and part.spec.format == "torch":
            for weights in Path(task.inputs).parent.glob(f"{WEIGHTS}*"):
                self._copy(str(weights))  # A torch function's weights lie beside its inputs.
        moved = replace(
            task,
            model=model,
            inputs=inputs,
            artifact=self._copy(task.artifact) if task.artifact else None,
            source=model_name,
            real_inputs=task.real_inputs and inputs,  # Loading asks only whether there were any.
            other_inputs=[self._copy_example(served, path) for path in task.other_inputs],
        )
        return asdict(moved)

    def _home(self, parent: str) -> str:
        return self._homes.setdefault(parent, f"models/{len(self._homes)}")

    def _copy_example(self, served: ServedModel, prepared: str) -> str:
        """Copy made-up inputs in place of prepared ones, which may be private. Return the path."""
        path = f"{self._home(os.path.dirname(prepared))}/{os.path.basename(prepared)}"
        copy_file_or_folder(str(served.examples[prepared]), self._folder / path)
        return f"{FOLDER}/{path}"

    def _copy(self, path: str, beside: list[str] | None = None) -> str:
        """Copy a file or a folder, and any files that must lie beside it. Return its new path."""
        parent = path if os.path.isdir(path) and _is_cached(path) else os.path.dirname(path)
        home = self._home(parent)
        for file in (path, *(beside or [])):
            relative = os.path.relpath(file, parent)
            if relative.startswith(os.pardir):
                raise self._setup.refusal(f"it needs {file}; move that into the model's own folder")
            copy_file_or_folder(file, self._folder / home / relative)
        return os.path.normpath(f"{FOLDER}/{home}/{os.path.relpath(path, parent)}")

    def _copy_repository(self, repository: str, is_loaded: bool) -> str:
        """Copy an `hf:` model if the server loads it, and return the copy as a MODEL."""
        home = self._home(repository)
        for file in repository_files(repository) if is_loaded else ():
            copy_file_or_folder(str(file), self._folder / home / file.name)
        return f"hf:{FOLDER}/{home}"


def repository_files(repository: str) -> list[Path]:
    """Return the files that transformers builds a model from, in a folder or the Hub's cache.

    A folder from training may hold data and checkpoints too.
    """
    from huggingface_hub import try_to_load_from_cache

    folder = Path(repository)
    if not folder.is_dir():
        folder = Path(str(try_to_load_from_cache(repository, "config.json"))).parent
    return sorted(file for file in folder.iterdir() if _MODEL_FILE.fullmatch(file.name))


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
        return [str(file) for file in Path(path).parent.glob(f"{Path(path).name}*.data")]
    return [*part.identity.stamps, *(with_neighbours(path) if path.endswith(".py") else [])]


def _is_cached(path: str) -> bool:
    return Path(path).is_relative_to(Cache().root)
