"""The steps of every search: screening, fresh rounds of the finalists, and any real load."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace

from percore import text
from percore.analysis.statistics import stopping_rules
from percore.artifacts import servable
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.trial_capacity import TrialLoad, meets_target
from percore.cases.specs import CaseSpec
from percore.commands.tune import finals
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.settings import TuneSettings
from percore.measure import open_loop, records, remeasure, round_loop
from percore.measure.measurement import Measurement
from percore.reports.document import Block
from percore.reports.sections.setup import full_name
from percore.results.models import Case, Result, Search
from percore.settings.load import LoadSettings, TargetSettings
from percore.settings.timing import timing_of


@dataclass(frozen=True)
class Finalists:
    """The cases that screening chose to measure afresh."""

    ids: list[str]
    duration_s: float | None = None  # Each of their trials counts for this long.
    names: str = ""  # A line of progress lists them so.


class Tuner(ABC):
    """Carries out a search. A subclass chooses the set-ups to screen, and then the finalists."""

    specs: list[CaseSpec]  # These cover all the cores that it may use. The first is the default.
    _settings: TuneSettings
    _whole_budget: Budget

    @abstractmethod
    def prepare(self, preparer: Preparer, earlier: Result | None) -> list[PreparedCase]:
        """Return the default, or else the cases of the result that is being resumed."""

    @abstractmethod
    def new_record(self, default: str) -> Search:
        """Return the record of a search that has not begun, given the id of its default."""

    @abstractmethod
    def intention(self, search: Search, prepared_s: float) -> str:
        """Say how many set-ups there are, and how long it will take, after so long preparing."""

    @abstractmethod
    def describe_space(self, result: Result) -> list[Block]:
        """Return what a dry run says of the set-ups."""

    @abstractmethod
    def _screen(self) -> None:
        """Give brief trials to set-ups, carrying on from the screens that the record has."""

    @abstractmethod
    def _finalists(self) -> Finalists:
        """Return the finalists that the screens so far suggest."""

    def _restore(self) -> None:  # noqa: B027
        """Rebuild any state from the record, once measuring begins or resumes."""

    def _on_failed_finalists(self, failed: list[Case]) -> None:  # noqa: B027
        """React to finalists that failed in a round. By default the others carry on."""

    def measure(self, run: Measurement, traffic: TrialLoad | None, prepared_s: float) -> None:
        """Carry the search on from wherever its result has got to, until it is complete."""
        self._run, self._traffic = run, traffic
        self._earlier_compiles = self._record.compiles  # An interrupted run may have made some.
        if self._whole_budget.compiling_s is None:
            self._count_compiling(prepared_s)
        try:
            self._restore()
            if not self._record.finalists:
                self._screen()
                self._begin_finals()
            run.toolchain.jobs.close()
            self._measure_finalists()
            measured = [prepared.case for prepared in self._in_finals()]
            remeasure.withhold_unsettled(measured, self._settings)
            run.analyse(adaptive=not self._settings.trials)
        finally:
            run.toolchain.jobs.close()
            if run.residents:
                run.residents.close()
            run.residents = None
        self._finish()

    @property
    def _record(self) -> Search:
        """The record of the search. Each analysis replaces it with a copy."""
        assert self._run.result.search
        return self._run.result.search

    @property
    def _budget(self) -> Budget:
        """The budget, less what has gone on compiling so far."""
        return self._whole_budget.after(self._record.compile_s)

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        """Count the time inside as compiling, and not as measuring."""
        began = time.monotonic()
        with self._run.paused(), self._run.toolchain.jobs:
            yield
        self._count_compiling(time.monotonic() - began)

    def _count_compiling(self, seconds: float) -> None:
        self._record.compile_s += seconds
        self._record.compiles = self._earlier_compiles + self._run.toolchain.compiler.compiles

    def _round(
        self,
        cases: list[PreparedCase],
        record_trials: Callable[[], None],
        lead: str | None = None,
        is_final: bool = False,
    ) -> None:
        """Give some cases a trial each, call `record_trials`, and save the result.

        Progress shows the `lead`, or without one, each case and its rate.
        """
        run, settings = self._run, self._settings

        def show(doing: str) -> None:
            status = doing if lead is None else doing.partition(" ")[0] + lead
            run.progress.status(status, self._budget.measuring_s - run.elapsed_s)

        def conclude() -> None:
            for prepared in cases:
                if self._traffic and not prepared.case.error:
                    self._traffic.predict(prepared.case, choose_wait=not is_final)
            record_trials()
            run.analyse(adaptive=is_final and not settings.trials)
            run.save()

        runnable = [prepared for prepared in cases if not prepared.case.error]
        round_loop.add_round(run, runnable, show, conclude, notes_rates=lead is None)

    def _begin_finals(self) -> None:
        """Record the finalists, and drop the trials that chose them, since those were lucky."""
        run, finalists = self._run, self._finalists()
        self._record.final_duration_s = finalists.duration_s
        if not finalists.ids:
            return
        self._record.finalists = finalists.ids
        for case in (prepared.case for prepared in self._in_finals() if not prepared.case.error):
            records.forget_trials(case)
        run.analyse(adaptive=False)
        run.save()
        run.progress.detail(f"measuring afresh: {finalists.names}")

    def _in_finals(self) -> list[PreparedCase]:
        """Return the cases that are measured afresh."""
        ids = finals.fresh_ids(self._run.result)
        return [prepared for prepared in self._run.cases if prepared.case.id in ids]

    def _measure_finalists(self) -> None:
        """Add final rounds until the pick is well known or the time is up."""
        run, settings, round_s = self._run, self._settings, 0.0
        while not run.result.stopped_by:
            began_s = run.elapsed_s
            has_time = began_s + round_s <= self._budget.finals_end_s
            run.result.stopped_by = finals.reason_to_stop(
                run.result, settings.trials, settings.margin, has_time
            )
            if not run.result.stopped_by:
                self._final_round()
                latest = (case.trials[-1] for case in run.result.cases if case.trials)
                pretests_s = sum(t.pretest_s for t in latest if t.round == run.result.rounds - 1)
                round_s = run.elapsed_s - began_s - pretests_s

    def _final_round(self) -> None:
        running = [
            prepared for prepared in self._in_finals() if stopping_rules.needs_trials(prepared.case)
        ]
        timed = replace(self._settings, duration=self._record.final_duration_s)
        if timed.targets and timed.slice is None:
            timed = replace(timed, slice=0)  # Service times need an unbroken window, as in `load`.
        for prepared in running:
            prepared.timing = timing_of(timed, prepared.spec.accelerated)
            prepared.case.timing = "sliced" if prepared.timing.slice_s else "sustained"

        def record_failures() -> None:
            if failed := [prepared.case for prepared in running if prepared.case.error]:
                self._on_failed_finalists(failed)

        self._round(running, record_failures, self._picks_lead(), is_final=True)
        if pick := self._run.result.pick:
            self._run.progress.detail(f"final round {len(pick.trials)}{self._picks_lead()}")

    def _picks_lead(self) -> str:
        pick = self._run.result.pick
        return lead_words(full_name(pick), finals.mean_rate(pick)) if pick else ""

    def _finish(self) -> None:
        """Offer real load to the pick if there is a target, and mark the result complete."""
        run, pick = self._run, self._run.result.pick
        picked = [prepared for prepared in run.cases if prepared.case is pick]
        if picked and not picked[0].case.server:
            with run.paused(), run.toolchain.jobs:
                obstacle = servable.case_obstacle(picked[0], run.toolchain.preparer)
            self._record.pick_not_deployable = obstacle
        if pick and pick.server:  # Only real load can rank servers.
            picked = [prepared for prepared in self._in_finals() if not prepared.case.error]
        elif not self._settings.proves:
            picked = []
        if self._traffic and pick and any(meets_target(prepared.case) for prepared in picked):
            loading = replace(self._loading(), max_wait=pick.max_wait_s or 0)
            open_loop.measure(run, picked, loading, self._traffic.gaps)
            if pick.server:
                run.analyse(adaptive=False)
        run.result.status = "complete"
        run.save()

    def _loading(self) -> LoadSettings:
        """Return the settings of real load that may go on until the budget is spent."""
        names = (field.name for field in fields(TargetSettings))
        shared = {name: getattr(self._settings, name) for name in names}
        return replace(LoadSettings(**shared), budget=self._budget.measuring_s)


def lead_words(label: str, rate: float) -> str:
    """Return the end of a line of progress, which names the leader so far."""
    return f"; the best so far, at about {text.number(rate, 3)}/s, is {label}"
