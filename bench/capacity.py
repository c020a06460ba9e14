"""Are `load`'s rates right?"""

from __future__ import annotations

import os
import re
import time
from typing import Any

import numpy as np

import percore
from bench import models, peers
from bench.judging import judge_one
from percore.targets import Target

_TARGET = Target(99, 0.04)


def simulated(seeds: int = 60) -> None:
    """Check the search against a queue that is simulated apart from it.

    Two workers' calls take 10 ms, the target is a p99 of 40 ms, and the budget is 90 s.
    """
    from support import queues

    for name in ("fixed", "log_normal", "bursty"):
        times = getattr(queues, name)(0.01)
        truth = queues.true_rate(times, 2, _TARGET)
        usual, disturbed = np.zeros(seeds), np.zeros(seeds)
        for seed in range(seeds):
            with_a_spell = queues.with_spells(times, 80 * seed / seeds)
            for proven, service_times in ((usual, times), (disturbed, with_a_spell)):
                proven[seed] = queues.search(service_times, 2, 90, seed, _TARGET)[0].at_least or 0
        judge_one(f"SIMULATED, {name}: share above the truth", np.mean(usual > truth), most=0.05)
        judge_one(
            "  with a slow spell: mean over usual", disturbed.mean() / usual.mean(), least=0.9
        )
        print(
            f"    median {np.median(usual) / truth:.2f} of the truth; 0.8 or more in "
            f"{np.mean(usual >= 0.8 * truth):.0%}; the spell cost over 10% in "
            f"{np.mean(disturbed < 0.9 * usual):.0%}"
        )


def fixed_service(runs: int = 10) -> None:
    """Check the search on two real workers, whose calls take 10 ms."""
    from support import queues

    truth, ratios, times = queues.true_rate(queues.fixed(0.01), 2, _TARGET), [], []
    for seed in range(runs):
        began = time.monotonic()
        result = percore.load(
            models.call("takes_10_ms"), layout="2x1", p99="40ms", budget=90, seed=seed
        )
        ratios.append((result.cases[0].capacity[0].at_least or 0) / truth)
        times.append(time.monotonic() - began)
    judge_one(
        "runs that prove 0.8 of the true rate", sum(r >= 0.8 for r in ratios) / runs, least=0.9
    )
    judge_one("the longest run, over its budget", max(times) / 90, most=1.15)
    print(f"    at_least / true: {' '.join(f'{ratio:.2f}' for ratio in ratios)}")


def beside_loadgen() -> None:
    """Find MiniLM's capacity, and put it beside LoadGen's verdict on the rate that was proven."""
    model, began = os.path.abspath(models.minilm()), time.monotonic()
    given: dict[str, Any] = {"layout": "2x1", "shape": "sequence_length=128", "budget": "3m"}
    [case] = percore.load(model, p99="200ms", **given).cases
    [capacity], seconds = case.capacity, time.monotonic() - began
    assert capacity.rate and capacity.predicted and case.throughput
    judge_one("proven over predicted", (capacity.at_least or 0) / capacity.predicted, least=0.75)
    print(
        f"  percore: at least {capacity.at_least}, predicted {capacity.predicted}, at most "
        f"{capacity.at_most}, peak {case.throughput.mean:.1f}, in {seconds:.0f} s"
    )
    for point in (point for point in case.curve if point.measured):
        p99 = point.latency_ms.p99 if point.latency_ms else None
        print(f"    {point.rate}/s: p99 {p99} ms over {point.requests} requests; {point.outcomes}")

    began = time.monotonic()
    summary = peers.loadgen("server", model, "2x1", capacity.rate, 120, 200)
    p99 = peers.figure(r"99.00 percentile latency \(ns\)", summary) / 1e6
    verdict, seconds = re.findall(r"Result is : (\w+)", summary)[0], time.monotonic() - began
    print(f"  LoadGen at that rate: p99 {p99:.0f} ms, {verdict}, in {seconds:.0f} s", flush=True)

    began = time.monotonic()
    summary = peers.loadgen("peak", model, "2x1", round(case.throughput.mean / 3), 10, 200)
    rate = peers.figure("target_qps", summary)
    print(
        f"  LoadGen's search, at 662 queries a step: {rate}/s in {time.monotonic() - began:.0f} s"
    )
