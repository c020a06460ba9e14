"""The built-in model."""

import numpy as np


def test_the_built_in_model_is_resnet50():
    import onnxruntime

    from percore_workers.sources import resnet50

    model = resnet50.build()
    running = {n for node in model.graph.node if "Batch" in node.op_type for n in node.input[3:]}
    trained = [tensor for tensor in model.graph.initializer if tensor.name not in running]
    assert sum(np.prod(tensor.dims) for tensor in trained) == 25_557_032
    session = onnxruntime.InferenceSession(model.SerializeToString())
    [logits] = session.run(None, {"input": np.ones((1, 3, 224, 224), np.float32)})
    assert 0.01 < logits.std() < 100
