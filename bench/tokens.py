"""Are a language model's figures and limit right, on a server whose costs are planted?"""

from __future__ import annotations

import itertools
from statistics import fmean
from typing import Any

import numpy as np

import percore
from bench.judging import judge_one


def figures() -> None:
    """Check TTFT, TPOT and tokens a second against the same server on a fake clock."""
    from support import token_server
    from support.token_server import Costs

    for name, costs, users, merge in (
        ("one user", Costs(4, 1, 10, 2), 1, 1),
        ("a queue, merged chunks", Costs(4, 1, 10, 2), 8, 4),
        ("a large batch", Costs(32, 0.5, 10, 0.5), 64, 3),
    ):
        [case] = percore.run(
            _command(costs, f"--merge={merge}"), streams=users, trials=3, **_flags(128, 32)
        ).cases
        # The server's cache holds its template, which is 8 tokens.
        truth = token_server.simulate_users(costs, users, (120, 32), 40 * users)
        ttft_s, tpot_s = fmean(r.ttft for r in truth), fmean(r.tpot for r in truth)
        found = case.tokens
        assert found and found.ttft_ms and found.tpot_ms and found.output_per_second, case.error
        ratios = {
            "TTFT": (found.ttft_ms.mean or 0) / 1e3 / ttft_s,
            "TPOT": (found.tpot_ms.mean or 0) / 1e3 / tpot_s,
            "tokens a second": found.output_per_second.mean * (ttft_s + 31 * tpot_s) / users / 32,
        }
        for figure, ratio in ratios.items():
            judge_one(f"{name}: {figure} over the truth", ratio, 0.97, 1.03)


def limits(*names: str, budget: str = "5m") -> None:
    """Check the limit that `load` finds, and what binds, against a long simulation."""
    from support import simulated_tokens

    for name in names or ("few slots", "many slots", "large batch"):
        costs, [(prompt, output)], target, binds = simulated_tokens.KINDS[name]
        within: dict[str, Any] = target.options()
        model = _command(costs, "--no-cache")
        [case] = percore.load(model, budget=budget, **within, **_flags(prompt, output)).cases
        [capacity], truth = case.capacity, simulated_tokens.truth(costs, [(prompt, output)], target)
        judge_one(f"{name}: limit over the truth", capacity.limit_rate / truth, 0.9, 1.1)
        judge_one(f"  {binds} binds", capacity.binds == binds, least=1)
        print(
            f"    {target}: truth {truth:.2f}; estimated {capacity.predicted} "
            f"({capacity.predicted_low} to {capacity.predicted_high}); proven {capacity.at_least}"
        )


def simulated(seeds: int = 40) -> None:
    """Check the search on a fake clock, with the load that budgets of 3 and 10 minutes leave."""
    from support import simulated_tokens

    for name, seconds in itertools.product(simulated_tokens.KINDS, (150, 540)):
        costs, lengths, target, binds = simulated_tokens.KINDS[name]
        truth, peak = (
            simulated_tokens.truth(costs, lengths, target),
            simulated_tokens.peak_of(costs, lengths),
        )
        found = [
            simulated_tokens.search(costs, lengths, target, seconds, seed, peak)[0]
            for seed in range(seeds)
        ]
        ratios = np.array([capacity.limit_rate for capacity in found]) / truth
        covered = [(c.predicted_low or 0) <= truth <= (c.predicted_high or 0) for c in found]
        named = fmean(capacity.binds in (binds, "peak") for capacity in found)
        too_high = [(capacity.rate or 0) > truth for capacity in found]
        judge_one(f"SIMULATED, {name}, {seconds} s: the rate misses", np.mean(too_high), most=0.025)
        judge_one("  the interval covers the limit", np.mean(covered), least=0.9)
        print(
            f"    limit within 10% in {np.mean(abs(ratios - 1) < 0.1):.0%}, median "
            f"{np.median(ratios):.2f}; {binds} or the peak named in {named:.0%}",
            flush=True,
        )


def _command(costs: Any, *flags: str) -> str:
    from support.token_server import command

    planted = (f"--{name.replace('_', '-')}={value}" for name, value in vars(costs).items())
    return str(command(*planted, *flags))


def _flags(prompt: int, output: int) -> dict[str, Any]:
    sizes = [f"prompt_tokens={prompt}", f"output_tokens={output}"]
    return {"api": "chat", "sizes": sizes, "layout": "1x1"}
