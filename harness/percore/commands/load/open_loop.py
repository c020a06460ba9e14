"""The open loop of `percore load`, which follows the rounds that measured the service times."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import dataclass, replace

from percore import text
from percore.analysis.capacity import search, steps
from percore.analysis.capacity.logs import served_from
from percore.analysis.capacity.passing import Target
from percore.analysis.capacity.queueing import Arrivals, QueueModel, Times
from percore.analysis.capacity.stations import stations_of
from percore.artifacts.prepared import PreparedCase
from percore.commands.load.settings import LoadSettings
from percore.measure.measurement import Measurement
from percore.measure.worker_pool import WorkerPool
from percore.processes.process import ChildFailed
from percore.progress import Progress
from percore.results.models import Capacity, Case

# A figure that the budget cannot confirm gets this much real load, which shows up a prediction
# that is far out.
_SPOT_CHECK_S = 20.0
_LEAST_S = 2.0  # For a rate that was asked for, however little budget is left.


@dataclass
class _Job:
    prepared: PreparedCase
    model: QueueModel
    peak: float
    highest: dict[Target, float | None]


def measure(
    measurement: Measurement,
    cases: list[PreparedCase],
    settings: LoadSettings,
    gaps: list[float] | None,
) -> None:
    """Find the capacities of some of a run's cases, and mark the result complete.

    The most promising case goes first, so that a short budget confirms the one to deploy.
    """
    progress, sampler = measurement.progress, measurement.sampler
    targets = [Target(percentile, limit) for percentile, limit in settings.targets]
    rates = sorted(settings.rate) or ([len(gaps) / sum(gaps)] if gaps and not targets else [])
    arrivals = Arrivals(settings.seed, gaps)
    jobs, began = [], time.monotonic()
    for prepared in cases:
        left = targets[len(prepared.case.capacity) :]  # Some may be from before an interruption.
        if prepared.case.throughput and (left or not prepared.case.curve):
            progress.status(f"simulating the queue of {prepared.name}")
            model = QueueModel.of(prepared.case, settings.max_wait, arrivals)
            predicted = {} if rates else {target: model.highest_rate(target) for target in left}
            jobs.append(_Job(prepared, model, prepared.case.throughput.mean, predicted))
    jobs.sort(key=lambda job: -max(filter(None, job.highest.values()), default=0))
    parts = sum(len(rates or job.highest) for job in jobs)
    # The last real load is followed by one more prediction, which must fit in the budget too.
    predicting_s = (time.monotonic() - began) / max(1, parts)
    budget = _Budget(measurement.origin + settings.budget - predicting_s, parts)

    def record(case: Case, rate_search: search.Search, capacities: list[Capacity]) -> None:
        points = [*(point for point in case.curve if point.measured), *rate_search.points]
        points += steps.simulated_curve(rate_search.model)
        rate_search.points.clear()
        case.capacity = case.capacity + capacities
        case.curve = sorted(points, key=lambda point: point.rate)
        measurement.result.measuring_s = measurement.elapsed_s
        measurement.save()

    for job in jobs:
        case = job.prepared.case
        with closing(WorkerPool(job.prepared, settings, progress, sampler)) as pool:
            rate_search = search.Search(job.model, _Bench(pool, job.model, progress), job.peak)
            try:
                for rate in rates:
                    needed_s = rate_search.needed_s(rate, targets)
                    seconds = budget.take(needed_s)
                    if not targets:
                        seconds = min(seconds, max(_SPOT_CHECK_S, 1.01 * needed_s))
                    seconds = settings.duration or max(_LEAST_S, seconds)
                    rate_search.try_rate(rate, targets, seconds, whole=bool(settings.duration))
                if rates:
                    best = [_best_tried(rate_search, target, rates) for target in targets]
                    record(case, rate_search, best)
                for target, highest in job.highest.items():
                    aim = search.aim(highest or job.peak, job.peak)
                    seconds = budget.take(rate_search.needed_s(aim, [target]))
                    record(case, rate_search, [rate_search.find(target, highest, seconds)])
                if pool.children:
                    pool.finish()
            except ChildFailed as failure:
                job.prepared.drop(failure, settings.policy)
                case.capacity, case.curve = [], []
                measurement.analyse(adaptive=False)
    measurement.result.status = "complete"
    measurement.save()


class _Budget:
    def __init__(self, until: float, parts: int) -> None:
        self._until, self._parts = until, parts

    def take(self, needed_s: float) -> float:
        """Return the seconds that the next part may use.

        It gets all but a spot check for each later part, if that may well be enough; else only a
        spot check.
        """
        left = max(0.0, self._until - time.monotonic())
        spot_check = min(_SPOT_CHECK_S, left / self._parts)
        self._parts -= 1
        most = left - self._parts * spot_check
        return most if needed_s < 1.5 * most else spot_check


def _best_tried(rate_search: search.Search, target: Target, rates: list[float]) -> Capacity:
    """Return the highest rate that passed, or else that both load and simulation allow."""
    model = rate_search.model
    outcomes = {point.rate: point.outcomes[str(target)] for point in rate_search.points}
    if passed := [rate for rate, outcome in outcomes.items() if outcome == "passed"]:
        capacity = search.capacity(target, max(passed), model, confirmed=True)
    else:
        highest = model.highest_rate(target) or 0
        rate = max((r for r in rates if outcomes.get(r) != "failed" and r < highest), default=0)
        capacity = search.capacity(target, rate, model, model.test(rate or 1, target))
    return capacity.model_copy(update={"searched": False})


class _Bench:
    """Starts its pool when first asked to serve. Loading is not charged to the search."""

    def __init__(self, pool: WorkerPool, model: QueueModel, progress: Progress) -> None:
        self._pool, self._model, self._progress = pool, model, progress
        self._name, self._stations = pool.prepared.name, stations_of(pool.prepared.case)
        self._loading_s, self._windows = 0.0, 0

    def now(self) -> float:
        return time.monotonic() - self._loading_s

    def say(self, line: str) -> None:
        self._progress.note(f"{self._name}: {line}")

    def offer(self, arrivals: Times, limit_s: float) -> steps.Served:
        pool, model = self._pool, self._model
        if not pool.children:
            self._progress.status(f"loading {self._name}")
            began = time.monotonic()
            pool.start([station.workers for station in self._stations])
            self._loading_s = time.monotonic() - began
        # Well beyond any wait in a queue that keeps up, and beyond a host's usual stalls.
        slack_s = max(1, 2 * limit_s, 50 * model.floor_s(50)) + model.rules.max_wait / 1e9
        rules = replace(
            model.rules,
            longest_wait=round(max(2 * slack_s, 30 * limit_s) * 1e9),
            last_start=int(arrivals[-1]) + round(slack_s * 1e9),
        )
        seconds = float(arrivals[-1]) / 1e9
        doing = f"{self._name}: serving {text.counted(len(arrivals), 'request')}"
        self._progress.status(doing, seconds)
        self._windows += 1
        items = [
            own.items(arrivals, [model.arrivals.seed, self._windows]) for own in self._stations
        ]
        logs = pool.serve([own.lanes for own in items], seconds, rules)
        return served_from(arrivals, self._stations, items, logs)
