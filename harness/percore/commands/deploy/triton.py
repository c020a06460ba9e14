"""A model repository for Triton, with an instance group and a host policy for each worker."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path
from typing import Any

from percore.artifacts.prepared import PreparedPart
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
            "use --for litserve, or choose another with --case"
        )
    own = [_own_backend(setup, part) for part in setup.prepared.parts]
    deployment = Packer(setup, folder).pack([model is None for model in own])
    for index, (part, name) in enumerate(zip(setup.prepared.parts, setup.names, strict=True)):
        version = folder / triton_start.REPOSITORY / name / "1"
        version.mkdir(parents=True)
        if model := own[index]:
            lines = _in_its_own_backend(part, model, version)
        else:
            lines = _in_the_python_backend(setup, part)
            (version / "model.py").write_text(_MODEL)
        lines = [f'name: "{name}"', *lines, *_instance_groups(setup, part, model is not None)]
        if any(line.startswith("max_batch_size") for line in lines):
            wait_us = round(setup.max_wait_s * 1e6)
            lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {wait_us} }}")
        (version.parent / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "start.py").write_text(_START)
    if any(own):
        setup.notes.append("Triton has its own version of the runtime, whose speed may differ.")
    words = triton_start.command(deployment, setup.cpus, triton_start.REPOSITORY)
    return (
        f"python3 start.py\n# On a machine like the measured one, that runs:\n# {shlex.join(words)}"
    )


def _own_backend(setup: DeployedSetup, part: PreparedPart) -> TritonModel | None:
    """Return how one of Triton's own backends runs a part, if one can do all that was measured."""
    place, *other_targets = part.targets
    model = part.spec.backend.about.for_triton(part.task_for(place))
    served = _served(setup, part)
    if not model or other_targets or part.pads or served.artifacts[1:]:
        return None
    if not families()[place.family].triton_instance(place, 0):
        return None
    if part.task.batch == 1 or (model.batches and _has_leading_batch(setup, part)):
        return model
    return None


def _served(setup: DeployedSetup, part: PreparedPart) -> ServedModel:
    return next(
        m for m, other in zip(setup.models, setup.prepared.parts, strict=True) if other is part
    )


def _has_leading_batch(setup: DeployedSetup, part: PreparedPart) -> bool:
    """Return whether the first axis of every input and output is the batch, as Triton assumes.

    Triton would otherwise cut each output's first axis to the request's number of items.
    """
    requests = _served(setup, part).requests
    outputs = set(requests["output_axes"].values()) if requests else set()
    return dict(part.model.batch_axes) == dict.fromkeys(part.model.shapes, 0) and outputs == {0}


def _in_its_own_backend(part: PreparedPart, model: TritonModel, version: Path) -> list[str]:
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


def _in_the_python_backend(setup: DeployedSetup, part: PreparedPart) -> list[str]:
    batch, name = part.task.batch, part.spec.name
    if part.spec.streams > 1:
        raise setup.refusal(
            f"Triton's Python backend has one call in flight, and {name} has --streams "
            f"{part.spec.streams}; use --for litserve"
        )
    lines = ['backend: "python"']
    if not part.task.inputs:  # A workload is told only of its items' number and sizes.
        lines += [f"max_batch_size: {batch}", _tensor("output", "done", "TYPE_BOOL", [1])]
        return lines + [
            _tensor("input", own, "TYPE_INT32", [1]) for own in ("item", *part.task.sizes)
        ]
    if not part.reference:
        raise setup.refusal(f"Triton must be told the outputs of {name}, and they were not checked")
    is_batched = _has_leading_batch(setup, part)
    if is_batched:
        lines.append(f"max_batch_size: {batch}")
    elif batch > 1:
        raise setup.refusal(f"Triton batches along the first axis, and {name} does not")
    ragged = " allow_ragged_batch: true" if is_batched and batch > 1 else ""
    saved = feeds.load(part.reference["file"])
    outputs = {own: saved[own] for own in part.reference["outputs"] if own in saved}
    for role, arrays in (("input", feeds.load(part.task.inputs)), ("output", outputs)):
        for own, array in arrays.items():
            # The worker checks each shape, and pads it. Triton has no tensor of no axes.
            dims = [-1] * (array.ndim - 1 if is_batched else array.ndim)
            more = (ragged if role == "input" else "") if dims else " reshape: { shape: [] }"
            lines.append(_tensor(role, own, _data_type(array), dims or [1], more))
    return lines


def _tensor(role: str, name: str, data_type: str, dims: list[int], more: str = "") -> str:
    quoted = json.dumps(name, ensure_ascii=False)
    return f"{role} {{ name: {quoted} data_type: {data_type} dims: {dims}{more} }}"


def _data_type(array: Any) -> str:
    name = "string" if array.dtype == object else array.dtype.name.replace("float", "fp")
    return f"TYPE_{name.upper()}"


def _instance_groups(setup: DeployedSetup, part: PreparedPart, is_own_backend: bool) -> list[str]:
    lines = []
    for index, worker in enumerate(setup.prepared.workers):
        if worker.part is not part:
            continue
        # In the Python backend, a worker's own variables choose its device.
        place, where = worker.place, "kind: KIND_CPU"
        if is_own_backend:
            where = families()[place.family].triton_instance(place, setup.rank_of(place)) or where
        fields = f'name: "worker_{index}" count: {len(worker.slots)} {where}'
        lines.append(f'instance_group {{ {fields} host_policy: "worker_{index}" }}')
    return lines
