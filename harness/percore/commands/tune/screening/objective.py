"""The rate that a search maximises: the peak, or the highest that meets a latency target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from percore.commands.tune.screening.candidates import Candidate
from percore.commands.tune.screening.surrogate import Floats, Indices
from percore.results.models import Screen
from percore.targets import Target

_LEAST_SHARE = 0.01  # Of its peak, for a set-up that is predicted to miss the target at any rate.


class Objective:
    """Works that rate out from peak throughput, which is smoother and so easier to predict.

    Its methods take the logarithms of throughput, with a row for each of some candidates.
    """

    def __init__(self, space: Sequence[Candidate], target: Target | None) -> None:
        self._target = target
        self._batches = np.array([candidate.batch for candidate in space])
        self._servers = np.array([candidate.servers for candidate in space])
        self._simulated = np.full(len(space), np.nan)  # Each is a share of the peak, if known.

    def call_s(self, indices: Indices, logs: Floats) -> Floats:
        """Return the time of one call, by Little's law."""
        call_s: Floats = (self._servers * self._batches)[indices, None] / np.exp(logs)
        return call_s

    def log_rates(self, indices: Indices, logs: Floats) -> Floats:
        """Return the logarithm of the rate."""
        if not self._target:
            return logs
        simulated = self._simulated[indices, None]
        shares = np.where(np.isnan(simulated), self._share(indices, logs), simulated)
        within: Floats = logs + np.log(shares)
        return within

    def correct(self, screens: Sequence[Screen]) -> None:
        """Replace the approximation for each candidate by the simulations of its real calls."""
        shares: dict[int, list[float]] = {}
        for screen in screens:
            if screen.throughput and screen.capacity is not None:
                shares.setdefault(screen.candidate, []).append(screen.capacity / screen.throughput)
        for index, simulated in shares.items():
            self._simulated[index] = max(median(simulated), _LEAST_SHARE)

    def _share(self, indices: Indices, logs: Floats) -> Floats:
        """Approximate the share of its peak at which a queue with fixed calls meets the target.

        The tail of the wait falls off exponentially, the faster the more items are served at once.
        An item that joins a batch must also wait for the next server to come free.
        """
        assert self._target
        servers, batches = self._servers[indices, None], self._batches[indices, None]
        slack = self._target.limit_s / self.call_s(indices, logs) - 1
        slack = np.where(batches > 1, slack - 0.9 / servers, slack)
        room = 2 * servers * batches * np.maximum(slack, 0)
        share: Floats = np.maximum(room / (room - math.log(self._target.allowed)), _LEAST_SHARE)
        return share
