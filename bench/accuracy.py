"""Are the figures right?"""

from __future__ import annotations

from typing import Any

import percore
from bench import models
from bench.judging import judge, judge_one, rates

_KNOWN: list[tuple[str, float, dict[str, Any]]] = [
    ("independent", 100, {"duration": 1}),
    ("independent", 100, {"iterations": 50}),
    ("staggered", 100, {"duration": 1}),
    ("staggered", 100, {"iterations": 50}),
    ("shared_and_slow", 1 / 0.11, {"duration": 2}),
    ("longer_than_the_window", 2 / 1.3, {"duration": 0.5, "solo": False}),
    ("longer_than_the_window", 2 / 1.3, {"iterations": 1, "solo": False}),
    ("shared_and_longer", 1 / 0.7, {"duration": 0.5, "solo": False}),
    ("unequal", 50, {"duration": 1}),
    ("unequal", 50, {"iterations": 25}),
]


def known_rates() -> None:
    """Check the reported rates of workloads whose true rates are known."""
    for name, truth, settings in _KNOWN:
        [case] = percore.run(models.call(name), layout="2x1", trials=3, warmup=2, **settings).cases
        title = f"{name}, by {next(iter(settings))}: reported / true"
        judge(title, [rate / truth for rate in rates(case)], 0.98, 1.02)


def simulation() -> None:
    """Check the intervals' coverage, and the share of false verdicts, on a simulated host."""
    from support.simulation import coverage, false_slower

    for title, true_rates, host in [
        ("one case, stops early", [100], {"load_noise": 0.025, "drift": 0.005}),
        ("one case, 5% drift", [100], {"load_noise": 0.01}),
        ("two cases, 5% drift", [100, 97], {"load_noise": 0.015}),
        ("three cases, 5% drift", [100, 99, 80], {"load_noise": 0.01, "budget_s": 45}),
    ]:
        judge_one(f"coverage: {title}", min(coverage(2000, true_rates, **host)), least=0.93)
    for count in (2, 5):
        share = false_slower(2000, count, load_noise=0.02)
        judge_one(f"a false `slower` among {count} identical cases", share, most=0.06)
