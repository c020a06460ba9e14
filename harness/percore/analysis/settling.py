"""Whether a case's rate was still changing while it was timed, beyond what a host's noise does."""

from __future__ import annotations

from percore.analysis.findings.host import recovers, trend, trends
from percore.results.models import Case, Trial

_COMPILING = 0.05  # This share of the time moves a mean by more than the usual margin.
# A shared host's speed wanders by up to a fifth within seconds, but not alike in every trial. The
# rate must change by the first of these in both of two trials, or by the second in all of more.
_IN_TWO, _IN_MORE = 1.5, 1.2


def change(case: Case) -> str:
    """Say how a case's rate changed in every trial, or return nothing if it had settled."""
    if case.trials and all(compiled_while_timed([trial]) for trial in case.trials):
        return "the runtime compiled new shapes while it was timed"
    ratios = trends(case)
    if fell(case) or (ratios[1:] and min(ratios) > _beyond_noise(case)):
        return f"the last third of each trial ran at {trend(case):.0%} of the rate of the first"
    if ended_cold(case):
        return "it was still rising when each warm-up ended"
    return ""


def fell(case: Case) -> bool:
    """Return whether the rate fell in every trial, and not just until a quota's next period."""
    ratios = trends(case)
    return bool(ratios[1:]) and max(ratios) < 1 / _beyond_noise(case) and not recovers(case)


def compiled_while_timed(trials: list[Trial]) -> bool:
    """Return whether compiling new shapes took enough of some trials to lower their rate."""
    timed_s = sum((trial.seconds or 0) * len(trial.workers) for trial in trials)
    compiling_ms = sum(sum(worker.compiles_ms) for trial in trials for worker in trial.workers)
    return compiling_ms / 1e3 > _COMPILING * timed_s


def ended_cold(case: Case) -> bool:
    """Return whether every trial had a worker that was still speeding up when warm-up gave up."""
    return bool(case.trials) and all(
        any(worker.warmup and worker.warmup.steady is False for worker in trial.workers)
        for trial in case.trials
    )


def _beyond_noise(case: Case) -> float:
    return _IN_TWO if len(case.trials) == 2 else _IN_MORE
