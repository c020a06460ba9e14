"""Chooses the candidates of a search for one model, by what the trials so far predict."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from percore import text
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune import runtimes, space, trials
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.report import left_out
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.screening.scheduler import Allowance, Screening
from percore.commands.tune.search import Finalists, Tuner, lead_words
from percore.commands.tune.settings import TuneSettings
from percore.errors import UsageError
from percore.host import description
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections import run
from percore.results.models import Case, Result, Screen, Search, Setup

_TOLERATED = 1.1  # An overrun below this is within the error of the prediction.
_USABLE_MEMORY = 0.8  # Of what is free. A prediction of a set-up's memory is rough.


class SingleModelTuner(Tuner):
    """Only the default is compiled at first, and the rest as they come to be tried."""

    def __init__(self, settings: TuneSettings, machine: Machine) -> None:
        self._settings = settings
        self._placements = placements = runtimes.placements(settings, machine)
        self.specs = [CaseSpec([spec]) for spec in (placements.default, *placements.specs)]
        # These two are keyed by the index of the candidate.
        self._cases: dict[int, PreparedCase] = {}
        self._step_s: dict[int, dict[str, float]] = {}

    def prepare(self, preparer: Preparer, earlier: Result | None) -> list[PreparedCase]:
        preparer.check_backends([part for spec in self.specs for part in spec.parts])
        preparer.cases(self.specs[:1])  # It refuses a bad model, or an output that the model lacks.
        self._space = space.build(self._placements, self._settings, preparer)
        self._budget = Budget.of(self._settings, self._space.accelerated, self._space.default)
        self._windows, self._finals_end_s = self._budget.windows, self._budget.finals_end_s
        indices = [self._space.default]
        if earlier and earlier.search:
            if earlier.search.space != len(self._space.choosable):
                raise UsageError(
                    "cannot resume: there are other set-ups to choose from now. "
                    "Start afresh with another --out"
                )
            indices = [earlier.search.setups[case.id].candidate for case in earlier.cases]
        return [self._prepare_candidate(index, preparer) for index in indices]

    def new_record(self, default: str) -> Search:
        steps = {step for candidate in self._space.candidates for step in candidate.steps}
        costs = [step.guess_s for step in steps if step.name == "compile"]
        return Search(
            space=len(self._space.choosable),
            artifacts=len(costs),
            planned_compiles=self._budget.affordable_compiles(costs),
            left_out=self._space.left_out,
            default=default,
            setups={default: self._setup(self._space.default)},
        )

    def intention(self, search: Search) -> str:
        """Say how large the space is, and the most time and compiles that the search will take."""
        budget, least_s = self._budget, self._budget.least_s(self._new_screening(), 0)
        line = f"{text.counted(search.space, 'set-up')} to choose from, in "
        if least_s > budget.measuring_s:
            line += f"about {text.duration(least_s)} of measuring"
            line += " (the least, although over --budget)"
        else:
            line += f"at most {text.duration(budget.measuring_s)} of measuring"
        if not search.artifacts:
            return f"{line}."
        compiles = f"up to {text.counted(search.planned_compiles, 'compile')}"
        if search.planned_compiles < search.artifacts:
            compiles += f" (of the {search.artifacts:,} that trying all would take)"
        within = text.duration(budget.compiling_s)
        return f"{line}, and {compiles} within a --compile-budget of {within}."

    def describe_space(self, result: Result) -> list[Block]:
        """List the set-ups that a search would choose among, by backend."""
        assert result.search
        specs = self._space.choosable
        header = ["backend", "layouts", "LNC", "types", "batch", "streams", "buckets", "options"]
        rows = [
            _backend_row([spec for spec in specs if spec.backend.name == backend])
            for backend in dict.fromkeys(spec.backend.name for spec in specs)
        ]
        default = result.cases[0]
        return [
            Paragraph(run.host_line(result.host), "aside", detail=True),
            Heading(default.model),
            Paragraph(run.setup_line([default]), "aside"),
            Table([*header, "set-ups"], rows, len(header)).without_empty_columns(),
            Paragraph(f"The default to compare with is {default.label}.", "aside"),
            *left_out(result.search),
            *(Paragraph(caveat, "warning") for caveat in default.caveats),
        ]

    def _new_screening(self) -> Screening:
        target, seed = next(iter(self._settings.targets), None), self._settings.seed
        free_bytes = _USABLE_MEMORY * description.free_memory()
        window_s = self._windows.screening_s
        return Screening(self._space.candidates, window_s, seed, target, free_bytes)

    def _restore(self) -> None:
        record, self._screening = self._record, self._new_screening()
        self._warned_s = self._budget.least_s(self._screening, 0)  # The user has been told of this.
        self._screening.add(record.screens)
        for prepared in self._run.cases:
            self._cases[record.setups[prepared.case.id].candidate] = prepared
        if not record.screens:  # The default was compiled before measuring began.
            artifact = self._cases[self._space.default].case.artifact
            self._step_s[self._space.default] = {"compile": artifact.compile_s or 0}
            self._count_compiling(sum(artifact.compile_times_s))

    def _screen(self) -> None:
        screening = self._screening
        if not self._record.screens:
            self._screening_round([self._space.default])
            self._warn_if_over_budget()
        while chosen := screening.next_round(self._allowance()):
            self._screening_round(chosen)
        # The report says what screening would have tried next, if it had more time.
        record = self._record
        lacks_compiles = screening.next_round(replace(self._allowance(), compiling_s=math.inf))
        record.limited_by = "compile_budget" if lacks_compiles else "budget"
        record.still_rising = screening.leader_still_rises()
        untried = (index for index in screening.of_untried_runtimes() if index not in self._cases)
        record.untried = [self._space.labels[index] for index in untried]

    def _allowance(self) -> Allowance:
        return self._budget.allowance(self._screening, self._run.elapsed_s, self._record.compile_s)

    def _screening_round(self, chosen: list[int]) -> None:
        number, refusals = self._run.result.rounds, self._build_new(chosen)
        built = [index for index in chosen if index in self._cases]

        def record_screens() -> None:
            self._add_screens(refusals + [self._screen_of(index, number) for index in built])
            ruled_out = self._screening.ruled_out.items()
            untried = (fault for index, fault in ruled_out if index not in self._cases)
            self._record.ruled_out = dict(Counter(untried))

        self._round([self._cases[index] for index in built], record_screens, self._lead())
        tried = sum(case.role == "measurement" for case in self._run.result.cases)
        done = f"screened {tried:,} of {self._record.space:,}" if tried else "measured the default"
        self._run.progress.detail(done + self._lead())

    def _screen_of(self, index: int, number: int) -> Screen:
        case = self._cases[index].case
        screen = trials.screen_of(case, index, number, self._traffic)
        screen.step_s = self._step_s.pop(index, {})
        for worker in case.trials[-1].workers if case.trials else []:
            # The single calls of a hundred trials would make a very large file.
            worker.kept, worker.kept_shapes = [], []
        return screen

    def _add_screens(self, screens: list[Screen]) -> None:
        self._record.screens += screens
        self._screening.add(screens)

    def _lead(self) -> str:
        if not (leaders := self._screening.leaders()):
            return ""
        index, rate = leaders[0]
        return lead_words(self._space.labels[index], rate)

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

    def _finalists(self) -> Finalists:
        chosen, duration_s = self._budget.finals(self._screening, self._run.elapsed_s)
        self._warn_if_over_budget()
        rivals = [self._space.labels[index] for index in chosen if index != self._space.default]
        names = text.listed([*rivals, "the default"], len(rivals) + 1)
        return Finalists([self._cases[index].case.id for index in chosen], duration_s, names)

    def _on_failed_finalists(self, failed: list[Case]) -> None:
        """Begin the final rounds anew, if a failure leaves the lead to one that is no finalist."""
        setups, number = self._record.setups, self._run.result.rounds - 1
        failures = [
            trials.screen_of(case, setups[case.id].candidate, number, self._traffic)
            for case in failed
        ]
        self._add_screens(failures)
        leaders = self._screening.leaders()
        if leaders and self._cases[leaders[0][0]].case.id not in self._record.finalists:
            self._begin_finals()

    def _build_new(self, chosen: list[int]) -> list[Screen]:
        """Build the candidates that are new, and return a fault for each that the model refuses.

        Once something has run, none is built after a long compile has used up the budget.
        """
        refusals, candidates = [], self._space.candidates
        may_skip = bool(self._screening.leaders())
        with self._run.paused(), self._run.toolchain.jobs:
            for index in (index for index in chosen if index not in self._cases):
                done = {step for built in self._cases for step in candidates[built].steps}
                lacking = {step.name for step in candidates[index].steps if step not in done}
                if lacking and may_skip and self._record.compile_s >= self._budget.compiling_s:
                    continue
                began = time.monotonic()
                refusals += self._build(index, lacking)
                self._count_compiling(time.monotonic() - began)
        return refusals

    def _build(self, index: int, lacking: set[str]) -> list[Screen]:
        """Prepare and compile a candidate, timing the steps that no earlier one had needed."""
        tools, began = self._run.toolchain, time.monotonic()
        try:
            prepared = self._prepare_candidate(index, tools.preparer)
        except UsageError as error:
            batch = self._space.specs[index].batch
            self._record.left_out[f"batch {batch} and above"] = str(error).partition("\n")[0]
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
        self._step_s[index] = {name: seconds[name] for name in sorted(lacking)}
        self._cases[index] = prepared
        self._run.add(prepared)
        self._record.setups[prepared.case.id] = self._setup(index)
        return []

    def _prepare_candidate(self, index: int, preparer: Preparer) -> PreparedCase:
        prepared = self._prepare_for_screening(CaseSpec([self._space.specs[index]]), preparer)
        prepared.case.label = self._space.labels[index]
        if not self._space.candidates[index].choosable:
            prepared.case.role, prepared.case.experiment = "experiment", "the runtime's default"
        return prepared

    def _setup(self, index: int) -> Setup:
        settings = space.settings_of(self._space.specs[index], self._settings)
        return Setup(candidate=index, settings=settings)


def _backend_row(specs: list[PartSpec]) -> list[str]:
    """Return the values that one backend's set-ups have, and their number."""
    batches = sorted({spec.batch or 1 for spec in specs})
    return [
        specs[0].backend.name,
        _distinct(spec.placement.layout for spec in specs),
        _distinct(spec.placement.lnc for spec in specs),
        _distinct(spec.dtype for spec in specs),
        f"{batches[0]} to {batches[-1]}" if len(batches) > 4 else _distinct(batches),
        _distinct(spec.streams for spec in specs),
        _distinct(spec.bucketing for spec in specs),
        _distinct(key for spec in specs for key in spec.changed_options),
        f"{len(specs):,}",
    ]


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values) if value)
