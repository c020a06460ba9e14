"""Reads what an ONNX graph says about its inputs, its weights and its precision."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from typing import Any, Iterator

import onnx
from onnx import TensorProto, inliner

from percore_workers.inputs.declared import Input
from percore_workers.protocol import Refusal
from percore_workers.sources import value_flow

_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "fp32",
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "fp64",
}
_SAME_VALUES_AND_SHAPE = {"Identity", "Cast"}
_SAME_VALUES = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Expand"}


def read(path: str) -> Any:
    """Return the model in a file, without its external weights; or raise Refusal with the cause."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
        if model.graph.output:
            return model
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from error
    except Exception:
        pass
    with open(path, "rb") as file:
        if file.read(20).startswith(b"version https://git"):
            raise Refusal(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    raise Refusal(f"{path} is not an ONNX model, or is cut short; export or download it again")


def weight_locations(model: Any) -> list[str]:
    """Return the names of the files that hold a model's external weights."""
    return sorted({entry.value for entry in _location_entries(model)})


def follow_weight_links(model: Any, path: str) -> str:
    """Point a model at the real files of its external weights, and return the folder of those.

    ONNX Runtime follows no link out of a model's folder, and the Hub's cache is made of such links.
    """
    folder = os.path.dirname(os.path.abspath(path))
    real = {name: os.path.realpath(os.path.join(folder, name)) for name in weight_locations(model)}
    if real:
        folder = os.path.commonpath([os.path.dirname(file) for file in real.values()])
    for entry in _location_entries(model):
        entry.value = os.path.relpath(real[entry.value], folder)
    return folder


def _location_entries(model: Any) -> list[Any]:
    entries = (entry for _, tensor in constants(model) for entry in tensor.external_data)
    return [entry for entry in entries if entry.key == "location"]


def weight_files(model: Any, path: str) -> list[str]:
    """Return the paths of a model's external weights, or raise Refusal if one is missing."""
    files = [os.path.join(os.path.dirname(path), name) for name in weight_locations(model)]
    for file in files:
        if not os.path.isfile(file):
            raise Refusal(f"{path} keeps its weights in {file}, which is missing; copy it there")
    return files


def precision(model: Any) -> str | None:
    """Return a model's quantised type, or else that of most of its weights, or of its inputs."""
    operators = " ".join({node.op_type for node in nodes(model)})
    if "NBits" in operators:
        return "int4"
    if any(sign in operators for sign in ("QLinear", "Integer", "uantizeLinear")):
        return "int8"
    sizes: Counter[int] = Counter()
    for _, tensor in constants(model):
        sizes[tensor.data_type] += math.prod(tensor.dims)
    kinds = [kind for kind, _ in sizes.most_common()]
    for value in [*model.graph.input, *model.graph.output]:
        kinds.append(value.type.tensor_type.elem_type)
    return next((_FLOATS[kind] for kind in kinds if kind in _FLOATS), None)


def inputs(model: Any) -> list[Input]:
    """Return a model's inputs, with what the operators that read them require.

    Weights that the file lists among its inputs are left out.
    """
    readers = defaultdict(list)
    weights, integers = {}, _single_integers(model)
    for graph in _graphs(model.graph):
        weights.update({name: list(tensor.dims) for name, tensor in _graph_constants(graph)})
        for node in graph.node:
            for position, name in enumerate(node.input):
                readers[name].append((node, position))
            if node.op_type in ("DequantizeLinear", "Cast") and node.input[0] in weights:
                weights[node.output[0]] = weights[node.input[0]]
    model_inputs = [
        _declared(value.name, value.type)
        for value in model.graph.input
        if value.name not in weights
    ]
    inlined = inliner.inline_local_functions(model) if model.functions else model
    deciding = value_flow.deciding_work(_graphs(inlined.graph))
    for declared in model_inputs:
        _learn_from_readers(declared, declared.name, readers, weights, same_shape=True)
        declared.sets_work = declared.name in deciding
        for node, position in readers[declared.name]:
            if node.op_type == "Equal":
                declared.pad_id = integers.get(node.input[1 - position], declared.pad_id)
    return model_inputs


def _single_integers(model: Any) -> dict[str, int]:
    """Return the constants that are one whole number each."""
    return {
        name: onnx.numpy_helper.to_array(tensor).item()
        for name, tensor in constants(model)
        if tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
        and math.prod(tensor.dims) == 1
        and not tensor.external_data
    }


def _declared(name: str, kind: Any) -> Input:
    variant = kind.WhichOneof("value")
    if variant == "optional_type":
        return _declared(name, kind.optional_type.elem_type)
    if variant == "sequence_type":
        declared = _declared(name, kind.sequence_type.elem_type)
        declared.container = "sequence"
        return declared
    if variant == "map_type":
        value = _declared(name, kind.map_type.value_type)
        return Input(name, value.dtype, [], "map", _type_name(kind.map_type.key_type))
    if variant != "tensor_type" or not kind.tensor_type.elem_type:
        raise Refusal(f"percore cannot make values for input '{name}' ({variant or 'no type'})")
    dims = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?", "None", "-1") else None)
        for dim in kind.tensor_type.shape.dim
    ]
    declared = Input(name, _type_name(kind.tensor_type.elem_type), dims)
    if not kind.tensor_type.HasField("shape"):
        declared.dims, declared.any_rank = [None, None], True
    return declared


