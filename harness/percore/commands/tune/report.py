"""What to say about a search."""

from __future__ import annotations

import shlex

from percore import text
from percore.analysis import parts
from percore.analysis.servers import at_least
from percore.capacity.host_slowdowns import current_peak
from percore.capacity.trial_capacity import meets_target
from percore.commands.tune import agreement_report, finals, language_model_report, trials
from percore.commands.tune.answer import (
    SIMULATED,
    answer,
    command_to_repeat,
    default_of,
    rivals,
    target_of,
    usable_pick,
)
from percore.commands.tune.screening.candidates import Fault
from percore.instance_types.served import generates
from percore.reports.charts import totals
from percore.reports.document import Block, Heading, Log, Paragraph, Table, as_details
from percore.reports.sections import (
    devices,
    next_steps,
    preamble,
    remarks,
    run,
    sizes,
    together,
    verdict,
)
from percore.reports.sections.real_load import real_load_table
from percore.reports.sections.remarks import names_by_remark
from percore.reports.sections.setup import names
from percore.results.figures import Estimate
from percore.results.models import Case, Result, Search
from percore.settings.table import flag
from percore.settings.words import as_argument

_MOST_SCREENED_ROWS = 5
_MEANINGS = {
    "standing": run.STANDING,
    "simulated limit": "the highest rate that should meet the target",
    "over default": "the gain over the set-up that you would get without a search",
}
_FAULTS = {
    Fault.MEMORY: "would not fit in memory",
    Fault.LATENCY: "would be slower than the target in one call",
    Fault.BATCH: "have a batch that the model cannot take",
    Fault.PADDING: "would compute too much padding to win",
    Fault.AGREEMENT: "are in a precision that changes too many answers",
    Fault.SERVING: "would need batches that a server cannot form in their precision",
    Fault.ERROR: "are on a runtime that failed twice",
}


def describe(result: Result) -> list[Block]:
    """Return the finalists, the best of the rest, and last the answer."""
    search, blocks = result.search, preamble.context(result)
    if not search:
        return blocks  # This is a node's file, saved before the node began.
    fresh = [case for case in result.cases if case.standing != "screened" and search.finalists]
    fresh.sort(key=lambda case: -case.relative.mean if case.relative else 0)
    screened = [case for case in result.cases if case not in fresh]
    shown = fresh or result.cases[:1]
    blocks += [Heading(" and ".join(result.by_model()) or shown[0].model, fresh)]
    blocks += [*preamble.models_run(shown, counts=False), Paragraph(_effort(search), "aside")]
    blocks += left_out(search)
    finalists = [case for case in fresh if case.throughput]
    tables = [real_load_table(fresh)]
    if generates(shown[0]):
        blocks += language_model_report.setups(result)
        tables = [real_load_table(fresh + screened)]
    else:
        blocks += [_finalists(finalists, result)] if finalists else []
        tables = [_peaks(finalists, result), _screened(screened), *tables]
    if any(case.capacity and not case.server for case in finalists):
        blocks.append(Paragraph(SIMULATED, "aside"))
    blocks += agreement_report.table(result)
    blocks += as_details(table.without_empty_columns() for table in tables if table.rows)
    blocks += as_details(together.describe(fresh) + sizes.describe(parts.by_model(fresh)))
    blocks += devices.describe(parts.by_model(finalists))
    if pick := usable_pick(result):
        again = Log(command_to_repeat(result, pick))
        blocks += as_details([Paragraph("To measure only the best set-up again:"), again])
    blocks += _failures(screened) + remarks.describe([case for case in fresh if case.is_reported])
    blocks += _failures([case for case in fresh if not case.is_reported])
    return [
        *blocks,
        *_rivals(result),
        *_cut_short(result),
        Paragraph(answer(result), "answer"),
    ]


def next_step(result: Result, file: str) -> list[Block]:
    """Return the step that deploys the pick, or that plans on it if no server can run it."""
    if not (result.search and usable_pick(result)):
        return []
    if result.search.obvious_untried:
        return []
    if result.pick and (server := result.pick.server):
        folder = next_steps.new_folder()
        purpose = "And, to run these copies behind a load balancer:"
        deploy = shlex.join(["percore", "deploy", as_argument(file), "--out", folder])
        planning = next_steps.to_plan({file: result})
        return planning if server == "url" else [*planning, Paragraph(purpose), Log(deploy)]
    if cause := result.search.pick_not_deployable:
        reason = Paragraph(f"It cannot be deployed: {cause}.", "warning")
        return [reason, *next_steps.to_plan({file: result})]
    return next_steps.to_deploy(file)


def _rivals(result: Result) -> list[Block]:
    """Say how close the finalists are that could not be told from the pick."""
    if not result.pick or finals.loaded_limit(result.pick) or not (others := rivals(result)):
        return []
    close = text.listed([case.label for case in others])
    known = verdict.gap_bounds([result.pick, *others], [])
    return [Paragraph(f"{close} may be as good as the best: {known}.", detail=True)]


def _cut_short(result: Result) -> list[Block]:
    """Warn if screening ran out of budget while a better set-up was still likely."""
    search, reasons = result.search, []
    assert search
    if search.still_rising:
        reasons.append("throughput was still rising at the largest batch tried")
    if search.untried:
        reasons.append(f"nothing like {text.listed(search.untried, last='or')} was tried")
    if not reasons and _tried(search) == 1 < search.space - sum(search.ruled_out.values()):
        reasons.append("there was time for only one set-up")
    if not reasons or not search.limited_by:
        return []
    line = f"The search was cut short: {', and '.join(reasons)}."
    return [Paragraph(f"{line} Give a larger {flag(search.limited_by)}.", "warning")]


