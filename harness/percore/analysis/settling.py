"""Whether a case's rate was still changing while it was timed, beyond what a host's noise does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import median_low
from typing import Any

from percore.analysis.findings.host import recovers, trend, trends
from percore.analysis.statistics import intervals
from percore.results.models import Case, Trial

_COMPILING = 0.05  # This share of the time moves a mean by more than the usual margin.
# A shared host's speed wanders by up to a fifth within seconds, but not alike in every trial. The
# rate must change by the first of these in both of two trials, or by the second in all of more.
_IN_TWO, _IN_MORE = 1.5, 1.2
_RISK = 0.01  # At most this share of the changes that noise makes pass for the workload's own.
# A warm-up of four slow calls seems to be rising a third of the time, and one of this many seldom.
_FEWEST_COLD_CALLS = 20
# A user who sets trials shorter than this is not after the sustained rate.
BRIEF_S = 2.0


def change(case: Case) -> str:
    """Say how a case's rate changed in every trial, or return nothing if it had settled."""
    if _compiled_in_each(case):
        return "the runtime compiled new shapes while it was timed"
    ratios = trends(case)
    if fell(case) or (ratios[1:] and min(ratios) > _beyond_noise(case)):
        return f"the last third of each trial ran at {trend(case):.0%} of the rate of the first"
    if ended_cold(case):
        return "it was still rising when each warm-up ended"
    return ""


def proven_change(case: Case, settings: Mapping[str, Any]) -> str:
    """Return the `change` if it is sure enough to withhold a figure without measuring again."""
    if was_asked_for(case, settings) or not (described := change(case)):
        return ""
    logs = [math.log(ratio) for ratio in trends(case) if ratio]
    is_sure = ended_cold(case)
    if len(case.trials) >= intervals.FEWEST_ROUNDS:
        is_sure |= _compiled_in_each(case) or min(map(abs, logs), default=0) > math.log(_IN_TWO)
    if logs[1:] and not is_sure:  # A workload changes by the same factor in each trial.
        half = intervals.half_width(intervals.deviation(logs), len(logs), _RISK)
        is_sure = abs(sum(logs)) / len(logs) > half
    return described if is_sure else ""


def was_asked_for(case: Case, settings: Mapping[str, Any]) -> bool:
    """Return whether the user's own timing asks for the mean of that time, settled or not."""
    if settings.get("warmup", "auto") != "auto" or any(map(settings.get, ("quick", "iterations"))):
        return True
    duration_s = settings.get("duration")
    return bool(duration_s and (duration_s < BRIEF_S or fell(case)))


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
    """Return whether in every trial, most workers of a model were rising when warm-up ended."""
    calls = [_cold_calls(case, trial) for trial in case.trials]
    return all(calls) and sum(calls) >= _FEWEST_COLD_CALLS


def _cold_calls(case: Case, trial: Trial) -> int:
    """Return the calls of a trial's median warm-up, where one that became steady counts as 0."""
    part_of = {worker.index: worker.part for worker in case.workers}
    by_part: dict[int, list[int]] = {}
    for worker in trial.workers:
        calls = worker.warmup.calls if worker.warmup and worker.warmup.steady is False else 0
        by_part.setdefault(part_of.get(worker.index, 0), []).append(calls)
    return max(map(median_low, by_part.values()), default=0)


def _compiled_in_each(case: Case) -> bool:
    return bool(case.trials) and all(compiled_while_timed([trial]) for trial in case.trials)


def _beyond_noise(case: Case) -> float:
    return _IN_TWO if len(case.trials) == 2 else _IN_MORE
