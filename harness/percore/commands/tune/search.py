"""A search from end to end: screening, the finalists' fresh rounds, and any real load."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from percore import text
from percore.artifacts.prepared import PreparedCase
from percore.capacity.trial_capacity import TrialLoad
from percore.commands.tune import final_rounds, trials
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.case_builder import Builder, compile_budget_s
from percore.commands.tune.screening.scheduler import Screening
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.space import Space
from percore.commands.tune.trials import Windows
from percore.host import description
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.results.models import Case, Screen, Search

_TOLERATED = 1.1  # An overrun below this is within the error of the prediction.
_USABLE_MEMORY = 0.8  # Of what is free. A prediction of a set-up's memory is rough.


def planned(settings: TuneSettings, space: Space) -> tuple[Screening, Budget]:
    """Return a search that has seen nothing yet, and its budget."""
    windows = Windows.of(settings, space.accelerated)
    target = settings.targets[0] if settings.targets else None
    free_bytes = _USABLE_MEMORY * description.free_memory()
    screening = Screening(space.candidates, windows.screening_s, settings.seed, target, free_bytes)
    return screening, Budget(
        measuring_s=settings.budget,
        compiling_s=compile_budget_s(settings, space),
        has_target=target is not None,
        default=space.default,
        least_duration_s=windows.least_final_s,
        usual_duration_s=windows.usual_final_s,
        rounds=settings.trials,
    )


class Tuner:
    """Carries a search on from wherever its result has got to."""

    def __init__(
        self, run: Measurement, settings: TuneSettings, space: Space, traffic: TrialLoad | None
    ) -> None:
        self._run, self._settings, self._space, self._traffic = run, settings, space, traffic
        self._screening, self._budget = planned(settings, space)
        self._warned_s = self._budget.least_s(self._screening, 0)  # The user has been told of this.
        self._screening.add(self._record.screens)
        self._builder = Builder(run, settings, space)

    @property
    def _record(self) -> Search:
        assert self._run.result.search
        return self._run.result.search

    def screen(self) -> None:
        """Give brief trials to the most promising set-ups, and then choose the finalists."""
        if self._record.finalists:
            return
        if not self._record.screens:
            self._screening_round([self._space.default])
            self._warn_if_over_budget()
        while True:
            spent_s = self._run.elapsed_s, self._record.compile_s
            chosen = self._screening.next_round(self._budget.allowance(self._screening, *spent_s))
            if not chosen:
                break
            self._screening_round(chosen)
        self._note_loose_ends()
        self._choose_finalists()

    def measure_finalists(self) -> None:
        """Measure the finalists and the default in fresh rounds, until the pick is well known."""
        end_s = self._budget.finals_end_s
        final_rounds.measure(self._run, self._settings, self._traffic, end_s, self._replace_failed)

    def _warn_if_over_budget(self) -> None:
        """Say so if the trials have shown that even the least search is longer than was said."""
        least_s = self._budget.least_s(self._screening, self._run.elapsed_s)
        promised_s = max(self._settings.budget, self._warned_s)
        if self._screening.leaders() and least_s > _TOLERATED * promised_s:
            self._warned_s = least_s
            self._run.progress.note(
                f"this model needs about {text.duration(least_s)} for any answer, which is over "
                "--budget"
            )

    def _note_loose_ends(self) -> None:
        """Record what screening would have tried next, if it had more time."""
        record, screening = self._record, self._screening
        allowance = self._budget.allowance(screening, self._run.elapsed_s, record.compile_s)
        lacks_compiles = screening.next_round(replace(allowance, compiling_s=math.inf))
        record.limited_by = "compile_budget" if lacks_compiles else "budget"
        record.still_rising = screening.leader_still_rises()
        untried = screening.of_untried_runtimes()
        record.untried = [self._space.labels[i] for i in untried if i not in self._builder.cases]

    def _screening_round(self, chosen: list[int]) -> None:
        number = self._run.result.rounds
        refusals = self._builder.build(chosen, may_skip=bool(self._screening.leaders()))
        cases = {i: self._builder.cases[i] for i in chosen if i in self._builder.cases}

        def conclude() -> None:
            screens = refusals + [self._screen(index, own, number) for index, own in cases.items()]
            self._record.screens += screens
            self._screening.add(screens)
            ruled_out = self._screening.ruled_out.items()
            untried = (fault for index, fault in ruled_out if index not in self._builder.cases)
            self._record.ruled_out = dict(Counter(untried))
            self._run.analyse(adaptive=False)
            self._run.save()

        runnable = [prepared for prepared in cases.values() if not prepared.case.error]
        round_loop.add_round(self._run, runnable, self._show, conclude, notes_rates=False)
        tried = sum(case.role == "measurement" for case in self._run.result.cases)
        done = f"screened {tried:,} of {self._record.space:,}" if tried else "measured the default"
        self._run.progress.detail(done + self._lead())

    def _screen(self, index: int, prepared: PreparedCase, number: int) -> Screen:
        case = prepared.case
        if self._traffic and not case.error:
            self._traffic.predict(case, choose_wait=True)
        screen = trials.screen_of(case, index, number, self._traffic)
        screen.step_s = self._builder.step_s.pop(index, {})
        for worker in case.trials[-1].workers if case.trials else []:
            # The single calls of a hundred trials would make a very large file.
            worker.kept, worker.kept_shapes = [], []
        return screen

    def _choose_finalists(self) -> None:
        record, cases = self._record, self._builder.cases
        chosen, record.final_duration_s = self._budget.finals(self._screening, self._run.elapsed_s)
        if not chosen:
            return
        self._warn_if_over_budget()
        record.finalists = [cases[index].case.id for index in chosen]
        final_rounds.forget_trials(cases[index].case for index in {*chosen, self._space.default})
        self._run.analyse(adaptive=False)
        self._run.save()
        rivals = [self._space.labels[index] for index in chosen if index != self._space.default]
        names = text.listed([*rivals, "the default"], len(rivals) + 1)
        self._run.progress.detail(f"measuring afresh: {names}")

    def _replace_failed(self, failed: list[Case]) -> None:
        """Begin the final rounds anew, if a failure leaves the lead to one that is no finalist."""
        setups, number = self._record.setups, self._run.result.rounds - 1
        failures = [
            trials.screen_of(c, setups[c.id].candidate, number, self._traffic) for c in failed
        ]
        self._record.screens += failures
        self._screening.add(failures)
        for leader, _ in self._screening.leaders()[:1]:
            if self._builder.cases[leader].case.id not in self._record.finalists:
                self._choose_finalists()

    def _lead(self) -> str:
        """Return the end of a line of progress, which names the leader so far."""
        if not (leaders := self._screening.leaders()):
            return ""
        label, rate = self._space.labels[leaders[0][0]], leaders[0][1]
        return f"; {label} leads, at about {text.number(rate, 3)}/s"

    def _show(self, doing: str) -> None:
        left_s = self._settings.budget - self._run.elapsed_s
        self._run.progress.status(doing.partition(" ")[0] + self._lead(), left_s)