def _tried(search: Search) -> int:
    # A default that is outside the space comes after all the others.
    return sum(setup.candidate < search.space for setup in search.setups.values())


def _effort(search: Search) -> str:
    """Say how many set-ups were tried, what that took, and why others were ruled out."""
    line = f"Tried {_tried(search):,} of {text.counted(search.space, 'set-up')}"
    if len(search.setups) > _tried(search):
        line += " and the default"
    if search.compiles:
        line += f", with {text.counted(search.compiles, 'compile')}"
        line += f" and {text.duration(search.compile_s)} of preparing"
    if not search.compiles and (starts := [s.step_s for s in search.screens if "load" in s.step_s]):
        longest_s = max(step_s["compile"] for step_s in starts)
        line += f", whose servers took up to {text.duration(longest_s)} to start"
    faults = search.ruled_out.items()
    ruled_out = [f"{count:,} {_FAULTS.get(fault, fault)}" for fault, count in faults]
    return f"{line}. Of the rest, {text.listed(ruled_out)}." if ruled_out else f"{line}."


def left_out(search: Search) -> list[Block]:
    """Return a remark for each thing that is not in the space."""
    return [
        Paragraph(f"Not tried: {what}; {reason}.", "aside")
        for what, reason in search.left_out.items()
    ]


def _finalists(cases: list[Case], result: Result) -> Table:
    """Return the figure that the search maximised, for each finalist."""
    rows, default = [], default_of(result)
    for case, label in zip(cases, names(cases), strict=True):
        # A simulated limit rests on the trials, so the peak beside it must too.
        rate = case.throughput if target_of(result) else current_peak(case)
        assert rate
        gain = _over_default(case, result)
        over_default = f"{gain.mean:.2f}x" if gain else "-"
        if case is default:
            over_default = "the default"
        peak = at_least(case) + text.number(rate.mean)
        figures = [peak, run.interval(rate), over_default]
        if target_of(result):
            figures = [_within_target(case), over_default, peak]
        is_premature = case.standing == "best" and result.search and result.search.obvious_untried
        rows.append([label, "leads" if is_premature else case.standing or "", *figures])
    header = [run.unit_of(cases), "95% interval", "over default"]
    if target_of(result):
        header = ["simulated limit", "over default", f"peak {header[0]}"]
        if default.server:
            header[:2] = ["limit under real load", "peak over default"]
    return Table(
        ["set-up", "standing", *header], rows, 2, "The finalists", _MEANINGS
    ).without_empty_columns()


def _over_default(case: Case, result: Result) -> Estimate | None:
    """Return a finalist's gain. There is none if it or the default has no limit to divide."""
    compared = (case, default_of(result))
    has_no_limit = target_of(result) and not case.server and not all(map(meets_target, compared))
    return None if has_no_limit else case.speedup


def _peaks(cases: list[Case], result: Result) -> Table:
    rows = [
        [
            label,
            run.interval(case.throughput),
            run.ratio(_over_default(case, result), 2),
            text.number(case.latency_ms.p50 if case.latency_ms else None, 3),
        ]
        for case, label in zip(cases, names(cases), strict=True)
    ]
    header = ["set-up", "peak's 95% interval", "over default", "median ms"]
    return Table(header, rows, title="The finalists, with 95% intervals")


def _screened(cases: list[Case]) -> Table:
    best = sorted(
        totals.ranked([case for case in cases if case.role == "measurement"]),
        key=lambda case: -finals.mean_rate(case),
    )
    rows = [
        [
            case.label,
            str(len(case.trials)),
            _within_target(case),
            text.number(case.throughput.mean if case.throughput else None, 3),
            text.number(case.latency_ms.p50 if case.latency_ms else None, 3),
        ]
        for case in best[:_MOST_SCREENED_ROWS]
    ]
    title = "Screened out" if len(best) == len(rows) else f"The best of {len(best):,} screened out"
    header = ["set-up", "brief trials", "simulated limit", run.unit_of(cases), "median ms"]
    return Table(header, rows, title=f"{title} after brief trials")


def _within_target(case: Case) -> str:
    if limit := finals.loaded_limit(case):
        bounds = f" ({run.interval(limit)})" if limit.high else ""
        return f"{text.number(limit.mean, 3)}{bounds}"
    if case.server:
        return "none" if any(capacity.at_most for capacity in case.capacity) else ""
    if case.trials[0].capacity is None:
        return ""
    return text.number(finals.mean_rate(case), 3) if meets_target(case) else "none"


def _cause(case: Case) -> str:
    """Return the first line of a case's error, with what a language model's log says of memory."""
    first, *log = (case.error or "").split("\n")
    said = [line.strip() for line in log if generates(case) and trials.OUT_OF_MEMORY.search(line)]
    return ": ".join([first, *said[-1:]])


def _failures(cases: list[Case]) -> list[Block]:
    errors = ((case.label, [_cause(case)]) for case in cases if case.error)
    return [
        Paragraph(f"{text.listed(labels)}: {error}", "warning")
        for error, labels in names_by_remark(errors).items()
    ]
