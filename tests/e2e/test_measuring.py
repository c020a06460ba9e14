"""Real workers. Figures are held to what the workers themselves logged, never to a speed."""

import json
import math
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import percore
from percore.devices.cpu import sensors as linux
from percore.host import description
from percore.measure.worker_pool import WorkerPool
from support import graphs
from support.running import BRIEF, CPUS, ROOT, brief, call


def logged(worker):
    lines = Path(f"calls-{worker.pid}").read_text().splitlines()
    return [tuple(map(float, line.split())) for line in lines]


def test_all_workers_are_counted_in_one_window_and_add_up():
    [case] = brief(call("logs_calls"), layout="2x1", batch=4, duration=1, slice="off").cases
    [trial] = case.trials
    assert (case.timing, trial.seconds) == ("sustained", 1)
    assert trial.throughput == case.throughput.mean == sum(w.throughput for w in trial.workers)
    slow_began = logged(trial.workers[1])[1]  # Its uncounted call, after one to warm up.
    for worker in trial.workers:
        opened = slow_began[1]
        calls = logged(worker)
        inside = sum(max(0, min(e, opened + 1) - max(s, opened)) / (e - s) for s, e in calls)
        assert worker.calls == pytest.approx(inside, abs=2)
        assert worker.throughput == pytest.approx(4 * worker.calls)
        spans = zip(worker.timeline, trial.spans, strict=True)
        assert sum(rate * s for rate, (_, s) in spans) == pytest.approx(worker.throughput, rel=1e-3)
        assert calls[-1][1] >= opened + 1


def test_iterations_keep_the_fast_worker_going():
    [case] = brief(call("logs_calls"), layout="2x1", duration=None, iterations=10).cases
    fast, slow = case.trials[0].workers
    assert 10 <= slow.calls < 11.01 < fast.calls
    assert [worker.latency_ms.samples for worker in case.workers] == [10, 10]


def test_cases_and_solos_take_turns_and_never_overlap():
    result = brief(call("logs_calls"), layout="2x1,1x1", duration=1.2, solo=True)
    pair, single = (case.trials[0] for case in result.cases)
    assert [pair.seconds, single.seconds] == pytest.approx([1.2, 1.2])
    solos = [window for window in pair.windows if window.solo is not None]
    assert {window.solo for window in solos} == {0, 1}
    assert sum(window.seconds for window in solos) <= 1.2
    assert result.cases[0].efficiency.mean == pytest.approx(
        pair.throughput / sum(worker.solo_throughput for worker in pair.workers)
    )
    owners = {0: pair.workers[0], 1: pair.workers[1], 2: single.workers[0]}
    calls = sorted((*span, who) for who, worker in owners.items() for span in logged(worker))
    changes = [(a, b) for a, b in pairwise(calls) if (a[2] == 2) != (b[2] == 2)]
    assert len(changes) >= 3
    assert all(before[1] <= after[0] for before, after in changes)


def test_cases_that_do_not_fit_together_run_one_by_one(monkeypatch):
    monkeypatch.setattr(description, "free_memory", lambda: 1000)
    trials = [case.trials[0] for case in brief(call("sleeps"), batch="1,2").cases]
    first, second = sorted(trials, key=lambda trial: trial.started_at)
    assert first.windows[-1].opened_at < second.started_at


