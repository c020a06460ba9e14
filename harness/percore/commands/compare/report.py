"""What to say about `percore compare`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from percore import text
from percore.commands.compare.change import SAME, UNKNOWN, WORSE, Change
from percore.commands.compare.comparison import Comparison, Match, within
from percore.reports.charts.shapes import Bar, Bars, Chart
from percore.reports.document import Block, Page, Paragraph, Report, Table, answer_of, with_data
from percore.reports.sections.remarks import grouped_remarks
from percore.reports.sections.run import percent, ratio


@dataclass
class ComparisonReport(Report):
    """The report of `percore compare` on saved results."""

    comparison: Comparison

    def blocks(self) -> list[Block]:
        return describe(self.comparison)

    def headline(self) -> Chart | None:
        chart = changes_chart(self.comparison)
        if machine := self.comparison.machine:
            chart = replace(chart, note=f"{chart.note} The new side was measured on {machine}.")
        return chart if chart.bars else None

    def page(self) -> Page:
        *blocks, answer = self.blocks()
        assert isinstance(answer, Paragraph)
        return Page("Comparison", [("", answer.text)], [*with_data([self.headline()]), *blocks])


def describe(comparison: Comparison) -> list[Block]:
    """Return each case's changes, the warnings, and last the verdict."""
    rows, name = [], partial(_name, comparison)
    for match in comparison.cases:
        for index, (measure, change) in enumerate(match.changes.items()):
            figures = [text.number(change.old), text.number(change.new), ratio(change.ratio, 3)]
            rows.append(["" if index else name(match), measure, change.verdict, *figures])
        if failed := match.failures:
            rows.append(
                ["", "failed", failed.verdict, percent(failed.old), percent(failed.new), ""]
            )
        if not match.changes:
            rows.append([name(match), "", match.verdict, "", "", ""])
    ratios = f"new/old ({comparison.confidence:.0%} interval)"
    header = ["set-up", "measure", "verdict", "old", "new", ratios]
    meanings = {"verdict": "better, the same or worse, unless the noise is too large to tell"}
    blocks: list[Block] = [Table(header, rows, 3, "Old against new", meanings)]
    if len(models := {match.model for match in comparison.cases}) == 1:
        blocks.append(Paragraph(f"The model is {models.pop()}.", "aside"))
    if comparison.differences:
        differing = [[what, *pair] for what, pair in comparison.differences.items()]
        blocks.append(
            Table(["what differs", "old", "new"], differing, 3, "Hosts and software", detail=True)
        )
        phrases = [f"{what} ({old}, now {new})" for what, old, new in differing]
        blocks.append(Paragraph(f"The two sides differ in {text.listed(phrases)}."))
    blocks += grouped_remarks(
        (name(match), match.notes + ([] if comparison.rounds else _to_decide(match)))
        for match in comparison.cases
    )
    blocks += grouped_remarks((name(match), _outputs(match)) for match in comparison.cases)
    for side, names in (("OLD", comparison.only_old), ("NEW", comparison.only_new)):
        if names:
            blocks.append(Paragraph(f"Unmatched, only in {side}: {'; '.join(names)}", "warning"))
    if counts := sorted({match.in_flight for match in comparison.cases if match.in_flight}):
        in_flight = text.listed(list(map(str, counts)), last="or")
        line = f"Latencies are at the peak, with {in_flight} requests in flight on each side."
        blocks.append(Paragraph(line, "aside"))
    if comparison.unfinished:
        blocks.append(Paragraph("NEW is unfinished; complete it with --resume.", "warning"))
    return [*blocks, *_noise(comparison), answer_of(*_verdict(comparison), _more_time(comparison))]


def _name(comparison: Comparison, match: Match) -> str:
    """Name a match by its set-up, and by its model if there are several."""
    setup = match.setup or match.label
    if setup != "url" and all(other.model == match.model for other in comparison.cases):
        return setup
    return text.case_name(match.model, setup, ", ")


