"""A station is a queue with the workers that take from it. Times are nanoseconds.

A case of one model is one station. A case of several has a station for each part, or one for them
all if every worker serves every part. A request puts its items into each at the same moment.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from percore.capacity.costs import CallCosts, Times, as_average_calls
from percore.results.models import Case, CaseWorker, ModelRecord, Trial, TrialWorker
from percore_workers.timing.batching import Lanes


@dataclass(frozen=True)
class Items:
    """The items that some requests put into one station."""

    lanes: Lanes
    requests: Times  # Each place belongs to this request.


@dataclass(frozen=True)
class Station:
    """One queue, its servers, and the models that they run."""

    workers: list[int]
    worker_kinds: list[str]  # No other station of the case has these kinds.
    streams: int
    costs: list[CallCosts]  # These two are by model.
    per_request: list[int]
    deals: bool = False  # Requests are dealt in turn to a queue for each worker.
    takes: tuple[int, int] = (0, 1)  # It takes the first of these in every so many requests.

    @property
    def queues(self) -> list[Station]:
        """The station itself, or one station for each worker if each has a queue of its own."""
        if not self.deals:
            return [self]
        count = len(self.workers)
        return [
            replace(self, workers=[worker], worker_kinds=[kind], deals=False, takes=(turn, count))
            for turn, (worker, kind) in enumerate(zip(self.workers, self.worker_kinds, strict=True))
        ]

    @property
    def kinds(self) -> list[str]:
        """The kind of each server, which is a stream of a worker."""
        return self.worker_kinds * self.streams

    @cached_property
    def calls(self) -> list[float]:
        """The full calls of each model that one request needs."""
        return [
            items / costs.counts[-1]
            for items, costs in zip(self.per_request, self.costs, strict=True)
        ]

    @cached_property
    def scales(self) -> list[float]:
        """Each model's average full call, over the average full call of the station."""
        times = [costs.mean_ms for costs in self.costs]
        return [float(ms / np.average(times, weights=self.calls)) for ms in times]

    def items(self, times: Times, seed: Sequence[int]) -> Items:
        """Return the items of requests that arrive at these times, with sizes drawn at random."""
        first, step = self.takes
        times = times[first::step]
        shapes, lanes, models = [], [], []
        batches: list[int] = []
        for model, (costs, count) in enumerate(zip(self.costs, self.per_request, strict=True)):
            drawn = costs.drawn(len(times) * count, [*seed, self.workers[0], model])
            shapes.append(drawn.reshape(-1, count))
            lanes.append(len(batches) + (shapes[-1] if costs.by_size else 0 * shapes[-1]))
            width = len(costs.calls.shapes) if costs.by_size else 1
            batches += [costs.counts[-1]] * width
            models += [model] * width
        lane_of, per_request = np.hstack(lanes).ravel(), sum(self.per_request)
        order, sizes = np.argsort(lane_of, kind="stable"), np.bincount(lane_of, None, len(batches))
        arrivals, ends = np.repeat(times, per_request), np.cumsum(sizes)
        return Items(
            Lanes(
                oldest=[0],
                heads=(ends - sizes).tolist(),
                ends=ends.tolist(),
                batches=batches,
                models=models,
                arrivals=arrivals[order].tolist(),
                shapes=np.hstack(shapes).ravel()[order].tolist(),
                lanes=lane_of.tolist(),
                places=np.argsort(order).tolist(),
                times=arrivals.tolist(),
            ),
            first + step * (order // per_request),
        )

    def cost(self, model: int, shapes: Sequence[int]) -> float:
        """Return the cost of a batch of items of these shapes, in average full calls."""
        costs = self.costs[model]
        return self.scales[model] * costs.table[len(shapes)][costs.shapes.of(shapes)]


def stations_of(case: Case) -> list[Station]:
    """Return a case's stations, with the costs that its trials measured."""
    numbers = range(len(case.models))
    stations = []
    for parts in [list(numbers)] if case.shares_workers else [[part] for part in numbers]:
        workers = case.workers_of(parts[0])
        records = [case.models[part] for part in parts]
        timed = [trial.workers[worker.index] for trial in case.trials for worker in workers]
        stations.append(
            Station(
                workers=[worker.index for worker in workers],
                worker_kinds=[_kind(case, worker) for worker in workers],
                streams=records[0].streams,
                costs=_costs(records, timed),
                per_request=[
                    case.parts[part].per_request if case.has_parts else 1 for part in parts
                ],
                deals=bool(case.queue) and len(workers) > 1,
            )
        )
    return stations


def service_times(case: Case, station: Station) -> dict[str, Times]:
    """Return a station's closed-loop service times by kind of worker, as average full calls."""
    relative = np.concatenate(
        [scale * costs.full for scale, costs in zip(station.scales, station.costs, strict=True)]
    )
    calls: dict[str, list[tuple[float, float, float]]] = {}
    for trial in case.trials:
        for index, kind in zip(station.workers, station.worker_kinds, strict=True):
            worker = trial.workers[index]
            kept = worker.kept or [(0.0, _call_ms_without_samples(case, station, trial, worker))]
            work = relative[worker.kept_shapes] if worker.kept_shapes else np.ones(len(kept))
            calls.setdefault(kind, []).extend(
                (*call, cost) for call, cost in zip(kept, work, strict=True)
            )
    service = {}
    for kind, timed in calls.items():
        _, times_ms, work = np.array(sorted(timed)).T
        service[kind] = as_average_calls((times_ms * 1e6).astype(np.int64), work)
    return service


def last_items(count: int, served: Sequence[tuple[Times, Times, Times]]) -> tuple[Times, Times]:
    """Return when the call of each request's last item to end began, and its length.

    Each station gives its items' requests, with when their calls began and how long they took.
    """
    requests, began, lengths = map(np.concatenate, zip(*served, strict=True))
    order = np.lexsort([began + lengths, requests])
    last = order[np.cumsum(np.bincount(requests, None, count)) - 1]
    return began[last], lengths[last]


def _kind(case: Case, worker: CaseWorker) -> str:
    return f"{worker.kind} of part {worker.part}" if case.has_parts else worker.kind


def _costs(records: Sequence[ModelRecord], workers: list[TrialWorker]) -> list[CallCosts]:
    """Return the costs of a station's models, whose shapes are numbered one model after another."""
    kept = [
        (shape, ms)
        for worker in workers
        for (_, ms), shape in zip(worker.kept, worker.kept_shapes, strict=False)
    ]
    costs, first = [], 0
    for model, record in enumerate(records):
        after = first + (len(record.call_shapes.shapes) if record.call_shapes else 1)
        warmups = [worker.calls_warmups[model] for worker in workers if worker.calls_warmups]
        calls = [(shape - first, ms) for shape, ms in kept if first <= shape < after]
        costs.append(CallCosts.of(record, warmups, calls))
        first = after
    return costs


def _call_ms_without_samples(
    case: Case, station: Station, trial: Trial, worker: TrialWorker
) -> float:
    """Return the time of a call for a worker that started none inside the window."""
    if worker.throughput > 0:
        return 1e3 * case.counted_per_call(worker.index) * station.streams / worker.throughput
    # It was starved, and so spent at least the whole window on one call. Leaving it out would
    # credit it with its neighbours' quick calls.
    return 1e3 * (trial.seconds or 1) * station.streams
