"""What to say about a diagnosis."""

from __future__ import annotations

import shlex
from itertools import combinations

from percore import text
from percore.analysis import parts, solo_turns
from percore.analysis.findings import watched
from percore.analysis.findings.evidence import Evidence
from percore.analysis.findings.neighbours import beside
from percore.instance_types.served import is_users_server
from percore.reports.document import Block, Heading, Paragraph, Table, answer_of, as_details
from percore.reports.sections import devices, next_steps, preamble, remarks, run, together, verdict
from percore.results.models import Case, Finding, Result, Watch
from percore.settings.table import Settings
from percore.settings.words import words_for

_WORKLOAD = ("models", "shape", "sizes", "inputs", "value", "cores", "python", "instance_type")
_OF_A_SERVER = ("request", "form", "path", "ready", "header", "option", "skip_cache_check")


def describe(result: Result) -> list[Block]:
    """Return the report on each case that was asked for, or on a watched program."""
    if result.watch:
        host = Paragraph(preamble.host_line(result.host), "aside", detail=True)
        return [host, *_watched(result.watch)]
    blocks = preamble.context(result)
    for cases in result.by_model().values():
        for case in cases:
            blocks += _case(case, result)
    return blocks


def next_step(result: Result, file: str) -> list[Block]:
    """Suggest `tune` if nothing was found. Otherwise the answer gives the finding's next step."""
    if result.watch or any(case.findings or case.error for case in result.cases if not case.of):
        return []
    if len(result.settings.get("models", [])) != 1:
        return []
    if any(case.server == "url" for case in result.cases):
        return []
    names = _WORKLOAD + (_OF_A_SERVER if any(map(is_users_server, result.cases)) else ())
    same_work = {name: result.settings.get(name) for name in names}
    _, *flags = words_for(Settings, same_work)
    return next_steps.step("to search for the best set-up", "tune", *flags)


def answer(case: Case) -> str:
    """Say how a case scaled, and give its first finding with the next step."""
    if not case.throughput:
        return "It could not be measured."
    if case.server == "url":
        return "percore cannot see the copies behind a URL; diagnose the command that starts one."
    count = len(case.workers)
    if case.divides_workers:
        lead = f"Together they serve {text.number(case.throughput.mean)} {case.unit}."
    elif count == 1:
        lead = "One worker has no scaling to explain; give several --cores, or a --layout like 2x1."
    elif solo_turns.disturbed_by(case):
        lead = "Resting workers kept shared CPUs busy, so the scaling is unknown; run fewer."
        return "\n".join([lead, *_first_finding(case.findings)])
    elif case.efficiency is None or case.solo_throughput is None:
        lead = "No worker was timed alone, so the scaling is unknown; leave out --no-solo."
    else:
        who = "core" if [worker.core for worker in case.workers] == case.cores else "worker"
        who = "copies" if is_users_server(case) else f"{who}s"
        total, alone, times = case.throughput.mean, case.solo_throughput.mean, run.scaling(case)
        doubt = verdict.pairing(times, total, alone)
        lead = f"{count} {who} give {times:.2f}x what one gives{doubt}."
    return "\n".join([lead, *(_first_finding(case.findings) or ["Nothing was found wrong."])])


def _case(case: Case, result: Result) -> list[Block]:
    blocks: list[Block] = [
        Heading(text.case_name(case.model, case.label, ", "), [case]),
        *preamble.models_run([case], counts=False),
    ]
    variants = result.experiments_on(case)
    if case.throughput:
        if case.divides_workers:
            blocks += [*together.describe([case]), *as_details([_parts_table(case, variants)])]
        else:
            blocks += [_experiments_table(case, variants), *as_details(together.describe([case]))]
        blocks += devices.describe(parts.by_model([case]))
        blocks += as_details([run.workers_table([case]), _sensors_table(Evidence(case, result))])
    blocks += remarks.describe([case.model_copy(update={"findings": []})])
    for variant in variants:
        if variant.error:
            reason = variant.error.partition("\n")[0]
            blocks.append(Paragraph(f"{variant.experiment}: not possible here ({reason})", "aside"))
    blocks += [*_other_findings(case.findings), Paragraph(answer(case), "answer")]
    return [block for block in blocks if not isinstance(block, Table) or block.rows]


def _first_finding(findings: list[Finding]) -> list[str]:
    """Return the lines about the first finding, if there is one."""
    if not findings:
        return []
    return [_sentence(findings[0]), f"Next: {findings[0].next_step}"]


