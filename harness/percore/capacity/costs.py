"""What a call costs, by its shape and by how full its batch is.

Costs are relative to an average full call. The host's changing speed is kept apart from them, as
the times of successive stretches of one such call's work. So a stall adds its own length to the
simulated call that meets it, and is not multiplied by that call's size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from percore.results.models import ModelRecord
from percore.results.sizes import CallShapes, CallsWarmup
from percore.sizes.batching import BY_SIZE
from percore.sizes.padding import ONE_SHAPE
from percore_workers.timing.batching import BatchShapes
from percore_workers.timing.shapes import expected_times

Times = NDArray[np.int64]
Floats = NDArray[np.float64]

_ENOUGH_CALLS = 5  # With this many calls of a shape, their median is better than a probe.


@dataclass(frozen=True)
class CallCosts:
    """The relative cost of every call that a queue can make."""

    calls: CallShapes
    by_size: bool  # A batch holds items of one shape only.
    full: Floats  # It is by shape.
    counts: list[int]  # These numbers of items were timed, and the last is a full batch.
    fractions: Floats  # With each of those, a call of each shape takes this share of a full one.
    mean_ms: float = 1.0  # This is the time of an average full call, where it was probed.

    @property
    def are_equal(self) -> bool:
        """Whether every call costs the same."""
        return self.fractions.size == 1

    @classmethod
    def of(
        cls, record: ModelRecord, warmups: list[CallsWarmup], kept: list[tuple[int, float]]
    ) -> CallCosts:
        """Return the costs from warm-up probes, corrected by the (shape, ms) of `kept` calls."""
        is_partial = all(warmup.partial_batches for warmup in warmups)
        calls, batch = record.call_shapes or ONE_SHAPE, record.batch
        if not warmups:
            return cls(ONE_SHAPE, False, np.ones(1), [batch], np.ones((1, 1)))
        times: dict[tuple[int, int], list[float]] = {}
        for items, shape, ms in (probe for warmup in warmups for probe in warmup.probes):
            times.setdefault((items, shape), []).append(ms)
        probes = [(*call, float(np.median(repeats))) for call, repeats in times.items()]
        probed = np.array(expected_times(calls.shapes, probes, batch))
        counts = sorted({items for items, _, _ in probes}) if is_partial else [batch]
        shares = [(items, shape, min(1, ms / probed[shape])) for items, shape, ms in probes]
        fractions = np.array([expected_times(calls.shapes, shares, items) for items in counts])
        full = _corrected(probed, kept)
        mean = np.average(full, weights=calls.of_calls)
        return cls(calls, record.batching == BY_SIZE, full / mean, counts, fractions, float(mean))

    @cached_property
    def table(self) -> list[list[float]]:
        """The cost by number of items, from 0, and then by shape."""
        if len(self.counts) == 1:
            return [self.full.tolist()] * (self.counts[0] + 1)
        items = np.arange(self.counts[-1] + 1)
        fractions = np.array([np.interp(items, self.counts, shares) for shares in self.fractions.T])
        table: list[list[float]] = (fractions.T * self.full).tolist()
        return table

    @cached_property
    def shapes(self) -> BatchShapes:
        """The lookup from the shapes of a batch's items to the shape of the batch."""
        return BatchShapes(self.calls.shapes)

    def drawn(self, count: int, seed: Sequence[int]) -> Times:
        """Return the shapes of `count` requests, drawn independently from the mix of sizes."""
        shares = np.array(self.calls.of_items)
        return np.random.default_rng(seed).choice(len(shares), count, p=shares / shares.sum())

    def alone(self, shapes: Times) -> Floats:
        """Return the cost of a call of one item, for each of these shapes."""
        costs: Floats = np.array(self.table[1])[shapes]
        return costs


def as_average_calls(lengths: Times, costs: Floats) -> Times:
    """Cut some calls' work into stretches of one average call, and return the time of each."""
    work, spent = (np.concatenate([[0], np.cumsum(values)]) for values in (costs, lengths))
    edges = np.linspace(0, work[-1], max(1, round(work[-1])) + 1)
    times: Times = np.maximum(1, np.diff(np.interp(edges, work, spent)) / edges[1]).astype(np.int64)
    return times


def as_calls_of(costs: Floats, stretches: Times) -> Times:
    """Return the times of calls that go through the stretches in turn. There must be enough."""
    spent = np.concatenate([[0], np.cumsum(stretches)])
    ends = np.interp(np.cumsum(costs), np.arange(len(spent)), spent)
    times: Times = np.maximum(1, np.diff(ends, prepend=0)).astype(np.int64)
    return times


def _corrected(probed: Floats, kept: list[tuple[int, float]]) -> Floats:
    """Correct each shape's probed time by its timed calls, and by those of the shapes near it."""
    ratios: dict[int, list[float]] = {}
    for shape, ms in kept:
        ratios.setdefault(shape, []).append(ms / probed[shape])
    known = sorted(shape for shape, seen in ratios.items() if len(seen) >= _ENOUGH_CALLS)
    if not known:
        return probed
    medians = [np.median(ratios[shape]) for shape in known]
    corrected: Floats = probed * np.interp(np.arange(len(probed)), known, medians)
    return corrected
