"""torch on CUDA and Ascend, in real workers, on the stand-ins. Each call takes 20 ms."""

import pytest

from support.machines import recorded
from support.running import TORCH_LINEAR, brief


@pytest.mark.long
def test_only_finished_work_counts_on_a_gpu_that_two_workers_share(machine):
    machine(torch_cuda=True, devices=2)
    [case] = brief(
        TORCH_LINEAR, cores="cuda:1", layout=None, per_core=2, streams=2, duration=0.6
    ).cases
    assert (case.backend, case.check.status, case.check.precision) == ("torch", "passed", "tf32")
    assert case.throughput.mean < 55
    assert recorded("devices") == [{"visible": "GPU-1abc"}] * 2
    assert case.call_parts_ms["device"] == pytest.approx(20)
    assert case.memory["device"]["steady"].peak == 2 * 2**20


@pytest.mark.slow
def test_an_npu_compiles_with_torchair(machine):
    machine(devices=2)
    option = "torch-compile.copies=off"
    [case] = brief(
        TORCH_LINEAR, backend="torch-compile", cores="npu:1", layout=None, option=option
    ).cases
    assert case.check.status == "passed" and case.throughput.mean < 55
    assert recorded("torchair") and recorded("devices")[-1] == {"visible": "1"}
