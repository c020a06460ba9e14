"""Measures an old and a new model in alternation; or compares saved results."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from percore import text
from percore.analysis.statistics import stopping_rules
from percore.analysis.summary import summarise
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.trial_capacity import TrialLoad
from percore.cases import expansion
from percore.cases.labels import labels
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec
from percore.commands.common import python_api
from percore.commands.common.base import MeasuringCommand
from percore.commands.compare import comparison, like_work, live_servers, paired, report
from percore.commands.compare.change import UNKNOWN, WORSE
from percore.commands.compare.comparison import Comparison
from percore.commands.compare.paired import NEW, OLD
from percore.commands.compare.settings import CompareSettings
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.progress import Progress
from percore.reports.charts.shapes import Chart
from percore.reports.document import Block
from percore.results.files import Given, listed, load_results
from percore.results.models import Result
from percore.settings import values
from percore.settings.table import flag, name_of
from percore.settings.timing import timing_of
from percore.settings.toml_file import is_experiment_file
from percore.settings.values import checked
from percore_workers.sources import form_of

STATUSES = {WORSE: 1, UNKNOWN: 3}  # The command exits with these, and otherwise with 0.
_THRESHOLD = "5%"


class Compare(MeasuringCommand[CompareSettings]):
    """A run of two sides, which stops as soon as it can tell whether the new one is worse."""

    settings_type = CompareSettings

    def __init__(self, settings: CompareSettings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._gaps = arrival_gaps(settings, progress)

    def specs(self, machine: Machine) -> list[CaseSpec]:
        settings = self.settings
        live_servers.check(settings)
        old = self._side(OLD, settings.models[0], settings.old_python, machine)
        new = self._side(NEW, settings.models[-1], settings.new_python, machine)
        if len(old) != len(new):
            raise UsageError(
                f"these settings give {text.counted(len(old), 'case')} of the old model and "
                f"{len(new)} of the new; give settings that suit both"
            )
        return [spec for pair in zip(old, new, strict=True) for spec in pair]

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        asked = preparer.cases(specs)
        pairs = zip(asked[::2], asked[1::2], strict=True)
        cases = [side for old, new in pairs for side in like_work.aligned(old, new, preparer)]
        for before, after in zip(asked, cases, strict=True):
            if after is not before:
                shapes = text.listed(list(map(text.shape, after.case.shapes.values())))
                self.progress.note(f"The {after.case.side} model runs at {shapes}, like the other.")
        for side in (OLD, NEW):
            of_side = [prepared for prepared in cases if prepared.case.side == side]
            names = labels([prepared.case for prepared in of_side])
            for prepared, label in zip(of_side, names, strict=True):
                prepared.case.label = f"{side} {label}"
                prepared.case.versions = prepared.parts[0].runtime.versions
        return cases

    def intention(self, cases: list[PreparedCase]) -> str:
        line = super().intention(cases)
        return line if self.settings.trials else f"{line} It stops as soon as it can tell."

    def measure(self, measurement: Measurement) -> None:
        run, settings = measurement, self.settings
        targets = settings.targets
        is_promised = round_loop.is_promised(run.result.cases, settings)

        def show(doing: str) -> None:
            run.progress.status(doing, settings.budget - run.elapsed_s)

        def conclude() -> None:
            for case in run.result.cases:
                if targets and case.trials and case.trials[-1].capacity is None:
                    TrialLoad(targets[0], self._gaps, settings.seed, []).predict(case, False)
            run.analyse(adaptive=False)
            run.result.stopped_by = self._reason_to_stop(run.result, is_promised)
            if run.result.stopped_by:
                run.result.status = "complete"
            run.save()

        for old, new in zip(run.cases[::2], run.cases[1::2], strict=True):
            if old.case.server and not run.result.rounds:
                live_servers.load_alike(run, old, new)
        conclude()
        while not run.result.stopped_by:
            ids = {case.id for case in paired.undecided(run.result)}
            cases = [prepared for prepared in run.cases if prepared.case.id in ids]
            round_loop.add_round(run, cases, show, conclude)

    @classmethod
    def analyse(cls, result: Result, margin: float, adaptive: bool) -> Result:
        return summarise(result, margin, adaptive=False)

    @classmethod
    def exit_status(cls, result: Result) -> int:
        return STATUSES.get(paired.compare(result).verdict, 0)

    @staticmethod
    def describe(result: Result) -> list[Block]:
        return report.describe(paired.compare(result))

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        return [report.changes_chart(paired.compare(result))]

    def _side(self, side: str, model: str, python: str | None, machine: Machine) -> list[CaseSpec]:
        settings = replace(self.settings, models=[model], python=python or self.settings.python)
        specs = expansion.expand(settings, machine)
        parts = [replace(spec.parts[0], settings=settings) for spec in specs]
        return [CaseSpec([part], marks={"side": side}) for part in parts]

    def _reason_to_stop(self, result: Result, is_promised: bool) -> str | None:
        fixed, budget_s = timing_of(self.settings).rounds, self.settings.budget
        if not paired.undecided(result):
            return "failure" if any(case.error for case in result.cases) else "decision"
        if not result.rounds:
            return None
        round_s = stopping_rules.next_round_s(result)
        is_last = result.rounds >= stopping_rules.most_rounds(result, fixed, budget_s, round_s)
        if is_last or (is_promised and stopping_rules.would_overrun(result, budget_s)):
            return "trials" if fixed else "budget"
        return None


def compare(
    old: Any,
    new: Any = None,
    threshold: float | str = _THRESHOLD,
    run_noise: float | str | None = None,
    *,
    other_hardware: bool = False,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """Gate a change, as `percore compare` does.

    Two models are measured now, with the settings of `run`. Otherwise each side is one or more
    saved results, or a folder of them.
    """
    sides = [side for side in (old, new) if side is not None]
    if not are_models(sides, run_noise, other_hardware, settings):
        return of_saved(old, new, threshold, run_noise, other_hardware)
    if threshold != _THRESHOLD:  # The default must not override an experiment file.
        settings["threshold"] = threshold
    return paired.compare(
        python_api.measure(Compare, tuple(sides), args, kwargs, progress, settings)
    )


def are_models(
    sides: Sequence[Any], run_noise: Any, other_hardware: bool, settings: dict[str, Any]
) -> bool:
    """Return whether the sides are to be measured. Refuse what suits only the other form."""
    given = [name_of(name) for name, value in settings.items() if value is not None]
    kinds = {python_api.is_module(side) or _is_model(side) for side in sides} or {"resume" in given}
    if len(kinds) > 1:
        raise UsageError("give two saved results, or two models, and not one of each")
    if kinds == {False}:
        if len(sides) != 2:
            raise UsageError("give OLD and NEW: two saved results, or two models")
        if given:
            raise UsageError(f"{flag(given[0])} is for two models; saved results are not measured")
        return False
    if run_noise is not None or other_hardware:
        raise UsageError(
            f"{'--other-hardware' if other_hardware else '--run-noise'} is for saved results; two "
            "models are timed in turns on this machine, so leave it out"
        )
    is_file = is_experiment_file(str(sides[0] if sides else ""))
    if len(sides) == 1 and not (is_file or {"old_python", "new_python"} & {*given}):
        raise UsageError("give the new model too; or to try an upgrade, add --new-python PATH")
    return True


def of_saved(
    old: Given | Sequence[Given],
    new: Given | Sequence[Given],
    threshold: float | str | None,
    run_noise: float | str | None,
    other_hardware: bool,
) -> Comparison:
    """Compare saved results, without measuring anything."""
    before, after = (list(load_results(listed(side)).values()) for side in (old, new))
    for name, side in (("OLD", before), ("NEW", after)):
        if len(types := sorted({result.host.instance_type or "none" for result in side})) > 1:
            raise UsageError(f"{name} mixes the instance types {text.listed(types)}; give one")
    if run_noise is not None:
        run_noise = checked("--run-noise", values.share(least_percent=0.25), run_noise)
    threshold = _THRESHOLD if threshold is None else threshold
    threshold = checked("--threshold", values.share(least_percent=0.5), threshold)
    return comparison.compare(before, after, threshold, run_noise, other_hardware)


def _is_model(side: Any) -> bool:
    if not isinstance(side, str | os.PathLike) or os.path.isdir(side):
        return False
    return is_experiment_file(str(side)) or bool(form_of(str(side)))
