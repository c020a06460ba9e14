"""Builds a space of set-ups from the machine and the model, and searches it."""

from __future__ import annotations

from typing import Any

from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.trial_capacity import TrialLoad
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.commands.tune import (
    answer,
    case_builder,
    charts,
    final_rounds,
    finals,
    forecast,
    report,
    runtimes,
    search,
    space,
)
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.together import TogetherSearch
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.progress import Progress
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block, Paragraph
from percore.reports.sections import run
from percore.results.models import Result, Search, Setup


class Tune(MeasuringCommand[TuneSettings]):
    """A search. Only the default is compiled at first, and the rest as they come to be tried."""

    settings_type = TuneSettings

    def __init__(self, settings: TuneSettings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._gaps = arrival_gaps(settings, progress)
        self._together: TogetherSearch | None = None

    def specs(self, machine: Machine) -> list[CaseSpec]:
        if self.settings.together:
            self._together = TogetherSearch(self.settings, machine)
            return self._together.specs
        self._placements = runtimes.placements(self.settings, machine)
        return [CaseSpec([spec]) for spec in (self._placements.default, *self._placements.specs)]

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        if self._together:
            return self._together.prepare(preparer, earlier)
        preparer.check_backends([part for spec in specs for part in spec.parts])
        preparer.cases(specs[:1])  # It refuses a bad model, or an output that the model lacks.
        self._space = space.build(self._placements, self.settings, preparer)
        indices = [self._space.default]
        if earlier and earlier.search:
            if earlier.search.space != self._choosable:
                raise UsageError(
                    "cannot resume: there are other set-ups to choose from now. "
                    "Start afresh with another --out"
                )
            indices = [earlier.search.setups[case.id].candidate for case in earlier.cases]
        return [
            case_builder.prepared_candidate(i, self._space, self.settings, preparer)
            for i in indices
        ]

    @property
    def _choosable(self) -> int:
        return sum(candidate.choosable for candidate in self._space.candidates)

    def begin(self, result: Result) -> None:
        if self._together:
            self._intention = self._together.begin(result)
            return
        [default], own = result.cases, self._space
        steps = {step for candidate in own.candidates for step in candidate.steps}
        costs = [step.guess_s for step in steps if step.name == "compile"]
        left_s, planned = case_builder.compile_budget_s(self.settings, own), 0
        for seconds in sorted(costs):
            left_s -= seconds
            if left_s >= 0 or not planned:
                planned += 1
        settings = space.settings_of(own.specs[own.default], self.settings)
        result.search = Search(
            space=self._choosable,
            artifacts=len(costs),
            planned_compiles=planned,
            left_out=own.left_out,
            default=default.id,
            setups={default.id: Setup(candidate=own.default, settings=settings)},
        )
        self._intention = forecast.intention(result.search, self.settings, own)

    def intention(self, cases: list[PreparedCase]) -> str:
        return self._intention

    def forecast(self, result: Result, cases: list[PreparedCase]) -> list[Block]:
        if self._together:
            return [*run.models_run(result.cases), Paragraph(self._intention, "answer")]
        return forecast.describe(result, self.settings, self._space)

    def measure(self, measurement: Measurement) -> None:
        settings, traffic = self.settings, None
        if settings.targets:
            target = settings.targets[0]
            traffic = TrialLoad(target, self._gaps, settings.seed, settings.max_wait)
        if self._together:
            self._together.measure(measurement, traffic)
        else:
            tuner = search.Tuner(measurement, settings, self._space, traffic)
            tuner.screen()
            tuner.measure_finalists()
        final_rounds.finish(measurement, settings, traffic)

    @classmethod
    def analyse(cls, result: Result, margin: float, adaptive: bool) -> Result:
        return cls.examine(finals.summarise(result, margin, adaptive))

    @classmethod
    def exit_status(cls, result: Result) -> int:
        """A search expects some set-ups to fail, and fails if none runs and meets its target."""
        return 0 if answer.usable_pick(result) else 1

    @classmethod
    def describe(cls, result: Result) -> list[Block]:
        return report.describe(result)

    @classmethod
    def next_step(cls, result: Result, file: str) -> list[Block]:
        return report.next_step(result, file)

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        return [charts.finalists(result), charts.all_tried(result), *super().headlines(result)]

    @classmethod
    def overview_charts(cls, result: Result) -> list[Chart]:
        return [charts.all_tried(result)]

    @classmethod
    def settings_to_repeat(cls, result: Result) -> dict[str, Any]:
        return {name: value for name, value in result.settings.items() if name != "keep_samples"}


def tune(
    *models: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Search for the best set-up, as `percore tune` does. It is the result's `pick`."""
    return python_api.measure(Tune, models, args, kwargs, progress, settings)
