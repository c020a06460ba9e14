"""`percore check-hardware` on machines where a step fails."""

import json
from pathlib import Path

import pytest

import percore
from percore.commands.check_hardware import command as hardware_check
from percore.commands.check_hardware.command import check_hardware
from percore.commands.check_hardware.models import Attempt
from percore.devices.ascend import discovery as ascend
from percore.devices.ascend import family as ascend_family
from percore.devices.registry import families
from percore.host.outcome import agreement
from support import hosts
from support.running import invoke

pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.mark.timeout(100)
def test_a_compile_that_never_ends_is_a_failed_check(machine, tmp_path):
    machine(build_s=1000)
    report = check_hardware(None, ["tensorrt"], percore.Progress(), timeout_s=0.5)
    [attempt] = [attempt for attempt in report.attempts if attempt.checks]
    assert report.failed and report.host.versions["tensorrt"] == "10.3.0"
    for words in ("while compiling", "raise --timeout", "compile.log"):
        assert words in attempt.checks["run"].detail
    assert ["nvidia-smi", "-L"] in [tool.command for tool in attempt.capture.tools]
    assert tmp_path.name not in report.model_dump_json()
    assert "--timeout" in invoke("check-hardware", "--timeout=soon", status=2).stderr


def test_a_crash_is_the_outcome_of_its_step_and_keeps_the_output_behind_it(machine, monkeypatch):
    def crash(*_):
        raise ZeroDivisionError

    machine()
    monkeypatch.setattr(ascend, "parse_map", crash)
    monkeypatch.setattr(hardware_check, "Session", crash)
    report = check_hardware(None, ["openvino"], percore.Progress())
    assert [(attempt.cores, *attempt.checks) for attempt in report.attempts] == [
        ("all", "discovery"),
        ("cpu", "run"),
    ]
    assert "in npus" in report.attempts[0].checks["discovery"].detail
    assert "Chip Logic ID" in report.survey.capture.tools[-1].stdout


def test_devices_that_cannot_be_found_and_sensors_that_fail_are_reported(
    machine, monkeypatch, tmp_path
):
    machine()
    hosts.write(tmp_path, {"dev/neuron13": ""})
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "52-55")
    monkeypatch.setattr(ascend_family, "parse_npu_common", lambda _: 1 / 0)
    monkeypatch.setattr("percore.cases.backends.addresses", dict)
    lost, sensor = check_hardware(None, [], percore.Progress()).attempts
    assert lost.cores == "neuron" and "no whole core" in lost.checks["discovery"].detail
    assert sensor.checks["sensors"].detail.startswith("NpuSmi: ZeroDivisionError")
    warnings = " ".join(percore.doctor().warnings)
    assert "no whole core" in warnings and "NpuSmi" in warnings


def test_an_interruption_keeps_the_checks_that_have_finished(monkeypatch):
    sessions = iter([hardware_check.Session])

    def session_once(*arguments):
        if not (session := next(sessions, None)):
            raise KeyboardInterrupt
        return session(*arguments)

    monkeypatch.setattr(hardware_check, "families", lambda: {"cpu": families()["cpu"]})
    monkeypatch.setattr(hardware_check, "Session", session_once)
    shown = invoke("check-hardware", "--backend=onnxruntime,openvino", "--out=h.json", status=130)
    assert "onnxruntime on " in shown.stderr and "It was interrupted" in shown.stdout
    saved = json.loads(Path("h.json").read_text())
    assert saved["interrupted"] and saved["attempts"][0]["checks"]["outputs"]["status"] == "passed"


@pytest.mark.parametrize(
    ("ratios", "status"),
    [([1.0], "passed"), ([0.6, 0.7, 1.1], "passed"), ([0.6, 1.5], "skipped"), ([2] * 5, "failed")],
)
def test_rates_disagree_only_if_they_do_so_every_time_in_one_direction(ratios, status, monkeypatch):
    left = list(ratios)

    def attempt(*_):
        checks = {"bare loop": agreement(left.pop(0), 1)}
        return [Attempt(backend="openvino", cores="1x1", checks=checks)]

    monkeypatch.setattr(hardware_check._HardwareChecker, "_try_backend", attempt)
    [tried] = check_hardware(None, ["openvino"], percore.Progress()).attempts
    assert tried.checks["bare loop"].status == status and not left
