"""Tells a server's brief slow period from a lasting slowdown, by what its client sees.

The rule is that of `host_slowdowns`: one slow period is set aside, and only once the server has
been seen to recover. No call can be timed, so a window is slow if it puts a limit far below
that of the earlier ones, if its queue drained far more slowly, or if even its quickest requests
took clearly longer than they had.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from percore.capacity.host_slowdowns import is_brief
from percore.capacity.server_evidence import Evidence
from percore.capacity.server_steps import ServerStep
from percore.results.models import HostChange

_AS_QUICK, _SLOWER, _MUCH_SLOWER, _FAR_SLOWER = 1.05, 1.15, 1.3, 1.5
_CLEARLY = 0.9  # A slow window's interval for a limit ends under this share of the earlier's start.
# Speeds are compared only between rates within these factors. Batches grow with the rate, and
# caches go cold as it falls.
_LIKE_RATES = (0.9, 1.4)


@dataclass
class Slowdowns:
    """Follows a search's windows, in order."""

    usual: list[ServerStep] = field(default_factory=list)  # These ran at the present speed.
    slow: list[ServerStep] = field(default_factory=list)  # These are the last, and may yet end.
    aside: list[ServerStep] = field(default_factory=list)
    faster: list[ServerStep] = field(default_factory=list)  # A lasting slowdown followed these.
    _recovered: list[HostChange] = field(default_factory=list)
    before: Evidence | None = None  # This was known when the slow period began.
    _earlier: Slowdowns | None = None  # Things stood so when the last slowdown became lasting.

    def add(self, step: ServerStep, known: Evidence) -> None:
        """Take the next window, and what was known before it."""
        if not self.slow or not self.before:
            self.before = known
            is_slow = self._is_slower([step]) or _is_far_worse(step, known)
            (self.slow if is_slow else self.usual).append(step)
        elif self._has_recovered(step, self.before):
            self._recovered.append(self._change("set aside", self.slow))
            # A second slow period shows that they are usual here, and then they all count.
            is_first = len(self._recovered) == 1
            self.usual += [step] if is_first else [*self.aside, *self.slow, step]
            self.aside, self.slow = self.slow if is_first else [], []
        else:
            self.slow.append(step)
            if not is_brief(self.slow):
                start = self._unnoticed_from()
                self.usual, slowed = self.usual[:start], [*self.usual[start:], *self.slow]
                self.before = replace(self.before, steps=self.usual)
                self._earlier, self.faster = replace(self), [*self.faster, *self.usual]
                self.usual, self.slow = slowed, []

    @property
    def current(self) -> list[ServerStep]:
        """The windows that show how fast the server is now. It is slow until seen to recover."""
        return self.slow if self._is_slowed else [*self.usual, *self.slow]

    @property
    def factor(self) -> float:
        """The factor by which the slowdowns that have not ended lengthen requests, or else 1."""
        return self._factor * (self._slowed_by(self.slow) if self._is_slowed else 1)

    @property
    def when_faster(self) -> Evidence | None:
        """What was known before the latest slowdown that has not ended, if there is one."""
        return self.before if self._is_slowed else self._earlier.before if self._earlier else None

    @property
    def recovery_rate(self) -> float:
        """The least load that can show the end of the slow period.

        A server that is still slow may well cope with far less load than it had before.
        """
        rate, kept_up = self.slow[0].rate, (step for step in self.usual if not step.overloaded)
        lightest = min((step.rate for step in kept_up), default=rate)
        return lightest if lightest > _LIKE_RATES[1] * rate else rate

    def host_change(self, peak_factor: float) -> HostChange | None:
        """Return how the server's speed changed, given the factor by which its peak has fallen."""
        # Most of the load since a lasting slowdown may have been as quick as that before it.
        earlier, is_back = self._earlier, max(self.factor, peak_factor) < _AS_QUICK
        is_over = earlier and earlier.factor > _SLOWER and is_back and not self.slow
        if earlier and is_over and 0 < _flat_out(earlier.usual) < _SLOWER * _flat_out(self.usual):
            return earlier._change("counted", earlier.slow)
        if self.faster or self._is_slowed:
            change = self._change("lasting", self.current)
            change.usual_call_ms = change.call_ms / max(self.factor, peak_factor)
            return change
        if self.aside:
            return self._recovered[0].model_copy(update={"recovered": True})
        if self._recovered:
            seconds = sum(change.seconds for change in self._recovered)
            return self._recovered[-1].model_copy(update={"kind": "counted", "seconds": seconds})
        return self._change("counted", self.slow) if self.slow else None

    @property
    def _factor(self) -> float:
        """The factor by which the lasting slowdowns lengthen requests, by all the load since."""
        if not (earlier := self._earlier):
            return 1.0
        # It falls no further than the requests have become quicker since.
        since = min(1, _quickest_s(self.usual) / (_quickest_s(earlier.slow) or math.inf))
        return max(earlier._factor * earlier._slowed_by(self.usual), earlier.factor * since)

    @property
    def _is_slowed(self) -> bool:
        return len(self.slow) > 1 or self._is_slower(self.slow)

    def _unnoticed_from(self) -> int:
        """Return where the last usual windows begin that were already as slow as the slow ones.

        Their load may have been too light to compare with any earlier window.
        """
        start, slow_s = len(self.usual), _quickest_s(self.slow)
        for index in reversed(range(1, start) if self._is_slower(self.slow) else ()):
            if quickest_s := self.usual[index].quickest_s:
                if quickest_s[1] * _AS_QUICK < slow_s:
                    break
                start = index
        return start

    def _has_recovered(self, step: ServerStep, before: Evidence) -> bool:
        """Return whether a window went as the earlier ones predict, under as much load."""
        if step.rate < self.recovery_rate or step.overloaded:
            return False
        # A slower server can be on time for one window by luck, so its speed must be back too.
        usual = _flat_out(self.usual)
        if self._slower_by([step]) > _SLOWER or 0 < step.flat_out * _SLOWER < usual:
            return False
        if self.slow[0].overloaded and not (step.is_settled or step.is_excerpt):
            return False
        if self._slower_by([step], unknown=math.inf) < _AS_QUICK:
            return not _is_far_worse(step, before)
        for target in filter(step.misses, step.tests):
            estimate = before.estimate(target)
            if estimate and replace(before, steps=[step]).fit(target).rate < estimate.low:
                return False
        return True

    def _is_slower(self, steps: Sequence[ServerStep]) -> bool:
        """Return whether their 2nd percentile is beyond the usual 10th, which chance cannot do."""
        return self._slower_by(steps, rank=0) > _SLOWER

    def _slowed_by(self, steps: Sequence[ServerStep]) -> float:
        """Return the loss of speed by the quickest requests, or if all queued, by the answers."""
        queued = _flat_out([step for step in steps if not step.is_settled])
        usual = min(_flat_out(self.usual), self.before.peak if self.before else 0)
        return max(1, self._slower_by(steps, unknown=usual / (queued or math.inf)))

    def _slower_by(self, steps: Sequence[ServerStep], rank: int = 1, unknown: float = 1) -> float:
        """Return how many times as long as usual the quickest requests of some windows took."""
        low, high = _LIKE_RATES
        ratios = []
        for step in steps:
            alike = [usual for usual in self.usual if low <= usual.rate / step.rate <= high]
            if step.quickest_s and (usual_s := _quickest_s(alike)):
                ratios.append(step.quickest_s[rank] / usual_s)
            elif step.quickest_s and (ratio := self._beside_other_loads(step)) > _FAR_SLOWER:
                ratios.append(ratio)
        return median(ratios or [unknown])

    def _beside_other_loads(self, step: ServerStep) -> float:
        """Return how many times as long its quickest requests took as under heavier load and none.

        It takes the longer of the two, since batches lengthen the one and waits the other.
        """
        heavier = [usual for usual in self.usual if usual.rate > step.rate]
        if not (heavier and step.quickest_s and self.before and self.before.floor_s(50)):
            return 1.0
        alone_s = self._factor * self.before.floor_s(50)  # It was timed before any slowdown.
        return step.quickest_s[0] / max(_quickest_s(heavier), alone_s)

    def _change(self, kind: str, steps: Sequence[ServerStep]) -> HostChange:
        call_ms = 1e3 * (_quickest_s(steps) or _quickest_s([*self.usual, *self.faster]))
        return HostChange(
            kind=kind,
            seconds=sum(step.seconds for step in steps),
            call_ms=call_ms,
            usual_call_ms=call_ms / max(1, self._slower_by(steps)),
        )


def _quickest_s(steps: Sequence[ServerStep]) -> float:
    """Return the usual time of the quickest requests, or 0 if they always had to queue."""
    return median([step.quickest_s[1] for step in steps if step.quickest_s] or [0.0])


def _flat_out(steps: Sequence[ServerStep]) -> float:
    """Return the usual answers a second while there was a queue, or 0 if there seldom was one."""
    return median([step.flat_out for step in steps if step.flat_out] or [0.0])


def _is_far_worse(step: ServerStep, known: Evidence) -> bool:
    if step.overloaded:
        return replace(known, steps=[*known.steps, step]).peak * _SLOWER < known.peak
    usual = min(_flat_out(known.steps), known.peak)
    margin = _MUCH_SLOWER if step.is_settled else _SLOWER  # A long queue shows the speed closely.
    if 0 < step.flat_out * margin < usual and any(map(step.misses, step.tests)):
        return True
    alone = replace(known, steps=[step])
    return any(
        alone.fit(target).high < _CLEARLY * estimate.low
        for target in filter(step.misses, step.tests)
        if (estimate := known.estimate(target)) and not known.may_wait(target)
    )
