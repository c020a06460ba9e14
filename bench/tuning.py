"""Does `tune` find the best set-up of made-up spaces, and does `run` rank cases rightly?"""

from __future__ import annotations

from statistics import fmean
from typing import Any

from bench.judging import judge_one

_SEEDS = 200


def landscapes() -> None:
    """Search made-up spaces with known rates, beside a random search of the same length."""
    from support import landscapes, searching

    for name, family in landscapes.FAMILIES.items():
        tuned, at_random, times = [], [], []
        for seed in range(_SEEDS):
            truth = family(seed)
            sweep_s = searching.sweep_s(truth)
            tuned.append(searching.tune(truth, seed, 0.145 * sweep_s))
            at_random.append(searching.random_search(truth, seed, 0.145 * sweep_s))
            times.append(tuned[-1].seconds / sweep_s)
        name = f"SIMULATED {name} ({len(truth)})"
        judge_one(f"{name}: within 3%", _near_best(tuned), least=0.95)
        judge_one(f"{name}: longest time", max(times), most=0.15)
        judge_one(f"{name}: covered", fmean(outcome.covered for outcome in tuned), least=0.93)
        print(f"    a random search was within 3% for {_near_best(at_random):.0%} of the seeds")


def _near_best(outcomes: list[Any]) -> float:
    return fmean(outcome.share_of_best >= 0.97 for outcome in outcomes)


def deciding() -> None:
    """How often `run` calls a case slower after three rounds with 10% of noise, rightly or not."""
    from support.simulation import simulate

    def standings(truth: list[int], runs: int, budget_s: float = 1) -> list[list[str]]:
        results = (
            simulate(seed, truth, load_noise=0.1, budget_s=budget_s)[0] for seed in range(runs)
        )
        return [[case.standing for case in result.cases] for result in results]

    for truth in ([100, 50], [100, 98, 90, 80, 70, 60, 55, 50]):
        caught = fmean(run[-1] == "slower" for run in standings(truth, 4000))
        judge_one(f"SIMULATED 2x behind, among {len(truth)}: slower", caught, least=0.95)
    for budget_s, runs in ((1, 40_000), (120, 2000)):
        wronged = fmean("slower" in run for run in standings([100, 100], runs, budget_s))
        rounds = "three rounds" if budget_s == 1 else "up to 21 rounds"
        judge_one(f"SIMULATED two equal cases, {rounds}: slower", wronged, most=0.05)
