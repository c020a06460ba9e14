"""The live `compare`, on a simulated host whose speed drifts."""

import math
from random import Random

from percore.analysis.regression import paired
from percore.measure import schedule
from percore.results.models import Case, Estimate, Result, Trial

DURATION_S, SLICES, STARTING_S = 1.6, 8, 2.5


def gate(seed, loss, drift=0.25, budget_s=60):
    """Return the verdict, and the seconds that it took.

    The host's speed swings by `drift` either way, every 5 to 60 s. Each slice has 5% of noise, and
    each load of a model is off by 1.5%.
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
        for case, own, true in zip(cases, speeds, (100, 100 * (1 - loss)), strict=True):
            rate = true * sum(own) / SLICES * random.lognormvariate(0, 0.015)
            case.trials.append(
                Trial(round=result.rounds, throughput=rate, p50_ms=2e3 / rate, workers=[])
            )
            case.throughput = Estimate(mean=rate)
        result.rounds += 1
    return paired.compare(result).verdict, result.measuring_s


def share(verdict, loss, runs):
    return sum(gate(seed, loss)[0] == verdict for seed in range(runs)) / runs
