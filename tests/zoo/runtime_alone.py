"""Runs an ONNX file once on a runtime, with no percore: `python runtime_alone.py RUNTIME FILE`.

It exits with 0 if the runtime ran the file on any of the inputs that it tries.
"""

import itertools
import sys

import numpy as np
import onnx

# Sizes for the dynamic axes other than a batch, and values that the publishers give small inputs.
SIZES = (1, 48, 64, 320, 512, 16000)
VALUES = {"sr": 16000, "fmin": 50, "fmax": 2000, "Splits": [1, 2, 3]}


def feed(graph, size, batch_axes):
    weights = {tensor.name for tensor in graph.initializer}
    arrays = {}
    for declared in (tensor for tensor in graph.input if tensor.name not in weights):
        tensor = declared.type.tensor_type
        shape = []
        for axis, dim in enumerate(tensor.shape.dim):
            is_batch = "batch" in dim.dim_param or (batch_axes and axis == 0)
            is_batch = is_batch or (declared.name == "state" and axis == 1)
            shape.append(dim.dim_value if dim.dim_value > 0 else 1 if is_batch else size)
        if np.prod(shape) > 2**24:
            raise MemoryError
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        value = size if declared.name.endswith("lengths") else VALUES.get(declared.name, 1)
        arrays[declared.name] = np.full(shape, "monday" if dtype.kind == "O" else value, dtype)
    return arrays


def load(runtime, path):
    if runtime == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda arrays: session.run(None, arrays)
    import openvino

    compiled = openvino.compile_model(path, "CPU")
    names = {name for port in compiled.inputs for name in port.names}
    return lambda arrays: compiled({name: arrays[name] for name in names & set(arrays)})


def main(runtime, path):
    run, graph = load(runtime, path), onnx.load(path, load_external_data=False).graph
    for batch_axes, size in itertools.product((True, False), (*SIZES, 6)):
        try:
            run(feed(graph, size, batch_axes))
        except Exception as error:
            print(error, file=sys.stderr)
        else:
            return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
