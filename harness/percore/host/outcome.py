"""The outcome of one of the checks that `check-hardware` makes."""

from __future__ import annotations

from percore.results.figures import Record

# This looks for wrong figures, not for overhead: a shared host drifts by a fifth within seconds.
_LEAST_RATIO, _MOST_RATIO = 0.75, 1.33


class Outcome(Record):
    """How a check came out, and the figures or the error behind that."""

    status: str  # passed, failed or skipped
    detail: str


def agreement(ours: float, theirs: float, least: float = _LEAST_RATIO) -> Outcome:
    """Judge percore's solo rate against a rate that was measured in another way."""
    status = "passed" if least <= ours / theirs <= _MOST_RATIO else "failed"
    return Outcome(status=status, detail=f"percore's solo rate is {ours / theirs:.2f} of its rate")
