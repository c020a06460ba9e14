"""What the file of `check-hardware` holds, and what it leaves out."""

import json
import platform
from pathlib import Path
from types import SimpleNamespace

import pytest

from percore.commands.check_hardware.checks import allowing_for_load, run_checks
from percore.commands.check_hardware.hardware_survey import survey
from percore.commands.check_hardware.models import Attempt, HardwareCheck
from percore.commands.check_hardware.redaction import redacted
from percore.host import cpu, sysfs
from percore.host.capture import Capture, ToolOutput
from percore.host.outcome import Outcome, agreement
from percore.results.models import Finding, Host
from support import hosts, results
from support.cases import case_of_rounds
from support.devices import placed, shown
from support.machines import STAND_INS
from support.replay import replay
from support.running import ROOT

CAPTURES = ROOT / "tests/data/captures"
UUID = "8932f937-d72c-4106-c12f-20bd9faed9f6"


def save_survey(*attempts):
    """Write the file as check-hardware would, and return its text."""
    host = Host(usable_cpus=[0], fingerprint="secret")
    report = HardwareCheck(host=host, seconds=1, survey=survey([0]), attempts=list(attempts))
    Path("h.json").write_text(redacted(report).model_dump_json())
    return Path("h.json").read_text()


def conclusions(surveyed):
    """Return what a survey found. Its errors are left out, as their wording may change."""
    return surveyed.model_dump(exclude={"capture": True, "devices": {"__all__": {"error"}}})


@pytest.mark.parametrize(
    ("settings", "readings"),
    [
        ({"dlas": 2, "power_mode": "MODE_15W"}, {"board.watts": 20, "dla:1.powered": 0}),
        ({"nvml": {"load": 40, "processes": 2}}, {"cuda:0.load": 0.4, "npu:1.celsius": 61}),
    ],
)
def test_a_replay_concludes_what_the_machine_did(
    machine, monkeypatch, tmp_path, settings, readings
):
    files = {
        "proc/self/cgroup": "0::/jobs/7",
        "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/jobs/cpu.max": "50000 100000",
        "sys/class/thermal/thermal_zone0/temp": 48000,
        "sys/class/thermal/thermal_zone1/temp/unreadable": "",
        "sys/module/neuron/version": "2.30.1",
    }
    hosts.write(tmp_path, files)
    machine(devices=2, **settings)
    monkeypatch.syspath_prepend(STAND_INS / "site")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1a")
    save_survey()

    recorded, replayed = replay("h.json", monkeypatch, tmp_path / "replay")
    assert conclusions(replayed) == conclusions(recorded)
    assert replayed.readings.items() >= {**readings, "host.celsius": 48}.items()
    assert (replayed.devices["cuda"].cores, replayed.drivers) == (["cuda:0"], {"neuron": "2.30.1"})
    assert len(replayed.devices["neuron LNC=2"].cores) == 8
    assert list(recorded.capture.unreadable) == ["/sys/class/thermal/thermal_zone1/temp"]
    assert cpu.discover(sysfs.ROOT, [0]).quota == 0.5


@pytest.mark.parametrize("path", sorted(CAPTURES.glob("*.json")), ids=lambda path: path.stem)
def test_each_stored_capture_gives_its_conclusions(path, monkeypatch, tmp_path):
    recorded, replayed = replay(path, monkeypatch, tmp_path)
    assert conclusions(replayed) == conclusions(recorded)


def test_a_replayed_pod_with_one_neuron_chip_finds_its_cores(monkeypatch, tmp_path):
    replay(CAPTURES / "made-up-neuron-pod.json", monkeypatch, tmp_path)
    lnc_1, lnc_2 = placed("neuron")
    assert shown(lnc_1, "NEURON_RT_VISIBLE_CORES") == list("01234567")
    assert shown(lnc_2, "NEURON_RT_VISIBLE_CORES") == list("0123")
    assert not lnc_1.whole_instance and not lnc_2.whole_instance


