"""Chooses the candidates of a search for one model, by what the trials so far predict."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from math import inf

from percore import text
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune import runtimes, space, space_report, trials
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.builder import Builder
from percore.commands.tune.report import left_out
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.screening.planned_round import Allowance
from percore.commands.tune.screening.scheduler import RUN_OFF_ROUNDS, Screening
from percore.commands.tune.search import Finalists, Tuner, lead_words
from percore.commands.tune.settings import TuneSettings
from percore.errors import UsageError
from percore.host import description
from percore.measure import pretest
from percore.measure.resident_workers import ResidentWorkers, start_importing, what_is_loaded
from percore.reports.document import Block, Heading, Paragraph
from percore.reports.sections import preamble
from percore.reports.sections.setup import described
from percore.results.models import Case, Result, Screen, Search
from percore_workers.sources.base import Source

TOLERATED = 1.1  # An overrun below this is within the error of the prediction.
USABLE_MEMORY = 0.7  # Of what is free. A prediction of a set-up's memory is rough.
_RESIDENT_MEMORY = 0.25  # Models that stay loaded may take this share of it besides.
_IMPORTED_BYTES = 500 * 2**20  # A process that has imported torch takes about this much.
_REBUILDING_S = 1.5  # A finalist that shared an artifact needs about this long for its own.


class SingleModelTuner(Tuner):
    """Only the default is compiled at first, and the rest as they come to be tried."""

    _promised_s = 0.0  # The user has been told that the search needs this long.

    def __init__(self, settings: TuneSettings, machine: Machine) -> None:
        fetched: dict[str, Source] = {}

        def fetch(source: Source) -> Source:
            if source.model not in fetched:
                fetched[source.model] = machine.fetch(source)
            return fetched[source.model]

        self._settings, self._machine = settings, replace(machine, fetch=fetch)
        # On CPUs every backend has the same cores. So the others are looked for later, by children
        # that can go on to read the model.
        for_now = self._machine
        if not runtimes.has_accelerator():
            for_now = replace(for_now, is_installed=lambda backend: False)
        self.specs = _cases_of(runtimes.placements(settings, for_now))

    def prepare(self, preparer: Preparer, earlier: Result | None) -> list[PreparedCase]:
        settings, accelerated = self._settings, any(spec.accelerated for spec in self.specs)
        preparer.jobs.keeps_children = not (accelerated or settings.dry_run)
        if not earlier:
            _import_ahead(self.specs[0].parts[0], preparer)
        machine = replace(self._machine, is_installed=preparer.is_installed)
        placements = runtimes.placements(settings, machine)
        preparer.check_backends([placements.default, *placements.specs])
        # This refuses a bad model, or an output that the model lacks.
        [default] = preparer.cases(_cases_of(placements)[:1])
        self._space = space.build(placements, settings, preparer)
        budget = Budget.of(settings, accelerated, bool(default.case.server))
        self._whole_budget = replace(
            budget, default=self._space.default, once_s=self._once_s(default.case, budget)
        )
        self._builder = Builder(self._space, settings, budget.windows)
        self._cases = self._builder.cases
        if not (earlier and (search := earlier.search)):
            return [self._builder.prepare(self._space.default, preparer)]
        if search.space != len(self._space.choosable):
            raise UsageError(
                "cannot resume: there are other set-ups to choose from now. "
                "Start afresh with another --out"
            )
        final = {*search.finalists, search.default} if search.finalists else set()
        return [
            self._builder.prepare(search.setups[case.id].candidate, preparer, case.id in final)
            for case in earlier.cases
        ]

    def _once_s(self, default: Case, budget: Budget) -> float:
        """Predict what a finalist needs before its first final round: a pretest or an artifact."""
        first_s, both_s = (  # A run's first pretest is longer than the others.
            pretest.expected_s([default] * count, self._settings, budget.windows.least_final_s)
            for count in (1, 2)
        )
        return both_s - first_s + _REBUILDING_S * ("artifact" in self._space.sharing)

    def new_record(self, default: str) -> Search:
        steps = {step for candidate in self._space.candidates for step in candidate.steps}
        costs = [step.guess_s for step in steps if step.name == "compile"]
        return Search(
            space=len(self._space.choosable),
            artifacts=len(costs),
            planned_compiles=self._whole_budget.affordable_compiles(costs),
            left_out=self._space.left_out,
            lower_precisions=self._space.lower_precisions,
            default=default,
            setups={default: self._builder.setup(self._space.default)},
        )

    def intention(self, search: Search, prepared_s: float) -> str:
        """Say how large the space is, and the most time and compiles that the search will take."""
        whole, line = self._whole_budget, f"{text.counted(search.space, 'set-up')} to choose from"
        self._promised_s = self._least_s(self._new_screening(), 0, prepared_s)
        what = " in all" if whole.compiling_s is None else " of measuring"
        if self._promised_s > whole.measuring_s:
            line += f", in about {text.duration(self._promised_s)}{what}"
            line += " (over --budget, but it cannot take less)"
        else:
            line += f", in at most {text.duration(whole.measuring_s)}{what}"
        if not search.artifacts or whole.compiling_s is None:
            return f"{line}."
        compiles = f"up to {text.counted(search.planned_compiles, 'compile')}"
        if search.planned_compiles < search.artifacts:
            compiles += f" (of the {search.artifacts:,} that trying all would take)"
        within = text.duration(whole.compiling_s)
        return f"{line}, and {compiles} within a --compile-budget of {within}."

    def _least_s(self, screening: Screening, measured_s: float, compiled_s: float) -> float:
        """Return the least of `--budget` that the whole search can take."""
        budget = self._whole_budget.after(compiled_s)
        spent_s = compiled_s if budget.compiling_s is None else 0
        return spent_s + budget.least_s(screening, measured_s)

    def describe_space(self, result: Result) -> list[Block]:
        """List the set-ups that a search would choose among, by backend."""
        assert result.search
        default = result.cases[0]
        return [
            Paragraph(preamble.host_line(result.host), "aside", detail=True),
            Heading(default.model),
            Paragraph(preamble.setup_line([default]), "aside"),
            *space_report.describe(self._space.choosable),
            Paragraph(f"The default to compare with is {described(default, result)}.", "aside"),
            *left_out(result.search),
            *(Paragraph(caveat, "warning") for caveat in default.caveats),
        ]

    def _new_screening(self) -> Screening:
        target, seed = next(iter(self._settings.targets), None), self._settings.seed
        free_bytes = USABLE_MEMORY * description.free_memory()
        window_s = self._whole_budget.windows.screening_s
        return Screening(self._space.candidates, window_s, seed, target, free_bytes)

    def _restore(self) -> None:
        record, self._screening = self._record, self._new_screening()
        self._screening.add(record.screens)
        for prepared in self._run.cases:
            self._cases[record.setups[prepared.case.id].candidate] = prepared
        if not record.screens:  # The default was compiled before measuring began.
            artifact = self._cases[self._space.default].case.artifact
            self._builder.step_s[self._space.default] = {"compile": artifact.compile_s or 0}
            if self._whole_budget.compiling_s is not None:
                self._count_compiling(sum(artifact.compile_times_s))

    def _screen(self) -> None:
        screening = self._screening
        self._run.residents = ResidentWorkers(_RESIDENT_MEMORY * description.free_memory())
        if not self._record.screens:
            self._screening_round([self._space.default])
            self._warn_if_over_budget()
            for index in screening.obvious():
                _import_ahead(self._space.specs[index], self._run.toolchain.preparer)
        while chosen := screening.next_round(self._allowance()):
            self._screening_round(chosen)
        for _ in range(RUN_OFF_ROUNDS):
            if run_off := screening.run_off():
                self._screening_round(run_off)
        # The report says what screening would have tried next, if it had more time.
        record = self._record
        lacks_compiles = screening.next_round(replace(self._allowance(), compiling_s=inf))
        record.limited_by = "compile_budget" if lacks_compiles else "budget"
        record.still_rising = screening.leader_still_rises()
        record.untried = self._unbuilt(screening.of_untried_runtimes())
        record.obvious_untried = self._unbuilt(screening.obvious())

    def _unbuilt(self, indices: list[int]) -> list[str]:
        return [self._space.name(index) for index in indices if index not in self._cases]

    def _allowance(self) -> Allowance:
        spent = self._run.elapsed_s, self._record.compile_s
        return self._whole_budget.allowance(self._screening, *spent)

    def _screening_round(self, chosen: list[int]) -> None:
        number, refusals = self._run.result.rounds, self._build_new(chosen)
        built = [index for index in chosen if index in self._cases]
        assert self._run.residents
        with self._compiling():
            for index in built if self._settings.min_agreement else ():
                self._builder.judge(index, self._run)
            for imported, children in self._run.toolchain.jobs.take_ahead():
                self._run.residents.keep(imported, children, len(children) * _IMPORTED_BYTES, inf)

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
        if case.agreement and case.agreement.value < (self._settings.min_agreement or 0):
            screen.fault = Fault.AGREEMENT
        screen.step_s = self._builder.step_s.pop(index, {})
        for worker in case.trials[-1].workers if case.trials else []:
            # The single calls of a hundred trials would make a very large file.
            worker.kept, worker.kept_shapes = [], []
        return screen

    def _add_screens(self, screens: list[Screen]) -> None:
        self._record.screens += screens
        self._screening.add(screens)

    def _lead(self) -> str:
        if self._screening.obvious() or not (leaders := self._screening.leaders()):
            return ""
        index, rate = leaders[0]
        return lead_words(self._space.name(index), rate)

    def _warn_if_over_budget(self) -> None:
        """Say so if the trials have shown that even the least search is longer than was said."""
        least_s = self._least_s(self._screening, self._run.elapsed_s, self._record.compile_s)
        promised_s = max(self._settings.budget, self._promised_s)
        if self._screening.leaders() and least_s > TOLERATED * promised_s:
            self._promised_s = least_s
            self._run.progress.note(
                f"this model needs about {text.duration(least_s)} for any answer, which is over "
                "--budget"
            )

    def _finalists(self) -> Finalists:
        chosen, duration_s = self._budget.finals(self._screening, self._run.elapsed_s)
        self._warn_if_over_budget()
        with self._compiling():
            for index in {*chosen, self._space.default} if chosen else ():
                self._builder.make_final(index, self._run)
        if failed := [self._cases[index].case for index in chosen if self._cases[index].case.error]:
            self._add_failures(failed)
            return self._finalists()
        default = self._cases[self._space.default]
        default.keeps_processes = self._budget.keeps_default(self._screening)
        if residents := self._run.residents:
            residents.close(but=what_is_loaded(default) if default.keeps_processes else "")
        rivals = [self._space.name(index) for index in chosen if index != self._space.default]
        names = text.listed([*rivals, "the default"], len(rivals) + 1)
        return Finalists([self._cases[index].case.id for index in chosen], duration_s, names)

    def _on_failed_finalists(self, failed: list[Case]) -> None:
        """Begin the final rounds anew, if a failure leaves the lead to one that is no finalist."""
        self._add_failures(failed)
        leaders = self._screening.leaders()
        if leaders and self._cases[leaders[0][0]].case.id not in self._record.finalists:
            self._begin_finals()

    def _add_failures(self, failed: list[Case]) -> None:
        setups, number = self._record.setups, self._run.result.rounds - 1
        failures = [
            trials.screen_of(case, setups[case.id].candidate, number, self._traffic)
            for case in failed
        ]
        self._add_screens(failures)

    def _build_new(self, chosen: list[int]) -> list[Screen]:
        """Build the candidates that are new, and return a fault for each that the model refuses.

        Once something has run, none is built after a long compile has used up the budget.
        """
        refusals, obvious = [], self._screening.obvious()
        for index in (index for index in chosen if index not in self._cases):
            allowance = self._allowance()
            is_spent = allowance.compiling_s <= 0
            if allowance.is_one_budget:
                is_spent = allowance.measuring_s <= 0 and index not in obvious
            if not (is_spent and self._builder.lacking(index) and self._screening.leaders()):
                with self._compiling():
                    refusals += self._builder.build(index, self._run)
        return refusals


def _import_ahead(spec: PartSpec, preparer: Preparer) -> None:
    """Have torch's workers import now, since reading or exporting a model leaves CPUs idle."""
    if spec.backend.name != "torch" or spec.source.builds_each_size:
        return
    needed = len(spec.placement.places) * _IMPORTED_BYTES
    if preparer.jobs.keeps_children and needed < _RESIDENT_MEMORY * description.free_memory():
        start_importing(spec, preparer.python_for(spec), preparer.jobs)


def _cases_of(placements: runtimes.Placements) -> list[CaseSpec]:
    return [CaseSpec([spec]) for spec in (placements.default, *placements.specs)]
