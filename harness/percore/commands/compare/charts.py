"""The chart of a comparison."""

from __future__ import annotations

from percore import text
from percore.commands.compare.change import WORSE
from percore.commands.compare.comparison import Comparison
from percore.reports.charts.shapes import Bar, Bars


def changes(comparison: Comparison) -> Bars:
    """Chart the ratio of new to old for each measure of each case, with regressions in colour."""
    bars = [
        Bar(
            f"{match.name}: {measure}, was {text.number(change.old, 3)}",
            [change.ratio.mean],
            f"{change.ratio.mean:.3f} {change.verdict}",
            change.ratio.low,
            change.ratio.high,
            reference=1,
            muted=change.verdict != WORSE,
        )
        for match in comparison.cases
        for measure, change in match.changes.items()
    ]
    note = f"The tick is no change. Whiskers are {comparison.confidence:.0%} intervals."
    for match in comparison.cases:
        if not match.changes:
            note += f" {match.name} has no figures, and its verdict is {match.verdict}."
    return Bars(f"New over old: {comparison.verdict}", "new over old", bars, note)
