"""ONNX files, run with no flags."""

from pathlib import Path

import onnx
import pytest
from onnx import TensorProto

import percore
from percore.artifacts.cache import Cache
from support import graphs
from support.running import briefest

pytestmark = pytest.mark.usefixtures("forked_children")


def test_the_built_in_resnet50_matches_torchvisions_figures():
    counts = percore.complexity("resnet50")
    assert (counts.params, round(counts.macs / 1e9, 3)) == (25_557_032, 4.089)


def test_a_guessed_batch_is_flagged_and_can_be_corrected():
    def counted(model, **settings):
        [case] = percore.run(model, layout="1x1", dry_run=True, **settings).cases
        return case.batch, case.unit, bool(case.caveats)

    gray = graphs.relu(shape=(480, 640))
    assert counted(gray) == (480, "rows/s", True)
    assert counted(gray, batch_axis="none") == (1, "items/s", False)
    assert counted(gray, batch_axis="x:1") == (640, "items/s", False)


def test_made_up_steering_inputs_are_named_and_can_be_set():
    def dry_run(**settings):
        return percore.run(graphs.steered(), layout="1x1", dry_run=True, **settings).cases[0]

    usual, told = dry_run(), dry_run(value=["k=5,1", "speed=1.5"])
    assert "made up k=1 and speed=1. " in usual.caveats[0] and "--value k=N" in usual.caveats[0]
    assert (told.caveats, told.complexity.macs) == ([], 5 * usual.complexity.macs)
    assert told.model_digest != usual.model_digest


@pytest.mark.parametrize("kind", ["STRING", "BOOL", "FLOAT16", "BFLOAT16", "UINT8"])
def test_every_type_of_input_runs(kind):
    declared = {"x": (getattr(TensorProto, kind), [None, 2])}
    [case] = briefest(graphs.save("m.onnx", [("Identity", "x", "y", {})], declared)).cases
    assert case.error is None


def test_a_file_that_lists_its_weights_among_its_inputs_runs():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    assert onnx.load(path).ir_version == 3
    [case] = briefest(path).cases
    assert (case.error, case.check.status, len(case.shapes)) == (None, "passed", 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not an ONNX model"), (b"<html>", "not an ONNX"), (b"version https://git-lfs", "LFS")],
)
def test_a_broken_file_is_refused_before_the_good_one_compiles(empty_cache, content, cause):
    Path("bad.onnx").write_bytes(content)
    with pytest.raises(percore.UsageError, match=cause):
        briefest(graphs.relu(), "bad.onnx", out="r.json")
    assert not [entry for entry in Cache().entries() if "compile_s" in entry.facts]
    assert not Path("r.json").exists()


def test_the_runtime_gets_its_threads_and_no_silent_fallback():
    import onnxruntime

    [case] = briefest(graphs.linear(), layout="1x2").cases
    assert (case.effective["threads"], case.effective["providers"]) == (2, ["CPUExecutionProvider"])
    if "AzureExecutionProvider" in onnxruntime.get_available_providers():  # It runs no MatMul.
        [case] = briefest("linear.onnx", option="onnxruntime.provider=AzureExecutionProvider").cases
        assert "cannot run every node" in case.error
