"""What `percore deploy` returns and prints, and the report of `--verify`."""

from __future__ import annotations

import shlex

from percore import text
from percore.analysis.servers import at_least
from percore.capacity import sentences
from percore.capacity.answers import misses_a_target
from percore.capacity.host_slowdowns import current_peak, lasting_factor
from percore.instance_types.served import generates, items_per_request
from percore.reports.charts import totals
from percore.reports.charts.shapes import Bar, Bars
from percore.reports.document import Block, Heading, Log, Paragraph, Table, answer_of, as_details
from percore.reports.sections import next_steps, remarks, verdict
from percore.reports.sections.real_load import real_load_table
from percore.reports.sections.setup import described
from percore.results.figures import Estimate, Record
from percore.results.models import Capacity, Case, Result

# These name the two rates, by whether the folder has a proxy in front of the user's own server.
_NAMES = {
    False: ("without a server", "through the server"),
    True: ("without the proxy", "through the proxy"),
}


class Deployment(Record):
    """A folder that serves a case."""

    folder: str
    case_id: str
    setup: str
    rate: str  # It says what was measured without a server.
    start: str  # These commands start the server, from within the folder.
    notes: list[str] = []
    can_verify: bool = True
    has_proxy: bool = False  # It starts copies of the user's own server.
    verification: Result | None = None
    saved: str | None = None  # This file holds the verification.


def describe_deployment(deployment: Deployment) -> list[Block]:
    """Return the warnings, what was verified if anything, and last what to do next."""
    blocks: list[Block] = [Paragraph(note, "warning") for note in deployment.notes]
    folder = shlex.quote(deployment.folder)
    start = Log(f"cd {folder}\n{deployment.start}")
    if not (result := deployment.verification):
        without, through = _NAMES[deployment.has_proxy]
        answer = answer_of(
            f"The folder {folder} serves {deployment.setup}.",
            f"{without.capitalize()}, that gave {deployment.rate}.",
            f"To measure it {through}, add --verify." if deployment.can_verify else "",
        )
        return [*blocks, answer, Paragraph("Next, to start it:"), start]
    *tables, last = [block for block in describe(result) if not isinstance(block, Heading)]
    if result.cases[0].error or misses_a_target(result):
        return [*blocks, *tables, last]
    blocks += [*tables, Paragraph("To start the server:"), start, last]
    return blocks + (next_steps.to_plan({deployment.saved: result}) if deployment.saved else [])


def describe(result: Result) -> list[Block]:
    """Return the served rate beside the harness's, and whether the server passed."""
    if not (served := next((case for case in result.cases if case.server), None)):
        return [Paragraph("The server was never verified; run `percore deploy` again.", "answer")]
    blocks: list[Block] = [Heading(served.model, [served])]
    if served.error or not (served.throughput and served.speedup):
        cause, _, log = (served.error or "").partition("\n")
        blocks += [Log(log)] if log else []
        cause = cause.rstrip(".")
        return [*blocks, Paragraph(f"The server failed verification: {cause}.", "answer")]
    has_proxy = bool(result.cases[1].server)
    without, through = _NAMES[has_proxy]
    bare, gain = _bare_peak(result), served.speedup
    assert bare
    rows = [_row(through, served.throughput), _row(without, bare)]
    for row, case in zip(rows, result.cases, strict=False):
        row[1] = at_least(case) + row[1]
    table = Table(["measured", served.unit, "95% interval"], rows, title="Peak throughput")
    blocks += [Paragraph(described(served, result), "aside"), table.without_empty_columns()]
    if (steps := real_load_table([served])).rows:
        blocks += as_details([steps])
    blocks += map(remarks.note, served.caveats + sentences.host_change(served))
    blocks += (remarks.note(f"{found.message} {found.next_step}") for found in served.findings)
    pinned = f"Every worker is pinned as measured{_outputs(served)}."
    met = [sentences.serves(limit, served.unit) for limit in served.capacity if limit.rate]
    peak, agreed = current_peak(served) or served.throughput, served.agreement
    share = f"{text.number(100 * gain.mean, 2)}% of"
    doubt = verdict.pairing(gain.mean, served.throughput.mean, bare.mean)
    if (gain.low or 1) < 1 < (gain.high or 1):
        share, doubt = "within the noise of", ""
    that = "Before the host slowed, its peak was" if lasting_factor(served) > 1 else "That is"
    answer = answer_of(
        _missed_targets(served),
        *(f"The server {rate}." for rate in met),
        _budget_advice(served),
        f"{'It' if served.capacity else 'The server'} gives {at_least(served)}"
        f"{text.number(peak.mean, 3)} {served.unit} at its peak.",
        f"{that} {share} the {text.number(bare.mean)} {without}{doubt}.",
        f"Its answers agree {agreed.value:.1%} with the original model's." if agreed else "",
        _request_size(served),
        "Every copy is pinned as measured." if has_proxy else pinned,
    )
    return [*blocks, answer]


