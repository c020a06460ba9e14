"""Measures a case again if its rate had not settled, and fails it if it still has not."""

from __future__ import annotations

import math
from dataclasses import replace

from percore import text
from percore.analysis import settling
from percore.analysis.statistics import stopping_rules
from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts.prepared import PreparedCase
from percore.capacity.host_slowdowns import slowed_trials
from percore.measure import records
from percore.measure.measurement import Measurement
from percore.results.models import Case
from percore.settings.table import Settings

_LONGER = 3  # The new warm-up lasts this many times as long as the old one and its trial together.


def unsettled_cases(measurement: Measurement) -> None:
    """Give each case whose rate changed in every trial a longer warm-up, or else an error."""
    settings = measurement.settings
    for prepared in measurement.cases:
        case = prepared.case
        is_exempt = case.error or settling.was_asked_for(case, vars(settings))
        if change := "" if is_exempt else settling.change(case):
            warmup_s = _longer_warmup_s(case)
            if stopping_rules.was_restarted(case):
                _withhold(case, _with_advice(case, change))
            elif not _has_time(measurement, warmup_s=warmup_s):
                withhold_unsettled([case], settings)
            else:
                measurement.progress.note(
                    f"The rate of {prepared.name} had not settled: {change}. It will be measured "
                    f"again, after {text.duration(warmup_s)} of warm-up in each trial."
                )
                _start_again(case, warmup_s)
        _keep_timing(prepared)


def slowed_cases(measurement: Measurement) -> bool:
    """Measure again, or else fail, each case that has been far slower for two rounds.

    Return whether a case has only just slowed, so that it takes a round to show if that lasts.
    """
    is_in_doubt = False
    for prepared in measurement.cases:
        case = prepared.case
        if not (stopping_rules.needs_trials(case) and (slowed := slowed_trials(case))):
            continue
        if not slowed_trials(case, least=2):
            is_in_doubt = True
        elif not case.trials[0].round and _has_time(measurement):
            measurement.progress.note(
                f"{prepared.name} has slowed and not recovered, so it will be measured again."
            )
            records.forget_trials(case)
        else:
            before, after = (text.number(r, 3) for r in (case.trials[0].throughput, slowed[-1]))
            _withhold(
                case,
                f"it fell from {before} to {after}/s between trials, and stayed there. Measure "
                "again when the host is steady, with a larger --budget if you gave one",
            )
    return is_in_doubt


def withhold_unsettled(cases: list[Case], settings: Settings) -> None:
    """Fail each case whose rate surely had not settled, where there is no time to measure again."""
    for case in cases:
        if not case.error and (change := settling.proven_change(case, vars(settings))):
            _withhold(case, _with_advice(case, change))


def _longer_warmup_s(case: Case) -> int:
    """Return a warm-up that far outlasts the warming up and the timing of the last trial."""
    trial = case.trials[-1]
    warmups = [worker.warmup for worker in trial.workers if worker.warmup]
    warm_s = max((warmup.seconds - warmup.first_call_s for warmup in warmups), default=0)
    return math.ceil(_LONGER * (warm_s + (trial.seconds or 0)))


def _has_time(measurement: Measurement, warmup_s: float = 0) -> bool:
    """Return whether a whole new set of rounds fits in the user's own budget."""
    settings, result = measurement.settings, measurement.result
    round_s = stopping_rules.rounds_s(result) / result.rounds + warmup_s
    needed_s = result.measuring_s + (settings.trials or FEWEST_ROUNDS) * round_s
    return settings.budget == Settings.budget or needed_s <= settings.budget


def _with_advice(case: Case, change: str) -> str:
    return (
        f"{change}. To take the rate after a warm-up of your own, settled or not, give one such "
        f"as --warmup {_longer_warmup_s(case)}s"
    )


def _withhold(case: Case, cause: str) -> None:
    case.status, case.error = "failed", f"{settling.WITHHELD}, so it has no figure: {cause}"


def _start_again(case: Case, warmup_s: int) -> None:
    """Drop a case's trials. Its new ones are unbroken, since a rest may undo the warm-up."""
    records.forget_trials(case)
    case.least_warmup_s, case.timing = warmup_s, "sustained"


def _keep_timing(prepared: PreparedCase) -> None:
    """Time a case as its record says, which may be from before the run was resumed."""
    if prepared.case.timing == "sustained":
        prepared.timing = replace(prepared.timing, slice_s=0.0)
