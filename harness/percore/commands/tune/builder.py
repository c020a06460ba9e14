"""Prepares and compiles the set-ups of a search for one model, as they come to be needed."""

from __future__ import annotations

import time
from dataclasses import replace

from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.specs import CaseSpec
from percore.commands.tune import call_costs, space
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.trials import Windows
from percore.errors import UsageError
from percore.host.process import ChildFailed
from percore.measure.measurement import Measurement
from percore.results.models import Screen, Setup
from percore_workers.messages import ShapesEffort


class Builder:
    """Holds the case of each candidate that has been built, by the candidate's index."""

    def __init__(self, setups: space.Space, settings: TuneSettings, windows: Windows) -> None:
        self.cases: dict[int, PreparedCase] = {}
        self.step_s: dict[int, dict[str, float]] = {}  # These are for each one's first screen.
        self._space, self._settings, self._windows = setups, settings, windows
        # A simulated queue depends on the time of every size, and a peak only on their mean.
        self._final_effort: ShapesEffort = "full" if settings.targets else "short"

    def prepare(self, index: int, preparer: Preparer, is_final: bool = False) -> PreparedCase:
        """Prepare a candidate. Unless it `is_final`, it shares what it can with the others."""
        spec = self._space.specs[index]
        prepared = preparer.case(self._windows.for_screening(CaseSpec([spec]), self._settings))
        prepared.case.label = self._space.labels[index]
        prepared.shapes_effort = self._final_effort if is_final else "brief"
        if not self._space.candidates[index].choosable:
            prepared.case.role, prepared.case.experiment = "experiment", "the runtime's default"
        [part] = prepared.parts
        part.is_one_of_many = self._space.sharing[index] != "nothing"
        part.shares_artifact = self._space.sharing[index] == "artifact" and not is_final
        return prepared

    def setup(self, index: int) -> Setup:
        """Return the record of a candidate."""
        settings = space.settings_of(self._space.specs[index], self._settings)
        return Setup(candidate=index, settings=settings)

    def lacking(self, index: int) -> set[str]:
        """Return the names of a candidate's steps that no other has needed."""
        candidates = self._space.candidates
        done = {step for built in self.cases for step in candidates[built].steps}
        return {step.name for step in candidates[index].steps if step not in done}

    def build(self, index: int, run: Measurement) -> list[Screen]:
        """Add a candidate to the run, or return its fault if the model refuses it."""
        search, lacking, began = run.result.search, self.lacking(index), time.monotonic()
        assert search
        try:
            prepared = self.prepare(index, run.toolchain.preparer)
        except UsageError as error:
            batch = self._space.specs[index].batch
            search.left_out[f"batch {batch} and above"] = str(error).partition("\n")[0]
            return [Screen(candidate=index, round=run.result.rounds, fault=Fault.BATCH)]
        seconds = {"prepare": time.monotonic() - began}
        self._estimate_buckets(prepared)
        run.toolchain.compiler.compile(prepared)
        if self._is_unservable(index, prepared):
            return [Screen(candidate=index, round=run.result.rounds, fault=Fault.SERVING)]
        # A step that was cached still tells how long the next one like it would take.
        seconds["export"] = prepared.case.artifact.export_s or 0
        others_s = sum(seconds.get(name, 0) for name in lacking)
        rest_s = time.monotonic() - began - others_s
        seconds["compile"] = max(prepared.case.artifact.compile_s or 0, rest_s)
        self.step_s[index] = {name: seconds[name] for name in sorted(lacking)}
        self.cases[index] = prepared
        run.add(prepared)
        search.setups[prepared.case.id] = self.setup(index)
        return []

    def judge(self, index: int, run: Measurement) -> None:
        """Give a candidate in a lower precision its agreement with the original's answers."""
        prepared, candidates = self.cases[index], self._space.candidates
        case = prepared.case
        if case.agreement or case.error or not candidates[index].is_lowered:
            return
        # An accelerator's compiler chooses the type of each layer anew for every artifact.
        for other, built in self.cases.items() if not case.accelerated else ():
            if candidates[other].runtime == candidates[index].runtime:
                case.agreement = case.agreement or built.case.agreement
        try:
            original = self._space.specs[self._space.default]
            case.agreement = case.agreement or run.toolchain.preparer.agreement(prepared, original)
        except ChildFailed as failure:
            prepared.drop(failure, self._settings.policy)

    def _is_unservable(self, index: int, prepared: PreparedCase) -> bool:
        """Return whether a precision that the search chose can be served only with no batches."""
        [part] = prepared.parts
        if prepared.case.error or not self._space.candidates[index].is_lowered:
            return False
        task = part.task_for(part.targets[0])
        why_not = part.spec.backend.about.why_not_served
        return bool(why_not(task)) and not why_not(replace(task, batch=1))

    def make_final(self, index: int, run: Measurement) -> None:
        """Give a candidate the artifact that `run` and `deploy` would make for it."""
        brief = self.cases[index]
        brief.shapes_effort = self._final_effort
        [part] = brief.parts
        if part.shares_artifact and part.spec.backend.about.compiles and not brief.case.error:
            final = self.prepare(index, run.toolchain.preparer, is_final=True)
            final.case = brief.case
            run.toolchain.compiler.compile(final)
            place = [prepared is brief for prepared in run.cases].index(True)
            self.cases[index] = run.cases[place] = final

    def _estimate_buckets(self, prepared: PreparedCase) -> None:
        """Have buckets on CPUs chosen from sizes that were timed already, and not each compiled."""
        case, calls = prepared.case, prepared.parts[0].calls
        if case.accelerated or not (calls and calls.to_choose):
            return
        timed = [
            other.case
            for other in self.cases.values()
            if call_costs.timed_sizes(other.case) and not other.case.buckets
        ]
        timed.sort(key=lambda other: (other.backend != case.backend, abs(other.batch - case.batch)))
        if timed:
            calls.seconds = call_costs.call_seconds(timed[0], calls.buckets, case.batch)
