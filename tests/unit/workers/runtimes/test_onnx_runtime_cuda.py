"""The onnxruntime backend on the stand-in for its CUDA provider."""

import importlib

import numpy as np
import onnxruntime
import pytest

from percore_workers.protocol import Fallback
from percore_workers.runtimes.onnx_runtime import OnnxRuntime
from support import graphs
from support.in_process import stand_ins_importable, task_for, worker_for
from support.machines import recorded


@pytest.fixture
def load(machine, monkeypatch):
    """Gives the function that loads a model in this process, on a machine with some settings."""

    def load(options, **settings):
        machine(gpu_ms=1, **settings)
        for name, replacement in importlib.import_module("cuda_provider").REPLACEMENTS.items():
            monkeypatch.setattr(onnxruntime, name, replacement)
        backend, feed = OnnxRuntime(), {"x": np.ones((1, 4), np.float32)}
        task = task_for(backend, graphs.relu(), feed, options, kind="cuda")
        return backend.load(task, worker_for(task))

    with stand_ins_importable():
        yield load


def test_a_call_without_copies_waits_for_no_other_stream(load):
    runner = load({"copies": "off"})
    call = runner.call(0)
    for _ in range(3):
        call()
    events = [entry["event"] for entry in recorded("gpu")]
    assert events == ["wait for the whole device", "run", "run", "run"]
    assert runner.describe()["copies_timed"] is False


def test_nodes_on_the_cpu_fail_the_case_unless_allowed(load):
    with pytest.raises(Fallback, match=r"onnxruntime\.cpu_fallback=on"):
        load({}, cpu_nodes=True)
    providers = load({"cpu_fallback": "on"}, cpu_nodes=True).describe()["providers"]
    assert providers == ["CPUExecutionProvider", "CUDAExecutionProvider"]


def test_a_provider_that_did_not_load_is_never_timed_as_the_gpu(load):
    with pytest.raises(Fallback, match="only the CPU would be timed"):
        load({"cpu_fallback": "on"}, no_cudnn=True)
