"""The base class of the commands that measure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from percore.analysis.findings import with_findings
from percore.analysis.summary import summarise
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.answers import misses_a_target
from percore.cases import expansion, together
from percore.cases.labels import labels
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.host.cpu import Topology
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.progress import Progress
from percore.reports.charts import curves, token_rates, totals
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block
from percore.reports.sections import dry_run, next_steps, run
from percore.results.models import Case, Result
from percore.settings.table import Settings
from percore.settings.words import words_for

S = TypeVar("S", bound=Settings)


class MeasuringCommand(Generic[S]):
    """A command that measures cases, and saves a result. The defaults suit a plain sweep.

    An instance serves one run. The static and class methods see only a result, perhaps a saved one.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    implied_settings: ClassVar[tuple[str, ...]] = ()  # It sets these itself, so nobody types them.

    def __init__(self, settings: S, progress: Progress) -> None:
        """Read the files that the settings name, so that a bad one is refused before compiling."""
        self.settings, self.progress = settings, progress

    def specs(self, machine: Machine) -> list[CaseSpec]:
        """Return the cases to prepare. The run locks their cores, and may use no others."""
        if self.settings.together:
            return together.expand(self.settings, machine)
        return expansion.expand(self.settings, machine)

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        """Return the cases to compile before measuring, with their labels.

        If the run resumes an `earlier` result, they must be that result's cases, in its order.
        """
        cases = preparer.cases(specs)
        same_model = {"same_model": self.settings.same_model}
        unlabelled = Result(settings=same_model, cases=[prepared.case for prepared in cases])
        for rivals in unlabelled.by_model().values():
            for case, label in zip(rivals, labels(rivals), strict=True):
                case.label = label
        return cases

    def begin(self, result: Result) -> None:
        """Add to a new result whatever it must hold before anything is measured."""

    def intention(self, cases: list[PreparedCase]) -> str:
        """Say how long measuring will take, and that this is over the budget if it is."""
        return round_loop.intention([prepared.case for prepared in cases], self.settings)

    def forecast(self, result: Result, cases: list[PreparedCase]) -> list[Block]:
        """Return what `--dry-run` says."""
        return dry_run.describe(result, self.intention(cases))

    def measure(self, measurement: Measurement) -> None:
        """Measure the compiled cases until it is time to stop, and mark the result complete."""
        round_loop.measure(measurement)

    @classmethod
    def analyse(cls, result: Result, margin: float, adaptive: bool) -> Result:
        """Return a copy of a result, with all that follows from its trials."""
        return cls.examine(summarise(result, margin, adaptive))

    @classmethod
    def examine(cls, result: Result) -> Result:
        """Return a copy of a summarised result, with its findings."""
        return with_findings(result)

    @classmethod
    def exit_status(cls, result: Result) -> int:
        """Return 1 if a case failed or a latency target was missed. Experiments do not count."""
        has_failed = any(case.status == "failed" and not case.of for case in result.cases)
        return 1 if has_failed or misses_a_target(result) else 0

    @staticmethod
    def describe(result: Result) -> list[Block]:
        """Return the words and tables of its report."""
        return run.describe(result)

    @staticmethod
    def next_step(result: Result, file: str) -> list[Block]:
        """Return what to do next with a finished result, which is saved in that file."""
        return next_steps.to_plan({file: result})

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        """Return the charts that could stand for the whole result, the best first."""
        cases = [case for rivals in result.by_model().values() for case in rivals]
        return [totals.throughput(cases)]

    @classmethod
    def overview_charts(cls, result: Result) -> list[Chart]:
        """Return more charts of the whole result, which a page shows after its sections."""
        return []

    @classmethod
    def section_charts(cls, cases: Sequence[Case], in_depth: bool) -> list[Chart]:
        """Return the charts that open a section about some cases."""
        loaded = [case for case in cases if case.curve]
        plots: list[Chart] = [
            *token_rates.instance_against_user(loaded),
            *curves.latency_against_rate(cases),
        ]
        return [*plots, totals.throughput(cases)] if len(cases) > 1 else plots

    @classmethod
    def words_to_repeat(cls, result: Result) -> list[str]:
        """Return the words after `percore` that would measure a result again."""
        left_out = dict.fromkeys(cls.implied_settings)
        return words_for(cls.settings_type, result.settings | left_out)
