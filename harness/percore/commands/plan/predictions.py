"""Predicts capacities for targets that were not measured, from saved service times."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from percore.capacity.costs import Times
from percore.capacity.host_slowdowns import is_unchecked, lasting_factor
from percore.capacity.next_rate import AIM
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.capacity.simulation import serve_queue
from percore.capacity.steps import rounded_rate, simulated_curve, slowed
from percore.commands.plan.order import Demand
from percore.instance_types.pooling import MeasuredCase, grouped
from percore.instance_types.served import generates
from percore.results.models import Capacity, Case, Result
from percore.targets import Target

_CALLS = 50_000  # This places a rate within about 2%, in a fraction of a second.
_MOST_CASES = 4  # Only a result's fastest cases are worth the time.
_GAPS = {"poisson": None, "constant": [1.0]}  # A file of arrivals is not saved in a result.
MOST_ITEMS = 1000  # Simulating enough larger requests would take minutes.
# A `GroupedQueue` simulates about this many items, and from the least to the most requests.
_ITEMS, _LEAST_REQUESTS, _MOST_REQUESTS = 600_000, 3000, 30_000


def with_predictions(measured_cases: list[MeasuredCase], demand: Demand) -> list[MeasuredCase]:
    """Return the cases with a predicted capacity for each of the demand's limits that they lack.

    What was measured for single items says nothing of requests that hold several. For those, a
    case has only the capacities that can be simulated. So has one whose host may have stayed slow.
    """
    predicted = []
    for cases in grouped(measured_cases, lambda measured: measured.file).values():
        fastest = sorted(cases, key=lambda measured: _rank(measured.case), reverse=True)[
            :_MOST_CASES
        ]
        for measured in cases:
            case = measured.case
            if demand.is_grouped or is_unchecked(case):
                case = case.model_copy(update={"capacity": [], "curve": []})
            known = {capacity.target for capacity in case.capacity}
            lacking = [target for target in demand.targets if str(target) not in known]
            if lacking and any(measured is fast for fast in fastest):
                case = _with_capacities(case, measured, lacking, demand)
            predicted.append(replace(measured, case=case))
    return predicted


def can_simulate_arrivals(result: Result) -> bool:
    """Return whether a result's arrivals can be generated again, which a replayed file cannot."""
    return result.settings.get("arrivals", "poisson") in _GAPS


