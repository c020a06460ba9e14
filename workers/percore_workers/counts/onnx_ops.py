"""Counts an ONNX graph from a profile of one unoptimised run.

Shape inference gives up on most transformers' reshapes, and cannot know which branch is taken or
how often a loop turns. A run has the shapes of every node.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto, helper, numpy_helper

from percore_workers.counts.formulas import Counts
from percore_workers.sources import onnx_graph

_PRECISIONS = {"double": "fp64", "float": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_ELEMENTWISE = set(
    "Add Sub Mul Div Neg Pow Sqrt Reciprocal Exp Log Sin Cos Erf Tanh Sigmoid Gelu FastGelu "
    "QuickGelu Swish Mish Elu Selu Softplus HardSwish HardSigmoid LeakyRelu PRelu".split()
)
_FREE = set(
    "Relu Clip Abs Sign Max Min MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Where Floor Ceil "
    "Round Cast CastLike Identity Dropout Reshape Flatten Squeeze Unsqueeze Transpose Concat Split "
    "Slice Gather GatherElements GatherND ScatterND ScatterElements Expand Tile Pad Trilu Range "
    "DepthToSpace SpaceToDepth Constant ConstantOfShape If Loop Scan DequantizeLinear".split()
)
# The inputs that hold statistics, scales and sizes, which are not learnt.
_NOT_LEARNT = {
    "BatchNormalization": (3, 4),
    "DequantizeLinear": (1, 2),
    "QuantizeLinear": (1, 2),
    "MatMulInteger": (2, 3),
    "ConvInteger": (2, 3),
    "QLinearConv": (1, 2, 4, 5, 6, 7),
    "QLinearMatMul": (1, 2, 4, 5, 6, 7),
    "QGemm": (1, 2, 4, 5, 7, 8),
    "DynamicQuantizeMatMul": (2, 3),
    "DynamicQuantizeLSTM": (8, 9, 10, 11),
    "MatMulIntegerToFloat": (2, 3, 4, 5),
    "Resize": (1, 2),
    "Upsample": (1,),
}
_MATRIX_PRODUCTS = set(
    "MatMul MatMulInteger QLinearMatMul MatMulNBits DynamicQuantizeMatMul "
    "MatMulIntegerToFloat".split()
)
# These take or give floats, and multiply in integers.
_INTEGER_INSIDE = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulIntegerToFloat", "QGemm")
_INDICES = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)


@dataclass(frozen=True)
class GraphNode:
    """The facts about a node that counting needs, and that ONNX Runtime's profile lacks."""

    attributes: dict[str, Any]
    on_weights: bool  # Any runtime computes it once, at load.
    quantised: bool = False  # Both factors come from Q/DQ nodes, so it stands for an integer one.


