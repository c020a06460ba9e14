"""Trials of a workload that costs n ms at size n, through the real timed loop, on a fake clock."""

import tempfile
from random import Random

from percore.analysis.statistics import intervals
from percore_workers.timing.cycle import Cycle, ShapeCosts, spread_order
from percore_workers.timing.stream import Stream
from percore_workers.timing.window_sync import BEGAN, Turn, WindowSync

COSTS_NS, SHARES, TRUE_RATE = [5e6, 20e6, 80e6], [0.7, 0.25, 0.05], 80
ORDER = spread_order(SHARES, [0, 0, 0])


def trial(seed, seconds, noise, slices=2):
    """Each call is off by `noise`, and so is what warm-up took each shape's cost to be."""
    random, now = Random(seed), [1]

    def cost(shape):
        return COSTS_NS[shape] * random.lognormvariate(-(noise**2) / 2, noise)

    def call_of(shape):
        def call():
            now[0] += round(cost(shape))

        return call

    expected = [cost(shape) for shape in range(3)]
    mean = sum(share * cost_ns for share, cost_ns in zip(SHARES, expected, strict=True))
    calls, costs = [*map(call_of, range(3))], ShapeCosts(expected, mean, [0, 1, 2])
    work = elapsed = 0
    with tempfile.NamedTemporaryFile() as file:
        sync = WindowSync.create(file.name, 1)
        stream = Stream(calls[0], sync, 0, lambda: now[0])
        stream.follow(Cycle([calls[s] for s in ORDER], ORDER, random.randrange(len(ORDER)), costs))
        for index in range(slices):
            turn = Turn(0, 1, round(seconds * 1e9 / slices), stretch=index < slices - 1)
            sync.clear()
            stream.run(turn)
            opened = sync.when_all(BEGAN, turn)
            closed = sync.closed(turn, opened, now[0])
            work += sum(stream.count(opened, closed).bins)
            elapsed += closed - opened
    return work / elapsed * 1e9


def coverage(runs):
    """The share of runs of five trials whose 95% interval holds the true rate."""
    estimates = (
        intervals.estimate([trial(5 * run + n, 1, 0.15, slices=5) for n in range(5)], 0.05)
        for run in range(runs)
    )
    return sum(estimate.low <= TRUE_RATE <= estimate.high for estimate in estimates) / runs
