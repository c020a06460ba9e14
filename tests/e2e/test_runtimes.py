"""ONNX Runtime and OpenVINO, in real workers."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import percore
from support import graphs
from support.running import briefest

pytestmark = pytest.mark.usefixtures("forked_children")


def test_types_are_explicit_and_recorded():
    from openvino import Core

    result = briefest(graphs.linear(), backend="onnxruntime,openvino", dtype="fp32,int8,bf16,fp16")
    cases = {(case.backend, case.dtype): case for case in result.cases}
    assert cases["openvino", "fp32"].effective["precision"] == "fp32"
    assert cases["openvino", "fp32"].check.relative_error < 1e-5
    assert "Integer" in str(cases["onnxruntime", "int8"].effective) or "Quantize" in str(
        cases["onnxruntime", "int8"].effective
    )
    half = cases["onnxruntime", "fp16"]
    assert half.check.status == "passed"
    is_widened = any("computes in fp32" in warning for warning in half.warnings)
    assert half.effective["precision"] == ("fp32" if is_widened else "fp16")
    capabilities = Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for dtype in ("bf16", "fp16"):
        case = cases["openvino", dtype]
        if dtype.upper() in capabilities:
            assert (case.error, case.check.status) == (None, "passed")
            assert case.effective["precision"] == dtype
        else:
            assert case.throughput is None and f"has no {dtype}" in case.error


def test_recompile_times_cold_compiles_even_when_cached():
    model = graphs.linear()
    briefest(model)
    assert briefest(model).cases[0].artifact.compile_times_s == []
    artifact = briefest(model, recompile=2).cases[0].artifact
    assert len(artifact.compile_times_s) == 2 and not artifact.cached


@pytest.mark.skipif(bool(find_spec("timm")), reason="timm is installed")
def test_a_missing_extra_gets_its_install_command():
    with pytest.raises(percore.UsageError, match=r"pip install .*timm.*percore\[zoo\]"):
        briefest("timm:resnet18")


def test_a_quantised_file_is_labelled_with_the_type_that_really_runs():
    options = {"backend": "onnxruntime,openvino", "option": "onnxruntime.optimize=all,off"}
    files = [graphs.dense(f"{form}.onnx", form) for form in ("dynamic", "qdq")]
    cases = briefest(*files, **options, report="r.md").cases
    assert {case.dtype for case in cases} == {"int8"}
    # Only the optimiser turns Q/DQ nodes into integer kernels, and OpenVINO has no dynamic ones.
    ran = [case.effective["precision"] for case in cases]
    assert ran == ["int8", "int8", "fp32", "int8", "fp32", "int8"]
    assert "computes in fp32" in cases[2].warnings[0]
    page = Path("r.md").read_text()
    assert "GOP/s" in page and "FLOP" not in page


def test_openvino_keeps_dynamic_shapes_if_fixed_ones_break_a_branch_that_is_not_taken():
    def branch(operator, *inputs):
        node = helper.make_node(operator, inputs, [operator])
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, [None] * 3)
        return helper.make_graph([node], operator, [], [result])

    branches = {"then_branch": branch("Conv", "x", "long"), "else_branch": branch("Relu", "x")}
    inputs = {"x": ["batch", 1, "seq"], "use_filter": (TensorProto.BOOL, [])}
    weights = {"long": np.ones((1, 1, 256), np.float32)}
    branched = graphs.save("m.onnx", [("If", "use_filter", "y", branches)], inputs, weights)
    cases = briefest(branched, graphs.linear(), backend="openvino").cases
    assert [(case.error, case.check.status) for case in cases] == [(None, "passed")] * 2
    assert [case.effective["dynamic_shapes"] for case in cases] == [True, False]


def test_openvino_runs_a_model_that_hands_an_input_back():
    folder = Path(onnx.__file__).parent / "backend/test/data/simple/test_sequence_model1"
    [case] = briefest(folder / "model.onnx", backend="openvino").cases
    assert (case.error, case.check.status) == (None, "passed")


def test_an_operator_that_openvino_lacks_is_named_first():
    path = Path(onnx.__file__).parent / "backend/test/data/simple/test_gradient_of_add/model.onnx"
    [case] = briefest(path, backend="openvino").cases
    assert "OpenVINO cannot convert this model's" in case.error.partition("Gradient")[0]