def _outputs(served: Case) -> str:
    """Return the end of a sentence that says how far the server's answers were found right."""
    if not all(model.check.status == "passed" for model in served.models):
        return "" if served.agreement else ", and its outputs could not be checked"
    names = [repr(name) for model in served.models for name in model.check.left_out]
    unchecked = f", apart from {text.listed(names)}, which could not be checked" if names else ""
    return f", and its outputs are right{unchecked}"


def _bare_peak(result: Result) -> Estimate | None:
    """Return the peak without the server, in the unit of the rate through it."""
    served, bare = result.cases[:2]
    if not bare.throughput:
        return None
    size, figures = items_per_request(served), bare.throughput.model_dump(exclude_none=True)
    return Estimate(**{name: rate / size for name, rate in figures.items()})


def _request_size(served: Case) -> str:
    if (size := items_per_request(served)) == 1:
        return ""
    return f"These rates count requests of {round(size, 2):g} items, the mean of your bodies."


def _budget_advice(served: Case) -> str:
    """Give the budget that would prove a rate that is only predicted, or a clearly higher one."""
    loose = [limit for limit in served.capacity if limit.rate and sentences.is_loose(limit)]
    if not loose:
        return ""
    budget_s = max(sentences.budget_to_prove_s(limit, len(served.capacity)) for limit in loose)
    rates = text.listed([text.number(limit.predicted or limit.rate, 3) for limit in loose])
    return (
        f"Its limit is predicted at {rates}. To prove a rate close to it, give "
        f"--budget {budget_s / 60:.0f}m and a new --save."
    )


def _missed_targets(served: Case) -> str:
    """Say which targets the server cannot meet, and what to do about it."""
    missed = [
        f"{capacity.target}, as a request {lone_request(capacity)} with no queue at all"
        for capacity in served.capacity
        if not capacity.rate
    ]
    if not missed:
        return ""
    if not any(capacity.searched for capacity in served.capacity if not capacity.rate):
        targets = text.listed([each.target for each in served.capacity if not each.rate])
        return (
            f"The time ran out before any rate had met {targets}, and lower ones were not tried.\n"
            "Verify it again with a larger --budget."
        )
    remedy = "Verify it with a looser --p99, or deploy a set-up whose calls are shorter."
    if generates(served):
        remedy = "Measure it again with a looser target, or deploy a faster set-up."
    return f"The server misses {'; and '.join(missed)}.\n{remedy}"


def lone_request(capacity: Capacity) -> str:
    """Say how long a request takes on its own, in the terms of a capacity's target."""
    if not capacity.attainment:
        return f"takes {text.number(capacity.floor_ms, 3)} ms"
    return f"has {sentences.lone_tokens(capacity)}"


def chart(result: Result) -> Bars:
    """Chart the rates through the server, under the peak of the same workers without it."""
    served = next((case for case in result.cases if case.server and not case.error), None)
    if not served or not served.throughput or not (bare := _bare_peak(result)):
        return Bars("", "", [])
    without, through = _NAMES[bool(result.cases[1].server)]
    within = [
        Bar(
            f"{through}, meeting {capacity.target}",
            [capacity.rate],
            f"{text.number(capacity.rate, 3)} {'proven' if capacity.confirmed else 'predicted'}",
        )
        for capacity in served.capacity
        if capacity.rate
    ]
    bars = [
        totals.bar(f"peak {without}", bare, muted=True),
        totals.bar(f"peak {through}", served.throughput, muted=bool(within)),
        *within,
    ]
    title = f"What the server gives for {text.model_title(served.model)}"
    note = f"The set-up is {described(served, result)}. {totals.WHISKERS}"
    return Bars(title, served.unit, bars, note)


def _row(name: str, peak: Estimate) -> list[str]:
    interval = f"{text.number(peak.low)} to {text.number(peak.high)}" if peak.high else ""
    return [name, text.number(peak.mean), interval]