def busy_share(case: Case, result: Result, rate: float, per_request: int = 1) -> float | None:
    """Return the share of the time for which a case's workers are busy, at a rate of items."""
    if not case.throughput or generates(case):  # A language model is busy with one request.
        return None
    share = min(1.0, rate / case.throughput.mean)
    if case.batch == 1 or case.has_parts or not (model := _model(case, result)) or share == 1:
        return share
    # A batch that is not full takes more than its share of a full one's time.
    requests = model.arrivals.excerpts(rate / per_request, max(100, _CALLS // 10 // per_request))
    times = np.repeat(requests, per_request)
    waits, lengths = model.serve(times)
    calls = np.unique(np.stack([times + waits, lengths]), axis=1)
    return min(1.0, float(calls[1].sum() / len(model.kinds) / calls.sum(axis=0).max()))


def _with_capacities(
    case: Case, measured: MeasuredCase, targets: list[Target], demand: Demand
) -> Case:
    """Return a copy of a case with a capacity for each target, if its queue can be simulated."""
    if case.backend == "server":  # Its queue is unknown, so only what was measured counts.
        return case
    if demand.is_grouped and case.server:
        single = _served_model(measured.case, measured.result)
    else:
        single = _model(case, measured.result) if _has_samples(case) else None
    if not single:
        return case
    model, curve = single, case.curve
    if demand.is_grouped:
        model = GroupedQueue.around(single, int(demand.items_per_request), bool(case.server))
        if model.rules.batch > 1 and model.rules.max_wait:  # It may miss a limit at low rates.
            points = simulated_curve(model)
            curve = [
                point.model_copy(update={"rate": point.rate * model.items}) for point in points
            ]
    more = [_predicted(measured.case, single, model, target, demand) for target in targets]
    return case.model_copy(update={"capacity": [*case.capacity, *more], "curve": curve})


def _has_samples(case: Case) -> bool:
    return any(worker.kept for trial in case.trials for worker in trial.workers)


def _rank(case: Case) -> tuple[bool, float, float]:
    within = max((capacity.limit_rate for capacity in case.capacity), default=0)
    return case.whole_instance, within, case.throughput.mean if case.throughput else 0


def _model(case: Case, result: Result) -> QueueModel | None:
    pattern = result.settings.get("arrivals", "poisson")
    if pattern not in _GAPS or not (case.workers and case.trials):
        return None
    wait_s = result.settings.get("max_wait") if case.max_wait_s is None else case.max_wait_s
    model = replace(QueueModel.of(case, wait_s or 0, Arrivals(0, _GAPS[pattern])), calls=_CALLS)
    return slowed(model, lasting_factor(case))


def _served_model(served: Case, result: Result) -> QueueModel | None:
    """Return the queue of the same workers without the server, slowed by what the server costs."""
    bare = next((case for case in result.cases if case.of == served.id), None)
    model = _model(bare, result) if bare and _has_samples(bare) else None
    if not (model and served.throughput):
        return None
    model = slowed(model, model.peak / served.throughput.mean)
    delays_s = [
        capacity.floor_ms / 1e3 - model.floor_s(capacity.percentile)
        for capacity in served.capacity
        if capacity.floor_ms and capacity.percentile
    ]
    return replace(model, delay=round(max(0, *delays_s) * 1e9)) if delays_s else None


def _predicted(
    case: Case, single: QueueModel, model: QueueModel, target: Target, demand: Demand
) -> Capacity:
    """Return `model`'s capacity, scaled down as far as real load fell short of `single`'s."""
    per_request = model.items // single.items
    rate = simulated = per_request * (model.highest_rate(target) or 0)
    most = math.inf
    for measured in case.capacity:
        if not (measured.percentile and measured.limit_ms):
            continue
        other = Target(measured.percentile, measured.limit_ms / 1e3)
        if measured.predicted and (uncorrected := single.highest_rate(other)):
            rate = min(rate, simulated * measured.predicted / uncorrected)
        if target.percentile >= other.percentile and target.limit_s <= other.limit_s:
            is_missed = measured.searched and not measured.rate
            rate = min(rate, measured.at_most or (0 if is_missed else math.inf))
        if measured.target == str(target) and measured.searched and measured.rate:
            # Larger requests must not need fewer instances than single items. The headroom will
            # come off this rate, and a proof under the limit has left that already.
            most = measured.rate
            if measured.confirmed:
                most = min(most / (1 - demand.headroom), measured.limit_rate)
    aim = min(rounded_rate(AIM * rate), most)
    confirm_s = None
    if aim and per_request == 1:
        confirm_s = math.ceil(model.test(aim, target).requests_to_pass() / aim)
    return Capacity(
        target=str(target),
        rate=aim or None,
        predicted=rounded_rate(rate) or None,
        percentile=target.percentile,
        limit_ms=round(target.limit_s * 1e3, 6),
        floor_ms=model.floor_s(target.percentile) * 1e3,
        confirm_s=confirm_s,
    )


@dataclass(frozen=True)
class GroupedQueue(QueueModel):
    """A queue whose requests each hold several items, and end with their last.

    Its rates and `calls` count requests, and its times are nanoseconds.
    """

    per_request: int = 1
    # percore's server gives a whole request to one worker. Otherwise all the workers share it.
    is_served: bool = False

    @classmethod
    def around(cls, model: QueueModel, per_request: int, is_served: bool) -> GroupedQueue:
        """Return the queue of a model's workers, for requests of so many items."""
        requests = min(max(_ITEMS // per_request, _LEAST_REQUESTS), _MOST_REQUESTS)
        return cls(
            model.kinds, model.service, model.rules, model.arrivals, model.stations, requests,
            model.delay, per_request, is_served,
        )  # fmt: skip

    @property
    def items(self) -> int:
        return self.per_request

    @property
    def peak(self) -> float:
        return self._single_items().peak / self.per_request

    def simulate(self, rate: float, calls: int = 0, whole: bool = True) -> tuple[Times, Times]:
        waits, lengths = self.serve(self.arrivals.excerpts(rate, calls or self.calls))
        return waits + self.delay, lengths

    def serve(self, times: Times) -> tuple[Times, Times]:
        if self.is_served:
            return self._serve_whole_requests(times)
        model = self._single_items()
        if self.stations and self.stations[0].deals:  # A balancer deals requests, and not items.
            station = replace(self.stations[0], per_request=[self.per_request])
            return replace(model, stations=[station]).serve(times)
        waits, lengths = (
            by_item.reshape(-1, self.per_request)
            for by_item in model.serve(np.repeat(times, self.per_request))
        )
        last = np.arange(len(times)), np.argmax(waits + lengths, axis=1)
        return waits[last], lengths[last]

    def _single_items(self) -> QueueModel:
        return QueueModel(self.kinds, self.service, self.rules, self.arrivals, self.stations)

    def _serve_whole_requests(self, times: Times) -> tuple[Times, Times]:
        """Simulate workers that each take whole requests up to a batch, and answer them at once."""
        count, size, batch = len(times), self.per_request, self.rules.batch
        shapes = []
        if self.stations:
            shapes = self.stations[0].costs[0].drawn(count * size, [self.arrivals.seed]).tolist()
        clocks = self.work_clocks(self.kinds, count * math.ceil(size / batch))

        def call_time(kind: str, model: int, first: int, after: int) -> int:
            end = after * size
            starts = range(first * size, end, batch)
            if not self.stations:
                return clocks[kind].time_of(len(starts))
            batches = (shapes[start : min(start + batch, end)] for start in starts)
            cost = sum(self.stations[0].cost(model, items) for items in batches)
            return clocks[kind].time_of(cost)

        rules = replace(self.rules, batch=math.ceil(batch / size))
        began, lengths = serve_queue(times.tolist(), self.kinds, rules, call_time)
        return began - times, lengths
