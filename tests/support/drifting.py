"""The live `compare`, on a simulated host whose speed drifts."""

import math
from random import Random

from percore.commands.compare import paired
from percore.measure import schedule
from percore.results.figures import Estimate, Histogram
from percore.results.models import Case, Result, Trial
from percore_workers.timing.histogram import Histogram as CallTimes

DURATION_S, SLICES, STARTING_S = 1.6, 8, 2.5


def gate(seed, loss, drift=0.25, budget_s=60, call_ms=None, slow_share=0, stalls=0.005):
    """Return the verdict, and the seconds that it took.

    The host's speed swings by `drift` either way, every 5 to 60 s. Each slice has 5% of noise, and
    each load of a model is off by 1.5%. With `call_ms`, two workers' calls are timed too. Each has
    5% of noise, the host doubles the time of `stalls` of them, and `slow_share` of the new side's
    take three times as long.
    """
    random = Random(seed)
    period, phase = random.uniform(5, 60), random.uniform(0, 2 * math.pi)
    usual = {"model": "m", "backend": "b", "layout": "2x1", "batch": 1, "status": "ok"}
    cases = [Case(id=side, side=side, label=side, **usual) for side in ("old", "new")]
    result = Result(kind="compare", status="complete", settings={"threshold": 0.05}, cases=cases)
    while paired.undecided(result) and result.measuring_s + STARTING_S + 2 * DURATION_S <= budget_s:
        result.measuring_s += STARTING_S
        speeds = [[], []]
        for side, slices in schedule.turns([SLICES, SLICES], random):
            for _ in range(slices):
                swing = drift * math.sin(phase + 2 * math.pi * result.measuring_s / period)
                speeds[side].append((1 + swing) * random.lognormvariate(0, 0.05))
                result.measuring_s += DURATION_S / SLICES
        for case, slice_speeds, true in zip(cases, speeds, (100, 100 * (1 - loss)), strict=True):
            rate = true * sum(slice_speeds) / SLICES * random.lognormvariate(0, 0.015)
            case.trials.append(
                Trial(round=result.rounds, throughput=rate, p50_ms=2e3 / rate, workers=[])
            )
            if call_ms:
                share = slow_share if case.side == "new" else 0
                times = _calls(slice_speeds, call_ms * 100 / true, share, stalls, random)
                case.trials[-1].histogram = histogram(times)
            case.throughput = Estimate(mean=rate)
        result.rounds += 1
    return paired.compare(result).verdict, result.measuring_s


def histogram(times_ms):
    timed = CallTimes()
    timed.record([round(ms * 1e6) for ms in times_ms], 1)
    return Histogram(**vars(timed))


def _calls(speeds, call_ms, slow_share, stalls, random):
    times = []
    for speed in speeds:
        for _ in range(round(2e3 * DURATION_S / SLICES * speed / call_ms)):
            factor = (3 if random.random() < slow_share else 1) * (1 + (random.random() < stalls))
            times.append(call_ms / speed * factor * random.lognormvariate(0, 0.05))
    return times


def share(verdict, loss, runs, **host):
    return sum(gate(seed, loss, **host)[0] == verdict for seed in range(runs)) / runs
