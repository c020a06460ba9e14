"""Measures each case beside experiments that tell the causes of lost scaling apart."""

from __future__ import annotations

from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.commands.common.base import MeasuringCommand
from percore.commands.diagnose import report
from percore.commands.diagnose.experiments import experiments
from percore.commands.diagnose.settings import DiagnoseSettings
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.reports.charts import details
from percore.reports.charts.shapes import Chart
from percore.results.models import Result
from percore_workers.sources.servers import ServerUrl


class Diagnose(MeasuringCommand[DiagnoseSettings]):
    """A run with experiments, whose answer is the first finding."""

    settings_type = DiagnoseSettings
    describe = staticmethod(report.describe)
    next_step = staticmethod(report.next_step)

    def specs(self, machine: Machine) -> list[CaseSpec]:
        if any(map(ServerUrl.matches, self.settings.models)):
            raise UsageError(
                "diagnose times each copy alone and together, and cannot see the copies behind a "
                "URL. Give the command that starts one, as in 'server:uvicorn app:app --port "
                "{port}'"
            )
        return super().specs(machine)

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        asked = super().prepare(specs, preparer, topology, earlier)
        return asked + [
            preparer.experiment(spec, of=prepared)
            for prepared in asked
            if not prepared.case.error
            for spec in experiments(
                prepared.spec, [part.name for part in prepared.case.parts], self.settings, topology
            )
        ]

    @classmethod
    def words_to_repeat(cls, result: Result) -> list[str]:
        if result.watch:
            return ["diagnose", "--watch", "--", *result.watch.command]
        return super().words_to_repeat(result)

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        rivals = list(result.by_model().values())
        scaling = [details.scaling(case, result) for case in rivals[0]] if len(rivals) == 1 else []
        return [*scaling, *super().headlines(result)]
