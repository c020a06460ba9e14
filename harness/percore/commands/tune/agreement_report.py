"""What a search says of lower precisions: how much faster each is, and how well it agrees."""

from __future__ import annotations

import math

from percore import text
from percore.capacity.trial_capacity import meets_target
from percore.commands.tune import finals
from percore.reports.charts.shapes import Plot, Series
from percore.reports.document import Block, Table
from percore.reports.sections import verdict
from percore.results.models import Agreement, Case, Result
from percore.targets import targets_in
from percore_workers.checking.agreement import DOCUMENT, LABEL, NEIGHBOURS

_WHAT = {
    LABEL: "top labels",
    NEIGHBOURS: "ten nearest neighbours",
    DOCUMENT: "queries' best documents",
}


def sentence(result: Result, pick: Case) -> str:
    """Return what a lower precision gained, why none won, or that one is there to try."""
    assert result.search
    if not (least := result.settings.get("min_agreement")):
        if not (types := result.search.lower_precisions):
            return ""
        flags = "--min-agreement 99%" + ("" if result.settings.get("inputs") else " and --inputs")
        return f"{text.listed(types, last='or')} may be faster still; to find out, add {flags}."
    if pick.agreement:
        return f"{_gain(result, pick)}{in_words(pick.agreement)}."
    if not (tried := _fastest_of_each(result)):
        return "No lower precision was tried."
    best = tried[0]
    assert best.agreement
    if best.agreement.value >= least:
        return "No lower precision was faster."
    return (
        f"No lower precision that agrees {_percent(least)} was faster. With {best.label}, "
        f"{in_words(best.agreement)}."
    )


def in_words(agreement: Agreement) -> str:
    """Return an agreement with its interval, in the terms of the model's task."""
    value, low, high = agreement.value, agreement.low, agreement.high
    if agreement.measure not in _WHAT:
        bounds = f"{1 - high:.2%} to {1 - low:.2%}"
        return f"the outputs differ from the original's by {1 - value:.2%} ({bounds})"
    words = f"{_with_interval(agreement)} of the {_WHAT[agreement.measure]} are the same"
    return f"{words} (mean cosine {agreement.cosine:.4f})" if agreement.cosine else words


def table(result: Result) -> list[Block]:
    """Return the fastest set-up of each lower precision, with its agreement."""
    rows = []
    for case in _fastest_of_each(result):
        assert case.agreement
        cosine = f"{case.agreement.cosine:.4f}" if case.agreement.cosine else ""
        rate = ("" if case.is_reported else "about ") + text.number(finals.mean_rate(case), 3)
        judged = f"{case.agreement.samples:,}"
        rows.append([case.label, rate, _with_interval(case.agreement), judged, cosine])
    figure = "simulated limit" if targets_in(result.settings) else result.cases[0].unit
    header = ["lower precision", figure, "agreement", "judged on", "mean cosine"]
    meanings = {"judged on": "the number of answers that were compared with the original's"}
    table = Table(header, rows, 1, "The fastest set-up of each lower precision", meanings)
    return [table.without_empty_columns()] if rows else []


def chart(result: Result) -> Plot:
    """Plot the rate of each precision's fastest set-up against the share that differs."""
    cases, least = _fastest_of_each(result), result.settings.get("min_agreement")
    if not (cases and least and (agreement := cases[0].agreement)):
        return Plot("", "", "", [])
    series = [
        Series(
            f"{case.label}, the best" if case is result.pick else case.label,
            [[(100 * (1 - case.agreement.value) if case.agreement else 0, finals.mean_rate(case))]],
            colour,
            "dots",
        )
        for colour, case in enumerate([*cases, *filter(None, [_best_original(result)])])
    ]
    top = 1.1 * max(rate for dots in series for _, rate in dots.segments[0])
    line = [(100 * (1 - least), rate) for rate in (0.0, top)]
    what = _WHAT.get(agreement.measure)
    return Plot(
        "Speed against agreement",
        f"% of the {what} that differ" if what else "% by which the outputs differ",
        cases[0].unit,
        [*series, Series(f"--min-agreement {_percent(least)}", [line], None, "dashed")],
        "Each dot is one precision's fastest set-up, and may win if it is left of the line. "
        "Only the finalists' rates are precise.",
    )


def _gain(result: Result, pick: Case) -> str:
    """Compare the pick with the best set-up in the model's own precision, from the same rounds."""
    original = _best_original(result)
    if not (original and original.is_reported and (gain := finals.gain(pick, original))):
        return "In this precision, "
    is_simulated = original.trials[0].capacity is not None
    if is_simulated and not meets_target(original):
        return f"No set-up tried in {original.dtype} meets the target. In this precision, "
    other = f"the best tried in {original.dtype} ({original.label})"
    line = verdict.comparison(gain, other, "In simulation" if is_simulated else "")
    return f"{line}. In this precision, "


def _fastest_of_each(result: Result) -> list[Case]:
    fastest: dict[tuple[object, ...], Case] = {}
    for case in _fastest_first([case for case in result.cases if case.agreement]):
        fastest.setdefault((case.model, case.backend, case.dtype), case)
    return sorted(fastest.values(), key=lambda case: -finals.mean_rate(case))


def _best_original(result: Result) -> Case | None:
    return next(iter(_fastest_first([case for case in result.cases if not case.agreement])), None)


def _fastest_first(cases: list[Case]) -> list[Case]:
    """Return the cases that ran, with the finalists before the others, whose rates are rough."""
    ran = (case for case in cases if case.trials and not case.error)
    return sorted(ran, key=lambda case: (not case.is_reported, -finals.mean_rate(case)))


def _with_interval(agreement: Agreement) -> str:
    return f"{_percent(agreement.value)} ({_percent(agreement.low)} to {_percent(agreement.high)})"


def _percent(share: float) -> str:
    """Return a share as a percentage, rounded down so that only a whole is shown as 100%."""
    return f"{math.floor(round(1000 * share, 6)) / 10:g}%"
