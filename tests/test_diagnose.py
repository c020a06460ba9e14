"""Experiments, in real workers. How often each cause is named on a noisy host is for the bench."""

import re
import sys
from pathlib import Path

import pytest

import percore
from percore.cases import expansion
from percore.commands.diagnose import experiments
from percore.commands.diagnose import report as diagnosis_report
from percore.commands.diagnose.settings import DiagnoseSettings
from percore.devices.inventory import Inventory
from percore.settings.table import parse
from support import device_faults, graphs, hosts
from support.machines import STAND_INS
from support.running import CPUS, WORKLOADS, brief, call, cli, invoke


def tried(topology, **given):
    settings = DiagnoseSettings(**parse({"models": call("noop"), **given})).filled()
    [spec] = expansion.expand(settings, topology, Inventory())
    variants = experiments.experiments(spec, [], settings, topology)
    return {
        variant.experiment: [place.core for place in variant.parts[0].placement.counted]
        for variant in variants
    }


def test_the_experiments_follow_what_cores_share(tmp_path, machine):
    server = hosts.machine(tmp_path / "server", hosts.server(4, nodes=2, l3_cores=2))
    assert tried(server) == {
        "2 workers": ["cpu:0", "cpu:1"],
        "4 workers": ["cpu:0", "cpu:1", "cpu:2", "cpu:3"],
        "2 on one NUMA node": ["cpu:0", "cpu:1"],
        "2 on separate NUMA nodes": ["cpu:0", "cpu:2"],
        "2 on one physical core": ["cpu:0", "cpu:4"],
        "beside compute": ["cpu:0"],
        "beside memory traffic": ["cpu:0"],
        "sustained": [f"cpu:{number}" for number in range(8)],
    }
    machine()
    banks = tried(server, lnc=1)
    assert banks["2 on one memory bank"] == ["neuron:0", "neuron:1"]
    assert banks["2 on separate memory banks"] == ["neuron:0", "neuron:2"]


@pytest.mark.skipif(len(CPUS) < 2, reason="a neighbour needs a CPU of its own")
def test_a_diagnosis_ends_with_its_answer_and_can_be_examined_again():
    flags = ["--layout=2x1", "--duration=0.4", "--trials=1", "--warmup=1", "--out=d.json"]
    shown = cli("diagnose", call("sleeps"), *flags).stdout
    assert shown.split("\n\n")[-1].startswith("2 cores give ") and "beside memory traffic" in shown
    asked, *experiments = percore.load_result("d.json").cases
    assert asked.role == "measurement" and {case.of for case in experiments} == {asked.id}
    assert {case.role for case in experiments} == {"experiment"}
    assert all(case.throughput.mean <= 200 for case in experiments if "beside" in case.experiment)
    assert experiments[-1].timing == "sustained"
    [trial] = asked.trials
    assert set(trial.workers[0].usage) == set(trial.sensors) == {"together", "solo"}
    assert trial.workers[0].usage["together"].voluntary_switches > 20
    assert invoke("diagnose", "d.json").stdout == shown


def test_workers_that_take_turns_have_their_line_named():
    settings = {"layout": "2x1", "duration": 0.6, "trials": 1, "warmup": 1, "oversubscribe": True}
    [case, *_] = percore.diagnose(call("holds_a_lock"), **settings).cases
    [finding] = [finding for finding in case.findings if finding.code == "serialized"]
    number = re.match(r"They wait at workloads\.py:(\d+), `(.*)`", finding.next_step)
    # They spend as long asleep with the lock in hand, but do that when they are alone too.
    assert number[2] == "fcntl.flock(lock, fcntl.LOCK_EX)"
    assert WORKLOADS.read_text().splitlines()[int(number[1]) - 1].strip() == number[2]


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


def test_watch_passes_the_command_through_as_typed():
    done = cli("diagnose", "--watch", "--", "sh", "-c", 'echo "$0 $1"; exit 3', "~", "~", status=1)
    assert done.stdout.startswith("~ ~\n") and "exited with 3" in done.stdout
    assert "cannot start" in cli("diagnose", "--watch", "--", "/nowhere", status=2).stderr
    assert "--batch" in cli("diagnose", "--watch", "--batch=2", "--", "true", status=2).stderr
