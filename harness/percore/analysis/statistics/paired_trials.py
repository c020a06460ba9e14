"""Pairs the trials of two cases. Those of one round met the same host, so its drift cancels."""

from __future__ import annotations

import math

from percore.results.models import Case


def log_ratios(case: Case, baseline: Case) -> list[float]:
    """Return the logarithm of a case's throughput over another's, for each round that both ran."""
    theirs = {trial.round: trial.throughput for trial in baseline.trials}
    return [
        math.log(trial.throughput) - math.log(theirs[trial.round])
        for trial in case.trials
        if trial.round in theirs
    ]
