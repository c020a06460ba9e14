"""Faults that are planted in the accelerators' stand-ins are named."""

import sys
from pathlib import Path

import pytest

import percore
from percore.commands.diagnose import report as diagnosis_report
from support import device_faults, graphs
from support.machines import STAND_INS
from support.running import brief, call, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.mark.parametrize("code", ["same_core", "gpu_fallback", "copy_bound", "time_sliced"])
def test_a_device_fault_is_named_first(code, monkeypatch, tmp_path):
    [name] = [name for name, fault in device_faults.FAULTS.items() if fault[0] == code]
    result = device_faults.plant(name, monkeypatch, tmp_path)(duration=0.6)
    asked = result.cases[0]
    assert asked.findings[0].code == code
    if code == "same_core":
        assert "Both workers ran on dla:0: dla:1 stayed suspended" in diagnosis_report.answer(asked)
        assert asked.items_per_joule == pytest.approx(asked.throughput.mean / 20)
    if code == "gpu_fallback":
        states = {case.experiment: case.status for case in result.cases}
        assert (states["without fallback"], states["as threads in one context"]) == (
            "skipped",
            "ok",
        )


def test_every_run_hears_from_nvml_and_nvpmodel(machine, monkeypatch):
    hot = {"mhz": 900, "max_mhz": 1400, "celsius": 88, "reasons": 0x44, "processes": 3}
    machine(nvml=hot)
    monkeypatch.syspath_prepend(STAND_INS / "site")
    [case] = brief(call("sleeps"), cores="cuda", layout=None).cases
    codes = {finding.code: finding for finding in case.findings}
    assert {"thermal", "power_mode", "foreign_load"} <= set(codes) and "88 C" in codes[
        "thermal"
    ].message
    assert "cuda:0.load" not in case.trials[0].sensors["together"] and case.items_per_joule is None
    machine(dlas=1, dla_ms=10, power_mode="MODE_15W")
    [case] = brief(graphs.conv(), cores="dla", layout=None).cases
    assert any("MODE_15W" in finding.message for finding in case.findings)


def test_neuron_monitor_confirms_placement(machine):
    machine(workers_lnc=1)
    Path("w.py").write_text(
        "import os, stand_in as s\ndef f(worker):\n"
        "    core = os.environ['NEURON_RT_VISIBLE_CORES']\n"
        "    assert os.environ['NEURON_PROCESS_TAG'] == f'percore-{core}'\n"
        "    return lambda: s.sleep_until(s.reserve(core, 50, s.now()))\n"
    )
    [case] = brief("call:w.py:f", cores="neuron:0,1", lnc=1, layout=None, duration=1.2).cases
    assert case.placement == "confirmed"


def test_watching_a_script_that_forgets_the_runtimes_core(machine):
    machine(dlas=2)
    script = "import stand_in as s; s.sleep_until(s.reserve('dla 0', 1000, s.now()))"
    result = percore.diagnose(sys.executable, "-c", script, watch=True, out="w.json")
    [finding] = result.watch.findings
    assert (finding.code, finding.message) == (
        "same_core",
        "All the work ran on dla:0: dla:1 stayed suspended.",
    )
    assert "runtime.DLA_core = n" in invoke("report", "w.json").stdout
