"""What a comparison adds for servers that generate tokens: the TTFT and the TPOT."""

from __future__ import annotations

from percore.analysis import tokens
from percore.results.models import Case


def medians_ms(cases: list[Case]) -> dict[str, list[list[float]]]:
    """Return each case's median in each trial, for the TTFT and for the TPOT.

    A time is left out unless every trial has it.
    """
    by_case = [[tokens.of_trials([trial], 0.05) for trial in case.trials] for case in cases]
    medians = {}
    for name in ("TTFT", "TPOT"):
        times = [[getattr(one, f"{name.lower()}_ms", None) for one in trials] for trials in by_case]
        if all(time and time.p50 for trials in times for time in trials):
            medians[name] = [[time.p50 for time in trials if time] for trials in times]
    return medians
