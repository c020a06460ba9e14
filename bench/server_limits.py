"""Are the limits that `load` finds for servers right?"""

from __future__ import annotations

from typing import Any

import numpy as np

import percore
from bench.judging import judge_one
from percore.targets import Target


def known(*names: str) -> None:
    """Check real servers of known rate against a long simulation of each, written apart."""
    from support import simulated_servers as servers
    from support.http_servers import command
    from support.queues import fixed

    one = servers.in_parallel(fixed(0.01))
    eight = servers.in_parallel(fixed(0.08), 8)
    batching = servers.batching(0.04, 0.005, 8, 0)
    failing = servers.in_parallel(fixed(0.01), fails_every=10)
    kinds = {
        "one at a time": ("--ms=10", one, Target(99, 0.1)),
        "eight in parallel": ("--ms=80 --slots=8", eight, Target(99, 0.2)),
        "batching": ("--ms=40 --item-ms=5 --batch=8", batching, Target(99, 0.25)),
        "every tenth failing": ("--ms=10 --every=10", failing, Target(50, 0.04)),
    }
    for name in names or kinds:
        flags, server, target = kinds[name]
        within: dict[str, Any] = {f"p{target.percentile}": f"{target.limit_s}s"}
        [case] = percore.load(command(*flags.split()), layout="1x1", **within).cases
        [capacity], truth = case.capacity, servers.true_limit(server, target, 10, 100, 1_000_000)
        judge_one(f"{name}: limit over the truth", capacity.limit_rate / truth, 0.9, 1.1)
        judge_one("  proven over the truth", (capacity.at_least or 0) / truth, 0.6, 1)
        print(
            f"    {target}: truth {truth:.1f}; estimated {capacity.predicted} "
            f"({capacity.predicted_low} to {capacity.predicted_high}); proven {capacity.at_least}"
        )


def simulated(seeds: int = 100, *names: str) -> None:
    """Check the search on simulated servers of many kinds, with 160 s of load for each seed."""
    from support import simulated_servers as servers

    for name in names or servers.KINDS:
        server, peak, target, low = servers.KINDS[name]
        truth = servers.true_limit(server, target, low, 1.1 * peak, 500_000)
        found = [
            servers.search(server, peak, target, seed=seed, headroom=0.2)[0]
            for seed in range(seeds)
        ]
        proven = np.array([capacity.at_least or 0 for capacity in found]) / truth
        limits = np.array([capacity.limit_rate for capacity in found]) / truth
        operating = np.minimum(proven, 0.8 * limits)
        covered = [(c.predicted_low or 0) <= truth <= (c.predicted_high or 0) for c in found]
        judge_one(f"SIMULATED, {name}: operating rate misses", np.mean(operating > 1), most=0.02)
        judge_one("  the interval covers the limit", np.mean(covered), least=0.9)
        print(
            f"    limit within 10% in {np.mean(abs(limits - 1) < 0.1):.0%}; median operating rate "
            f"{np.median(operating):.2f} of it; a proof above it in {np.mean(proven > 1):.0%}; "
            f"none in {np.mean(proven == 0):.0%}",
            flush=True,
        )
