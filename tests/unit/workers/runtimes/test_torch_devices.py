"""The torch backends keep to each vendor's rules. They are called directly, on the stand-ins."""

import importlib
import os
from pathlib import Path

import pytest

from percore_workers.protocol import Fallback, Refusal
from percore_workers.runtimes.torch_compile import TorchCompile
from percore_workers.runtimes.torch_eager import Torch
from support.in_process import call_each_stream
from support.machines import recorded
from support.own_process import in_own_process, load, prepared
from support.running import TORCH_LINEAR


def called(backend, kind="npu", **fields):
    """Return a runner that has made one call on each stream."""
    task = prepared(backend, TORCH_LINEAR, kind=kind, **fields)
    runner = load(backend, task)
    call_each_stream(runner, task.streams)
    return runner


@in_own_process
def test_torchair_is_refused_more_streams_than_one(machine):
    machine(call_ms=1)
    for name in ("auto", "torchair", "npu"):
        with pytest.raises(Refusal, match="use --per-core"):
            called(TorchCompile(), streams=2, options={"backend": name})
    assert called(TorchCompile(), streams=2, options={"backend": "eager"}).describe()["graphs"]


@in_own_process
def test_a_310p_computes_fp32_in_fp16_and_has_no_bf16(machine):
    machine(chip="310P", call_ms=1)
    with pytest.raises(Refusal, match="--dtype fp16"):
        called(Torch(), dtype="bf16")
    described = called(Torch()).describe()
    assert described["precision"] == "fp16" and "hf32" not in described


@in_own_process
def test_a_910b_keeps_fp32_but_for_its_convolutions(machine):
    machine(call_ms=1)
    runners = [called(Torch(), dtype=dtype) for dtype in ("fp32", "bf16")]
    assert [runner.describe()["precision"] for runner in runners] == ["fp32", "bf16"]
    assert runners[0].describe()["hf32"] == "convolutions"


@in_own_process
def test_operators_are_compiled_in_a_worker_only_on_request(machine):
    machine(chip="310P", call_ms=1)
    runner = called(Torch())
    assert not Path("operator compiles.jsonl").exists()
    assert runner.describe()["jit_compile"] is False
    assert called(Torch(), options={"jit_compile": "on"}).describe()["jit_compile"] is True
    assert recorded("operator compiles")


@pytest.mark.parametrize("backend", [Torch, TorchCompile])
@in_own_process
def test_an_operator_that_runs_on_the_cpu_fails_the_case_unless_allowed(machine, backend):
    machine(call_ms=1, fallback_ops=["torchvision::nms"])
    # Each of these would hide the only sign that older releases give.
    os.environ.update(TORCH_NPU_DISABLED_WARNING="1", TORCH_NPU_WARNING_DISABLE="1")
    os.environ.update(RANK="3", TORCH_CPP_LOG_LEVEL="ERROR")
    with pytest.raises(Fallback, match=r"torchvision::nms.*cpu_fallback=on"):
        called(backend()).describe()
    described = called(backend(), options={"cpu_fallback": "on"}).describe()
    assert described["cpu_operators"] == ["torchvision::nms"]
    assert "torchvision::nms" in described["warnings"][0]


@in_own_process
def test_a_release_that_can_forbid_fallback_is_told_to(machine):
    machine(call_ms=1, fallback_ops=["aten::fmax.out"], can_forbid_fallback=True)
    with pytest.raises(RuntimeError) as failure:
        called(Torch())
    assert "--option torch.cpu_fallback=on" in Torch().explain(str(failure.value))
    os.environ["TORCH_NPU_FALLBACK_CPU_DISABLE"] = "1"
    assert called(Torch(), options={"cpu_fallback": "on"}).describe()["cpu_operators"]


@pytest.mark.parametrize("copies", ["on", "off"])
@in_own_process
def test_a_compiled_call_on_cuda_is_finished_on_its_own_stream(machine, copies):
    machine(torch_cuda=True, call_ms=1, record_waits=True)
    importlib.import_module("queued_torch").autoload()
    runner = called(TorchCompile(), "cuda", streams=2, options={"copies": copies})
    assert [wait for wait in recorded("waits") if wait["calls"]] == [
        {"stream": 1, "calls": 1},
        {"stream": 2, "calls": 1},
    ]
    runner.warmed()  # From here on a recompile is an error, and the check must not cause one.
    assert runner.outputs(1)["output"].shape == (1, 4)
    described = runner.describe()
    assert (described["graphs"], described["copies_timed"]) == (1, copies == "on")


@in_own_process
def test_cuda_graphs_are_refused_more_streams_than_one(machine):
    machine(torch_cuda=True, call_ms=1)
    importlib.import_module("queued_torch").autoload()
    for mode in ("reduce-overhead", "max-autotune"):
        with pytest.raises(Refusal, match="one thread only"):
            called(TorchCompile(), "cuda", streams=2, options={"mode": mode})
    called(TorchCompile(), "cuda", streams=2, options={"mode": "max-autotune-no-cudagraphs"})
    assert recorded("inductor") == [{"cuda_graphs": False}]