def test_workers_are_pinned_and_fresh_and_see_nothing_of_ours(monkeypatch):
    monkeypatch.setenv("USERS_OWN", "kept")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    [case] = brief(call("introspects"), layout="2x1", trials=2, batch=3).cases
    assert len({worker.pid for trial in case.trials for worker in trial.workers}) == 4
    assert len({worker.core for worker in case.workers}) == min(2, len(CPUS))
    for worker in case.workers:
        seen = json.loads(Path(f"seen-{worker.index}.json").read_text())
        assert seen["affinity"] == seen["cpus"] == worker.cpus
        assert (seen["count"], seen["batch"], seen["core"]) == (2, 3, worker.core)
        wanted = {"USERS_OWN": "kept", "OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        assert wanted.items() <= seen["environment"].items()
        assert os.getcwd() not in seen["path"] and "" not in seen["path"]
        assert "percore" not in seen["modules"]


def test_printing_cannot_corrupt_a_result():
    [case] = brief(call("forges_results")).cases
    assert case.status == "ok" and case.throughput.mean <= 200


def test_a_busy_thread_is_frozen_between_turns():
    # The thread runs until the coordinator gets to it, so the rests must outweigh a stall there.
    restless, _ = brief(call("never_rests"), call("sleeps"), duration=1.9).cases
    assert restless.trials[0].workers[0].resting_cpu < 0.1


def test_a_workers_child_processes_run_in_its_turns_and_in_no_other_cases(monkeypatch):
    windows, take_turn = {}, WorkerPool.take_turn

    def noting(pool, *arguments):
        window = take_turn(pool, *arguments)
        windows.setdefault(pool.prepared.case.model, []).append(window)
        return window

    monkeypatch.setattr(WorkerPool, "take_turn", noting)
    own, other = brief(call("has_ticking_children"), call("sleeps"), duration=0.8).cases
    for name in ("child", "orphan"):
        ticks = [1e9 * float(line) for line in Path(f"ticks-{name}").read_text().split()]
        ran = [
            any(w.opened < tick < w.closed for w in windows[case.model] for tick in ticks)
            for case in (own, other)
        ]
        assert ran == [True, False]


def test_streams_add_up_within_a_worker():
    [case] = brief(call("logs_calls"), streams=3, duration=None, iterations=30).cases
    calls = sorted(logged(case.trials[0].workers[0]))
    assert case.latency_ms.samples == 30 <= case.trials[0].workers[0].calls
    assert any(first[1] > third[0] for first, third in zip(calls, calls[2:], strict=False))


def test_short_calls_are_labelled_as_grouped():
    [case] = brief(call("noop")).cases
    assert case.latency_ms.calls_per_sample > 1
    assert case.latency_ms.mean * case.throughput.mean == pytest.approx(1000, rel=0.25)


def test_the_coordinator_imports_no_runtime():
    script = (
        f"import percore, sys; result = percore.run('{graphs.relu()}', layout='1x1', **{BRIEF})\n"
        "print(result.cases[0].status, {'onnx', 'onnxruntime', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ok set()\n"


def test_an_asynchronous_exclusive_backend_joins_by_entry_point(plug_in):
    plug_in("queued", ROOT / "tests/support/queued_device.py", "Queued")
    result = brief(graphs.relu(), backend="queued", batch="1,2", trials=2)
    assert [case.error for case in result.cases] == [None, None]
    assert all(case.latency_ms.min >= 10 for case in result.cases)


def test_memory_adds_up_over_workers_and_counts_shared_pages_once():
    Path("shared.bin").write_bytes(b"z" * (100 << 20))
    [case] = brief(call("holds_memory"), layout="2x1").cases
    load, steady = (case.memory["host"][phase] for phase in ("load", "steady"))
    assert (load.end - load.begin) / 2**20 == pytest.approx(2 * 100 + 100, abs=20)
    assert load.peak_minus_begin / 2**20 == pytest.approx(2 * 300 + 100, abs=20)
    assert steady.mean == pytest.approx(load.end, rel=0.05) and steady.peak < load.peak / 1.5
    assert "device" not in case.memory


def test_a_step_after_warm_up_is_not_passed_over():
    [case] = brief(call("warms_late"), warmup=15, duration=1).cases
    assert "not yet warm: the last third of each trial ran at" in case.warnings[0]


def test_files_of_one_model_are_ranked_together_and_planned_as_one():
    Path("w.py").write_text(
        "import time\n"
        "def quick(worker): return lambda: time.sleep(0.005)\n"
        "def slow(worker): return lambda: time.sleep(0.05)\n"
    )
    result = brief("call:w.py:slow", "call:w.py:quick", same_model=True, trials=3, report="r.md")
    slow, quick = result.cases
    assert (quick.label, quick.standing, slow.standing) == ("call:w.py:quick 1x1", "best", "slower")
    assert slow.relative.mean < 0.5
    assert Path("r.md").read_text().count(" is best, at ") == 1
    [option] = percore.plan(result, target=1, partial=True).options
    assert option.setup.startswith("call:w.py:quick, ")


def test_a_budget_that_was_given_holds_for_a_model_that_is_slow_to_load():
    settings = {"duration": 0.1, "budget": 4, "trials": None, "warmup": 1}
    result = brief(call("loads_slowly"), **settings)
    assert (result.rounds, result.stopped_by) == (1, "budget")


def test_a_run_outlives_a_sensor_that_fails_or_reads_nonsense(monkeypatch):
    monkeypatch.setattr(linux.Linux, "counters", lambda _: 1 / 0)
    monkeypatch.setattr(linux.Linux, "gauges", lambda _: {"cpu.mhz": math.nan, "host.celsius": 40})
    [case] = brief(call("sleeps")).cases
    assert case.status == "ok" and case.trials[0].sensors["together"] == {"host.celsius": 40}
