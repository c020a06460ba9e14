"""One torch model through every backend."""

import pytest

from support.running import TORCH_MODELS, brief


@pytest.mark.long
@pytest.mark.usefixtures("forked_children")
@pytest.mark.parametrize("children", ["forked", pytest.param("new", marks=pytest.mark.slow)])
def test_every_backend_runs_a_torch_model_checked_and_counted(children, monkeypatch):
    # Spares Inductor a trial build for each of the CPU's vector instruction sets.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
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
