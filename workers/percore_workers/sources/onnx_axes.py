"""Fixes the dynamic axes of an export that a task does not vary."""

from __future__ import annotations

import os

import onnx

from percore_workers.runtimes.base import Task


def fix(path: str, task: Task) -> None:
    """Write the model at `path` into `task.artifact`, with only the task's own axes dynamic."""
    model, feed = onnx.load(path), task.feed()
    graph, varying = model.graph, {(name, axis) for name, axis in task.dynamic_axes}
    sizes = {}
    for value in graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if dimension.dim_param and (value.name, axis) not in varying:
                sizes[dimension.dim_param] = feed[value.name].shape[axis]
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]
    onnx.save(model, os.path.join(task.artifact or "", "model.onnx"))
