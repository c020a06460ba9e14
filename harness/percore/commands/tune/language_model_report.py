"""The table and the sentences of a search for a server that generates tokens."""

from __future__ import annotations

from percore import text
from percore.capacity import sentences
from percore.commands.tune import finals, trials
from percore.instance_types.served import tokens_per_request
from percore.reports.document import Block, Paragraph, Table, as_details
from percore.reports.sections import run, tokens
from percore.reports.sections.setup import full_name
from percore.results.models import Case, Result

_BINDS = {"ttft": "TTFT", "tpot": "TPOT"}
_MEANINGS = {
    "standing": run.STANDING,
    "limited by": "the part of the target that is missed first as the rate rises",
    "limit, requests/s": "the highest rate that meets the target, with its range",
    "out tokens/s": "the output at that limit",
    "peak tokens/s": "the output when latency does not matter",
}


def setups(result: Result) -> list[Block]:
    """Return a row for each set-up that was tried, with the finalists first."""

    def rank(case: Case) -> tuple[bool, bool, float]:
        limit = finals.loaded_limit(case)
        return bool(case.error), case.standing == "screened", -limit.mean if limit else 0

    cases = sorted((case for case in result.cases if case.trials or case.error), key=rank)
    header = [
        "set-up",
        "standing",
        "limited by",
        "limit, requests/s",
        "out tokens/s",
        "peak tokens/s",
    ]
    if not cases:
        return []
    table = Table(header, list(map(_row, cases)), 3, "Each set-up", _MEANINGS)
    blocks: list[Block] = [table.without_empty_columns()]
    if any(case.standing == "screened" and case.capacity for case in cases):
        blocks.append(Paragraph("The limit of a set-up that was screened out is rough.", "aside"))
    if result.pick and (rivals := finals.not_beaten(result.cases, result.pick, result.search)):
        names = text.listed([case.label for case in rivals], 8)
        close = f"These are too close to the best to rule out: {names}"
        if len(rivals) + 1 == len(cases):
            close = "No other set-up is far enough behind the best to rule out"
        blocks.append(
            Paragraph(
                f"{close}. The host's speed may have changed by "
                f"{finals.drift(result.cases, result.search):.0%} between set-ups. A larger "
                "--budget narrows their ranges."
            )
        )
    return blocks + as_details(tokens.under_load(cases))


def _row(case: Case) -> list[str]:
    if case.error:
        cause = "out of memory" if trials.ran_out_of_memory(case) else "failed"
        return [case.label, cause, "", "", "", ""]
    limit, peak = finals.loaded_limit(case), case.tokens and case.tokens.output_per_second
    rate = "not sought"  # Its peak is under another's limit, or the time ran out.
    if limit:
        low, mean, high = (text.number(end, 3) for end in (limit.low, limit.mean, limit.high))
        rate = f"{mean} ({low} to {high})" if limit.high else mean
    elif case.capacity:
        most = finals.limit_range(case)[2]
        rate = f"under {text.number(most, 3)}" if most else "none"
    binds = next((capacity.binds for capacity in case.capacity), None) or ""
    figures = [_tokens_at_limit(case), text.number(peak.mean, 3) if peak else ""]
    return [case.label, case.standing or "", _BINDS.get(binds, binds), rate, *figures]


def _tokens_at_limit(case: Case) -> str:
    limit, (_, length) = finals.loaded_limit(case), tokens_per_request(case)
    return text.number(limit.mean * length, 3) if limit and length else ""


def limit_of(pick: Case) -> str:
    """Say what the pick's limit is, in requests and in tokens, and what sets it."""
    [capacity] = pick.capacity
    line = (
        f"Its limit is {sentences.limit_in_words(capacity)}, which is "
        f"{_tokens_at_limit(pick)} output tokens/s"
    )
    return f"{line}.\n{sentences.what_binds(capacity)}".rstrip()


def no_answer(result: Result, target: str) -> str:
    """Say why no set-up was picked."""
    ran = [case for case in result.cases if not case.error and case.throughput]
    if not ran:
        return "No set-up could be measured."
    if any(map(finals.loaded_limit, ran)):
        return f"No finalist had {target} when it was measured afresh.\nGive a larger --budget."
    if not all(case.capacity and case.capacity[0].searched for case in ran):
        return f"The time ran out before any load had {target}.\nGive a larger --budget."
    quickest = min(ran, key=lambda case: case.effective["lone_request_ms"])
    return (
        f"No set-up that was tried has {target}: the quickest is {full_name(quickest)}, where "
        f"a lone request has {sentences.lone_tokens(quickest.capacity[0])}.\n"
        "Give a looser target, or try a smaller model or a faster machine."
    )
