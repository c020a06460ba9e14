"""The timing settings, with their defaults filled in."""

from __future__ import annotations

from dataclasses import dataclass

from percore.host.places import MOST_WORKERS
from percore.results.models import Case
from percore.settings.table import Settings

# Each sampled worker gets a quarter of the duration, so solo turns never take more than one.
SOLO_SAMPLE = 4
SERVER_START_S = 1.5  # A server and its client are guessed to take this much longer to start.


@dataclass(frozen=True)
class Timing:
    """How long a case warms up and is timed, together and solo."""

    duration_s: float  # With `iterations`, only the solo turns use it.
    iterations: int
    slice_s: float  # It is 0 for one unbroken window.
    solos: int  # At most this many workers go solo in one trial.
    rounds: int | None
    warmup_calls: int | None
    warmup_s: float | None

    def solo_s(self, sampled: int) -> float:
        """Return the seconds that each worker runs alone, when `sampled` of them do."""
        usual = max(self.duration_s / SOLO_SAMPLE, self.slice_s)
        # When all must go solo, each still needs long enough to tell a slow core.
        least = min(usual, 1.0) if self.solos > SOLO_SAMPLE else 0.0
        return max(least, min(usual, self.duration_s / sampled))

    def expected_s(self, case: Case) -> float:
        """Return a trial's length, before any has run. Loading and warming up are guessed."""
        sampled = min(len(case.workers), self.solos) if case.workers[1:] else 0
        solo_s = sampled * self.solo_s(sampled) if sampled else 0
        alone_s = self.duration_s if case.has_parts else 0
        # A server's queue is filled before each slice, and drained after it.
        factor = 1.5 if case.server and self.slice_s else 1.15
        start_s = 0.6 + (self.warmup_s or 0.5) + (SERVER_START_S if case.server else 0)
        return factor * (self.duration_s + solo_s + alone_s) + start_s


def timing_of(settings: Settings, accelerated: bool = False) -> Timing:
    """Return how a case is timed."""
    usual_s, sliced = settings.default_timing(accelerated)
    sliced = sliced if settings.slice is None else settings.slice
    solos = 1 if settings.quick else SOLO_SAMPLE
    if settings.policy.all_go_solo:
        solos = MOST_WORKERS
    return Timing(
        duration_s=settings.duration or (1.0 if settings.quick or settings.iterations else usual_s),
        iterations=settings.iterations or 0,
        slice_s=0.0 if settings.iterations else sliced,
        solos=solos if settings.solo else 0,
        rounds=settings.trials or (1 if settings.quick else None),
        warmup_calls=int(settings.warmup) if settings.warmup.isdecimal() else None,
        warmup_s=float(settings.warmup[:-1]) if settings.warmup.endswith("s") else None,
    )
