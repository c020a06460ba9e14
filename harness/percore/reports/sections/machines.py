"""What to say about several files together: each instance type, with its machines pooled."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from percore import text
from percore.analysis.servers import at_least
from percore.capacity import sentences
from percore.instance_types import best_case, same_work, slower_machines, strictness
from percore.instance_types.burstable import BURSTS, is_burstable
from percore.instance_types.conditions import work_conditions
from percore.instance_types.pooling import MeasuredCase, PooledRate, grouped
from percore.instance_types.served import is_users_server
from percore.reports.document import Block, Table
from percore.reports.sections import remarks, run
from percore.reports.sections.setup import full_name, machine_name, through
from percore.results.models import Case, Result
from percore.sizes import mix

_MEANINGS = {
    "figure": "the rate within a target, or the peak: timed in short turns (sliced) or without a "
    "break (sustained)",
    "files": "how many results were pooled",
}


@dataclass(frozen=True)
class Figure:
    """The best that one instance type does on one model, under one target."""

    instance_type: str
    model: str
    target: str  # Or `peak`.
    pooled: PooledRate | None
    unit: str = "items/s"


def figures(results: dict[str, Result]) -> list[Figure]:
    """Return a figure for each instance type and model: under each target, and at its peak."""
    usable = best_case.usable(results)

    def subject(measured: MeasuredCase) -> tuple[str, str, str | None]:
        result = measured.result
        name = result.host.instance_type or f"{machine_name(result)} ({measured.file})"
        return name, _model_name(measured, usable), measured.representative.model_digest

    rows = []
    for (name, model, _), group in grouped(usable, subject).items():
        targets = {
            capacity.target: [target]
            for measured in group
            for capacity in measured.case.capacity
            if (target := strictness.target_of(capacity))
        }
        for words, asked in {**targets, "peak": []}.items():
            pooled = best_case.best(slower_machines.marked(group, asked), asked)
            # Otherwise some of the type's hardware was not measured under this target.
            if pooled or any(best_case.misses(measured.case, asked) for measured in group):
                rows.append(Figure(name, model, words, pooled, group[0].case.unit))
    return rows


def unit_of(subjects: Iterable[Figure | Case]) -> str:
    """Return what some rates count: items, the requests of several models, or some of each."""
    return " or ".join(sorted({subject.unit for subject in subjects})) or "items/s"


def _model_name(measured: MeasuredCase, usable: list[MeasuredCase]) -> str:
    """Return a case's model, with its items in a request, its sizes and any flags of its work."""
    case, model, cases = measured.case, measured.case.model, [other.case for other in usable]
    if measured.result.settings.get("same_model"):
        [model] = measured.result.by_model()
    elif any(part.per_request != 1 for part in case.parts):
        model += f" ({'+'.join(str(part.per_request) for part in case.parts)} a request)"
    flags = work_conditions(measured.result, under_load=True)
    if is_users_server(case):
        names = text.short_names(other.model for other in cases if is_users_server(other))
        model = names.get(model, model)
        # Nearly every server has such flags, so they are shown only to tell its results apart.
        results = (other.result for other in usable if other.case.model == case.model)
        if all(work_conditions(result, under_load=True) == flags for result in results):
            flags = ""
    return f"{model}{_sizes(case, cases)} {flags}".strip()


def _sizes(case: Case, cases: list[Case]) -> str:
    """Return words for a case's sizes, if the same model was also measured at others."""
    of_model = [other for other in cases if other.model == case.model and not other.has_parts]
    alike = [other for other in of_model if same_work.same_sizes(case, other)]
    if len(alike) == len(of_model):
        return ""
    first = min(alike, key=lambda other: other.batch)
    if first.sizes:
        return f" at {mix.described(first.sizes)}"
    return f" at {', '.join(dict.fromkeys(map(text.shape, first.shapes.values())))}"


