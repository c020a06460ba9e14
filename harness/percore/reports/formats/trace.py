"""Chrome's trace format, which Perfetto opens: a process for each case, a track for each core."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from percore import text
from percore.results.models import Case, Result, Trial, TrialWorker

Event = dict[str, Any]
Slice = tuple[str, float, float]  # These are its name, start and end.


def render(results: dict[str, Result]) -> bytes:
    """Return a trace file of every case that has trials."""
    events: list[Event] = []
    ids = count(1)  # Perfetto takes threads with one id for the same, in any process.
    for file, result in results.items():
        for case in (case for case in result.cases if case.trials):
            name = text.case_name(case.model, case.label)
            if len(results) > 1:
                name = f"{file}: {name}"
            events += _case(case, name, ids)
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()


def _case(case: Case, name: str, ids: Iterator[int]) -> Iterator[Event]:
    pid = next(ids)
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": pid, "args": {"name": name}}
    tracks: dict[str, list[Slice]] = {}
    for trial in case.trials:
        for worker in trial.workers:
            track = f"{worker.core}, worker {worker.index}"
            tracks.setdefault(track, []).extend(_phases(case, trial, worker))
            # A call may outlast its window, and overlap another stream's; a track allows neither.
            for lane, calls in enumerate(_lanes(worker)):
                tracks.setdefault(f"{track}, calls {lane or ''}".strip(), []).extend(calls)
        for moment, levels in trial.samples:
            for sensor, level in levels.items():
                where = {"pid": pid, "tid": pid, "ts": round(moment * 1e6)}
                yield {"ph": "C", "name": sensor, **where, "args": {"value": level}}
    for track, slices in tracks.items():
        where = {"pid": pid, "tid": next(ids)}
        yield {"ph": "M", "name": "thread_name", **where, "args": {"name": track}}
        previous_end = 0
        for phase, start, end in sorted(slices, key=lambda span: span[1:]):
            began = max(previous_end, round(start * 1e6))  # The file's times are rounded.
            previous_end = max(began, round(end * 1e6))
            yield {"ph": "X", "name": phase, **where, "ts": began, "dur": previous_end - began}


def _phases(case: Case, trial: Trial, worker: TrialWorker) -> Iterator[Slice]:
    if trial.started_at is not None and worker.loaded_at and worker.ready_at:
        yield "load", trial.started_at, worker.loaded_at
        yield "warm-up", worker.loaded_at, worker.ready_at
        yield "barrier", worker.ready_at, max(peer.ready_at or 0 for peer in trial.workers)
    for window in trial.windows:
        ran = case.workers if window.part is None else case.workers_of(window.part)
        if window.solo in (None, worker.index) and worker.index in (peer.index for peer in ran):
            name = "window" if window.solo is None else "solo window"
            if window.part is not None:
                name = f"{case.parts[window.part].name} alone"
            yield name, window.opened_at, window.opened_at + window.seconds


def _lanes(worker: TrialWorker) -> list[list[Slice]]:
    """Spread a worker's kept calls over as few lanes as keep them from overlapping."""
    lanes: list[list[Slice]] = []
    group = worker.calls_per_sample
    for start, length_ms in worker.kept:
        length = length_ms * group / 1e3
        slack = 2e-6 + length * 1e-4
        lane = next((calls for calls in lanes if calls[-1][2] <= start + slack), None)
        if lane is None:
            lanes.append(lane := [])
        lane.append(("call" if group == 1 else f"{group} calls", start, start + length))
    return lanes
