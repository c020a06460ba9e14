"""Workers that go wrong, and coordinators that are stopped."""

import json
import signal
from pathlib import Path

import pytest

import percore
from percore.measure import records
from support.running import (
    BRIEF_FLAGS,
    CPUS,
    WORKLOADS,
    alive,
    brief,
    call,
    cli,
    invoke,
    start,
    wait_for,
)


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ("raises", ["measuring", "ZeroDivisionError", "last words"]),
        ("segfaults", ["measuring", "SIGSEGV", "last words"]),
        ("exits", ["measuring", "exited early, with status 0"]),
        ("vanishes", ["measuring", "exited early, with status 0", "last words"]),
        ("is_killed", ["measuring", "SIGKILL", "memory"]),
        ("loses_reaper", ["measuring", "SIGKILL"]),
        ("hangs", ["measuring", "hung", "--timeout", "workloads.py"]),
        ("is_stopped", ["measuring", "hung"]),
        ("floods", ["measuring", "flooded", "xxx"]),
        ("raises_loading", ["loading", "RuntimeError"]),
        ("hangs_loading", ["loading", "hung"]),
    ],
)
def test_a_faulty_worker_fails_its_case_and_the_sweep_goes_on(workload, words):
    bad, good = brief(call(workload), call("sleeps"), layout="2x1", timeout=2).cases
    assert (bad.status, bad.throughput, bad.trials) == ("failed", None, [])
    for word in [f"worker 1 on {bad.workers[1].core}", *words]:
        assert word in bad.error
    assert len(bad.error) < 5000
    assert good.status == "ok"


@pytest.mark.parametrize(
    ("workload", "cause"), [("returns_nothing", "zero-argument"), ("returns_coroutine", "async")]
)
def test_a_workload_that_would_time_nothing_fails(workload, cause):
    assert cause in brief(call(workload)).cases[0].error


@pytest.mark.skipif(len(CPUS) < 2, reason="one CPU leaves nowhere to escape to")
def test_a_thread_that_escapes_its_pinning_fails_the_case():
    assert "escaped its pinning" in brief(call("escapes")).cases[0].error


@pytest.mark.parametrize("streams", [1, 2])
def test_only_the_workers_own_process_speaks_for_it(streams):
    workloads = ["forks_and_exits", "forks_and_exits_with_3", "forks_and_raises"]
    cases = brief(*map(call, workloads), streams=streams, timeout=20).cases
    assert [(case.status, case.error) for case in cases] == [("ok", None)] * 3


def test_a_late_failure_takes_the_total_away():
    bad, good = brief(call("fails_second_round"), call("sleeps"), trials=3).cases
    assert (bad.status, bad.throughput, len(bad.trials)) == ("failed", None, 1)
    assert len(good.trials) >= 3  # A slow last trial is followed by another.


def saved(path="r.json"):
    return json.loads(Path(path).read_text() or "{}") if Path(path).exists() else {}


def interrupted(number, model):
    arguments = ["run", model, *BRIEF_FLAGS, "--layout=2x1", "--trials=4", "--out=r.json"]
    Path("hold").touch()  # The third round waits, so the run cannot end before the signal comes.
    process = start(*arguments)
    wait_for(lambda: saved().get("rounds") and len(Path("pids").read_text().splitlines()) >= 4)
    process.send_signal(number)
    stderr = process.communicate()[1]
    Path("hold").unlink()
    return arguments, stderr, process.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(number):
    arguments, stderr, status = interrupted(number, call("leaves_children"))
    if number != signal.SIGKILL:
        assert status == 130 and "--resume --out r.json" in stderr and "Traceback" not in stderr
    wait_for(lambda: not any(alive(int(pid)) for pid in Path("pids").read_text().split()), 10)
    before = percore.load_result("r.json")
    assert before.status == "partial" and before.cases[0].throughput

    cli(*(arguments if number == signal.SIGINT else ["run", "--out=r.json"]), "--resume")
    after = percore.load_result("r.json")
    assert after.status == "complete"
    assert [trial.round for trial in after.cases[0].trials[:4]] == [0, 1, 2, 3]
    assert after.cases[0].trials[: before.rounds] == before.cases[0].trials
    assert after.cases[0].latency_ms.samples > before.cases[0].latency_ms.samples
    assert not any(alive(int(pid)) for pid in Path("pids").read_text().split())


