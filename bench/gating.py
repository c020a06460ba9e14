"""Are `compare`'s verdicts right, and does each command keep to its budget?"""

from __future__ import annotations

import subprocess
import sys
import time
from collections import Counter
from functools import partial

import percore
from bench import models
from bench.judging import judge_one


def simulated(runs: int = 2000) -> None:
    """Check both forms of the gate in simulation."""
    from support import drifting, results

    judge_one("SIMULATED, saved: unchanged code called worse", results.gate(runs, 0), most=0.02)
    judge_one("SIMULATED, saved: a 15% loss caught", results.gate(runs, 0.15), least=0.9)
    judge_one("SIMULATED, live: unchanged called same", drifting.share("same", 0, runs), least=0.9)
    judge_one(
        "SIMULATED, live: unchanged called worse", drifting.share("worse", 0, runs), most=0.02
    )
    judge_one("SIMULATED, live: a 10% loss caught", drifting.share("worse", 0.1, runs), least=0.95)
    # Calls of 20 ms, of which one in 200 is stalled. The tail is judged as well.
    timed = partial(drifting.share, loss=0, runs=runs // 10, call_ms=20)
    judge_one("SIMULATED, live, with tails: unchanged called same", timed("same"), least=0.9)
    judge_one("SIMULATED, live, with tails: unchanged called worse", timed("worse"), most=0.02)
    judge_one("SIMULATED, live: a tripled p99 passed", timed("same", slow_share=1 / 66), most=0.02)


def real(runs: int = 5) -> None:
    """Check the live gate on real workers, whose calls drift by 25% with the clock."""
    for new, wanted, least in (("drifts", "same", 0.9), ("drifts_and_loses", "worse", 0.95)):
        comparisons = [
            percore.compare(models.call("drifts"), models.call(new), seed=seed)
            for seed in range(runs)
        ]
        verdicts = Counter(comparison.verdict for comparison in comparisons)
        judge_one(f"{new}: called {wanted}", verdicts[wanted] / runs, least=least)
        longest_s = max(comparison.seconds or 0 for comparison in comparisons)
        print(f"    {dict(verdicts)}, in up to {longest_s:.0f} s")


def budgets(seconds: int = 30) -> None:
    """Time each command from the shell, on a model that is in the cache."""
    model = models.minilm()
    percore.run(model, quick=True)
    for words in (
        ["run", model, "--no-solo", "--duration=1"],
        ["load", model, "--shape=sequence_length=128", "--p99=200ms"],
        ["tune", model, "--shape=sequence_length=128", "--backend=onnxruntime", "--batch=1"],
        ["compare", model, model, "--threshold=0.1%"],
    ):
        command, began = [sys.executable, "-m", "percore", *words], time.monotonic()
        subprocess.run([*command, f"--budget={seconds}"], capture_output=True, check=False)
        judge_one(f"{words[0]}: time over budget", (time.monotonic() - began) / seconds, most=1.15)