def _other_findings(findings: list[Finding]) -> list[Block]:
    lines = (f"{_sentence(finding)} Next: {finding.next_step}" for finding in findings[1:])
    return [Paragraph(line, "warning") for line in lines]


def _sentence(finding: Finding) -> str:
    cost = "" if finding.loss is None else f", costing about {finding.loss:.0%}"
    return f"{finding.message} [{finding.code}{cost}]"


def _experiments_table(case: Case, variants: list[Case]) -> Table:
    """Return the rate of a case and of each of its experiments, beside that of one worker alone."""
    rows = []
    for variant in [case, *variants]:
        if rate := variant.throughput:
            # An experiment with neighbours has its own solo turns, which met the same host.
            solo = (variant.efficiency and variant.solo_throughput) or case.solo_throughput
            alone = solo.mean if solo else None
            name, workers = variant.experiment or "as asked", str(len(variant.workers))
            figures = [text.number(rate.mean), run.interval(rate), text.number(alone)]
            scaling = f"{rate.mean / alone:.2f}x" if alone else "-"
            mean_ms = text.number(variant.latency_ms.mean if variant.latency_ms else None, 3)
            # Each experiment on a server finds its own number of requests in flight.
            rows.append([name, workers, *figures, scaling, "-" if variant.in_flight else mean_ms])
    rates = [case.unit, "95% interval", "one worker alone", "scaling"]
    meanings = {
        "experiment": "what percore changed to find the cause, such as running one worker beside "
        "other work, or timing without a break (sustained)",
        "scaling": run.SCALING,
    }
    header = ["experiment", "workers", *rates, "mean ms"]
    return Table(header, rows, 1, "The rate in each experiment", meanings).without_empty_columns()


def _parts_table(case: Case, variants: list[Case]) -> Table:
    """Return each part's rate in each experiment, beside its rate there without neighbours."""
    rows = []
    pairs = {
        beside(first.name, second.name): [first, second]
        for first, second in combinations(case.parts, 2)
    }
    for variant in (variant for variant in variants if variant.throughput):
        experiment = variant.experiment or ""
        # An experiment numbers the copies of a model afresh, so its own names may mislead.
        pair = pairs.get(experiment, variant.parts)
        rates = [
            (named.name, part.throughput, part.alone_throughput)
            for named, part in zip(pair, variant.parts, strict=False)
        ]
        for name, rate, alone in rates or [("", variant.throughput, variant.solo_throughput)]:
            if rate and alone:
                figures = [text.number(rate.mean), text.number(alone.mean)]
                rows.append([experiment, name, *figures, f"{rate.mean / alone.mean:.2f}"])
    header = ["experiment", "model", parts.unit_of(case.parts), "alone", "share kept"]
    title = "Each model in each experiment"
    return Table(header, rows, 2, title, together.MEANINGS).without_empty_columns()


def _sensors_table(evidence: Evidence) -> Table:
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
    rows = [row for row in rows if {*row[1:]} - {"-", "0"}]
    return Table(
        ["sensor", "alone", "together"], rows, title="With one worker running, and with all"
    )


def _is_shown(sensor: str) -> bool:
    """Return whether a sensor is the host's, or is of one of an accelerator's first two cores.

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
    used = text.listed([core for core, worked in state.items() if worked], 9)
    idle = text.listed([core for core, worked in state.items() if not worked], 9)
    if watch.seconds < 1:
        lead = "It ended too soon to tell anything."
    else:
        lead = f"Work was seen on {used or 'no core'}, and no fault in its placement."
    rows = [
        [str(process.pid), process.name, text.ranges(process.cpus), f"{process.cpu:.2f}"]
        for process in sorted(watch.processes, key=lambda process: -process.cpu)[:16]
    ]
    ran = f"ran for {text.duration(watch.seconds)}, and exited with {watch.exit_status}"
    header = ["pid", "process", "allowed CPUs", "CPUs in use"]
    return [
        *([Table(header, rows, 3, "The busiest processes")] if rows else []),
        Paragraph(f"Worked: {used or 'none'}. Idle: {idle or 'none'}."),
        Paragraph(
            "Cores that are not listed could not be seen; load is the whole host's.", "aside"
        ),
        Paragraph(f"{shlex.join(watch.command)} {ran}.", "aside"),
        *_other_findings(watch.findings),
        answer_of(*(_first_finding(watch.findings) or [lead])),
    ]