def test_resume_refuses_other_settings_another_host_and_a_changed_model():
    Path("w.py").write_text("from helper import leaves_children")
    Path("helper.py").write_text(WORKLOADS.read_text())
    arguments, _, _ = interrupted(signal.SIGINT, "call:w.py:leaves_children")
    original = Path("r.json").read_text()
    assert "--batch was" in invoke(*arguments, "--resume", "--batch=2", status=2).stderr
    for key, value in [("cpu", "another"), ("fingerprint", "a:b"), ("versions", {})]:
        other = json.loads(original)
        other["host"][key] = value
        Path("other.json").write_text(json.dumps(other))
        with pytest.raises(percore.UsageError, match="host"):
            percore.run(resume=True, out="other.json")
    Path("helper.py").write_text(WORKLOADS.read_text() + "# edited\n")
    with pytest.raises(percore.UsageError, match="changed since"):
        percore.run(resume=True, out="r.json")
    assert Path("r.json").read_text() == original


def test_resume_works_from_another_folder(monkeypatch):
    Path("w.py").write_text(WORKLOADS.read_text())
    interrupted(signal.SIGINT, "call:w.py:leaves_children")
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    assert percore.run(resume=True, out="../r.json", trials=4).cases[0].status == "ok"


def test_an_interrupt_loses_neither_a_finished_round_nor_an_old_file(monkeypatch):
    class Impatient(percore.Progress):
        def status(self, doing, seconds_left=None):
            if doing.startswith("round"):
                raise KeyboardInterrupt

    Path("r.json").write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        brief(call("sleeps"), out="r.json", overwrite=True, progress=Impatient())
    assert Path("r.json").read_text() == "precious"

    add = records.add_trial
    monkeypatch.setattr(records, "add_trial", lambda *a: (signal.raise_signal(2), add(*a)))
    with pytest.raises(KeyboardInterrupt):
        brief(call("sleeps"), out="r.json", overwrite=True, trials=3)
    assert saved()["rounds"] == 1


def test_an_existing_file_is_kept():
    Path("r.json").write_text("precious")
    for settings in ({}, {"resume": True}):
        with pytest.raises(percore.UsageError, match=r"r\.json"):
            brief(call("sleeps"), out="r.json", **settings)
    Path("notes.md").write_text("precious")
    with pytest.raises(percore.UsageError, match=r"notes\.md exists"):
        brief(call("sleeps"), out="new.json", resume=True, report="notes.md")
    assert Path("r.json").read_text() == "precious"
    assert brief(call("sleeps"), out="r.json", overwrite=True) == percore.load_result("r.json")


def test_a_second_run_waits_and_says_so():
    arguments = ["run", call("sleeps"), *BRIEF_FLAGS, "--layout=1x1"]
    first = start(*arguments, "--duration=100", "--out=first.json")
    wait_for(lambda: saved("first.json"))
    second = start(*arguments, "--out=second.json")
    waiting = second.stderr.readline()
    assert "waiting for another percore run" in waiting
    assert f"process {first.pid} of " in waiting and "--out=first.json" in waiting
    refused = cli("run", "check-net", "--layout=1x1", "--batch=1000000", status=2)
    assert "check --shape and --batch" in refused.stderr and "waiting" not in refused.stderr
    assert "a run is using the cache" in invoke("cache", "clear", status=2).stderr
    assert not Path("second.json").exists()
    first.kill()
    first.communicate()
    second.communicate()
    assert saved("second.json")["status"] == "complete"
