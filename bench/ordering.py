"""What does a deployed server cost, and how quickly is a year of traffic planned?"""

from __future__ import annotations

import math
import time
from datetime import datetime, timedelta
from pathlib import Path

import percore
from bench import models
from bench.judging import judge, judge_one, rates


def served() -> None:
    """Deploy a workload of 50 ms, and set the server's peak beside the harness's."""
    measured = percore.run(models.call("sleeper"), layout="2x1", quick=True)
    result = percore.deploy(measured, "local", "served", verify=True).verification
    assert result
    pairs = zip(*map(rates, result.cases), strict=True)
    judge("50 ms: through the server / without", [ours / bare for ours, bare in pairs], least=0.9)


def a_year() -> None:
    """Plan for a year of one-minute samples, with times as Grafana and as CloudWatch write them."""
    from support import results

    measured, start = results.result("t", results.case(100)), datetime(2026, 1, 1)
    for spelling in ("%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M:%S"):
        rows = (
            f"{start + timedelta(minutes=n):{spelling}},{500 + 400 * math.sin(n / 229):.2f}"
            for n in range(365 * 1440)
        )
        Path("year.csv").write_text("\n".join(["time,rate", *rows]))
        began, prices = time.perf_counter(), {"t": {"on_demand": 1, "reserved": 0.6}}
        percore.plan(measured, traffic="year.csv", prices=prices, start_time="5m")
        judge_one(f"seconds to plan a year: {spelling}", time.perf_counter() - began, most=5)
