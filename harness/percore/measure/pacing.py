"""How far each part of a case may run ahead of the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from percore_workers.timing.window_sync import Pace

# A part may be late by this much, plus the longest call, before it holds up the one that limits the
# case. With more, a part that wins an unfair lock could put the others' calls off beyond the trial.
_LATE_S = 0.05


@dataclass(frozen=True)
class PartStreams:
    """The streams of one part, with the mean time of their calls at the end of warm-up."""

    slots: range
    requests_per_call: float
    call_s: float

    @property
    def requests_per_s(self) -> float:
        """The rate that the part's warm-up suggests."""
        return len(self.slots) * self.requests_per_call / self.call_s


def paces(parts: Sequence[PartStreams], longest_call_s: float, phase: float) -> list[Pace]:
    """Return the pace of each part, for one trial.

    A part that should have time to spare starts as far ahead as it will later stay, so that it does
    not begin with a rush. `phase`, from 0 to 1, places its first call within the time between two
    of them. If they are rare, trials of different phases then meet the right number on average.
    """
    slowest = min(parts, key=lambda part: part.requests_per_s)
    chosen = []
    for part in parts:
        in_other_streams = (len(part.slots) - 1) * part.requests_per_call
        lead = in_other_streams + slowest.requests_per_s * (_LATE_S + longest_call_s)
        chosen.append(
            Pace(
                slots=(part.slots.start, part.slots.stop),
                requests_per_call=part.requests_per_call,
                call_ns=max(1, round(part.call_s * 1e9)),
                most_lead=lead,
                head_start=0 if part is slowest else lead + phase * part.requests_per_call,
            )
        )
    return chosen
