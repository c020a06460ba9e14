"""The tables of a model's start-up times and memory, and its count of operations."""

from __future__ import annotations

from percore import text
from percore.instance_types.served import is_users_server
from percore.reports.document import Block, Table
from percore.results.models import Case

_TO_START = "Seconds to start"
_PHASES = {"compile": "compiling", "load": "loading", "steady": "running"}


def describe(cases: list[Case]) -> list[Block]:
    """Return the tables of start-up times and of memory, leaving out an empty one."""
    if not (cases := [case for case in cases if case.server != "url"]):
        return []
    times = _server_times(cases) if all(map(is_users_server, cases)) else _times(cases)
    tables = [times.without_empty_columns(), _memory(cases).without_empty_columns()]
    return [table for table in tables if len(table.header) > 1]


def _server_times(cases: list[Case]) -> Table:
    rows = [
        [case.label, *(_seconds(case.start_s.get(name)) for name in ("load", "first_call"))]
        for case in cases
    ]
    return Table(["set-up", "until ready", "first request"], rows, title=_TO_START)


def _times(cases: list[Case]) -> Table:
    rows = []
    for case in cases:
        artifact, start = case.artifact, case.start_s
        compiled = _seconds(artifact.compile_s) + (" (cached)" if artifact.cached else "")
        if len(artifact.compile_times_s) > 1:
            low, high = min(artifact.compile_times_s), max(artifact.compile_times_s)
            compiled += f" ({_seconds(low)} to {_seconds(high)})"
        times = [_seconds(start.get(name)) for name in ("import", "load", "first_call")]
        rows.append(
            [case.label, _seconds(artifact.export_s), compiled, *times, text.size(artifact.bytes)]
        )
    header = ["set-up", "export", "compile", "import", "load", "first call", "compiled size"]
    return Table(header, rows, title=_TO_START)


def _memory(cases: list[Case]) -> Table:
    columns = [(where, phase) for where in ("host", "device") for phase in _PHASES]
    rows = []
    for case in cases:
        uses = [case.memory.get(where, {}).get(phase) for where, phase in columns]
        rate = None
        if case.complexity and case.throughput:
            rate = case.complexity.operations * case.throughput.mean / case.batch
        check = "+".join(dict.fromkeys(model.check.status for model in case.models))
        if case.check.relative_error is not None:
            check += f" ({case.check.relative_error:.1g})"
        check = "" if is_users_server(case) else check
        sizes = [text.size(use.peak if use else None) for use in uses]
        rows.append([case.label, *sizes, text.number(rate / 1e9, 3) if rate else "-", check])
    names = [f"{'' if where == 'host' else 'device, '}{_PHASES[phase]}" for where, phase in columns]
    unit = "GOP/s" if any(map(_is_quantised, cases)) else "GFLOP/s"
    meanings = {
        unit: "billions of the model's operations a second",
        "outputs": "the result of checking them against the reference, with any relative error",
    }
    title = "Peak memory, and checks" if any(case.memory for case in cases) else "Checks"
    return Table(["set-up", *names, unit, "outputs"], rows, 1, title, meanings)


def _is_quantised(case: Case) -> bool:
    counted = case.complexity and case.complexity.operations > case.complexity.flops
    return bool(counted) or (case.dtype or "").startswith("int")


def counts(cases: list[Case]) -> str | None:
    """Return a line with a model's parameters and operations, or None if they vary by call."""
    case = next((case for case in cases if case.complexity), None)
    if case is None or case.complexity is None:
        is_countable = any(case.shapes and not case.sizes for case in cases)
        return "Its operations could not be counted." if is_countable else None
    complexity = case.complexity
    work = f"{text.large(complexity.flops)}FLOPs"
    if integer := complexity.operations - complexity.flops:
        share = integer / complexity.operations
        work = f"{text.large(complexity.operations)}OPs ({share:.0%} of them integer in the file)"
    params = "Unknown" if complexity.params is None else f"{complexity.params:,}"
    line = (
        f"{params} parameters; "
        f"{text.large(complexity.macs)}MACs and {work} in a call of batch {case.batch}"
    )
    if complexity.uncovered_ops:
        line += f"; not counted: {text.listed(complexity.uncovered_ops, 6)}"
    return line


def _seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value < 0.1 else text.number(value, 2)
