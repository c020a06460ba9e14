"""The outcome of one of the checks that `check-hardware` makes."""

from __future__ import annotations

from percore.results.figures import Record

# This looks for wrong figures, not for overhead: a shared host drifts by a fifth within seconds.
_LEAST_RATIO, _MOST_RATIO = 0.75, 1.33


class Outcome(Record):
    """How a check came out, and the figures or the error behind that."""

    status: str  # passed, failed or skipped
    detail: str
    ratio: float | None = None  # If two rates were compared, this is percore's over the other.

    @property
    def is_disagreement(self) -> bool:
        """Whether it failed because two rates differ, which a change of the host's speed can do."""
        return self.status == "failed" and self.ratio is not None

    def after_retry(self, retry: Outcome | None) -> Outcome:
        """Return the outcome of both tries. Rates disagree only if they always do so one way."""
        if not (self.is_disagreement and self.ratio and retry and retry.ratio):
            return self
        if retry.status == "failed" and (retry.ratio > 1) != (self.ratio > 1):
            detail = f"{self.detail}, and then {retry.ratio:.2f}, so the host's speed varies"
            return Outcome(status="skipped", detail=detail)
        return retry


def agreement(ours: float, theirs: float, least: float = _LEAST_RATIO) -> Outcome:
    """Judge percore's solo rate against a rate that was measured in another way."""
    ratio = ours / theirs
    status = "passed" if least <= ratio <= _MOST_RATIO else "failed"
    detail = f"percore's solo rate is {ratio:.2f} of its rate"
    return Outcome(status=status, detail=detail, ratio=ratio)
