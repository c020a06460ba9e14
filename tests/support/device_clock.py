"""Rates by the stand-in devices' own clocks, which a stall of the host cannot shift.

A stall lowers the rate that percore measures, and rightly. So that rate is held to the jobs that
the devices recorded in the same windows, and published figures are held to the devices' pace.
It needs a machine with `record_jobs=True`, and calls that each make one job.
"""

import math
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import pytest

from percore.analysis.summary import summarise
from percore.measure.measurement import Measurement
from support.machines import recorded

# The longest that a worker may take to read the clock, once it has woken from its last call.
_RETURN_S = 0.1
_ROUNDING_CALLS = 0.01


def without_stalls(run, *models, **settings):
    """Make a run, check its counts, and return its result with the devices' pace as its rates."""
    Path("jobs.jsonl").write_text("")
    result, origin = _with_origin(run, *models, **settings)
    jobs = recorded("jobs")
    for case in result.cases:
        assert case.status == "ok", case.error
        for trial in case.trials:
            assert trial.throughput == pytest.approx(sum(w.throughput for w in trial.workers))
            together = _windows(trial, None, origin)
            pace = case.batch * _pace(_jobs_of(trial.workers, jobs), together)
            for worker in trial.workers:
                worker_jobs = _jobs_of([worker], jobs)
                _check_rate(worker.throughput / case.batch, worker_jobs, together)
                worker.throughput = pace / len(trial.workers)
                if alone := _windows(trial, worker.index, origin):
                    _check_rate(worker.solo_throughput / case.batch, worker_jobs, alone)
                    worker.solo_throughput = case.batch * _pace(worker_jobs, alone)
            trial.throughput = pace
    return summarise(result, margin=0.02, adaptive=False)


def _with_origin(run, *models, **settings):
    """Return a run's result, and the moment of the monotonic clock from which its times run."""
    origins, set_origin = [], Measurement.__post_init__

    def note_origin(measurement):
        set_origin(measurement)
        origins.append(measurement.origin)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Measurement, "__post_init__", note_origin)
        result = run(*models, **settings)
    [origin] = origins
    return result, origin


def _windows(trial, solo, origin):
    return [
        (origin + window.opened_at, origin + window.opened_at + window.seconds)
        for window in trial.windows
        if window.solo == solo
    ]


def _jobs_of(workers, jobs):
    pids = {worker.pid for worker in workers}
    return [job for job in jobs if job["pid"] in pids]


def _grouped(jobs, field):
    groups = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job["ends"]):
        groups[job[field]].append(job)
    return groups.values()


def _pace(jobs, windows):
    """Return the jobs per second of all the devices, from the usual time between two on each."""
    pace = 0
    for on_device in _grouped(jobs, "device"):
        gaps = [
            after["ends"] - before["ends"]
            for before, after in pairwise(on_device)
            if any(opened < after["woke"] and before["ends"] < closed for opened, closed in windows)
        ]
        pace += 1 / median_low(gaps) if gaps else 0
    return pace


def _check_rate(calls_per_s, jobs, windows):
    """Assert that one worker's rate is that of its jobs inside some windows.

    One call gives way to the next after its job ends, and before the next job is asked for.
    That bounds the count closely, and the bounds widen only by a stall at a window's edge.
    """
    least = most = 0
    for stream in _grouped(jobs, "thread"):
        asked = [job["asked"] for job in stream]
        earliest = [asked[0], *(job["ends"] for job in stream)]
        returned = [
            min(next_asked, job["woke"] + _RETURN_S)
            for job, next_asked in zip(stream, [*asked[1:], math.inf], strict=True)
        ]
        early, late = list(pairwise(earliest)), list(zip(asked, returned, strict=True))
        for opened, closed in windows:
            least += _calls_before(closed, late) - _calls_before(opened, early)
            most += _calls_before(closed, early) - _calls_before(opened, late)
    calls = calls_per_s * sum(closed - opened for opened, closed in windows)
    assert least - _ROUNDING_CALLS <= calls <= most + _ROUNDING_CALLS, (
        f"percore counted {calls:.2f} calls, and the devices did {least:.2f} to {most:.2f}"
    )


def _calls_before(moment, spans):
    return sum(min(1, max(0, (moment - start) / (end - start))) for start, end in spans)