def _type_name(code: int) -> str:
    name = TensorProto.DataType.Name(code).lower()
    return {"float": "float32", "double": "float64", "string": "str"}.get(name, name)


def _learn_from_readers(
    declared: Input, value: str, readers: dict[str, Any], weights: dict[str, Any], same_shape: bool
) -> None:
    """Record in an input what the nodes that read `value`, which comes from it, require."""
    for node, position in readers.get(value, ()):
        operator = node.op_type
        table = _table_indexed(node, position)
        if weights.get(table):
            rows = weights[table][_attribute(node, "axis", 0)]
            declared.table_rows = min(rows, declared.table_rows or rows)
        if position == 1 and operator in ("Split", "SplitToSequence"):
            declared.splits = node.input[0], _attribute(node, "axis", 0)
        if position:
            continue
        if operator in _SAME_VALUES or operator in _SAME_VALUES_AND_SHAPE:
            still = same_shape and operator in _SAME_VALUES_AND_SHAPE
            _learn_from_readers(declared, node.output[0], readers, weights, still)
        elif same_shape and len(node.input) > 1 and len(weights.get(node.input[1], ())) > 1:
            _learn_from_weight(declared, node, weights[node.input[1]])


def _table_indexed(node: Any, position: int) -> str:
    """Return the name of the table that a node's input at `position` indexes, if any."""
    if node.op_type in ("Gather", "GatherElements", "GatherBlockQuantized") and position == 1:
        return str(node.input[0])
    if node.op_type.endswith("EmbedLayerNormalization") and position == 0:
        return str(node.input[2])
    return ""


def _learn_from_weight(declared: Input, node: Any, weight: list[int]) -> None:
    """Record in an input the sizes that follow from the weight it is multiplied by."""
    if node.op_type == "Conv" and declared.any_rank:
        declared.dims = [None] * len(weight)
    last = len(declared.dims) - 1
    if last < 0:
        return
    if node.op_type == "Conv" and last > 1:
        declared.sizes[1] = weight[1] * _attribute(node, "group", 1)
    elif node.op_type == "MatMul":
        declared.sizes[last] = weight[-2]
    elif node.op_type == "Gemm" and not _attribute(node, "transA", 0):
        declared.sizes[last] = weight[_attribute(node, "transB", 0)]
    elif node.op_type in ("LSTM", "GRU", "RNN"):
        declared.sizes[last] = weight[-1]
        declared.time_major = not _attribute(node, "layout", 0)


def _attribute(node: Any, name: str, default: int) -> int:
    return next(
        (int(attribute.i) for attribute in node.attribute if attribute.name == name), default
    )


def nodes(model: Any) -> Iterator[Any]:
    """Yield every node of a model, including those inside branches and loops."""
    return (node for graph in _graphs(model.graph) for node in graph.node)


def constants(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and tensor of every initializer and Constant node of a model."""
    return (pair for graph in _graphs(model.graph) for pair in _graph_constants(graph))


def _graphs(graph: Any) -> Iterator[Any]:
    """Yield a graph, and every graph inside its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _graphs(inner)


def _graph_constants(graph: Any) -> Iterator[tuple[str, Any]]:
    for tensor in graph.initializer:
        yield tensor.name, tensor
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.HasField("t"):
                yield node.output[0], attribute.t
