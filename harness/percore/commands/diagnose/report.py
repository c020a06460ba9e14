"""What to say about a diagnosis."""

from __future__ import annotations

import shlex
from itertools import combinations

from percore import text
from percore.analysis import parts
from percore.analysis.findings import watched
from percore.analysis.findings.evidence import Evidence
from percore.analysis.findings.neighbours import beside
from percore.reports.document import Block, Heading, Paragraph, Table, answer_of, as_details
from percore.reports.sections import devices, next_steps, remarks, run, together, verdict
from percore.results.models import Case, Finding, Result, Watch
from percore.settings.table import Settings
from percore.settings.words import words_for

_THE_WORK = ("models", "shape", "sizes", "inputs", "value", "cores", "python", "instance_type")


def describe(result: Result) -> list[Block]:
    """Return the report on each case that was asked for, or on a watched program."""
    if result.watch:
        return [
            Paragraph(run.host_line(result.host), "aside", detail=True),
            *_watched(result.watch),
        ]
    blocks = run.context(result)
    for cases in result.by_model().values():
        for case in cases:
            blocks += _case(case, result)
    return blocks


def next_step(result: Result) -> list[Block]:
    """Return the step to a search if nothing was found. A finding has its own, in the answer."""
    if result.watch or any(case.findings or case.error for case in result.cases if not case.of):
        return []
    if len(result.settings.get("models", [])) != 1:
        return []
    same_work = {name: result.settings.get(name) for name in _THE_WORK}
    _, *flags = words_for(Settings, same_work)
    return next_steps.step("to search for the best set-up", "tune", *flags)


def answer(case: Case) -> str:
    """Say how a case scaled, and give its first finding with the next step."""
    if not case.throughput:
        return "It could not be measured."
    count = len(case.workers)
    if case.divides_workers:
        lead = f"Together they serve {text.number(case.throughput.mean)} {case.unit}."
    elif count == 1:
        lead = "One worker has no scaling to explain; give several --cores, or a --layout like 2x1."
    elif case.efficiency is None or case.solo_throughput is None:
        lead = "No worker was timed alone, so the scaling is unknown; leave out --no-solo."
    else:
        who = "core" if len(case.cores) == count else "worker"
        total, alone, times = case.throughput.mean, case.solo_throughput.mean, run.scaling(case)
        lead = (
            f"{count} {who}s give {times:.2f}x what one gives: {text.number(total)} {case.unit} "
            f"against {text.number(alone)}{verdict.pairing(times, total, alone)}."
        )
    return "\n".join([lead, *(_cause(case.findings) or ["Nothing was found wrong."])])


def _case(case: Case, result: Result) -> list[Block]:
    blocks: list[Block] = [
        Heading(text.case_name(case.model, case.label), [case]),
        *run.models_run([case], counts=False),
    ]
    if case.throughput:
        if case.divides_workers:
            blocks += [*together.describe([case]), *as_details([_part_experiments(case, result)])]
        else:
            blocks += [_experiments(case, result), *as_details(together.describe([case]))]
        blocks += devices.describe(parts.by_model([case]))
        blocks += as_details([run.workers_table([case]), _sensors(Evidence(case, result))])
    blocks += remarks.describe([case.model_copy(update={"findings": []})])
    for other in result.cases:
        if other.of == case.id and other.error:
            reason = other.error.partition("\n")[0]
            blocks.append(Paragraph(f"{other.experiment}: not possible here ({reason})", "aside"))
    blocks += [*_lesser(case.findings), Paragraph(answer(case), "answer")]
    return [block for block in blocks if not isinstance(block, Table) or block.rows]


def _cause(findings: list[Finding]) -> list[str]:
    """Return the lines about the first finding, if there is one."""
    if not findings:
        return []
    return [_stated(findings[0]), f"Next: {findings[0].next_step}"]


def _lesser(findings: list[Finding]) -> list[Block]:
    return [Paragraph(f"{_stated(own)} Next: {own.next_step}", "warning") for own in findings[1:]]


def _stated(finding: Finding) -> str:
    cost = "" if finding.loss is None else f", costing about {finding.loss:.0%}"
    return f"{finding.message} [{finding.code}{cost}]"


