"""The neuron backend, in real workers, on the stand-in."""

import fcntl
import shutil
from pathlib import Path

import pytest

import percore
from percore.artifacts.cache import Cache
from percore.reports.sections.verdict import verdict
from percore_workers.runtimes import neuron_flags
from support.device_clock import without_stalls
from support.machines import (
    NEURON_PUBLISHED_MS,
    NEURON_WORKLOAD,
    mutate_workers,
    recorded,
)
from support.running import TORCH_LINEAR, brief, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def run(model=TORCH_LINEAR, **settings):
    return brief(model, backend="neuron", layout=None, **settings)


def assert_published_totals(result):
    lnc_1, lnc_2 = result.cases
    assert (len(lnc_1.cores), lnc_1.throughput.mean) == (8, pytest.approx(212.5, rel=0.03))
    assert (len(lnc_2.cores), lnc_2.throughput.mean) == (4, pytest.approx(90.2, rel=0.03))
    assert verdict(result.cases, 0.02).startswith("LNC=1 8xneuron is best")


def assert_each_lnc_was_compiled():
    assert [compiled["flags"][-2:] for compiled in recorded("compiles")] == [
        ["--logical-nc-config", lnc] for lnc in "12"
    ]


def test_lnc_1_wins_with_the_published_totals(machine):
    machine(lnc_ms=NEURON_PUBLISHED_MS, record_jobs=True)
    settings = {"cores": "neuron", "layout": None, "duration": 0.6, "trials": 2, "solo": True}
    assert_published_totals(without_stalls(brief, NEURON_WORKLOAD, **settings, out="r.json"))
    shown = invoke("report", "r.json", "--verbose").stdout
    for words in ("trn2.3xlarge", "neuron:7", "solo p50"):
        assert words in shown
    assert "i-0secret" not in Path("r.json").read_text()


@pytest.mark.parametrize("wrong", ["(after - before) * 1.2", "(after - before) * 0.8"])
def test_a_counting_error_does_not_pass_for_a_stall(machine, monkeypatch, tmp_path, wrong):
    machine(lnc_ms=[5, 5], record_jobs=True)
    mutate_workers(monkeypatch, tmp_path, "timing/tally.py", "(after - before)", wrong)
    with pytest.raises(AssertionError, match="percore counted"):
        without_stalls(brief, NEURON_WORKLOAD, cores="neuron:0", lnc=1, layout=None, duration=0.5)


@pytest.mark.slow
def test_a_torch_model_gives_the_same_totals(machine):
    machine(lnc_ms=NEURON_PUBLISHED_MS, record_jobs=True)
    arguments = "--optlevel 3 --model-type transformer --auto-cast matmult"
    settings = {"duration": 1, "trials": 2, "solo": True, "compiler_args": arguments}
    result = without_stalls(run, **settings, out="r.json")
    assert_published_totals(result)
    assert_each_lnc_was_compiled()
    lnc_1, _ = result.cases
    assert (lnc_1.check.status, lnc_1.check.precision) == ("passed", "bf16")
    log = Path(lnc_1.artifact.logs[0])
    assert "Compiler status PASS" in log.read_text() and log.with_name("neuronx-cc").is_dir()
    shown = invoke("report", "r.json", "--verbose").stdout
    for words in (
        "trn2.3xlarge",
        "neuron:7",
        "solo p50",
        f"{arguments} --target trn2",
        "compiled size",
    ):
        assert words in shown
    assert "i-0secret" not in Path("r.json").read_text()


def test_traced_files_compare_as_one_model_and_each_fault_is_named(machine, tmp_path):
    machine(lnc_ms=[10, 20], fills_a_bank=True, record_jobs=True)
    with open("neuron core 2", "w") as elsewhere:
        fcntl.flock(elsewhere, fcntl.LOCK_EX)
        crowded, busy = run(cores="neuron:0,1", batch=3).cases
    assert "Device memory ran out" in crowded.error and "--lnc 2" in crowded.error
    assert "neuron:1 failed" in busy.error and "core is busy" in busy.error
    assert recorded("compiles")[0]["flags"][:2] == ["--auto-cast", "none"]
    assert_each_lnc_was_compiled()

    for entry in Cache().entries():
        if "LNC=" in entry.title:
            shutil.copy(entry.folder / "model.pt", f"m{entry.title.partition('LNC=')[2][0]}.pt")
    result = without_stalls(run, "m{lnc}.pt", cores="neuron:0")
    assert [(case.batch, case.check.status) for case in result.by_model()["m{lnc}.pt"]] == [
        (3, "skipped")
    ] * 2
    assert result.cases[1].relative.mean == pytest.approx(0.5, rel=0.03)
    assert "LNC mismatch" in run("m2.pt", cores="neuron:0", lnc=1).cases[0].error


@pytest.mark.slow
def test_the_native_product_is_waited_for(machine):
    machine(product="native", record_jobs=True)
    [case] = without_stalls(run, cores="neuron:0", lnc=2, option="neuron.copies=off").cases
    assert (case.effective["product"], case.check.status) == ("native", "passed")
    assert case.throughput.mean == pytest.approx(50, rel=0.03)


def test_what_cannot_work_is_refused_before_compiling(machine):
    machine(product="placeholder")
    with pytest.raises(percore.UsageError, match=r"(?s)placeholder.*AWS's own"):
        run()
    machine(devices=0)
    with pytest.raises(percore.UsageError, match="aws-neuronx-dkms"):
        run()
    machine()
    with pytest.raises(percore.UsageError, match="use percore's --lnc"):
        run(compiler_args="--lnc=2")
    assert "driver is missing" in neuron_flags.explain("Unable to determine Neuron Driver version")
