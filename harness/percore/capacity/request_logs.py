"""Reads the queue logs of real load, to find each request's wait and service time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from percore.capacity.costs import Times, as_average_calls
from percore.capacity.stations import Items, Station, last_items
from percore.capacity.steps import Served
from percore_workers.timing.batching import COLUMNS

_NEVER = 2**62  # An item that was left unserved is taken to begin now.


def served_from(
    arrivals: Times, stations: Sequence[Station], items: Sequence[Items], logs: Sequence[bytes]
) -> Served:
    """Return how some requests were served, from the log of each station that got their items."""
    by_station, last = [], 0
    service: dict[str, list[Times]] = {}
    for station, queued, log in zip(stations, items, logs, strict=True):
        rows = np.frombuffer(log, np.int64).reshape(-1, len(COLUMNS))
        rows = rows[np.argsort(rows[:, COLUMNS.index("due")])]
        first, after, model, worker, due, began, ended = rows.T
        starts = np.full(len(queued.requests), _NEVER)
        lengths = np.zeros(len(queued.requests), np.int64)
        work = np.empty(len(rows))
        for call, (low, high) in enumerate(zip(first.tolist(), after.tolist(), strict=True)):
            starts[low:high], lengths[low:high] = began[call], ended[call] - began[call]
            work[call] = station.cost(model[call], queued.lanes.shapes[low:high])
        by_station.append((queued.requests, starts, lengths))
        # The log numbers workers within their part, as the turns of dealt queues are numbered.
        kinds = np.array(station.worker_kinds)[worker - station.takes[0]]
        last = max(last, ended.max(initial=0))
        for kind in set(kinds.tolist()):
            times = as_average_calls((ended - due)[kinds == kind], work[kinds == kind])
            service.setdefault(kind, []).append(times)
    began, call_lengths = last_items(len(arrivals), by_station)
    served = began < _NEVER
    return Served(
        waits=(began - arrivals)[served],
        lengths=call_lengths[served],
        unserved=0 if served.all() else max(1, int((arrivals[~served] <= last).sum())),
        seconds=float(last) / 1e9,
        service={kind: np.concatenate(times) for kind, times in service.items()},
        bands=_bands(stations, items, served),
    )


def _bands(
    stations: Sequence[Station], items: Sequence[Items], served: NDArray[np.bool_]
) -> Times | None:
    """Return the band of each served request's size, if a request is one item of some size."""
    calls = stations[0].costs[0].calls
    if sum(len(queued.requests) for queued in items) > len(served) or len(calls.shapes) == 1:
        return None
    bands = np.empty(len(served), np.int64)
    for queued in items:
        bands[queued.requests] = np.array(calls.bands)[np.array(queued.lanes.shapes, np.int64)]
    return np.compress(served, bands)
