"""The calls that `--keep-samples` keeps, and the files that show them."""

import json
from pathlib import Path

import pytest

from support.reporting import csv_rows
from support.running import brief, call


def test_kept_calls_reach_the_tables_and_the_trace_up_to_the_cap():
    settings = {"layout": "2x1", "streams": 2, "solo": True, "keep_samples": True}
    [case] = brief(call("sleeps"), **settings, report=["r.csv", "r.trace.json"]).cases
    calls = csv_rows("r.calls.csv")
    assert len(calls) == case.latency_ms.samples
    assert max(float(row["latency_ms"]) for row in calls) == pytest.approx(
        case.latency_ms.max, 1e-3
    )

    events = json.loads(Path("r.trace.json").read_text())["traceEvents"]
    named = {event["tid"] for event in events if event["name"] == "thread_name"}
    slices, free = [event for event in events if event["ph"] == "X"], {}
    assert {event["name"] for event in slices} == {
        "load",
        "warm-up",
        "barrier",
        "window",
        "solo window",
        "call",
    }
    for event in slices:
        assert (
            event["tid"] in named and event["dur"] >= 0 and event["ts"] >= free.get(event["tid"], 0)
        )
        free[event["tid"]] = event["ts"] + event["dur"]
    lengths = sorted(event["dur"] / 1e3 for event in slices if event["name"] == "call")
    assert lengths == pytest.approx(sorted(float(row["latency_ms"]) for row in calls), rel=0.01)


def test_no_more_calls_are_kept_than_the_cap(monkeypatch):
    monkeypatch.setattr("percore.measure.worker_pool.MOST_SAMPLES", 10)
    [case] = brief(call("sleeps"), layout="2x1", slice="50ms", solo=True, keep_samples=True).cases
    assert [len(worker.kept) for worker in case.trials[0].workers] == [5, 5]
