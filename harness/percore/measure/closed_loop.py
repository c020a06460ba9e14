"""The rounds with which `percore load` begins, which give the peak and the service times."""

from __future__ import annotations

from percore.analysis.statistics import stopping_rules
from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts.prepared import PreparedCase
from percore.measure import pretest, round_loop
from percore.measure.measurement import Measurement
from percore.settings.load import LoadSettings
from percore.settings.timing import timing_of

# Real load corrects the service times, so these rounds count for only this share of the budget.
# With loading and warming up, they end by the second.
_COUNTED, _IN_ALL = 0.06, 0.25
_SHORTEST_S = 0.3


def duration_s(settings: LoadSettings, cases: int, accelerated: bool) -> float:
    """Return the counted time of each trial. With given rates, `--duration` is for those."""
    usual_s = timing_of(settings, accelerated).duration_s
    if settings.duration and not settings.offers_rates:
        return usual_s
    affordable_s = _COUNTED * settings.budget / cases / (settings.trials or FEWEST_ROUNDS)
    longest_s = min(usual_s, settings.default_timing(accelerated)[0])
    return round(min(longest_s, max(_SHORTEST_S, affordable_s)), 2)


def expected_s(settings: LoadSettings, cases: list[PreparedCase]) -> float:
    """Return how long the rounds should take. Loading and warming up are guessed."""
    runnable = [prepared for prepared in cases if not prepared.case.error]
    round_s = sum(prepared.timing.expected_s(prepared.case) for prepared in runnable)
    trial_s = max((prepared.timing.duration_s for prepared in runnable), default=0)
    pretests_s = pretest.expected_s([prepared.case for prepared in runnable], settings, trial_s)
    return pretests_s + round_s * _rounds(settings, round_s)


def measure(run: Measurement, settings: LoadSettings) -> None:
    """Add rounds to those that the result has, until there are enough."""

    def show(doing: str) -> None:
        what = "the peak" if any(case.server for case in run.result.cases) else "service times"
        run.progress.status(f"{what}: {doing}", settings.budget - run.elapsed_s)

    def conclude() -> None:
        run.analyse(adaptive=False)
        result = run.result
        round_s = stopping_rules.rounds_s(result) / max(1, result.rounds)
        # A server's pretest and the search for its streams can use up the share of several rounds.
        is_late = run.elapsed_s + round_s > _IN_ALL * settings.budget
        may_stop = any(case.server for case in result.cases) and not timing_of(settings).rounds
        if all(case.error for case in result.cases):
            result.stopped_by = "failure"
        elif result.rounds >= (1 if is_late and may_stop else _rounds(settings, round_s)):
            result.stopped_by = "trials"
        run.save()

    if not run.result.stopped_by:
        conclude()
    while not run.result.stopped_by:
        alive = [prepared for prepared in run.cases if stopping_rules.needs_trials(prepared.case)]
        round_loop.add_round(run, alive, show, conclude)


def _rounds(settings: LoadSettings, round_s: float) -> int:
    affordable = int(_IN_ALL * settings.budget / round_s) if round_s else FEWEST_ROUNDS
    return timing_of(settings).rounds or max(1, min(FEWEST_ROUNDS, affordable))
