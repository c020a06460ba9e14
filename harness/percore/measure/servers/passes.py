"""Numbers a language model's scheduled requests, so that none is sent twice in the same words."""

from __future__ import annotations

import numpy as np

from percore.capacity.costs import Times
from percore_workers.http.log import TYPICAL


class Passes:
    """Counts how often each prompt has been sent, which is the pass that it is next sent in.

    Prompts share a prefix only within a pass. A pass spans windows, as a server's cache does.
    """

    def __init__(self, prompts: int) -> None:
        self._prompts = prompts
        self._sent = np.zeros(prompts + 1, np.int64)  # The last is for the typical request.

    def kinds(self, places: Times) -> Times:
        """Return the number by which the client knows each of these prompts, in its next pass."""
        passes = np.empty_like(places)
        for request, place in enumerate(places):
            passes[request] = self._sent[place]
            self._sent[place] += 1
        return np.where(places == TYPICAL, -1 - passes, passes * self._prompts + places)
