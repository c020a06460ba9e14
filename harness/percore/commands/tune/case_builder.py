"""Prepares and compiles a search's set-ups as they come to be tried."""

from __future__ import annotations

import time

from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.specs import CaseSpec
from percore.commands.tune import trials
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.space import Space, settings_of
from percore.errors import UsageError
from percore.measure.measurement import Measurement
from percore.results.models import Screen, Search, Setup

_ACCELERATORS_COMPILE_BUDGET_S = 3600.0


def compile_budget_s(settings: TuneSettings, space: Space) -> float:
    """Return `--compile-budget`, or its default."""
    usual_s = _ACCELERATORS_COMPILE_BUDGET_S if space.accelerated else settings.budget
    return settings.compile_budget or usual_s


def prepared_candidate(
    index: int, space: Space, settings: TuneSettings, preparer: Preparer
) -> PreparedCase:
    """Prepare one of a space's set-ups for brief trials."""
    timing = trials.screening_timing(settings, trials.Windows.of(settings, space.accelerated))
    prepared = preparer.case(CaseSpec([space.specs[index]], timing=timing))
    prepared.case.label = space.labels[index]
    if not space.candidates[index].choosable:
        prepared.case.role, prepared.case.experiment = "experiment", "the runtime's default"
    return prepared


class Builder:
    """Holds the cases that have been built, and counts the time and the compiles that they took."""

    def __init__(self, measurement: Measurement, settings: TuneSettings, space: Space) -> None:
        self._run, self._settings, self._space = measurement, settings, space
        setups = self._record.setups
        # These two are by the index of the candidate.
        self.cases = {setups[own.case.id].candidate: own for own in measurement.cases}
        self.step_s: dict[int, dict[str, float]] = {}
        self._earlier_compiles = self._record.compiles  # An interrupted run may have made some.
        if not self._record.screens:  # The default was compiled before measuring began.
            artifact = self.cases[space.default].case.artifact
            self.step_s[space.default] = {"compile": artifact.compile_s or 0}
            self._count(sum(artifact.compile_times_s))

    @property
    def _record(self) -> Search:
        assert self._run.result.search
        return self._run.result.search

    def build(self, chosen: list[int], may_skip: bool) -> list[Screen]:
        """Build those that are new, and return a fault for each that the model refuses.

        With `may_skip`, none is built once an unexpectedly long one has used up the budget.
        """
        refusals, budget_s = [], compile_budget_s(self._settings, self._space)
        candidates = self._space.candidates
        with self._run.paused(), self._run.toolchain.jobs:
            for index in (index for index in chosen if index not in self.cases):
                done = {step for built in self.cases for step in candidates[built].steps}
                lacking = {step.name for step in candidates[index].steps if step not in done}
                if lacking and may_skip and self._record.compile_s >= budget_s:
                    continue
                began = time.monotonic()
                refusals += self._build(index, lacking)
                self._count(time.monotonic() - began)
        return refusals

    def _build(self, index: int, lacking: set[str]) -> list[Screen]:
        tools, spec, began = self._run.toolchain, self._space.specs[index], time.monotonic()
        try:
            prepared = prepared_candidate(index, self._space, self._settings, tools.preparer)
        except UsageError as error:
            self._record.left_out[f"batch {spec.batch} and above"] = str(error).partition("\n")[0]
            return [Screen(candidate=index, round=self._run.result.rounds, fault=Fault.BATCH)]
        prepared_at = time.monotonic()
        tools.compiler.compile(prepared)
        rest_s, artifact = time.monotonic() - prepared_at, prepared.case.artifact
        # A step that was cached still tells how long the next one like it would take.
        export_s, compile_s = artifact.export_s or 0, artifact.compile_s or 0
        seconds = {
            "prepare": prepared_at - began,
            "export": max(export_s, rest_s - compile_s),
            "compile": compile_s if "export" in lacking else max(compile_s, rest_s),
        }
        self.step_s[index] = {name: seconds[name] for name in sorted(lacking)}
        self.cases[index] = prepared
        self._run.add(prepared)
        setup = Setup(candidate=index, settings=settings_of(spec, self._settings))
        self._record.setups[prepared.case.id] = setup
        return []

    def _count(self, seconds: float) -> None:
        self._record.compile_s += seconds
        self._record.compiles = self._earlier_compiles + self._run.toolchain.compiler.compiles
