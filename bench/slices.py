"""Do short turns change the rate? The same workers are timed both ways, in alternation."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from random import Random
from statistics import fmean, stdev

from bench import models
from bench.bare import CORES, GROUPS
from bench.judging import judge, report
from percore import Progress
from percore.commands.common import python_api
from percore.commands.run.command import Run
from percore.measure import schedule
from percore.measure.measurement import Measurement
from percore.measure.session import Session
from percore.measure.worker_pool import WorkerPool
from percore.settings.table import parse

_LOADS, _PAIRS_OF_A_LOAD = 16, 8
_DURATION_S, _SLICE_S = 1.0, 0.2


@dataclass
class _Timings:
    """Each layout's rate in each round of one kind, and how long the rounds took."""

    rates: list[list[float]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def _round(pools: list[WorkerPool], slice_s: float, random: Random, timings: _Timings) -> None:
    """Time each pool for the duration, by the schedule that `percore run` would use."""
    counts = [schedule.slice_count(_DURATION_S, slice_s, pool.call_s) for pool in pools]
    calls, seconds, began = [0.0] * len(pools), [0.0] * len(pools), time.monotonic()
    left = list(counts)
    for index, slices in schedule.turns(counts, random):
        left[index] -= slices
        window = pools[index].take_turn(None, _DURATION_S * slices / counts[index], left[index] > 0)
        calls[index] += sum(sum(count["bins"]) for count in window.counts.values())
        seconds[index] += window.seconds
    timings.rates.append([count / length for count, length in zip(calls, seconds, strict=True)])
    timings.seconds.append(time.monotonic() - began)


def _pair(pools: list[WorkerPool], random: Random, sliced: _Timings, unbroken: _Timings) -> None:
    for slice_s, timings in random.sample([(_SLICE_S, sliced), (0.0, unbroken)], 2):
        _round(pools, slice_s, random, timings)


def sliced_over_unbroken() -> None:
    """Check that slices leave the rate as it is, and give a ratio's precision sooner."""
    sliced, unbroken, random = _Timings(), _Timings(), Random(0)

    class BothWays(Run):
        def measure(self, run: Measurement) -> None:
            for _ in range(_LOADS):
                with ExitStack() as stack:
                    pools = [
                        WorkerPool(c, run.settings, run.progress, run.sampler) for c in run.cases
                    ]
                    for pool in pools:
                        stack.enter_context(closing(pool)).start()
                    for _ in range(_PAIRS_OF_A_LOAD):
                        _pair(pools, random, sliced, unbroken)

    given = parse({"models": models.minilm(), "layout": list(GROUPS), "cores": CORES})
    python_api.complete(Session(BothWays, given, Progress()))
    pairs = zip(sliced.rates, unbroken.rates, strict=True)
    judge("MiniLM: sliced / unbroken", [sum(a) / sum(b) for a, b in pairs], 0.98, 1.02)
    _time_to_know(sliced, unbroken)


def _time_to_know(sliced: _Timings, unbroken: _Timings) -> None:
    """Compare the time to know a ratio, which goes as its variance times a round's length."""
    from scipy.stats import f

    rounds, kinds = len(sliced.rates), {"sliced": sliced, "unbroken": unbroken}
    spreads = [stdev(math.log(a / b) for a, b in timing.rates) for timing in kinds.values()]
    lengths = [fmean(timing.seconds) for timing in kinds.values()]
    ratio = (spreads[0] / spreads[1]) ** 2 * lengths[0] / lengths[1]
    low, high = (ratio / f.ppf(share, rounds - 1, rounds - 1) for share in (0.975, 0.025))
    shown = f"{ratio:.2f} ({low:.2f} to {high:.2f}, n={rounds})"
    report("time to know 2x1 / 1x2: sliced / unbroken", shown, low, high, 0, 0.333)
    for name, spread, length in zip(kinds, spreads, lengths, strict=True):
        print(f"    {name}: {length:.1f} s a round; the ratio varies by {spread:.1%}")
