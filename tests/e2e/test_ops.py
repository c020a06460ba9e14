"""`percore ops`, with real workers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import percore
from support import graphs
from support.running import ROOT, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def test_every_generated_operator_agrees_with_numpy_on_two_runtimes():
    result = percore.ops(filter="fp32", max_cases=13, trials=2, duration=0.02, spin=False)
    assert result.kind == "ops" and len(result.by_model()) == 13
    for first, second in result.by_model().values():
        assert (first.check.status, second.check.status) == ("passed", "passed")
        assert first.effective["kernels"] and second.effective["kernels"]
        assert second.speedup.low <= second.speedup.mean <= second.speedup.high
        assert first.options["spin"] == "off"
        assert first.trials[0].workers[0].pid != first.trials[1].workers[0].pid


def backend_test(name, operator, expected):
    x = np.array([-1, 2], np.float32)
    Path(f"node/{name}/test_data_set_0").mkdir(parents=True)
    path = graphs.save(f"node/{name}/model.onnx", [(operator, "x", "y", {})], {"x": [2]})
    model = onnx.load(path)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    onnx.save(model, path)
    for side, array in (("input", x), ("output", np.array(expected, x.dtype))):
        tensor = numpy_helper.from_array(array).SerializeToString()
        Path(f"node/{name}/test_data_set_0/{side}_0.pb").write_bytes(tensor)


def test_a_folder_of_backend_tests_with_an_outside_runtime(plug_in):
    plug_in("reference", ROOT / "examples/reference_runtime.py", "Reference")
    backend_test("test_relu", "Relu", [0, 2])
    backend_test("test_abs_wrong", "Abs", [1, 3])
    backend_test("test_unknown", "NoSuchOperator", [0, 0])
    result = percore.ops("node", backend="onnxruntime,reference", trials=1, out="r.json")
    assert {
        model: [case.status for case in cases] for model, cases in result.by_model().items()
    } == {
        "node/test_abs_wrong": ["failed", "failed"],
        "node/test_relu": ["ok", "ok"],
        "node/test_unknown": ["skipped", "skipped"],
    }
    shown = invoke("report", "r.json").stdout
    for words in ("n/a", "NoSuchOperator", "DIFFER", "CPU Relu", "numpy", "median", "speed-up"):
        assert words in shown


def test_a_fallback_fails_the_row():
    import onnxruntime

    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("there is no second provider")
    flags = ["--backend=onnxruntime", "--option=onnxruntime.provider=AzureExecutionProvider"]
    assert "cannot run every node" in invoke("ops", "--max-cases=1", *flags, status=1).stdout