def test_the_file_names_no_user_host_or_serial_number(machine, monkeypatch, tmp_path):
    """Everything private here has `secret` in it, or is one of the names and numbers below."""
    group = f"user-1000.slice/secret-pod{UUID}"
    mounts = [
        "1 0 0:1 /secret-container /sys/fs/cgroup/cpu rw - cgroup secret rw,cpu",
        "2 0 0:2 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "3 0 0:3 / /home/secret rw - nfs secret.example:/export rw,addr=10.1.2.3",
    ]
    files = {
        "etc/machine-id": "secret",
        "proc/cpuinfo": "model name\t: Cortex-A78AE\nSerial\t\t: 0000secret",
        "proc/self/cgroup": f"0::/{group}",
        "proc/self/mountinfo": "\n".join(mounts),
        f"sys/fs/cgroup/{group}/cpu.stat": "nr_periods 10",
    }
    hosts.write(tmp_path, files)
    machine(holders=[4242], nvml={"mhz": 900})
    monkeypatch.syspath_prepend(STAND_INS / "site")
    monkeypatch.setattr(platform, "node", lambda: "lab-7.corp.example")
    monkeypatch.setenv("LOGNAME", "alice")
    monkeypatch.setenv("HOME", "/data/Ada Lovelace")
    log = (
        'File "/data/Ada Lovelace/env/lib/python3.8/site-packages/torch/jit.py", line 3\n'
        "cannot write /mnt/secret-project/model.engine, or torchinductor_alice, on lab-7\n"
        f"lab-7.corp.example i-0123456789abcdef0 UUID: GPU-{UUID} {UUID} Serial Number : 9secret"
    )
    trtexec = ToolOutput(
        command=["trtexec", "--loadEngine=/a/secret/m.engine"], stdout=log, stderr=log
    )
    attempt = Attempt(
        backend="tensorrt",
        cores="cuda",
        checks={"run": Outcome(status="failed", detail=log)},
        capture=Capture(tools=[trtexec], variables={"CUDA_VISIBLE_DEVICES": f"GPU-{UUID[:8]}"}),
    )

    text = save_survey(attempt)
    private = ["secret", "alice", "Ada", "Lovelace", "lab-7", "corp", "10.1.2.3", "user-1000"]
    private += [UUID[:8], UUID[-12:], "0123456789abcdef0", "0abc", tmp_path.name]
    assert [word for word in private if word in text] == []
    for kept in ("torch/jit.py", "model.engine", "Cortex-A78AE", "nr_periods 10", "NVIDIA A100"):
        assert kept in text
    [monitor] = json.loads(text)["survey"]["capture"]["monitors"]
    assert json.loads(monitor["stdout"])["neuron_hardware_info"] == {"logical_neuroncore_config": 2}


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("gcc -I/data/secret/include -L/opt/secret/lib -o x.so", "-o x.so"),
        ("/srv/My secret Project/env/bin/python: no module", "python: no module"),
        ("file:///srv/secret/x.py and ../secret/sub/y.py", "y.py"),
        ("cannot write as secretuser", "cannot write"),
        ("https://secret.example/x, host='secret.example' with TensorRT 10.3.0.26", "10.3.0.26"),
        ("10.1.2.3:443 refused 02:42:ac:11:00:02 at 0000:3b:00.0", "0000:3b:00.0"),
        ('WARN old driver\n[\n {"command": "train.py --token secret", "nc_count": 2}]', "nc_count"),
    ],
)
def test_private_text_in_a_tools_output_is_removed(monkeypatch, printed, kept):
    monkeypatch.setenv("SUDO_USER", "secretuser")
    capture = Capture(tools=[ToolOutput(command=["tool"], stdout=printed)])
    attempt = Attempt(backend="any", cores="cpu", capture=capture)
    report = HardwareCheck(host=Host(), seconds=1, attempts=[attempt])
    [tool] = redacted(report, "/srv/My secret Project/env/bin/python").attempts[0].capture.tools
    assert kept in tool.stdout
    assert [word for word in ("secret", "10.1.2.3", "ac:11") if word in tool.stdout] == []


@pytest.mark.parametrize("name", ["neuron", "trn2", "gpu"])
def test_a_host_named_after_its_device_can_still_be_replayed(machine, monkeypatch, tmp_path, name):
    machine()
    monkeypatch.setattr(platform, "node", lambda: name)
    assert "HOST" not in save_survey()


def test_rates_that_disagree_on_a_busy_machine_are_no_failure():
    quiet = results.case(100)
    busy = results.case(100, findings=[Finding(code="foreign_load", message="Others took 42%.")])
    assert allowing_for_load(agreement(207, 100), quiet).status == "failed"
    assert allowing_for_load(agreement(100, 100), busy).status == "passed"
    excused = allowing_for_load(agreement(207, 100), busy)
    assert excused.status == "skipped" and "2.07" in excused.detail and "42%" in excused.detail


def test_rates_are_not_compared_if_no_worker_could_run_alone():
    checks = run_checks(SimpleNamespace(case=case_of_rounds("2x1", [100])), None, 1)
    assert (checks["pinning"].status, checks["bare loop"].status) == ("passed", "skipped")
