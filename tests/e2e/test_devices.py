"""Runs on accelerators that are stand-ins, or absent."""

import fcntl
import os

import pytest

import percore
from support import graphs
from support.machines import STAND_INS, recorded
from support.running import brief, call


def test_accelerators_get_one_long_window_and_are_locked(machine, tmp_path):
    machine(devices=2)
    result = percore.run(call("sleeps"), cores=["cuda:1", "cpu"], layout="1x1", dry_run=True)
    assert [case.timing for case in result.cases] == ["sustained", "sliced"]

    class Prober(percore.Progress):
        def note(self, line):
            with open(tmp_path / "locks/GPU-1abc.lock") as lock, pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            seen.append(line)

    seen = []
    percore.run(call("sleeps"), cores="cuda:1", quick=True, duration=0.1, progress=Prober())
    assert seen


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"models": call("noop"), "lnc": "1,2"}, "aws-neuronx-tools"),
        ({"backend": "tensorrt", "cores": "dla:0,dla:1"}, "python3-libnvinfer"),
        ({"cores": "cuda:0"}, "(?s)NVIDIA's driver.*onnxruntime-gpu"),
        ({"models": call("noop"), "cores": "npu"}, "CANN"),
        ({"backend": "openvino", "cores": "cuda"}, "use --backend onnxruntime"),
        ({"cores": "cpu,cuda"}, "repeat --cores"),
    ],
)
def test_absent_hardware_is_refused_with_what_to_install(monkeypatch, settings, advice):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(percore.UsageError, match=advice):
        percore.run(**{"models": graphs.relu(), **settings})


def test_a_run_uses_the_gpu_that_was_asked_for_and_says_what_it_timed(machine, monkeypatch):
    machine(devices=2)
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS / "gpu_build"), prepend=os.pathsep)
    [case] = brief(graphs.relu(), backend="onnxruntime", cores="cuda:1", layout=None).cases
    assert (case.check.status, case.check.precision) == ("passed", "tf32")
    assert case.effective["providers"] == ["CUDAExecutionProvider"]
    assert case.effective["copies_timed"] and case.throughput.mean < 55
    assert {(run["event"], run["gpu"]) for run in recorded("gpu")} == {
        ("run with copies", "GPU-1abc")
    }
