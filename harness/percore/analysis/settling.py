"""Whether a case's rate was still changing while it was timed, beyond what a host's noise does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import median, median_low
from typing import Any

from percore.analysis.findings.host import heat_signs, recovers, trend, trends
from percore.analysis.statistics import intervals
from percore.results.models import Case, Trial

# Compiling matters if it takes the first share of each of one or two trials, which a stall of the
# host cannot mimic, or the second, which is the usual margin, of each of more.
_COMPILING_IN_FEW, _COMPILING_IN_MORE = 0.05, 0.02
# A shared host's speed wanders by up to a fifth within seconds, but not alike in every trial. The
# rate must change by the first of these in both of two trials, or by the second in all of more.
_IN_TWO, _IN_MORE = 1.5, 1.2
_FALLEN = 0.9  # This fall counts if it is not noise. It moves a mean by 5%.
# Warm-up's last tenth of a second is a rough figure: on a shared host it is often 20% out.
_FASTER_THAN_WARM = 1.4
_RISK = 0.01  # At most this share of the changes that noise makes pass for the workload's own.
# A warm-up of four slow calls seems to be rising a third of the time, and one of this many seldom.
_FEWEST_COLD_CALLS = 20
# A user who sets trials shorter than this is not after the sustained rate.
BRIEF_S = 2.0
WITHHELD = "its rate had not settled"  # The error of a case that has no figure begins so.
_COMPILED = "the runtime compiled new shapes while it was timed"


def change(case: Case) -> str:
    """Say how a case's rate changed in every trial, or return nothing if it had settled."""
    if _compiled_in_each(case):
        return _COMPILED
    ratios = trends(case)
    if fell(case) or (ratios[1:] and min(ratios) > _beyond_noise(case)):
        return _described_trend(case)
    if ended_cold(case):
        return "it was still rising when each warm-up ended"
    return ""


def proven_change(case: Case, settings: Mapping[str, Any]) -> str:
    """Return the `change` if it is sure enough to withhold a figure without measuring again."""
    if was_asked_for(case, settings) or not (described := change(case)):
        return ""
    is_sure = ended_cold(case) or (len(case.trials) > 1 and sped_up(case))
    if len(case.trials) >= intervals.FEWEST_ROUNDS:
        least = min(map(abs, _log_trends(case)), default=0)
        is_sure |= _compiled_in_each(case) or least > math.log(_IN_TWO)
    return described if is_sure or _is_alike_in_each(case) else ""


def cold_start(case: Case) -> str:
    """Describe any sign, even in one trial, that a case was timed before it was warm."""
    if compiled_while_timed(case.trials):
        return _COMPILED
    if sped_up(case):
        return _described_trend(case)
    return "" if fell(case) else change(case)


def possible_change(case: Case) -> str:
    """Describe any sign of a changing rate. An order must rest on a figure that has none."""
    has_cause = any(finding.code in ("drift", "thermal") for finding in case.findings)
    if fell(case) or (has_cause and trend(case) < _FALLEN):
        return _described_trend(case)
    return cold_start(case)


def is_reported(case: Case, settings: Mapping[str, Any]) -> bool:
    """Return whether to print signs of change.

    Where percore chose the timing, a sign is either noise or a reason to give no figure.
    """
    is_own = settings.get("trials") or was_asked_for(case, settings)
    return bool(is_own or proven_change(case, settings))


def is_withheld(case: Case) -> bool:
    """Return whether a case ran, and has no figure only because its rate had not settled."""
    return (case.error or "").startswith(WITHHELD)


def was_asked_for(case: Case, settings: Mapping[str, Any]) -> bool:
    """Return whether the user's own timing asks for the mean of that time, settled or not."""
    if settings.get("warmup", "auto") != "auto" or any(map(settings.get, ("quick", "iterations"))):
        return True
    duration_s = settings.get("duration")
    return bool(duration_s and (duration_s < BRIEF_S or fell(case)))


def fell(case: Case) -> bool:
    """Return whether the rate fell in every trial, and not just until a quota's next period."""
    ratios = trends(case)
    is_no_noise = heat_signs(case) or (ratios[2:] and _is_alike_in_each(case))
    limit = _FALLEN if is_no_noise else 1 / _beyond_noise(case)
    return bool(ratios[1:]) and max(ratios) < limit and not recovers(case)


def sped_up(case: Case) -> bool:
    """Return whether a case was timed before it was warm, and got faster during every trial."""
    was_cold = ended_cold(case) or _gain_since_warm_up(case) > _FASTER_THAN_WARM
    # Workers that share a lock warm up unevenly, so the rate must also rise within the trials.
    return was_cold and min(trends(case), default=1) > _IN_MORE


def compiled_while_timed(trials: list[Trial], share: float = _COMPILING_IN_FEW) -> bool:
    """Return whether compiling new shapes took enough of some trials to lower their rate."""
    timed_s = sum((trial.seconds or 0) * len(trial.workers) for trial in trials)
    compiling_ms = sum(sum(worker.compiles_ms) for trial in trials for worker in trial.workers)
    return compiling_ms / 1e3 > share * timed_s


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
    share = _COMPILING_IN_MORE if len(case.trials) > 2 else _COMPILING_IN_FEW
    return bool(case.trials) and all(compiled_while_timed([trial], share) for trial in case.trials)


def _log_trends(case: Case) -> list[float]:
    return [math.log(max(ratio, 1e-3)) for ratio in trends(case)]


def _is_alike_in_each(case: Case) -> bool:
    """Return whether the rate changed by about one factor in each trial, as noise seldom does."""
    if not (logs := _log_trends(case))[1:]:
        return False
    half = intervals.half_width(intervals.deviation(logs), len(logs), _RISK)
    return abs(sum(logs)) / len(logs) > half


def _described_trend(case: Case) -> str:
    return f"the last third of each trial ran at {trend(case):.0%} of the rate of the first"


def _beyond_noise(case: Case) -> float:
    return _IN_TWO if len(case.trials) == 2 else _IN_MORE


def _gain_since_warm_up(case: Case) -> float:
    """Return how much faster the case ran than at the end of warm-up.

    It takes the least of any trial, so that one unlucky moment is no sign.
    """
    gains = [
        [
            worker.throughput
            / case.counted_per_call(worker.index)
            / case.model_of(worker.index).streams
            * worker.warmup.call_s
            for worker in trial.workers
            if worker.warmup and worker.warmup.seconds - worker.warmup.first_call_s > 0.2
        ]
        for trial in case.trials
    ]
    return min((median(of_trial) if of_trial else 0.0 for of_trial in gains), default=0.0)