def parameters(model: Any) -> int:
    """Return the number of learnt values in a model. A shared weight counts once."""
    values = dict(onnx_graph.constants(model))
    sizes = {
        name: math.prod(tensor.dims)
        for name, tensor in onnx_graph.constants(model)
        if tensor.dims and tensor.data_type not in _INDICES
    }
    same: dict[str, str] = {}
    learnt = set()
    nodes = list(onnx_graph.nodes(model))
    scales = {node.output[1] for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    for node in nodes:
        if scales.intersection(node.input):
            continue  # It multiplies an activation's scale by a weight's.
        if node.op_type == "Identity":
            same[node.output[0]] = same.get(node.input[0], node.input[0])
        elif node.op_type == "ConstantOfShape" and node.input[0] in values:
            sizes[node.output[0]] = int(numpy_helper.to_array(values[node.input[0]]).prod())
        else:
            skipped = _NOT_LEARNT.get(node.op_type, ())
            learnt |= {
                same.get(name, name) for i, name in enumerate(node.input) if i not in skipped
            }
    return sum(sizes.get(name, 0) for name in learnt)


def name_nodes(model: Any) -> dict[str, GraphNode]:
    """Give every node a unique name for the profile to use, and describe each under that name.

    This changes `model` in place.
    """
    fixed = {name for name, _ in onnx_graph.constants(model)}
    model_nodes = list(onnx_graph.nodes(model))
    dequantised = {node.output[0] for node in model_nodes if node.op_type == "DequantizeLinear"}
    nodes = {}
    for number, node in enumerate(model_nodes):
        node.name = f"node{number}"
        attributes = {
            attribute.name: helper.get_attribute_value(attribute)
            for attribute in node.attribute
            if attribute.type in (attribute.INT, attribute.INTS, attribute.STRING)
        }
        on_weights = bool(node.input) and fixed.issuperset(filter(None, node.input))
        on_weights = on_weights and node.op_type not in ("If", "Loop", "Scan")
        if on_weights:
            fixed.update(node.output)
        if node.op_type in ("Transpose", "Reshape") and node.input[0] in dequantised:
            dequantised.update(node.output)
        is_product = node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose")
        quantised = is_product and dequantised.issuperset(node.input[:2])
        nodes[node.name] = GraphNode(attributes, on_weights, quantised)
    return nodes


def count(profile: str, nodes: dict[str, GraphNode]) -> Counts:
    """Count the operations in ONNX Runtime's profile of one run. `nodes` is from `name_nodes`."""
    counts = Counts()
    with open(profile) as file:
        events = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
    for event in events:
        node = nodes.get(event["name"][: -len("_kernel_time")], GraphNode({}, False))
        operator = event["args"]["op_name"]
        inputs, outputs = (
            [next(iter(tensor.items())) for tensor in event["args"].get(f"{side}_type_shape", [])]
            for side in ("input", "output")
        )
        if node.on_weights or not inputs or not outputs:
            continue
        precision = _PRECISIONS.get(outputs[0][0], "int8")
        if node.quantised or operator in _INTEGER_INSIDE:
            precision = "int8"
        shapes = [shape for _, shape in inputs]
        if not _count_operator(counts, operator, shapes, outputs[0][1], precision, node.attributes):
            counts.uncovered.add(operator)
    return counts


def _count_operator(
    counts: Counts,
    operator: str,
    inputs: list[list[int]],
    out: list[int],
    precision: str,
    attributes: dict[str, Any],
) -> bool:
    """Add one node's operations to `counts`, and return whether there is a formula for it."""
    size, first = math.prod(out), inputs[0]
    if operator in _MATRIX_PRODUCTS:
        counts.product(size, first[-1], precision)
    elif operator in ("Gemm", "QGemm"):
        has_bias = len(inputs) > (2 if operator == "Gemm" else 6)
        counts.product(size, math.prod(first) // max(1, out[0]), precision, has_bias)
    elif operator in ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose"):
        weight = inputs[3 if operator == "QLinearConv" else 1]
        positions = math.prod(first) if operator == "ConvTranspose" else size
        counts.product(positions, math.prod(weight[1:]), precision)
        if operator != "ConvInteger" and len(inputs) > (8 if operator == "QLinearConv" else 2):
            counts.arithmetic(size, precision)  # This adds the bias.
    elif operator == "Einsum" and len(inputs) == 2 and b"." not in attributes.get("equation", b"."):
        terms = attributes["equation"].replace(b" ", b"").partition(b"->")[0].split(b",")
        extents = {
            letter: n for term, shape in zip(terms, inputs) for letter, n in zip(term, shape)
        }
        counts.product(1, math.prod(extents.values()), precision)
    elif operator in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"):
        counts.product(first[0] * first[1], math.prod(inputs[1]) + math.prod(inputs[2]), precision)
        counts.uncovered.add(f"{operator} (its gates)")
    elif operator == "Attention" and "num_heads" not in attributes and len(inputs) <= 4:
        heads = first[1] if len(first) == 4 else attributes["q_num_heads"]
        queries = first[0] * heads * first[-2]
        widths = math.prod(first) // queries, size // queries
        counts.attention(queries, inputs[1][-2], *widths, precision, masked=len(inputs) > 3)
    elif operator in ("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu"):
        counts.arithmetic(size, precision)
    elif operator in _FREE or (precision == "int8" and "Q" not in operator[:1]):
        pass
    elif operator in _ELEMENTWISE or operator == "Sum":
        counts.flops += size * (len(inputs) - 1 if operator == "Sum" else 1)
    elif operator in ("Softmax", "LogSoftmax"):
        counts.softmax(size, out[attributes.get("axis", -1)])
    elif operator == "LayerNormalization":
        counts.layer_norm(size, math.prod(out[attributes.get("axis", -1) :]), len(inputs) - 1)
    elif operator == "InstanceNormalization":
        counts.layer_norm(size, math.prod(out[2:]), 2)
    elif operator == "BatchNormalization":
        counts.flops += 2 * size
    elif operator == "ReduceSum":
        counts.flops += math.prod(first) - size
    elif operator in ("ReduceMean", "GlobalAveragePool"):
        counts.flops += math.prod(first)
    elif operator == "AveragePool" and "kernel_shape" in attributes:
        counts.flops += size * math.prod(attributes["kernel_shape"])
    else:
        return operator == "QuantizeLinear" or attributes.get("mode") == b"nearest"
    return True
