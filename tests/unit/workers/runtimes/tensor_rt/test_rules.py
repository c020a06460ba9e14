"""The tensorrt backend keeps to NVIDIA's rules. It is called directly, on the stand-ins."""

import ctypes
import pickle
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from percore_workers.protocol import Refusal
from percore_workers.runtimes.tensor_rt import TensorRt
from support import graphs
from support.in_process import call_each_stream, stand_ins_importable, task_for, worker_for
from support.machines import recorded

FEED = {"x": np.ones((1, 3, 4, 5), np.float32)}
WEIGHTS = np.ones((20, 3, 1, 1), np.float32)
ELEVEN = "11.4.0.106"


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", ctypes.CDLL)  # The stand-in for CUDA replaces it.
    modules = [
        f"percore_workers.runtimes.tensor_rt.{name}" for name in ("engine_builder", "runner")
    ]
    with stand_ins_importable(*modules):
        yield


def build(model, stored="fp32", **fields):
    backend = TensorRt()
    task = task_for(
        backend, model, FEED, **{"kind": "cuda", "details": {"dtype": stored}, **fields}
    )
    backend.validate(task)
    backend.compile(task)
    return task


@contextmanager
def running(task):
    runner = TensorRt().load(task, worker_for(task))
    call_each_stream(runner, task.streams)
    yield runner
    for stream in range(task.streams):
        runner.release(stream)
    runner.close()


@pytest.mark.parametrize(
    ("version", "dynamic", "engines"),
    [("8.6.1", True, 3), ("8.6.1", False, 1), ("10.3.0", True, 1)],
)
def test_streams_share_an_engine_only_where_they_may_share_its_profile(
    machine, version, dynamic, engines
):
    machine(version=version, gpu_ms=1)
    task = build(graphs.conv(), streams=3)
    plan = Path("artifact/model.engine")
    plan.write_bytes(pickle.dumps({**pickle.loads(plan.read_bytes()), "dynamic_batch": dynamic}))
    with running(task) as runner:
        assert runner.outputs(2)["y"].shape == (1, 20, 4, 5)
    assert len(recorded("engines")) == engines


@pytest.mark.parametrize(
    ("first_layers", "on_dla", "format"),
    [
        ([("Conv", "x w", "y", {})], True, "DLA_HWC4"),
        ([("Conv", "x w", "y", {})], False, "CHW16"),
        ([("Mul", "x x", "scaled", {}), ("Conv", "scaled w", "y", {})], True, "CHW16"),
        ([("Conv", "x w", "c", {}), ("Concat", "c x", "y", {"axis": 1})], True, "CHW16"),
    ],
)
def test_an_image_format_is_asked_for_only_where_a_dla_convolution_reads_it(
    machine, first_layers, on_dla, format
):
    machine(dlas=1, convolutions_fit_dla=on_dla)
    model = graphs.save("m.onnx", first_layers, {"x": [1, 3, 4, 5]}, {"w": WEIGHTS})
    options = {"io": "native", "gpu_fallback": "off" if on_dla else "on"}
    with running(build(model, kind="dla", dtype="fp16", options=options)) as runner:
        assert runner.describe()["layers"]["dla"]["reformat"] == 0
    assert recorded("builds")[0]["formats"][0] == format


@pytest.mark.parametrize(
    ("asked", "settings", "described", "spins"),
    [
        ("spin", {}, "spin", True),
        ("sleep", {}, "sleep", False),
        ("spin", {"refuses_context_flags": True}, "auto", False),
    ],
)
def test_a_wait_is_what_it_is_called_on_a_board_whose_default_is_to_sleep(
    machine, asked, settings, described, spins
):
    machine(gpu_ms=1, sleeps_by_default=True, **settings)
    with running(build(graphs.conv(), streams=2, options={"wait": asked})) as runner:
        assert {wait["spins"] for wait in recorded("waits")} == {spins}
        assert runner.describe()["wait"] == described


def quantised(zero_point):
    nodes = [
        ("QuantizeLinear", "x scale zero", "q", {}),
        ("DequantizeLinear", "q scale zero", "y", {}),
    ]
    weights = {"scale": np.array(0.1, np.float32), "zero": np.array(zero_point)}
    return graphs.save("qdq.onnx", nodes, {"x": [1, 3, 4, 5]}, weights)


