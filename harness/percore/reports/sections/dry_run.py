"""What to say about a dry run."""

from __future__ import annotations

from percore import text
from percore.host.places import family_of, index_of
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections import preamble, remarks, setup
from percore.results.models import Case, CaseWorker, Result


def describe(result: Result, intention: str) -> list[Block]:
    """List the cases and their compiles, and end with the time that they are expected to take."""
    result = setup.with_names(result)
    blocks: list[Block] = [preamble.host_paragraph(result)]
    for model, rivals in result.by_model().items():
        ids = {case.id for case in rivals}
        cases = [case for case in result.cases if case.id in ids or case.of in ids]
        rows = [[case.label, case.backend, _cores(case), _artifact(case)] for case in cases]
        blocks += [Heading(model), *preamble.models_run(cases, counts=False)]
        blocks += [Table(["set-up", "backend", "cores", "compiled model"], rows, 4)]
        blocks += remarks.describe(cases)
    return [*blocks, Paragraph(f"{_summary(result)}. {intention}", "answer")]


def _cores(case: Case) -> str:
    """Name each worker's devices; or all the CPUs, since a group's name gives only its first."""
    if case.server == "url":
        return "not known"
    if case.accelerated:
        return text.listed(list(dict.fromkeys(map(_devices, case.workers))) or case.cores)
    return f"cpu:{text.ranges({cpu for worker in case.workers for cpu in worker.cpus})}"


def _devices(worker: CaseWorker) -> str:
    return f"{family_of(worker.core)}:{text.ranges(map(index_of, worker.devices or [worker.core]))}"


def _artifact(case: Case) -> str:
    if case.error:
        return "cannot run"
    if case.artifact.cached is None:
        return "none needed"
    if case.artifact.cached:
        return "cached"
    return "to compile" if case.artifact.planned_compiles else "shared with a set-up above"


def _summary(result: Result) -> str:
    runnable = [case for case in result.cases if not case.error]
    compiles = sum(case.artifact.planned_compiles or 0 for case in runnable)
    line = f"{text.counted(len(runnable), 'set-up')}, {text.counted(compiles, 'compile')}"
    if impossible := len(result.cases) - len(runnable):
        line += f"; {impossible:,} more cannot run"
    return line