def _verdict(comparison: Comparison) -> list[str]:
    """Say what the gate decided, which cases decided it, and what follows."""
    limit = f"the threshold of {comparison.threshold * 100:g}%"
    deciding = [match for match in comparison.cases if match.verdict == comparison.verdict]
    names = text.listed([_name(comparison, match) for match in deciding], 2)
    if comparison.verdict == SAME:
        return ["Same: the change can go in.", _ruled_out(comparison)]
    figures = [
        f"{measure} went from {text.number(change.old)} to {text.number(change.new)}"
        for measure, change in (deciding[0].changes if deciding else {}).items()
        if change.verdict == comparison.verdict
        if not (change is deciding[0].latency_tail_ms and change.more_trials)
    ]
    lost = bool(figures)
    if deciding and (failed := deciding[0].failures) and failed.verdict == comparison.verdict:
        figures.append(f"failures went from {percent(failed.old)} to {percent(failed.new)}")
    how = f"With {_name(comparison, deciding[0])}, {text.listed(figures)}." if figures else ""
    if comparison.verdict == UNKNOWN:
        if comparison.only_old and not deciding:
            how = "NEW lacks some of OLD's set-ups; measure both with the same command."
        elif deciding and not figures:
            how = f"The notes on {names} say what is missing."
        return [f"Cannot tell: the change may or may not lose more than {limit}.", how]
    if comparison.verdict == WORSE:
        loss = "fails more requests" if figures else "now fails, or misses its target"
        loss = f"lost more than {limit}" if lost else loss
        return [f"Worse: hold the change back, since {names} {loss}.", how]
    return [f"Better: {names} gained more than {limit}, so the change can go in.", how]


def _ruled_out(comparison: Comparison) -> str:
    """Say how large a loss is ruled out in each figure that every case has."""
    matches = [match for match in comparison.cases if match.throughput]
    if not matches:
        return ""
    main = "throughput"
    if all(match.latency_p50_ms for match in matches):
        main += " or median latency"
    if times := [
        name for name in ("TTFT", "TPOT") if all(name in m.token_times_ms for m in matches)
    ]:
        main += f", or in the median {text.listed(times, last='or')}"
    losses = [f"a loss of over {comparison.threshold * 100:g}% in {main}"]
    if (tail := matches[0].latency_tail_ms) and all(match.latency_tail_ms for match in matches):
        losses.append(f"a rise of over {100 * math.expm1(tail.tolerance):.3g}% in p99")
    for target, change in matches[0].capacity.items():
        if all(target in match.capacity for match in matches):
            loss = -math.expm1(-change.tolerance) or comparison.threshold
            losses.append(f"a loss of over {100 * loss:.2g}% in the rate {within(target)}")
    return f"Ruled out: {'; '.join(losses)}."


def _main_changes(match: Match) -> list[Change]:
    """Return the changes in the throughput and in the medians, which more trials can decide."""
    changes = (match.throughput, match.latency_p50_ms, *match.token_times_ms.values())
    return list(filter(None, changes))


def _outputs(match: Match) -> list[str]:
    if not (outputs := match.outputs):
        return []
    if outputs.reason:
        return [f"The outputs were not compared: {outputs.reason}."]
    if not outputs.max_error:
        return ["The outputs are identical."]
    return [
        f"The outputs differ by {outputs.relative_error:.2g} of their size (largest difference "
        f"{outputs.max_error:.2g}, cosine {outputs.cosine:.4f})."
    ]


