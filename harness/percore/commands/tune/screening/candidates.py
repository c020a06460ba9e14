"""The set-ups that a search may try, and what can rule them out."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BuildStep:
    """Work that comes before timing. It is done once, however many candidates need it."""

    name: str  # It is `prepare`, `export` or `compile`.
    product: str  # This says what it makes.
    like: str  # Steps with the same name and the same value here take about as long.
    guess_s: float  # This stands until one of those has been timed.


@dataclass(frozen=True)
class Candidate:
    """One set-up, as the search sees it."""

    # Its value of every setting but the batch, beginning with the model.
    choices: tuple[str, ...]
    batch: int
    # The model, backend, type and device. These decide what a load costs, how much
    # memory a worker takes, and whether it runs at all.
    runtime: str
    workers: int = 1
    threads: int = 1
    streams: int = 1
    steps: tuple[BuildStep, ...] = ()  # These must be done before it can run.
    choosable: bool = True  # Otherwise it is measured only to be compared with.

    @property
    def servers(self) -> int:
        """The calls that it has in flight."""
        return self.workers * self.streams


class Fault:
    """Why a candidate cannot be chosen. Each rules out different candidates with it."""

    MEMORY = "memory"  # Memory ran out, or would. So it would with a larger batch or more workers.
    LATENCY = "latency"  # A call is slower than the target. So it is with a larger batch.
    BATCH = "batch"  # The model cannot take this batch or a larger one, however it is run.
    ERROR = "error"  # Anything else, such as a failed output check.
