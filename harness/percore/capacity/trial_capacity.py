"""The capacity that one trial's service times predict, for commands that run many short trials."""

from __future__ import annotations

from dataclasses import dataclass, replace

from percore.capacity import ideal_queue
from percore.capacity.next_rate import AIM
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.results.models import Case
from percore.targets import Target

# Shares of the time that the target leaves beside a call. With half of it, an item whose batch
# never fills is still in time.
_WAITS = (0, 0.25, 0.5)
_WORTH_WAITING = 1.03  # Below this gain, a rough simulation cannot tell two waits apart.


@dataclass(frozen=True)
class TrialLoad:
    """A latency target, and how requests arrive."""

    target: Target
    gaps: list[float] | None
    seed: int
    waits: list[float]  # Those that the user gave.

    def predict(self, case: Case, choose_wait: bool) -> None:
        """Set the `capacity` of a case's latest trial, and if asked, its best `max_wait_s`.

        A server's is only a rough bound, which may screen set-ups but is never a result.
        """
        trial = case.trials[-1]
        if case.server:
            alone_s = case.effective["lone_request_ms"] / 1e3
            arrivals, peak = Arrivals(self.seed, self.gaps), trial.throughput
            trial.capacity = AIM * ideal_queue.rough_limit(arrivals, self.target, peak, alone_s)
            return
        # Each round has other arrivals, so that the intervals include the simulation's own error.
        arrivals = Arrivals(self.seed + trial.round, self.gaps)
        model = QueueModel.of(case.model_copy(update={"trials": [trial]}), 0, arrivals)
        waits = self._waits_for(case, model) if choose_wait else [case.max_wait_s or 0]
        best_wait, best_rate = waits[0], 0.0
        for wait_s in waits:
            waiting = replace(model, rules=replace(model.rules, max_wait=round(wait_s * 1e9)))
            if (rate := waiting.rough_rate(self.target)) > _WORTH_WAITING * best_rate:
                best_wait, best_rate = wait_s, rate
        # As in `load`, the figure is a little below the limit, where real load can confirm it.
        trial.capacity, case.max_wait_s = AIM * best_rate, best_wait

    def _waits_for(self, case: Case, model: QueueModel) -> list[float]:
        if max(record.batch for record in case.models) == 1:
            return [0.0]
        spare_s = max(0, self.target.limit_s - model.floor_s(self.target.percentile))
        return sorted(self.waits or {float(f"{share * spare_s:.2g}") for share in _WAITS})


def meets_target(case: Case) -> bool:
    """Return whether some rate met the latency target, in most of a case's trials."""
    return 2 * sum(bool(trial.capacity) for trial in case.trials) > len(case.trials)
