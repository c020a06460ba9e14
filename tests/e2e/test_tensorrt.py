"""The tensorrt backend, in real workers, on the stand-ins."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import percore
from percore.artifacts.cache import Cache
from support import graphs, machines
from support.device_clock import without_stalls
from support.machines import recorded
from support.running import brief, cli, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def measure(model=None, **settings):
    settings = {"backend": "tensorrt", "layout": None, "cores": "dla:0", **settings}
    return brief(model or graphs.conv(), **settings)


def run(model=None, **settings):
    return measure(model, **settings).cases


def run_on_two_dlas():
    [case] = without_stalls(measure, cores="dla:0,dla:1", duration=1, solo=True).cases
    return case


def test_two_dlas_give_twice_one(machine):
    machine(dlas=2, dla_ms=17, record_jobs=True)
    case = run_on_two_dlas()
    assert case.throughput.mean / case.solo_throughput.mean == pytest.approx(2, rel=0.01)
    assert case.placement == "confirmed"


def test_two_dlas_give_twice_one_when_one_is_suspended_before_the_others_call_ends(machine):
    """At 0.8 s a call, the worker that finishes first rests for longer than its DLA stays on."""
    machine(dlas=2, dla_ms=800, enqueue_blocks=True, record_jobs=True)
    case = run_on_two_dlas()
    assert case.throughput.mean / case.solo_throughput.mean == pytest.approx(2, rel=0.05)
    assert (case.placement, case.findings) == ("confirmed", [])
    for window in case.trials[0].windows:
        assert window.powered == {f"dla:{n}": window.solo in (None, n) for n in (0, 1)}


def test_they_do_not_if_the_runtimes_core_is_left_unset(machine, monkeypatch, tmp_path):
    machine(dlas=2, dla_ms=17, record_jobs=True)
    machines.without_the_dla_core_line(monkeypatch, tmp_path)
    case = run_on_two_dlas()
    assert case.throughput.mean / case.solo_throughput.mean == pytest.approx(1, rel=0.01)
    assert case.placement == "contradicted"


@pytest.mark.parametrize("version", ["8.6.1", "10.3.0", "11.4.0.106"])
def test_each_version_gives_right_outputs_through_padded_formats(machine, version):
    machine(dlas=2, dlas_in_sysfs=0, dla_ms=10, version=version, record_jobs=True)
    model = graphs.conv(dtype=np.float16 if version.startswith("11") else np.float32)
    both = "tensorrt.io=model,native"
    plain, native = without_stalls(measure, model, batch=2, streams=2, option=both).cases
    assert (plain.check.status, native.check.status) == ("passed", "passed")
    assert plain.effective["layers"] == {"dla": {"dla": 1, "reformat": 2, "gpu": 0}}
    assert native.effective["layers"]["dla"]["reformat"] == 0
    assert (plain.dtype, plain.placement) == ("fp16", "unverified")
    assert [build["timings"] for build in recorded("builds")] == [0, 1]
    assert "[V]" in Path(plain.artifact.logs[0]).read_text()
    assert plain.throughput.mean == pytest.approx(2 * 100, rel=0.01)
    assert plain.memory["device"]["steady"].peak > 0


def test_dlas_and_the_gpu_together_have_subtotals_and_an_engine_each(machine):
    machine(dlas=2, dla_ms=20, gpu_ms=10, copy_ms=1)
    [case] = run(cores="dla,cuda:0", option="tensorrt.wait=sleep", out="r.json")
    assert (case.layout, set(case.subtotals)) == ("2xdla+1xcuda", {"dla", "cuda"})
    assert sum(subtotal.mean for subtotal in case.subtotals.values()) == pytest.approx(
        case.throughput.mean
    )
    assert [build["dla"] for build in recorded("builds")] == [True, False]
    # The three share one copy engine, so a copy may also wait its turn.
    assert case.call_parts_ms["device"] >= 10 and round(case.call_parts_ms["copies"], 6) >= 2
    assert "DLA layers" in invoke("report", "r.json", "--verbose").stdout


def test_int8_is_calibrated_or_labelled(machine):
    machine(dlas=1, dla_ms=10)
    [made_up] = run(dtype="int8")
    assert made_up.check.status == "skipped" and "timing only" in made_up.warnings[0]
    np.savez("real.npz", x=np.random.default_rng(0).random((9, 3, 4, 5)))
    [calibrated] = run(dtype="int8", inputs="real.npz", batch=2)
    assert calibrated.check.status == "passed" and not calibrated.effective["timing_only"]
    assert recorded("builds")[-1]["calibration_batches"] == 5


def test_a_plan_runs_as_it_is_with_nvtx_ranges_and_items_are_counted(machine):
    machine(dlas=1, dla_ms=10)
    run(batch=2)
    [built] = [entry for entry in Cache().entries() if "tensorrt" in entry.title]
    shutil.copy(built.folder / "model.engine", "m.engine")
    [case] = run("m.engine", nvtx=True)
    assert case.throughput.mean == pytest.approx(2 * case.trials[0].workers[0].calls / 0.2)
    assert {"path": ["window dla:0", "call dla:0"]} in recorded("ranges")
    assert "built for a DLA" in run("m.engine", cores="cuda")[0].error
    Path("m.engine").write_text("from another version")
    with pytest.raises(percore.UsageError, match=r"built by TensorRT 10\.3"):
        run("m.engine")


@pytest.mark.parametrize(
    ("faults", "settings", "cause"),
    [
        ({"all_gpu": True}, {}, "no DLA layer"),
        ({"gpu_layers": 1}, {"option": "tensorrt.gpu_fallback=off"}, "not supported on DLA"),
        ({"refuses_calls": True}, {}, "could not queue a call"),
        ({"version": "11.4.0.106"}, {}, "modelopt"),
    ],
)
def test_a_fault_is_a_failed_row(machine, faults, settings, cause):
    machine(dlas=1, **faults)
    [case] = run(**settings)
    assert case.throughput is None and cause in case.error


def test_a_plan_that_hides_its_layers_is_caught_on_the_wrong_device(machine):
    machine(dlas=1, dla_ms=10, names_only=True, all_gpu=True)
    assert "no DLA was powered" in run()[0].error


def test_a_container_without_its_dlas_and_a_type_that_a_dla_lacks_are_refused(machine):
    machine(dlas=0, dlas_in_sysfs=2)
    with pytest.raises(percore.UsageError, match="has 2 DLAs, and TensorRT counts none"):
        run()
    machine(dlas=2)
    with pytest.raises(percore.UsageError, match="fp16 or int8"):
        run(dtype="fp32")


@pytest.mark.slow
def test_check_hardware_says_what_it_tried_and_what_it_skipped(machine):
    machine(dlas=2, dla_ms=30, gpu_ms=30, product="placeholder")
    flags = ["--backend=tensorrt,neuron", "--out=h.json"]
    shown = cli("check-hardware", *flags, status=1).stdout
    attempts = json.loads(Path("h.json").read_text())["attempts"]
    tried = {
        attempt["cores"]: attempt["checks"]
        for attempt in attempts
        if attempt["backend"] == "tensorrt"
    }
    assert set(tried) == {"1xcuda", "2xdla"}
    for name in ("pinning", "outputs", "synchronisation", "bare loop", "trtexec"):
        assert tried["2xdla"][name]["status"] == "passed"
    [dlas] = [attempt["capture"] for attempt in attempts if attempt["cores"] == "2xdla"]
    assert "trtexec" in [tool["command"][0] for tool in dlas["tools"]]
    assert "Skipped" in shown and "placeholder" in shown and "no backend could use it" in shown