def leading(figures: list[Figure]) -> list[Figure]:
    """Return each model's figures under a latency target, or else its peaks, highest first."""
    loaded = {figure.model for figure in figures if figure.target != "peak"}
    chosen = [figure for figure in figures if figure.target != "peak" or figure.model not in loaded]
    return sorted(chosen, key=lambda figure: -figure.pooled.rate.mean if figure.pooled else 0)


def answers(figures: list[Figure]) -> list[tuple[str, str]]:
    """Return a sentence for each leading figure, with the model that it is about."""
    lines = []
    for figure in leading(figures):
        line = f"{figure.instance_type} does not meet {figure.target}."
        if figure.pooled:
            _, label, _, rate, _ = _cells(figure.target, figure.pooled)
            how = f"meeting {figure.target} ({best_case.basis_in_words(figure.pooled.basis)})"
            how = "at its peak" if figure.target == "peak" else how
            if figure.target == "peak":
                rate = max(at_least(measured.case) for measured in figure.pooled.averaged) + rate
            line = f"{figure.instance_type} gives {rate} {figure.unit} {how}, with {label}."
        lines.append((figure.model, line))
    return lines


def verdicts(figures: list[Figure]) -> list[str]:
    """Return the sentences of `answers`, which name their models if those differ."""
    lines = answers(figures)
    if len({model for model, _ in lines}) == 1:
        return [line for _, line in lines]
    return [f"{model}: {line}" for model, line in lines]


def describe(
    figures: list[Figure], results: dict[str, Result], each_file: bool = False
) -> list[Block]:
    """Return the table of figures, and warnings. `each_file` adds each file's state and faults."""
    rows, warnings = [], []
    for figure in figures:
        rows.append([figure.instance_type, figure.model, *_cells(figure.target, figure.pooled)])
        if is_burstable(figure.instance_type):
            warnings.append(f"{figure.instance_type}: {BURSTS}.")
        if figure.pooled:
            warnings += [f"{figure.instance_type}: {warning}" for warning in figure.pooled.warnings]
    unit = unit_of(figures)
    header = ["instance type", "model", "figure", "best set-up", "files", unit, "95% interval"]
    blocks: list[Block] = [_files_table(results)] if each_file else []
    if rows:
        blocks.append(
            Table(header, rows, 4, "Each instance type", _MEANINGS).without_empty_columns()
        )
    for file, result in results.items():
        if result.node and result.node.error:
            warnings.append(f"{file}: {result.node.error}")
        elif each_file and result.status != "complete":
            warnings.append(f"{file} is unfinished; --resume completes it.")
        for case in result.cases if each_file else []:
            problems = [case.error.partition("\n")[0]] if case.error and not case.of else []
            problems += [f"[{finding.code}] {finding.message}" for finding in case.findings]
            if case.is_reported and case.standing != "slower":
                problems += case.caveats + case.warnings + sentences.host_change(case)
            warnings += [f"{file}, {case.label}: {warning}" for warning in problems]
    return blocks + list(map(remarks.note, dict.fromkeys(warnings)))


def _cells(target: str, pooled: PooledRate | None) -> list[str]:
    if pooled is None:
        return [f"{target}, not met", "", "", "", ""]
    case = pooled.case
    label = full_name(case) + ("" if case.whole_instance else " (part of the instance)")
    label = f"{label} {through(case)}".strip()
    interval = "or more" if pooled.is_lower_bound else run.interval(pooled.rate)
    cells = [str(len(pooled.considered)), text.number(pooled.rate.mean), interval]
    return [f"{target}, {best_case.basis_in_words(pooled.basis)}", label, *cells]


def _files_table(results: dict[str, Result]) -> Table:
    rows = []
    for file, result in results.items():
        rates = [measured.peak.mean for measured in best_case.usable({file: result})]
        failed = (result.node and result.node.error) or result.stopped_by == "failure"
        state = "failed" if failed else result.status
        rows.append([file, state, str(result.rounds), text.number(max(rates, default=None))])
    unit = unit_of(case for result in results.values() for case in result.cases if not case.of)
    header = ["file", "state", "rounds", f"highest {unit}"]
    return Table(header, rows, 2, "Each result", detail=True)
