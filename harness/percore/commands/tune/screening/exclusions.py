"""The candidates that need no trial, because another's trial has ruled them out."""

from __future__ import annotations

from collections.abc import Sequence

from percore.commands.tune.screening.candidates import Candidate, Fault
from percore.results.models import Screen

# A runtime that has failed this often, and has never run, is given up.
_MOST_ERRORS = 2


def ruled_out(
    space: Sequence[Candidate], screens: Sequence[Screen], free_bytes: float
) -> dict[int, str]:
    """Return the candidates that cannot be chosen, by their indices, each with the reason."""
    faults = [(space[screen.candidate], screen.fault) for screen in screens if screen.fault]
    ran = {screen.candidate for screen in screens if screen.throughput}
    working = {space[index].runtime for index in ran}
    errors = [failed.runtime for failed, fault in faults if fault == Fault.ERROR]
    broken = {name for name in set(errors) - working if errors.count(name) >= _MOST_ERRORS}
    footprints = _footprints(space, screens)
    reasons = {}
    for index, candidate in enumerate(space):
        implied = (fault for failed, fault in faults if _follows(candidate, failed, fault))
        if fault := next(implied, None):
            reasons[index] = fault
        elif candidate.runtime in broken:
            reasons[index] = Fault.ERROR
        elif index not in ran and _expected_bytes(candidate, footprints) > free_bytes:
            reasons[index] = Fault.MEMORY
    return reasons


def _follows(candidate: Candidate, failed: Candidate, fault: str) -> bool:
    """Return whether a candidate must have the fault that another had."""
    if fault == Fault.ERROR or candidate.batch < failed.batch:
        return candidate == failed
    if fault == Fault.BATCH:
        return candidate.choices[0] == failed.choices[0]
    if fault == Fault.MEMORY and candidate.runtime == failed.runtime:
        larger = candidate.workers > failed.workers and candidate.streams >= failed.streams
        return larger or candidate.choices == failed.choices
    return candidate.choices == failed.choices


def _footprints(space: Sequence[Candidate], screens: Sequence[Screen]) -> dict[str, dict[int, int]]:
    """Return the most memory that a worker has taken, by runtime and then by items in flight."""
    footprints: dict[str, dict[int, int]] = {}
    for screen in screens:
        if screen.worker_bytes:
            candidate = space[screen.candidate]
            known = footprints.setdefault(candidate.runtime, {})
            items = candidate.batch * candidate.streams
            known[items] = max(screen.worker_bytes, known.get(items, 0))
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
