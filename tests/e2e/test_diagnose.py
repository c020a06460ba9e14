"""Experiments, in real workers. How often each cause is named on a noisy host is for the bench."""

import re

import pytest

import percore
from support.running import CPUS, WORKLOADS, call, cli, invoke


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


def test_watch_passes_the_command_through_as_typed():
    done = cli("diagnose", "--watch", "--", "sh", "-c", 'echo "$0 $1"; exit 3', "~", "~", status=1)
    assert done.stdout.startswith("~ ~\n") and "exited with 3" in done.stdout
    assert "cannot start" in cli("diagnose", "--watch", "--", "/nowhere", status=2).stderr
    assert "--batch" in cli("diagnose", "--watch", "--batch=2", "--", "true", status=2).stderr
