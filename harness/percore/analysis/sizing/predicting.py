"""What a result's saved service times say about load that it was not measured under."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from percore.analysis.capacity.next_rate import AIM
from percore.analysis.capacity.queueing import Arrivals, QueueModel
from percore.analysis.capacity.steps import rounded_rate
from percore.results.models import Capacity, Case, Result
from percore.targets import Target

_CALLS = 50_000  # This places a rate within about 2%, in a fraction of a second.
_MOST_CASES = 4  # Only a result's fastest cases are worth the time.
_GAPS = {"poisson": None, "constant": [1.0]}  # A file of arrivals is not saved in a result.


def with_predictions(result: Result, limits_ms: dict[int, float]) -> Result:
    """Return a copy of a result, with a predicted capacity for each limit that it lacks."""
    measured = [case for case in result.cases if case.is_reported and case.throughput]
    fastest = sorted(measured, key=_merit, reverse=True)[:_MOST_CASES]
    targets = [Target(percentile, limit / 1e3) for percentile, limit in limits_ms.items()]
    cases = []
    for case in result.cases:
        lacking = [own for own in targets if str(own) not in {c.target for c in case.capacity}]
        has_samples = any(worker.kept for trial in case.trials for worker in trial.workers)
        is_worth_it = lacking and has_samples and any(case is own for own in fastest)
        if model := _model(case, result) if is_worth_it else None:
            more = [_predicted(case, model, target) for target in lacking]
            case = case.model_copy(update={"capacity": [*case.capacity, *more]})
        cases.append(case)
    return result.model_copy(update={"cases": cases})


def busy_share(case: Case, result: Result, rate: float) -> float | None:
    """Return the share of the time for which a case's workers are busy, at a rate of arrivals."""
    if not case.throughput:
        return None
    share = min(1.0, rate / case.throughput.mean)
    if case.batch == 1 or case.parts or not (model := _model(case, result)) or share == 1:
        return share
    # A batch that is not full takes more than its share of a full one's time.
    times = model.arrivals.excerpts(rate, _CALLS // 10)
    waits, lengths = model.serve(times)
    calls = np.unique(np.stack([times + waits, lengths]), axis=1)
    return min(1.0, float(calls[1].sum() / len(model.kinds) / calls.sum(axis=0).max()))


def _merit(case: Case) -> tuple[float, float]:
    within = max((own.predicted or own.rate or 0 for own in case.capacity), default=0)
    return within, case.throughput.mean if case.throughput else 0


def _model(case: Case, result: Result) -> QueueModel | None:
    pattern = result.settings.get("arrivals", "poisson")
    if pattern not in _GAPS or not (case.workers and case.trials):
        return None
    wait_s = result.settings.get("max_wait") if case.max_wait_s is None else case.max_wait_s
    return replace(QueueModel.of(case, wait_s or 0, Arrivals(0, _GAPS[pattern])), calls=_CALLS)


def _predicted(case: Case, model: QueueModel, target: Target) -> Capacity:
    """Return the simulation's capacity, lowered by as much as real load has lowered another's."""
    rate = model.highest_rate(target) or 0
    for own in (own for own in case.capacity if own.percentile and own.limit_ms):
        other = Target(own.percentile or 0, (own.limit_ms or 0) / 1e3)
        if own.predicted and (simulated := model.highest_rate(other)):
            rate = min(rate, (model.highest_rate(target) or 0) * own.predicted / simulated)
        if target.percentile >= other.percentile and target.limit_s <= other.limit_s:
            rate = min(rate, own.at_most or (math.inf if own.rate or not own.searched else 0))
    aim = rounded_rate(AIM * rate)
    return Capacity(
        target=str(target),
        rate=aim or None,
        predicted=rounded_rate(rate) or None,
        percentile=target.percentile,
        limit_ms=round(target.limit_s * 1e3, 6),
        floor_ms=model.floor_s(target.percentile) * 1e3,
        confirm_s=math.ceil(model.test(aim, target).requests_to_pass() / aim) if aim else None,
    )
