"""Small ONNX models."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, inputs, weights=None, **saving):
    """`inputs` maps names to a shape, or to a type and a shape. The output is `y`."""
    declared = [
        helper.make_tensor_value_info(
            name, *(of if isinstance(of, tuple) else (TensorProto.FLOAT, of))
        )
        for name, of in inputs.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), [out], **more) for op, ins, out, more in nodes],
        "test",
        declared,
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save_model(model, str(path), **saving)
    return str(path)


def relu(path="relu.onnx", shape=("batch", 4)):
    return save(path, [("Relu", "x", "y", {})], {"x": list(shape)})


def linear(path="linear.onnx", scale=1, **saving):
    weights = {"w": np.full((64, 64), scale, np.float32)}
    return save(path, [("MatMul", "x w", "y", {})], {"x": ["batch", 64]}, weights, **saving)


def embedding(path="embedding.onnx", rows=30):
    nodes = [
        ("Gather", "table input_ids", "words", {}),
        ("Cast", "attention_mask", "mask", {"to": TensorProto.FLOAT}),
        ("Einsum", "words mask", "y", {"equation": "bsd,bs->bd"}),
    ]
    ids = (TensorProto.INT64, ["batch_size", "sequence_length"])
    table = {"table": np.ones((rows, 8), np.float32)}
    return save(path, nodes, {"input_ids": ids, "attention_mask": ids}, table)


def conv(path="conv.onnx", dtype=np.float32):
    """Neither its 3 channels, nor its 20, nor its 5 columns fill a DLA's vectors or rows."""
    weights = {"w": np.random.default_rng(0).random((20, 3, 1, 1)).astype(dtype)}
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return save(path, [("Conv", "x w", "y", {})], {"x": (kind, ["batch", 3, 4, 5])}, weights)


def dense(path="dense.onnx", quantised=None):
    """A product with seeded weights: in fp32, or quantised as `dynamic`, `qdq` or `operators`."""
    weights = {"w": np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)}
    save(path, [("MatMul", "x w", "y", {})], {"x": ["batch", 64]}, weights)
    if quantised:
        from onnxruntime import quantization

        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        if quantised == "dynamic":
            quantization.quantize_dynamic(model, path, per_channel=True, reduce_range=True)
        else:
            feeds = iter([{"x": np.random.default_rng(1).random((64, 64), np.float32)}])
            reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
            form = quantization.QuantFormat["QDQ" if quantised == "qdq" else "QOperator"]
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                model, path, reader, form, activation_type=unsigned, reduce_range=True
            )
    return path


def steered():
    """Its work grows with `k`."""
    nodes = [
        ("Tile", "x k", "tiled", {}),
        ("MatMul", "tiled w", "product", {}),
        ("Div", "product speed", "y", {}),
    ]
    inputs = {"x": ["batch", 64], "k": (TensorProto.INT64, [2]), "speed": [1]}
    return save("m.onnx", nodes, inputs, {"w": np.ones((64, 2), np.float32)})


def language_model(is_causal):
    nodes = [("Gather", "table input_ids", "words", {}), ("MatMul", "mixed head", "y", {})]
    if is_causal:
        nodes.insert(1, ("CumSum", "words axis", "mixed", {}))
    else:
        nodes.insert(1, ("CumSum", "words axis", "mixed", {"reverse": 1}))
    table = np.random.default_rng(0).random((50, 4), np.float32)
    weights = {"table": table, "head": table.T.copy(), "axis": np.array(1)}
    return save("lm.onnx", nodes, {"input_ids": (7, ["batch", "length"])}, weights)


def repository(*names):
    """Make the folder that `hf:org/name` stands for, with a small model under each name."""
    for name in names:
        Path("org/name", name).parent.mkdir(parents=True, exist_ok=True)
        relu(f"org/name/{name}")
