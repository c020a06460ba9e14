"""One model through every runtime, in real workers."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import percore
from percore_workers.runtimes.open_vino import OpenVino
from support import graphs
from support.in_process import task_for, worker_for
from support.running import ROOT, TORCH_MODELS, brief


@pytest.mark.long
def test_every_backend_runs_a_torch_model_checked_and_counted(monkeypatch):
    # Spares Inductor a trial build for each of the CPU's vector instruction sets.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
    # For one small kernel, precompiling torch's headers costs more than it saves.
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    backends = "torch,torch-compile,onnxruntime,openvino"
    result = brief(f"torch:{TORCH_MODELS}:net", backend=backends, layout="1x2", batch=6)
    assert [case.error for case in result.cases] == [None] * 4
    for case in result.cases:
        assert (case.check.status, case.check.left_out) == ("passed", [])
        assert (case.effective["threads"], case.effective["precision"]) == (2, "fp32")
        assert case.effective["providers"]
        assert case.complexity.macs == 6 * (16 * 32 + 32 * 4)
        assert case.complexity.flops_per_s == pytest.approx(
            case.complexity.flops * case.throughput.mean / 6
        )
        assert set(case.start_s) == {"import", "load", "first_call"}
    eager, compiled, onnx, _ = result.cases
    assert eager.artifact.compile_s is None and "compile" not in eager.memory["host"]
    assert (compiled.effective["graphs"], compiled.effective["graphs_not_in_cache"]) == (1, 0)
    assert compiled.memory["host"]["compile"].peak_minus_begin > 0
    assert onnx.artifact.export_s > 0 and not onnx.artifact.cached


@pytest.mark.slow
def test_a_recompile_while_timing_and_a_failed_export_are_failed_rows():
    eager = {"option": "torch-compile.backend=eager", "duration": 1}
    [case] = brief(f"torch:{TORCH_MODELS}:fickle", backend="torch-compile", **eager).cases
    assert "measuring" in case.error and "recompile" in case.error.lower()
    good, bad = brief(f"torch:{TORCH_MODELS}:unexportable", backend="torch,onnxruntime").cases
    assert good.status == "ok" and "failed while exporting" in bad.error


def test_a_live_module_runs_in_each_type_and_is_left_alone():
    class FromANotebook(torch.nn.Linear):
        def forward(self, x, scale):
            return super().forward(x) * scale

    module = FromANotebook(64, 64)
    result = brief(module, args=torch.rand(2, 64), kwargs={"scale": 3}, dtype="bf16,int8")
    narrow, refused = result.cases
    assert (narrow.model, narrow.batch, narrow.check.status) == ("FromANotebook", 2, "passed")
    assert narrow.check.precision == "bf16" and narrow.check.relative_error > 1e-4
    assert refused.status == "failed" and "--dtype int8" in refused.error
    assert module.training and module.weight.dtype == torch.float32


def test_types_are_explicit_and_recorded():
    from openvino import Core

    result = brief(graphs.linear(), backend="onnxruntime,openvino", dtype="fp32,int8,bf16,fp16")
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
    brief(model)
    assert brief(model).cases[0].artifact.compile_times_s == []
    artifact = brief(model, recompile=2).cases[0].artifact
    assert len(artifact.compile_times_s) == 2 and not artifact.cached


@pytest.mark.skipif(bool(find_spec("timm")), reason="timm is installed")
def test_a_missing_extra_gets_its_install_command():
    with pytest.raises(percore.UsageError, match=r"pip install .*timm.*percore\[zoo\]"):
        brief("timm:resnet18")


def test_an_empty_artifact_has_no_size(plug_in):
    import transformers

    plug_in("empty", ROOT / "tests/support/empty_compiler.py", "EmptyCompiler")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertConfig(vocab_size=50, intermediate_size=8, **sizes).save_pretrained("bert")
    [case] = brief("hf:bert", backend="empty", random_weights=True).cases
    assert (case.status, case.artifact.bytes) == ("ok", None)


def test_a_quantised_file_is_labelled_with_the_type_that_really_runs():
    options = {"backend": "onnxruntime,openvino", "option": "onnxruntime.optimize=all,off"}
    files = [graphs.dense(f"{form}.onnx", form) for form in ("dynamic", "qdq")]
    cases = brief(*files, **options, duration=0.02, report="r.md").cases
    assert {case.dtype for case in cases} == {"int8"}
    # Only the optimiser turns Q/DQ nodes into integer kernels, and OpenVINO has no dynamic ones.
    ran = [case.effective["precision"] for case in cases]
    assert ran == ["int8", "int8", "fp32", "int8", "fp32", "int8"]
    assert "computes in fp32" in cases[2].warnings[0]
    page = Path("r.md").read_text()
    assert "GOP/s" in page and "FLOP" not in page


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


def test_openvino_keeps_dynamic_shapes_if_fixed_ones_break_a_branch_that_is_not_taken():
    def branch(operator, *inputs):
        node = helper.make_node(operator, inputs, [operator])
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, [None] * 3)
        return helper.make_graph([node], operator, [], [result])

    branches = {"then_branch": branch("Conv", "x", "long"), "else_branch": branch("Relu", "x")}
    inputs = {"x": ["batch", 1, "seq"], "use_filter": (TensorProto.BOOL, [])}
    weights = {"long": np.ones((1, 1, 256), np.float32)}
    branched = graphs.save("m.onnx", [("If", "use_filter", "y", branches)], inputs, weights)
    cases = brief(branched, graphs.linear(), backend="openvino", duration=0.02).cases
    assert [(case.error, case.check.status) for case in cases] == [(None, "passed")] * 2
    assert [case.effective["dynamic_shapes"] for case in cases] == [True, False]


def test_openvino_runs_a_model_that_hands_an_input_back():
    folder = Path(onnx.__file__).parent / "backend/test/data/simple/test_sequence_model1"
    [case] = brief(folder / "model.onnx", backend="openvino", duration=0.02).cases
    assert (case.error, case.check.status) == (None, "passed")


def test_an_operator_that_openvino_lacks_is_named_first():
    path = Path(onnx.__file__).parent / "backend/test/data/simple/test_gradient_of_add/model.onnx"
    [case] = brief(path, backend="openvino").cases
    assert "OpenVINO cannot convert this model's" in case.error.partition("Gradient")[0]
