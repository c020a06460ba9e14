"""The copies of a server that generates tokens, whose pretest takes bursts of typical requests."""

from __future__ import annotations

import time

from percore.measure.servers.server_pool import ServerPool
from percore.measure.servers.token_client import TokenClient


class GeneratingPool(ServerPool):
    """A pool whose requests last seconds, and differ too much for a few of them to give a rate."""

    def run_uncounted(self, seconds: float, pieces: int = 1) -> list[float]:
        """Send one burst after another, and return the requests per second in each piece."""
        copies = range(len(self._copies))
        self._resume(copies, "measuring")
        with self._checking_work():
            rates = [self._rate_of_bursts(seconds / pieces) for _ in range(pieces)]
        self._pause(copies)
        return rates

    def _rate_of_bursts(self, seconds: float) -> float:
        """Return the rate over at least so long. The gaps count, since a quota refills in them."""
        assert isinstance(self._client, TokenClient)
        began, answered, in_flight = time.monotonic(), 0, self.prepared.case.in_flight or 1
        while (elapsed_s := time.monotonic() - began) < seconds:
            answered += len(self._client.burst(in_flight).log.successes)
        return answered / elapsed_s