def _more_time(comparison: Comparison) -> str:
    """Say what budget would decide a live comparison."""
    if not (comparison.rounds and comparison.seconds) or comparison.verdict != UNKNOWN:
        return ""
    if any(match.client_bound for match in comparison.cases):
        return ""
    more = [
        change.more_trials
        for match in comparison.cases
        for change in (*_main_changes(match), *match.capacity.values())
        if change.verdict == UNKNOWN
    ]
    tails = [match.latency_tail_ms for match in comparison.cases if match.latency_tail_ms]
    more += [tail.more_trials for tail in tails if tail.more_trials]
    if not more:
        is_the_tail = any(tail.verdict == UNKNOWN for tail in tails)
        return "A tail rests on a few slow calls: give a longer --budget." if is_the_tail else ""
    if not all(more):
        return "The change is so near the threshold that more time would not decide."
    rounds = comparison.rounds + max(filter(None, more))
    minutes = math.ceil(1.3 * rounds * comparison.seconds / comparison.rounds / 60)
    return f"About {rounds} rounds should decide: give --budget {minutes}m."


def _to_decide(match: Match) -> list[str]:
    """Say how many more trials or runs would decide a comparison of saved results."""
    verdicts = [change.verdict for change in match.changes.values()]
    if match.verdict != UNKNOWN or UNKNOWN not in verdicts or match.is_spoilt:
        return []
    undecided = [change for change in _main_changes(match) if change.verdict == UNKNOWN]
    if not undecided and match.latency_tail_ms and (trials := match.latency_tail_ms.more_trials):
        return [f"About {text.counted(trials, 'more trial')} on each side would give enough calls."]
    if not undecided:  # The doubt is about a tail, or a rate within a target.
        other = (
            "give each a longer --budget" if match.of_servers else "compare the two models directly"
        )
        return [f"To decide, give several runs on each side, or {other}."]
    needs = {
        "more trial": [change.more_trials or 0 for change in undecided],
        "separate run": [change.runs or 0 for change in undecided],
    }
    ways = [text.counted(max(counts), noun) for noun, counts in needs.items() if all(counts)]
    if any(change.ratio.low is None for change in undecided):
        return [f"One trial gives no interval; it takes at least {ways[0]} on each side."]
    if not ways:
        return ["The change lies so near the threshold that more trials would not decide."]
    stuck = "" if "trial" in ways[0] else "More trials cannot outweigh the noise between runs. "
    return [f"{stuck}About {' or '.join(ways)} on each side would decide."]


def _noise(comparison: Comparison) -> list[Block]:
    if comparison.rounds:
        rounds, took = text.counted(comparison.rounds, "round"), comparison.seconds or 0
        return [Paragraph(f"Old and new took turns: {rounds} in {text.duration(took)}.", "aside")]
    rates = [match.throughput for match in comparison.cases if match.throughput]
    if not rates:
        return []
    worst = max(rates, key=lambda change: change.run_noise)
    origin = "estimated from the files" if worst.noise_estimated else "assumed (--run-noise)"
    return [Paragraph(f"Noise between runs: {worst.run_noise:.1%}, {origin}.", "aside")]


def changes_chart(comparison: Comparison) -> Bars:
    """Chart the ratio of new to old for each measure of each case, with regressions in colour."""
    bars = [
        Bar(
            ("" if index else f"{_name(comparison, match)}: ")
            + f"{measure}, was {text.number(change.old, 3)}",
            [change.ratio.mean],
            f"{change.ratio.mean:.3f} {change.verdict}",
            change.ratio.low,
            change.ratio.high,
            reference=1,
            muted=change.verdict != WORSE,
        )
        for match in comparison.cases
        for index, (measure, change) in enumerate(match.changes.items())
    ]
    note = "Higher is better for a rate, and lower for a time. "
    note += f"The tick is no change. Whiskers are {comparison.confidence:.0%} intervals."
    for match in comparison.cases:
        name = _name(comparison, match)
        if failed := match.failures:
            shares = f"from {percent(failed.old)} to {percent(failed.new)}"
            note += f" Failed requests went {shares} with {name}: {failed.verdict}."
        if not match.changes:
            note += f" {name} has no figures, and its verdict is {match.verdict}."
    models = text.listed(list(text.short_names(m.model for m in comparison.cases).values()))
    return Bars(f"New over old for {models}: {comparison.verdict}", "new over old", bars, note)
