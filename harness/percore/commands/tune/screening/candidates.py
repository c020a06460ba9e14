"""The set-ups that a search may try, and what can rule them out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from percore.results.models import Screen

# A runtime that has failed this often, and has never run, is given up.
MOST_ERRORS = 2
# A batch or a fixed shape may beat the most efficient size by this much. For MiniLM it was 1.3.
_BEYOND_CEILING = 1.4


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
    loads: str = ""  # Candidates with one value here can take turns on a model that stays loaded.
    filled: float = 1.0  # At most this share of what its calls compute is not padding.
    has_buckets: bool = False
    # Its runtime is tried only if time allows, as it is slow to compile or unlikely to win.
    is_optional: bool = False
    is_lowered: bool = False  # It is not the original model, in that model's own precision.
    # These are the values of a server's own flags. Each is tried, whatever the others have shown.
    flags: tuple[tuple[str, str], ...] = ()

    @property
    def servers(self) -> int:
        """The calls that it has in flight."""
        return self.workers * self.streams

    @property
    def placement(self) -> tuple[str, int, int]:
        """Its runtime, its calls in flight, and the threads of each worker."""
        return self.runtime, self.servers, self.threads


class Fault:
    """Why a candidate cannot be chosen. Each rules out different candidates with it."""

    MEMORY = "memory"  # Memory ran out, or would. So it would with a larger batch or more workers.
    LATENCY = "latency"  # A call is slower than the target. So it is with a larger batch.
    BATCH = "batch"  # The model cannot take this batch or a larger one, however it is run.
    PADDING = "padding"  # It would compute so much padding that it cannot win.
    AGREEMENT = "agreement"  # Its precision changes too many answers, however it is run.
    SERVING = "serving"  # A server could not batch its runtime's requests.
    ERROR = "error"  # Anything else, such as a failed output check.


def ruled_out(
    space: Sequence[Candidate], screens: Sequence[Screen], free_bytes: float
) -> dict[int, str]:
    """Return the candidates that cannot be chosen, by their indices, each with the reason."""
    faults = [(space[screen.candidate], screen.fault) for screen in screens if screen.fault]
    ran = {screen.candidate for screen in screens if screen.throughput}
    working = {space[index].runtime for index in ran}
    errors = [failed.runtime for failed, fault in faults if fault == Fault.ERROR]
    broken = {name for name in set(errors) - working if errors.count(name) >= MOST_ERRORS}
    footprints = _footprints(space, screens)
    reasons = {}
    for index, candidate in enumerate(space):
        implied = (fault for failed, fault in faults if _follows(candidate, failed, fault))
        if fault := next(implied, None):
            reasons[index] = fault
        elif candidate.runtime in broken and not candidate.flags:
            reasons[index] = Fault.ERROR
        elif index not in ran and _expected_bytes(candidate, footprints) > free_bytes:
            reasons[index] = Fault.MEMORY
    return reasons


def too_padded(
    space: Sequence[Candidate], screens: Sequence[Screen], best_rate: float
) -> list[int]:
    """Return the untried candidates that cannot reach a rate, by the cost of each size."""
    ceilings: dict[tuple[str, int, int], float] = {}
    for screen in screens:
        if screen.ceiling:
            kind = space[screen.candidate].placement
            ceilings[kind] = max(screen.ceiling, ceilings.get(kind, 0))
    # Threads that share a call do no better than workers of one thread each.
    by_runtime = {runtime: rate for (runtime, _, threads), rate in ceilings.items() if threads == 1}
    tried, padded = {screen.candidate for screen in screens}, []
    for index, candidate in enumerate(space):
        unknown = by_runtime.get(candidate.runtime, math.inf) if candidate.threads > 1 else math.inf
        ceiling = _BEYOND_CEILING * ceilings.get(candidate.placement, unknown)
        if index not in tried and ceiling * candidate.filled < best_rate:
            padded.append(index)
    return padded


def _follows(candidate: Candidate, failed: Candidate, fault: str) -> bool:
    """Return whether a candidate must have the fault that another had."""
    if fault == Fault.AGREEMENT:
        return candidate.runtime == failed.runtime
    if fault == Fault.SERVING:
        return candidate.runtime == failed.runtime and candidate.batch > 1
    if fault == Fault.ERROR or candidate.batch < failed.batch:
        return candidate == failed
    if fault == Fault.BATCH:
        return candidate.choices[0] == failed.choices[0]
    if fault == Fault.MEMORY and candidate.runtime == failed.runtime:
        larger = candidate.workers > failed.workers and candidate.streams >= failed.streams
        return larger or candidate.choices == failed.choices
    return candidate.choices == failed.choices


def _footprints(space: Sequence[Candidate], screens: Sequence[Screen]) -> dict[str, dict[int, int]]:
    """Return the memory that a worker first took, by runtime and then by items in flight.

    A later trial may be on a worker that still holds the buffers of a larger batch.
    """
    footprints: dict[str, dict[int, int]] = {}
    for screen in screens:
        if screen.worker_bytes:
            candidate = space[screen.candidate]
            known = footprints.setdefault(candidate.runtime, {})
            items = candidate.batch * candidate.streams
            known.setdefault(items, screen.worker_bytes)
    return footprints


def _expected_bytes(candidate: Candidate, footprints: dict[str, dict[int, int]]) -> float:
    """Predict a candidate's host memory, since running out of it can end other programs too."""
    if not (known := footprints.get(candidate.runtime)):
        return 0
    fewest, most = min(known), max(known)
    if most > fewest:
        per_item = max(0, known[most] - known[fewest]) / (most - fewest)
    else:
        per_item = known[most] / most / 10  # Most of a small batch's memory is the weights.
    items = candidate.batch * candidate.streams
    return candidate.workers * (known[most] + per_item * (items - most))
