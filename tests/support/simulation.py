"""Whole runs on an imaginary host that drifts, through the real schedule, ranking and stopping."""

import math
from random import Random

from percore.analysis.statistics import stopping_rules
from percore.analysis.summary import summarise
from percore.measure import schedule
from percore.results.models import Case, Result, Trial

SLICES, SLICE_S = 14, 0.2


def simulate(seed, rates, load_noise, drift=0.05, margin=0.02, budget_s=120, trials=None):
    """Returns the result, and the host's mean speed while the first case ran.

    The host's speed wanders by `drift` with a memory of 5 s, on top of a steady slide. Each load of
    a case is off by `load_noise`, which may be a list, and each slice by 2%.
    """
    random = Random(seed)
    cases = [
        Case(id=str(i), model="m", backend="b", layout="1x1", batch=1, status="ok")
        for i in range(len(rates))
    ]
    result, speeds_of = Result(cases=cases), [[] for _ in rates]
    wander, slide = random.gauss(0, drift), random.gauss(0, drift / 100)
    keep = math.exp(-SLICE_S / 5)
    while not stopping_rules.reason_to_stop(result, trials, margin, budget_s):
        running = [
            index for index, case in enumerate(result.cases) if stopping_rules.needs_trials(case)
        ]
        sums = dict.fromkeys(running, 0.0)
        for turn, slices in schedule.turns([SLICES] * len(running), random):
            index = running[turn]
            for _ in range(slices):
                wander = keep * wander + random.gauss(0, drift * math.sqrt(1 - keep**2))
                speed = math.exp(wander + slide * result.measuring_s)
                speeds_of[index].append(speed)
                sums[index] += speed * random.gauss(1, 0.02)
                result.measuring_s += SLICE_S
        for index, total in sums.items():
            noise = load_noise[index] if isinstance(load_noise, list) else load_noise
            throughput = rates[index] * math.exp(random.gauss(0, noise)) * total / SLICES
            trial = Trial(round=result.rounds, throughput=throughput, workers=[])
            result.cases[index].trials.append(trial)
        result.rounds += 1
        result = summarise(result, margin, adaptive=not trials)
    return result, sum(speeds_of[0]) / len(speeds_of[0])


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def coverage(runs, rates, **host):
    """The shares of runs in which a throughput's interval, and every ratio's, held the truth."""
    throughput = relative = 0
    for seed in range(runs):
        result, speed = simulate(seed, rates, **host)
        pairs = list(zip(result.cases, rates, strict=True))
        lead = next(rate for case, rate in pairs if case.relative.mean == 1)
        throughput += covers(result.cases[0].throughput, rates[0] * speed)
        relative += all(covers(case.relative, rate / lead) for case, rate in pairs)
    return throughput / runs, relative / runs


def false_slower(runs, count, **host):
    results = (simulate(seed, [100] * count, **host)[0] for seed in range(runs))
    return sum(any(case.standing == "slower" for case in r.cases) for r in results) / runs
