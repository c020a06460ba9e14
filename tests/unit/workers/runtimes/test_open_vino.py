"""The openvino backend, called directly."""

import numpy as np

from percore_workers.runtimes.open_vino import OpenVino
from support import graphs
from support.in_process import task_for, worker_for


def test_openvino_does_not_call_int8_weights_in_a_float_product_int8():
    nodes = [("DequantizeLinear", "q scale", "w", {}), ("MatMul", "x w", "y", {})]
    weights = {
        "q": np.random.default_rng(0).integers(-127, 128, (256, 256), np.int8),
        "scale": np.array(0.1, np.float32),
    }
    model, backend = graphs.save("m.onnx", nodes, {"x": [1, 256]}, weights), OpenVino()
    feed = {"x": np.ones((1, 256), np.float32)}
    task = task_for(backend, model, feed, dtype="int8", details={"dtype": "int8"})
    backend.compile(task)
    assert backend.load(task, worker_for(task)).describe()["precision"] == "fp32"
