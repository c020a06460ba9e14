"""The neuron backend keeps to AWS's rules. It is called directly, on the stand-in."""

import importlib
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from percore.artifacts.keys import artifact_key
from percore.cases import backends
from percore.reports.sections import devices as devices_report
from percore_workers.protocol import Fallback
from percore_workers.runtimes.base import Task
from percore_workers.runtimes.neuron import NeuronBackend
from support import results
from support.in_process import call_each_stream
from support.machines import recorded
from support.own_process import enter, in_own_process, load, prepared
from support.running import TORCH_LINEAR

ON_TRN2 = {"kind": "neuron", "target": "neuron trn2 with LNC", "lnc": 2}
CORE = {"NEURON_RT_VISIBLE_CORES": "0", "NEURON_LOGICAL_NC_CONFIG": "2"}


def called(task):
    runner = load(NeuronBackend(), task, **CORE)
    call_each_stream(runner, 1)
    return runner


def traced_linear(**how):
    trace = importlib.import_module("torch_neuronx").trace
    return trace(
        torch.nn.Linear(4, 4), (torch.rand(2, 4),), compiler_args=["--auto-cast=none"], **how
    )


def ready_made(module, **fields):
    """Save a module as a user would, and return the task that runs the file."""
    os.environ.update(CORE)
    torch.jit.save(torch.jit.trace(module, torch.rand(2, 4), strict=False), "m.pt")
    return prepared(NeuronBackend(), "m.pt", **ON_TRN2, **fields)


class Reshaped(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x.contiguous()).reshape(x.size(0) * 2, -1)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@in_own_process
def test_one_compile_serves_every_seed(machine, dtype):
    machine(lnc_ms=[1, 1])
    torch.jit.save(torch.jit.trace(torch.nn.Linear(16, 4), torch.rand(3, 16)), "source.pt")
    first, second = (
        prepared(NeuronBackend(), "source.pt", seed, dtype=dtype, **ON_TRN2) for seed in (0, 1)
    )
    enter(NeuronBackend(), first, **CORE)
    NeuronBackend().compile(first)
    outputs = [called(task).outputs(0)["output"] for task in (first, second)]
    assert not np.allclose(*outputs, atol=0.1)
    expected = NeuronBackend().model(replace(second, dtype="fp32")).call().detach()
    assert outputs[1] == pytest.approx(expected.numpy(), abs=0.03)


@in_own_process
def test_separate_weights_are_moved_to_the_core_once(machine):
    machine(lnc_ms=[1, 1])
    assert called(ready_made(traced_linear())).describe()["weights"] == "inlined"
    separate = traced_linear(inline_weights_to_neff=False)
    for module in (separate, torch.nn.Sequential(traced_linear(), separate)):
        task = ready_made(module)
        Path("weight copies.jsonl").unlink(missing_ok=True)
        runner = called(task)
        assert not Path("weight copies.jsonl").exists()
        assert runner.describe()["weights"] == "separate"


@in_own_process
def test_a_file_that_computes_partly_on_the_cpu_fails_unless_allowed(machine):
    machine(lnc_ms=[1, 1])
    partitioned = torch.nn.Sequential(traced_linear(), torch.nn.Softmax(1), traced_linear())
    with pytest.raises(Fallback, match=r"aten::softmax; .*neuron\.cpu_fallback=on"):
        called(ready_made(partitioned)).describe()
    allowed = called(ready_made(partitioned, options={"cpu_fallback": "on"})).describe()
    assert (allowed["cpu_operators"], allowed["providers"]) == (
        ["aten::softmax"],
        ["neuron", "cpu"],
    )
    chained = called(ready_made(Reshaped(traced_linear(), traced_linear()))).describe()
    assert (chained["cpu_operators"], chained["providers"]) == ([], ["neuron"])


@in_own_process
def test_the_native_product_reports_the_flags_and_precision_in_effect(machine):
    machine(product="native", call_ms=1)
    task = prepared(NeuronBackend(), TORCH_LINEAR, compiler_args="--auto-cast matmult", **ON_TRN2)
    described = called(task).describe()
    assert described["compiler_flags"] == recorded("compiles")[0]["flags"]
    assert (described["precision"], described["model_type"]) == ("bf16", "transformer")


@in_own_process
def test_inherited_settings_change_no_compile_or_are_named(machine):
    machine(product="native", call_ms=1)
    overridden = {
        "NEURON_COMPILER_OPT_LEVEL": "-O1",
        "TORCH_NEURONX_NEFF_DISABLE_CACHE": "1",
        "TORCH_NEURONX_DISABLE_FALLBACK_EXECUTION": "0",
        "NEURON_LAUNCH_BLOCKING": "1",
        "XLA_USE_BF16": "1",
        "TORCH_NEURONX_ENABLE_NKI_SDPA": "0",
    }
    os.environ.update(overridden, NEURON_RT_EXEC_TIMEOUT="5", NEURON_RT_VISIBLE_CORES="0-3")
    described = called(prepared(NeuronBackend(), TORCH_LINEAR, **ON_TRN2)).describe()
    assert recorded("compiles")[0]["flags"][0] == "-O2" and not set(overridden) & set(os.environ)
    assert described["inherited_variables"] == ["NEURON_RT_EXEC_TIMEOUT"]
    case = results.case(100, cores=["neuron:0"], effective=described)
    assert "NEURON_RT_EXEC_TIMEOUT" in str(devices_report.describe([case]))


def test_an_inherited_setting_of_the_compiler_is_in_the_cache_key(monkeypatch):
    task = Task("m", None, None, 1, "fp32", 1, options={"copies": "on"}, **ON_TRN2)
    part = SimpleNamespace(
        task=task,
        task_for=lambda place: task,
        spec=SimpleNamespace(backend=backends.find("neuron")),
        runtime=SimpleNamespace(versions={}),
        identity=SimpleNamespace(digest="m"),
        model=SimpleNamespace(shapes={}, model=None),
        exporter=None,
        shares_artifact=False,
    )
    plain = artifact_key(part, None)
    monkeypatch.setenv("NEURON_RT_LOG_LEVEL", "info")
    assert artifact_key(part, None) == plain
    monkeypatch.setenv("NEURON_FUSE_SOFTMAX", "1")
    assert artifact_key(part, None) != plain


class Returning(torch.nn.Module):
    def __init__(self, traced, arrange):
        super().__init__()
        self.traced, self.arrange = traced, arrange

    def forward(self, x):
        return self.arrange(self.traced(x))


@in_own_process
def test_a_ready_made_file_gives_its_outputs_in_order_for_a_reference(machine):
    machine(lnc_ms=[1, 1])
    for arrange, shapes in (
        (lambda y: y, [(2, 4)]),
        (lambda y: (y, y.t()), [(2, 4), (4, 2)]),
        (lambda y: {"turned": y.t(), "logits": y}, [(4, 2), (2, 4)]),
    ):
        runner = called(ready_made(Returning(traced_linear(), arrange)))
        assert [array.shape for array in runner.outputs(0).values()] == shapes
    assert list(runner.outputs(0)) == ["turned", "logits"]
    assert runner.describe()["rounding"] == "bf16"