def test_an_asymmetric_model_is_parsed_for_a_dla(machine):
    machine(version=ELEVEN, dlas=1)
    task = build(quantised(np.uint8(128)), stored="int8", dtype="int8", kind="dla")
    with running(task) as runner:
        assert "may compute a Q/DQ model in fp16" in runner.describe()["warnings"][0]
    build(graphs.conv(dtype=np.float16), stored="fp16", dtype="fp16", kind="dla")
    assert [len(parse["flags"]) for parse in recorded("parses")] == [2, 1]


@pytest.mark.parametrize(
    ("kind", "stored", "asked"),
    [
        ("cuda", "fp32", "fp16"),
        ("cuda", "fp32", "bf16"),
        ("cuda", "fp32", "int8"),
        ("cuda", "fp16", "fp32"),
        ("dla", "fp32", "fp16"),
        ("dla", "fp16", "int8"),
    ],
)
def test_version_11_builds_no_engine_for_a_type_that_the_file_lacks(machine, kind, stored, asked):
    machine(version=ELEVEN, dlas=1)
    model = graphs.conv(dtype=np.float16 if stored == "fp16" else np.float32)
    with pytest.raises(Refusal, match="takes its precision from the ONNX file"):
        build(model, stored, dtype=asked, kind=kind)
    assert not Path("artifact/model.engine").exists()


@pytest.mark.parametrize("kind", ["cuda", "dla"])
def test_version_11_does_not_call_float32_inputs_native(machine, kind):
    machine(version=ELEVEN, dlas=1)
    nodes = [("Cast", "x", "half", {"to": TensorProto.FLOAT16}), ("Conv", "half w", "y", {})]
    model = graphs.save("m.onnx", nodes, {"x": [1, 3, 4, 5]}, {"w": WEIGHTS.astype(np.float16)})
    with pytest.raises(Refusal, match="'x' is float32"):
        build(model, "fp16", dtype="fp16", kind=kind, options={"io": "native"})


def test_native_float16_outputs_of_a_quantised_model_are_checked(machine):
    machine(version=ELEVEN, gpu_ms=1)
    nodes = [
        ("Cast", "x", "wide", {"to": TensorProto.FLOAT}),
        ("QuantizeLinear", "wide scale zero", "q", {}),
        ("DequantizeLinear", "q scale zero", "rounded", {}),
        ("Cast", "rounded", "y", {"to": TensorProto.FLOAT16}),
    ]
    weights = {"scale": np.array(0.1, np.float32), "zero": np.array(0, np.int8)}
    model = graphs.save("m.onnx", nodes, {"x": (TensorProto.FLOAT16, [1, 3, 4, 5])}, weights)
    with running(build(model, "int8", dtype="int8", options={"io": "native"})) as runner:
        assert runner.outputs(0)["y"] == pytest.approx(FEED["x"])


def test_native_int8_outputs_go_unchecked(machine):
    machine(version="10.3.0", gpu_ms=1)
    np.savez("real.npz", **FEED)
    fields = {"details": {"dtype": "fp32", "batch_axes": [("x", 0)]}, "real_inputs": "real.npz"}
    with running(build(graphs.conv(), dtype="int8", options={"io": "native"}, **fields)) as runner:
        assert "engine's own scales" in runner.outputs(0)


def test_a_float64_model_is_not_said_to_run_in_float64(machine):
    machine(version=ELEVEN, gpu_ms=1)
    with running(build(graphs.conv(), "fp64", dtype="fp64")) as runner:
        assert runner.describe()["precision"] == "fp32"


def test_a_served_request_allocates_no_page_locked_memory(machine, monkeypatch):
    machine(gpu_ms=1)
    with running(build(graphs.conv())) as runner:
        monkeypatch.setattr("pycuda.driver.pagelocked_empty", None)
        once = runner.outputs_on(0, FEED)["y"]
        twice = runner.outputs_on(0, {"x": 2 * FEED["x"]})["y"]
    assert once.any()
    np.testing.assert_allclose(twice, 2 * once)
