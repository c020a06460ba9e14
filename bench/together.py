"""Are several models on one instance measured truly?"""

from __future__ import annotations

from typing import Any

import percore
from bench import models
from bench.judging import judge, judge_one, rates


def known_rates() -> None:
    """Measure two sleeping workloads in three layouts, and two that share one server."""
    pair = models.call("every_10_ms"), models.call("every_5_ms")
    usual: dict[str, Any] = {"together": True, "trials": 4, "duration": 2, "solo": False}
    known = {"1x1+3x1": 100, "2x1+2x1": 200 / 3, "4x1": 100}
    result = percore.run(*pair, **usual, per_request="1+6", layout=list(known), oversubscribe=True)
    for case in result.cases:
        judge(f"{case.label}: / true", [r / known[case.layout] for r in rates(case)], 0.97, 1.03)

    sharing = models.call("shares_a_server")
    paced = {**usual, "per_request": "1+8", "layout": "1x1+1x1"}
    [case] = percore.run(sharing, sharing, **paced).cases
    judge("1+8 on one server: / true", [rate * 0.09 for rate in rates(case)], 0.97, 1.03)

    case = percore.diagnose(sharing, sharing, **usual).cases[0]
    for index, part in enumerate(case.parts):
        turns = [trial.parts[index] for trial in case.trials]
        kept = [turn.throughput / (turn.alone_throughput or 1) for turn in turns]
        judge(f"{part.name}: together / alone", kept, 0.485, 0.515)
    named = sum(finding.code == "serialized" for finding in case.findings)
    judge_one("parts for which diagnose names the shared resource", named, least=2)
