"""A device family that lives in one folder outside percore gets all that percore's own do."""

from pathlib import Path

import pytest

import percore
from support import hosts
from support.machines import STAND_INS
from support.running import cli

WORKLOAD = """
import os, time

def make(worker):
    core = os.environ["ABACUS_CORE"] if {obeys} else "0"
    folder = os.path.join(os.environ["ABACUS_DRIVER"], core)

    def work():
        time.sleep(0.005)
        scratch = os.path.join(folder, str(os.getpid()))
        with open(scratch, "w") as file:
            file.write(str(time.monotonic()))
        os.replace(scratch, os.path.join(folder, "worked"))

    return work
"""


@pytest.fixture(autouse=True)
def abacus(tmp_path, monkeypatch):
    hosts.write(tmp_path / "driver", {"0/stuck": 0, "0/worked": 0, "1/stuck": 0.5, "1/worked": 0})
    monkeypatch.setenv("ABACUS_DRIVER", str(tmp_path / "driver"))
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS / "abacus"))


def measure(obeys):
    Path("work.py").write_text(WORKLOAD.format(obeys=obeys))
    flags = ["--cores=abacus", "--trials=1", "--duration=0.6s", "--warmup=1", "--no-solo"]
    printed = cli("run", "call:work.py:make", *flags, "--out=r.json").stdout
    [case] = percore.load_result("r.json").cases
    return case, printed


def test_it_gets_discovery_pinning_sensors_and_a_finding(monkeypatch):
    case, printed = measure(obeys=True)
    assert (case.layout, case.cores) == ("2xabacus", ["abacus:0", "abacus:1"])
    assert case.whole_instance and case.placement == "confirmed"
    assert case.trials[0].sensors["together"]["abacus:1.stuck"] == 0.5
    assert "[stuck_beads] Beads stick on abacus:1. Oil them." in " ".join(printed.split())

    monkeypatch.delenv("PYTHONPATH")  # Its result opens where the family is not installed.
    assert "stuck_beads" in cli("report", "r.json").stdout


def test_workers_that_ignore_their_pinning_are_caught():
    case, _ = measure(obeys=False)
    assert case.placement == "contradicted"


def test_a_core_that_it_lacks_is_refused_with_those_that_it_has():
    Path("work.py").write_text(WORKLOAD.format(obeys=True))
    refusal = cli("run", "call:work.py:make", "--cores=abacus:2", status=2).stderr
    assert "choose from abacus:0-1" in refusal
