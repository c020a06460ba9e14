"""Runs rounds of trials until a stopping rule is met."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from percore import text
from percore.analysis.statistics import intervals, stopping_rules
from percore.artifacts.prepared import PreparedCase
from percore.measure import pretest, records, remeasure
from percore.measure.measurement import Measurement
from percore.measure.round import Round
from percore.results.models import Case, Result
from percore.settings.table import Settings
from percore.settings.timing import timing_of


def measure(measurement: Measurement, settles: bool = False) -> None:
    """Add rounds to those that the result has. Only whole rounds reach it.

    A case is measured again if its rate falls for good. With `settles`, so is one whose rate
    changes in every trial, and a slow last trial gets another round, whatever the settings allow.
    """
    settings, progress = measurement.settings, measurement.progress
    fixed = timing_of(settings).rounds
    keeps_budget = is_promised(measurement.result.cases, settings)

    def show(doing: str) -> None:
        rounds, seconds = expected(measurement.result, settings)
        heading = f"round {measurement.result.rounds + 1} of {'' if fixed else 'up to '}{rounds}"
        progress.status(f"{heading}: {doing}", seconds - measurement.elapsed_s)

    def conclude() -> None:
        if settles:
            remeasure.unsettled_cases(measurement)
        is_in_doubt = remeasure.slowed_cases(measurement) and settles
        measurement.analyse(adaptive=not fixed)
        result = measurement.result
        result.stopped_by = stopping_rules.reason_to_stop(
            result, fixed, settings.margin, settings.budget
        )
        if keeps_budget and stopping_rules.would_overrun(result, settings.budget):
            result.stopped_by = result.stopped_by or "budget"
        if is_in_doubt:
            result.stopped_by = None
        if result.stopped_by:
            result.status = "complete"
        measurement.save()

    if fixed != 1:
        intervals.t_value(1, 0.05)  # Imports scipy now, rather than between a round and its saving.
    conclude()
    while not measurement.result.stopped_by:
        alive = [
            prepared for prepared in measurement.cases if stopping_rules.needs_trials(prepared.case)
        ]
        add_round(measurement, alive, show, conclude)


def add_round(
    measurement: Measurement,
    cases: list[PreparedCase],
    show: Callable[[str], None],
    conclude: Callable[[], None],
    notes_rates: bool = True,
) -> None:
    """Run one trial of each case, then record them and call `conclude` with signals held back.

    A void round is run again, and replaces every case's earlier trials, as they may share a quota.
    """
    result, began_s, starts_afresh = measurement.result, measurement.elapsed_s, False
    round = Round(measurement, show, notes_rates)
    round.pretest(cases)
    while True:
        testing_s = measurement.elapsed_s - began_s
        pools = round.run(cases)
        if not round.is_void:
            break
        round, starts_afresh = Round(measurement, show, notes_rates), True
    testing_s += round.retests_s
    with _uninterrupted():
        for pool in pools:
            if starts_afresh:
                records.forget_trials(pool.prepared.case)
            records.add_trial(pool, result.rounds, measurement.origin)
            pool.prepared.case.trials[-1].pretest_s = testing_s / len(pools)
        if pools:
            result.rounds += 1
        if measurement.settings.policy.withholds_unsettled:
            remeasure.withhold_unsettled(result.cases, measurement.settings)
        result.measuring_s = measurement.elapsed_s
        conclude()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back signals until the round that has just finished is saved."""
    caught: list[int] = []
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not None:
                before[number] = signal.signal(number, lambda received, _: caught.append(received))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def intention(cases: list[Case], settings: Settings) -> str:
    """Say how long the rounds should take, and whether they may take longer than the budget."""
    if settings.iterations:
        return "The time depends on how long a call takes."
    rounds, seconds = expected(Result(cases=cases), settings)
    line = (
        f"Expected time: about {text.duration(seconds)} for {text.counted(rounds, 'round')}, "
        "compiling aside."
    )
    if settings.generates:
        return f"{line} If requests are slow, add the time of about ten requests to each trial."
    if timing_of(settings).rounds or is_promised(cases, settings):
        return line
    if seconds > settings.budget:
        budget = text.duration(settings.budget)
        return (
            f"{line} That is over the --budget of {budget}, since an interval needs three rounds."
        )
    return f"{line} A model that is slow to load takes longer."


def is_promised(cases: list[Case], settings: Settings) -> bool:
    """Return whether the user gave a budget in which the fewest rounds were expected to fit."""
    if timing_of(settings).rounds or settings.iterations or settings.budget == Settings.budget:
        return False
    return expected(Result(cases=cases), settings)[1] <= settings.budget


def expected(result: Result, settings: Settings) -> tuple[int, float]:
    """Return the most rounds that the run will have, and their seconds."""
    timing = timing_of(settings)
    if result.rounds:
        round_s = stopping_rules.next_round_s(result)
    else:
        pretests_s = pretest.expected_s(result.cases, settings, timing.duration_s)
        result = result.model_copy(update={"measuring_s": pretests_s})
        round_s = sum(
            timing_of(settings, case.accelerated).expected_s(case)
            for case in result.cases
            if not case.error
        )
    if not round_s:  # No case can run.
        return 0, 0.0
    rounds = stopping_rules.most_rounds(result, timing.rounds, settings.budget, round_s)
    return rounds, result.measuring_s + (rounds - result.rounds) * round_s
