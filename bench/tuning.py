"""Does `tune` find the best set-up, in a fraction of a sweep's time?"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import percore
from bench.judging import judge, judge_one, rates
from percore.settings.from_result import settings_of_case

_SEEDS = 200
_MODELS = {
    "MiniLM": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "ResNet-50": "hf:microsoft/resnet-50",
}
_BACKENDS = "onnxruntime,openvino,torch"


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


def real() -> None:
    """Tune two models, sweep them, and run the two winners against each other."""
    for name, model in _MODELS.items():
        sweep, sweep_s = _cold(percore.run, model, batch="1,2,4,8", trials=3)
        budgets = {"budget": 0.2 * sweep_s, "compile_budget": 0.08 * sweep_s}
        tuned, tune_s = _cold(percore.tune, model, **budgets)
        winner = max(sweep.cases, key=lambda case: case.relative.mean if case.relative else 0)
        assert tuned.pick and tuned.search
        print(f"    {name}: {len(sweep.cases)} cases in {sweep_s:.0f} s gave {winner.label}")
        tried = f"{len(tuned.cases)} of {tuned.search.space}"
        print(f"    tuning: {tried} in {tune_s:.0f} s gave {tuned.pick.label}")
        judge_one(f"{name}: tune's time over the sweep's", tune_s / sweep_s, most=1 / 3)
        if winner.id == tuned.pick.id:
            print("    they are the same case")
            continue
        ratios = _side_by_side(model, settings_of_case(tuned, tuned.pick), tuned.pick, winner)
        judge(f"{name}: the pick over the winner", ratios, least=1, unless_shown=True)


def _cold(
    command: Callable[..., percore.Result], model: str, **settings: Any
) -> tuple[percore.Result, float]:
    """Run a command with an empty cache, and return its result with all the time that it took."""
    os.environ["PERCORE_CACHE_DIR"] = tempfile.mkdtemp(dir=".")
    began = time.monotonic()
    return command(model, backend=_BACKENDS, **settings), time.monotonic() - began


def _side_by_side(
    model: str, picked: dict[str, Any], pick: percore.Case, winner: percore.Case
) -> list[float]:
    """Return the pick's throughput over the winner's, in rounds of those two cases alone."""
    from percore.commands.run.command import Run
    from percore.measure.session import Session
    from percore.settings.table import parse

    lists = {
        key: [getattr(pick, key), getattr(winner, key)] for key in ("backend", "layout", "batch")
    }
    options = {
        key: [*values, winner.options.get(key.partition(".")[2], values[0])]
        for key, values in picked["option"].items()
    }
    given = {"models": model, **lists, "option": options, "trials": 8, "solo": False}
    session = Session(Run, parse(given), percore.Progress())
    wanted = [(case.backend, case.layout, case.batch, case.options) for case in (pick, winner)]
    by_setup = {
        str((part.backend.name, part.placement.layout, part.batch, part.options)): spec
        for spec in session.specs
        for part in spec.parts
    }
    session.specs = [by_setup[str(setup)] for setup in wanted]
    ours, theirs = session.run().cases
    return [rate / rival for rate, rival in zip(rates(ours), rates(theirs), strict=True)]
