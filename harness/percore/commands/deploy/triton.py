"""A model repository for Triton, with an instance group and a host policy for each worker."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path
from typing import Any

from percore import text
from percore.artifacts.prepared import PreparedPart
from percore.commands.deploy import package_files
from percore.commands.deploy.model_files import Packer, copy_file_or_folder, files_beside
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.setup import DeployedSetup
from percore.devices.registry import families
from percore_workers.deployed import triton_start
from percore_workers.inputs import feeds
from percore_workers.runtimes.base import TritonModel

_START = '''"""Starts Triton, with each worker pinned within the CPUs that this process is given."""

import os

from percore_workers.deployed.triton_start import main

main(os.path.dirname(os.path.abspath(__file__)))
'''
_MODEL = '''"""Runs the model through the code that percore measured."""

import os
import sys

sys.path.insert(0, os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))

from percore_workers.deployed.triton_model import TritonPythonModel  # noqa: F401
'''


def write(setup: DeployedSetup, folder: Path) -> str:
    """Fill the folder, and return the command that starts Triton on it."""
    if setup.case.shares_workers:
        raise setup.refusal(
            "an instance of Triton serves one model, and these workers serve several in turn; "
            "use --for local, or choose another with --case"
        )
    natives = [_native_model(model) for model in setup.models]
    deployment = Packer(setup, folder).pack([native is None for native in natives])
    for model, native in zip(setup.models, natives, strict=True):
        version = folder / triton_start.REPOSITORY / model.name / "1"
        version.mkdir(parents=True)
        if native:
            lines = _write_native(model.part, native, version)
        else:
            lines = _python_config(setup, model)
            (version / "model.py").write_text(_MODEL)
        lines = [f'name: "{model.name}"', *lines, *_instance_groups(setup, model, bool(native))]
        if any(line.startswith("max_batch_size") for line in lines):
            wait_us = round(setup.max_wait_s * 1e6)
            lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {wait_us} }}")
        (version.parent / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "start.py").write_text(_START)
    in_python = [
        model for model, native in zip(deployment["models"], natives, strict=True) if not native
    ]
    package_files.copy_imported([model["backend"].partition(":")[0] for model in in_python], folder)
    if any(natives):
        versions = {name: v for m in setup.models for name, v in m.part.runtime.versions.items()}
        measured = text.listed([f"{name} {v}" for name, v in versions.items() if name != "python"])
        setup.notes.append(
            f"It was measured with {measured}, and Triton has its own runtime. Another version "
            "may differ in speed, and cannot load a plan that this one compiled."
        )
    words = triton_start.command(deployment, setup.cpus, triton_start.REPOSITORY)
    return (
        f"python3 start.py\n# On a machine like the measured one, that runs:\n# {shlex.join(words)}"
    )


def _native_model(model: ServedModel) -> TritonModel | None:
    """Return how one of Triton's own backends runs a model, if one can do all that was measured."""
    part = model.part
    place, *other_targets = part.targets
    native = part.spec.backend.about.for_triton(part.task_for(place))
    if not native or other_targets or part.pads or model.artifacts[1:]:
        return None
    if not families()[place.family].triton_instance(place, 0):
        return None
    if part.task.batch == 1 or (native.batches and _has_leading_batch(model)):
        return native
    return None


def _has_leading_batch(model: ServedModel) -> bool:
    """Return whether the first axis of every input and output is the batch, as Triton assumes.

    Triton would otherwise cut each output's first axis to the request's number of items.
    """
    part, requests = model.part, model.requests
    outputs = set(requests["output_axes"].values()) if requests else set()
    return dict(part.model.batch_axes) == dict.fromkeys(part.model.shapes, 0) and outputs == {0}


def _write_native(part: PreparedPart, model: TritonModel, version: Path) -> list[str]:
    """Copy a model for one of Triton's own backends, and return the lines of its config."""
    copy_file_or_folder(model.file, version / model.file_name)
    if model.file == part.task.model:
        for weights in set(files_beside(part, model.file)) - {model.file}:
            relative = os.path.relpath(weights, os.path.dirname(model.file))
            copy_file_or_folder(weights, version / relative)
    lines = [f'backend: "{model.backend}"']  # It reads the inputs and outputs from the file.
    if part.task.batch > 1:
        lines.append(f"max_batch_size: {part.task.batch}")
    for key, value in model.parameters.items():
        lines.append(f'parameters {{ key: "{key}" value: {{ string_value: "{value}" }} }}')
    return [*lines, model.more_config] if model.more_config else lines


def _python_config(setup: DeployedSetup, model: ServedModel) -> list[str]:
    part = model.part
    batch, name = part.task.batch, part.spec.name
    if part.spec.streams > 1:
        raise setup.refusal(
            f"Triton's Python backend has one call in flight, and {name} has --streams "
            f"{part.spec.streams}; use --for local"
        )
    lines = ['backend: "python"']
    if not part.task.inputs:  # A workload is told only of its items' number and sizes.
        inputs = [_tensor("input", key, "TYPE_INT32", [1]) for key in ("item", *part.task.sizes)]
        done = _tensor("output", "done", "TYPE_BOOL", [1])
        return [*lines, f"max_batch_size: {batch}", done, *inputs]
    if not part.reference:
        raise setup.refusal(f"Triton must be told the outputs of {name}, and they were not checked")
    is_batched = _has_leading_batch(model)
    if is_batched:
        lines.append(f"max_batch_size: {batch}")
    elif batch > 1:
        raise setup.refusal(f"Triton batches along the first axis, and {name} does not")
    ragged = " allow_ragged_batch: true" if is_batched and batch > 1 else ""
    saved = feeds.load(part.reference["file"])
    outputs = {output: saved[output] for output in part.reference["outputs"] if output in saved}
    for role, arrays in (("input", feeds.load(part.task.inputs)), ("output", outputs)):
        for tensor, array in arrays.items():
            # The worker checks each shape, and pads it. Triton has no tensor of no axes.
            dims = [-1] * (array.ndim - 1 if is_batched else array.ndim)
            more = ragged if role == "input" and dims else ""
            if is_batched and not dims:  # Triton allows this only beside a batch axis.
                more = " reshape: { shape: [] }"
            lines.append(_tensor(role, tensor, _data_type(array), dims or [1], more))
    return lines


def _tensor(role: str, name: str, data_type: str, dims: list[int], more: str = "") -> str:
    quoted = json.dumps(name, ensure_ascii=False)
    return f"{role} {{ name: {quoted} data_type: {data_type} dims: {dims}{more} }}"


def _data_type(array: Any) -> str:
    name = "string" if array.dtype == object else array.dtype.name.replace("float", "fp")
    return f"TYPE_{name.upper()}"


def _instance_groups(setup: DeployedSetup, model: ServedModel, is_native: bool) -> list[str]:
    lines = []
    for index, worker in enumerate(setup.prepared.workers):
        if not model.runs_on(worker):
            continue
        # In the Python backend, a worker's own variables choose its device.
        place, where = worker.place, "kind: KIND_CPU"
        if is_native:
            where = (
                families()[place.family].triton_instance(place, setup.ranks_of(place)[0]) or where
            )
        fields = f'name: "worker_{index}" count: {len(worker.slots)} {where}'
        lines.append(f'instance_group {{ {fields} host_policy: "worker_{index}" }}')
    return lines