def _experiments(case: Case, result: Result) -> Table:
    assert case.throughput
    solo = case.solo_throughput.mean if case.solo_throughput else None
    rows = []
    for variant in [case, *(other for other in result.cases if other.of == case.id)]:
        if variant.throughput:
            # An experiment with neighbours has its own solo turns, which met the same host.
            has_own = variant is not case and variant.efficiency and variant.solo_throughput
            alone = variant.solo_throughput.mean if has_own and variant.solo_throughput else solo
            figures = [text.number(variant.throughput.mean), run.interval(variant.throughput)]
            figures += [
                text.number(alone),
                f"{variant.throughput.mean / alone:.2f}x" if alone else "-",
            ]
            mean_ms = text.number(variant.latency_ms.mean if variant.latency_ms else None, 3)
            rows.append(
                [variant.experiment or "as asked", str(len(variant.workers)), *figures, mean_ms]
            )
    header = [
        "experiment",
        "workers",
        case.unit,
        "95% interval",
        "one worker alone",
        "over that",
        "mean ms",
    ]
    return Table(header, rows).without_empty_columns()


def _part_experiments(case: Case, result: Result) -> Table:
    """Return what each part served in each experiment, and without its neighbours there."""
    rows = []
    pairs = {
        beside(first.name, second.name): [first, second]
        for first, second in combinations(case.parts, 2)
    }
    for variant in (other for other in result.cases if other.of == case.id and other.throughput):
        # An experiment numbers the copies of a model afresh, so its own names may mislead.
        pair = pairs.get(variant.experiment or "", variant.parts)
        each = [
            (named.name, part.throughput, part.alone_throughput)
            for named, part in zip(pair, variant.parts, strict=False)
        ]
        for name, rate, alone in each or [("", variant.throughput, variant.solo_throughput)]:
            if rate and alone:
                figures = [text.number(rate.mean), text.number(alone.mean)]
                rows.append(
                    [variant.experiment or "", name, *figures, f"{rate.mean / alone.mean:.2f}"]
                )
    return Table(
        ["experiment", "part", "items/s", "alone", "share kept"], rows, 2
    ).without_empty_columns()


def _sensors(evidence: Evidence) -> Table:
    turns = ("solo", "together")
    rows = [
        [name, *(_reading(evidence.usage(field, turn)) for turn in turns)]
        for name, field in (
            ("a worker's CPUs in use", "cpu"),
            ("its threads waiting for a CPU", "waiting"),
            ("its sleeps a second", "voluntary_switches"),
            ("its preemptions a second", "involuntary_switches"),
        )
    ]
    names = {name for trial in evidence.case.trials for name in trial.sensors.get("together", {})}
    shown = [name for name in sorted(names) if _is_shown(name)]
    rows += [[name, *(_reading(evidence.sensor(name, turn)) for turn in turns)] for name in shown]
    return Table(["sensor", "alone", "together"], [row for row in rows if {*row[1:]} - {"-", "0"}])


def _is_shown(sensor: str) -> bool:
    """Choose the host's sensors, and those of each accelerator's first two cores.

    One row for each of a large host's cores would bury the rest.
    """
    if ":" not in sensor:
        return True
    core = sensor.partition(".")[0]
    return not sensor.startswith("cpu:") and core.endswith((":0", ":1"))


def _reading(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value > 100 or not value else f"{value:.2f}"


def _watched(watch: Watch) -> list[Block]:
    state = watched.working(watch)
    used = [core for core, worked in state.items() if worked]
    idle = [core for core, worked in state.items() if not worked]
    if watch.seconds < 1:
        lead = "It ended too soon to tell anything."
    else:
        lead = (
            f"Work was seen on {text.listed(used, 9) or 'no core'}, and no fault in its placement."
        )
    rows = [
        [str(process.pid), process.name, text.ranges(process.cpus), f"{process.cpu:.2f}"]
        for process in sorted(watch.processes, key=lambda process: -process.cpu)[:16]
    ]
    ran = f"ran for {text.duration(watch.seconds)}, and exited with {watch.exit_status}"
    return [
        *([Table(["pid", "process", "allowed CPUs", "CPUs in use"], rows, 3)] if rows else []),
        Paragraph(
            f"Worked: {text.listed(used, 9) or 'none'}. Idle: {text.listed(idle, 9) or 'none'}."
        ),
        Paragraph(
            "Cores that are not listed could not be seen; load is the whole host's.", "aside"
        ),
        Paragraph(f"{shlex.join(watch.command)} {ran}.", "aside"),
        *_lesser(watch.findings),
        answer_of(*(_cause(watch.findings) or [lead])),
    ]
