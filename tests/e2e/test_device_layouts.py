"""Workers of several devices, as real processes on the stand-ins."""

import os
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest

import percore
from support.http_servers import command
from support.machines import NEURON_WORKLOAD, STAND_INS, recorded
from support.running import brief, invoke

pytestmark = pytest.mark.usefixtures("forked_children")

WORKLOAD = f"call:{STAND_INS / 'site/stand_in.py'}:workload"


def devices(case):
    return [worker.devices for worker in case.workers]


def test_neuron_workers_own_the_right_cores_at_both_sizes(machine):
    machine(devices=2, lnc_ms=[20, 20])
    result = brief(NEURON_WORKLOAD, cores="neuron", layout="8x1,4x2,2x4")
    names = [f"neuron:{core}" for core in range(8)]
    expected = []
    for case, (lnc, width) in zip(result.cases, product((1, 2), (1, 2, 4)), strict=True):
        groups = [list(range(first, first + width)) for first in range(0, 8, width)]
        assert (case.label, case.status) == (f"LNC={lnc} {8 // width}x{width}", "ok")
        assert (case.cores, case.whole_instance) == (names, lnc == 2)
        assert devices(case) == [[names[core] for core in group] for group in groups]
        expected += [(lnc, group, [names[core] for core in group]) for group in groups]
    owners = [(owner["lnc"], owner["cores"], owner["devices"]) for owner in recorded("owners")]
    assert sorted(owners) == sorted(expected)


def test_each_copy_of_a_server_is_given_its_neuron_cores(machine):
    machine()
    variable = "NEURON_RT_VISIBLE_CORES"
    model = command("--notes=notes.jsonl", f"--variable={variable}", "{devices} of {device_ids}")
    result = brief(model, cores="neuron", layout="2x2", streams=1)
    assert [(case.lnc, case.status) for case in result.cases] == [(1, "ok"), (2, "ok")]
    starts = (note for note in recorded("notes") if "argv" in note)
    given = Counter((note["variables"][variable], note["argv"][3]) for note in starts)
    assert given == {("0-1", "2 of 0,1"): 2, ("2-3", "2 of 2,3"): 2}


def test_a_server_can_take_its_cores_in_another_variable(machine):
    machine()
    old, new = "NEURON_RT_VISIBLE_CORES", "NEURON_VISIBLE_DEVICES"
    model = command("--notes=notes.jsonl", f"--variable={old}", f"--variable={new}")
    model = model.replace("server:", f"server:env -u {old} {new}={{device_ids}} ")
    brief(model, cores="neuron:2-3", layout="1x2", lnc=2, streams=1)
    assert recorded("notes")[0]["variables"] == {old: None, new: "2,3"}


@pytest.mark.slow
@pytest.mark.parametrize(("cores_used", "placement"), [(2, "confirmed"), (1, "unverified")])
def test_the_monitor_shows_whether_every_core_of_a_worker_works(machine, cores_used, placement):
    machine(lnc_ms=[40, 40], cores_used=cores_used)
    settings = {"cores": "neuron", "layout": "2x2", "lnc": 2, "duration": 2.5}
    [case] = brief(NEURON_WORKLOAD, **settings).cases
    assert case.placement == placement
    warned = any("neuron:1 and neuron:3 did no work" in warning for warning in case.warnings)
    assert warned == (cores_used == 1)


@pytest.mark.parametrize(("family", "name"), [("cuda", "GPU-{}abc"), ("npu", "{}")])
def test_the_runtime_sees_all_of_a_workers_devices(machine, monkeypatch, family, name):
    monkeypatch.syspath_prepend(STAND_INS / "site")  # The coordinator reads NVML.
    machine(devices=4, nvml={"processes": 1, "milliwatts": 100_000})
    [case] = brief(WORKLOAD, cores=family, layout="2x2").cases
    assert sorted((owner["visible"], owner["devices"]) for owner in recorded("owners")) == [
        ([name.format(n) for n in pair], [f"{family}:{n}" for n in pair])
        for pair in ((0, 1), (2, 3))
    ]
    assert case.whole_instance
    assert not any("other_processes" in found.evidence for found in case.findings)
    if family == "cuda":
        assert case.items_per_joule == pytest.approx(case.throughput.mean / 400)


@pytest.mark.parametrize(("model", "is_found"), [(WORKLOAD, True), (command(), False)])
def test_the_processes_of_a_server_are_not_called_foreign(machine, monkeypatch, model, is_found):
    monkeypatch.syspath_prepend(STAND_INS / "site")
    machine(devices=2, nvml={"processes": 2})
    [case] = brief(model, cores="cuda", layout="1x2", streams=1).cases
    assert any("other_processes" in found.evidence for found in case.findings) == is_found


def test_a_dry_run_shows_each_workers_devices(machine):
    machine(devices=4)
    shown = invoke("run", WORKLOAD, "--cores", "cuda", "--layout", "2x2,1x4", "--dry-run").stdout
    for words in ("cuda:0-1 and cuda:2-3", "cuda:0-3", "2 workers of 2 devices"):
        assert words in shown


def test_beside_cases_on_cpus_a_layout_is_only_theirs(machine):
    machine(devices=2)
    result = percore.run(WORKLOAD, cores=["cpu", "cuda"], layout="1x1", dry_run=True)
    assert [case.layout for case in result.cases] == ["1x1", "2xcuda"]


def test_a_backend_of_one_device_is_refused(machine):
    machine(devices=2)
    with pytest.raises(percore.UsageError, match="a worker of onnxruntime uses one device"):
        percore.run([WORKLOAD, "check-net"], cores="cuda", layout="1x2", dry_run=True)


@pytest.mark.parametrize(
    ("cores", "layout", "expected"),
    [
        ("cuda", "1x2+1x4", [[4, 5], [0, 1, 2, 3]]),
        ("cuda:0-1+cuda:2-5", "1x2+2x2", [[0, 1], [2, 3], [4, 5]]),
        ("cuda", "2x3", [[0, 1, 2], [3, 4, 5]]),
    ],
)
def test_models_that_run_together_divide_the_devices(machine, cores, layout, expected):
    machine(devices=6)
    settings = {"cores": cores, "layout": layout, "together": True, "dry_run": True}
    [case] = percore.run([WORKLOAD, WORKLOAD], **settings).cases
    assert devices(case) == [[f"cuda:{number}" for number in group] for group in expected]
    assert case.whole_instance


def test_the_experiments_of_diagnose_keep_whole_workers(machine):
    machine(devices=8)
    case, pair = percore.diagnose(WORKLOAD, cores="cuda", layout="4x2", dry_run=True).cases
    assert (pair.layout, devices(pair)) == ("2x2", devices(case)[:2])
    assert case.whole_instance and not pair.whole_instance


def test_a_deployed_worker_gets_all_its_devices(machine):
    machine(devices=4)
    brief(WORKLOAD, cores="cuda", layout="2x2", out="r.json")
    percore.deploy("r.json", "systemd", "served")
    script = (
        "import os; from percore_workers.deployed import manifest, worker_places\n"
        "worker = manifest.read('.')['workers'][1]\n"
        "worker_places.place(worker, sorted(os.sched_getaffinity(0)))\n"
        "print(os.environ['CUDA_VISIBLE_DEVICES'], *worker['devices'])"
    )
    inherited = {**os.environ, "CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd="served", env=inherited)
    assert printed.split() == [b"6,7", b"cuda:2", b"cuda:3"]
