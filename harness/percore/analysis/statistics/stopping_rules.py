"""Which cases a run goes on measuring, and when it has had enough rounds."""

from __future__ import annotations

from percore.analysis.statistics.intervals import FEWEST_ROUNDS, FEWEST_TO_STOP_EARLY
from percore.results.models import Case, Result

# With a generous budget and an unreachable margin, the file would otherwise grow without end.
_MOST_ROUNDS = 1000
_OVERRUN = 1.1  # One of the first three rounds may end this far beyond a budget that was promised.


def needs_trials(case: Case) -> bool:
    """Return whether a case of a summarised result belongs in the next round."""
    return not case.error and not case.eliminated


def rounds_s(result: Result) -> float:
    """Return the time of the rounds so far, without the pretests, which are not repeated."""
    testing_s = sum(trial.pretest_s for case in result.cases for trial in case.trials)
    return result.measuring_s - testing_s


def next_round_s(result: Result) -> float:
    """Predict the length of the next round, from the mean time of the trials so far."""
    trials = sum(len(case.trials) for case in result.cases) + sum(_dropped_trials(result))
    return rounds_s(result) / trials * sum(map(needs_trials, result.cases))


def was_restarted(case: Case) -> bool:
    """Return whether a case's first trials were dropped, so that it could warm up for longer."""
    return bool(case.least_warmup_s and (not case.trials or case.trials[0].round))


def _dropped_trials(result: Result) -> list[int]:
    """Return how many rounds each case lost by being measured again."""
    running = (case for case in result.cases if not case.error)
    return [case.trials[0].round if case.trials else result.rounds for case in running]


def most_rounds(result: Result, fixed: int | None, budget_s: float, round_s: float) -> int:
    """Return how many rounds a run may have in all, if each further one takes `round_s`.

    No round starts that would end beyond the budget, unless it is one of a case's first three.
    """
    lost = max(_dropped_trials(result), default=0)
    affordable = result.rounds + int(max(0, budget_s - result.measuring_s) / round_s)
    return fixed + lost if fixed else min(_MOST_ROUNDS, max(FEWEST_ROUNDS + lost, affordable))


def would_overrun(result: Result, budget_s: float) -> bool:
    """Return whether another round would end well beyond the budget."""
    return result.rounds > 0 and result.measuring_s + next_round_s(result) > _OVERRUN * budget_s


def reason_to_stop(result: Result, fixed: int | None, margin: float, budget_s: float) -> str | None:
    """Return the result's `stopped_by`, or None if the run should have another round."""
    if all(case.error for case in result.cases if case.role == "measurement"):
        return "failure"
    if not result.rounds:
        return None
    kept_rounds = result.rounds - max(_dropped_trials(result), default=0)
    if not fixed and kept_rounds >= FEWEST_TO_STOP_EARLY:
        if result.margin_reached is None:
            return "decision"  # Every rival has been eliminated.
        if result.margin_reached <= margin:
            return "margin"
    if result.rounds >= most_rounds(result, fixed, budget_s, next_round_s(result)):
        return "trials" if fixed else "budget"
    return None
