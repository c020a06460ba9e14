"""How two servers are judged: by their failures too, and only on what their peaks really show."""

from __future__ import annotations

import math

from percore import text
from percore.analysis.servers import NOTICEABLE, client_share, is_client_bound
from percore.commands.compare.change import SAME, UNKNOWN, WORSE
from percore.instance_types.served import failed_and_sent
from percore.results.models import Case

# In standard errors. Failures come in bursts, and a run looks several times, so a rise must be
# well beyond chance to be shown. One that reaches the usual one-sided 95% is not ruled out.
_SHOWN, _SUSPECTED = 3.0, 1.645


def requests_in_flight(case: Case) -> int:
    """Return how many requests all of a server's copies were sent at a time, or 0 for a model."""
    return (case.in_flight or 0) * len(case.workers)


def unlike_load(old: list[Case], new: list[Case]) -> str | None:
    """Say why latencies at the peak cannot be compared, if the sides were not loaded alike."""
    counts = sorted(set(map(requests_in_flight, old + new)))
    if len(counts) < 2:
        return None
    most = max(case.in_flight or 0 for case in old + new)
    return (
        f"The sides had {text.listed(list(map(str, counts)))} requests in flight, so their "
        f"latencies at the peak are not compared. To load them alike, give both --streams {most}."
    )


def client_bound(old: list[Case], new: list[Case]) -> str | None:
    """Say which side's peak is only what percore's client could send, if either's is."""
    sides = [name for name, side in (("OLD", old), ("NEW", new)) if any(map(is_client_bound, side))]
    if not sides:
        return None
    return (
        f"percore's client could not fill {' or '.join(sides)}, so the peaks decide nothing. Leave "
        "it more CPUs with --cores, or run percore on a larger machine."
    )


def diluted(threshold: float, old: list[Case], notes: list[str]) -> float:
    """Return the change that shows when the server alone changes by a threshold, and note it.

    A client on the server's CPUs adds the same work to each request of both sides.
    """
    if (share := max(map(client_share, old))) <= NOTICEABLE:
        return threshold
    notes.append(
        f"percore's client took {share:.0%} of the server's CPU time. A loss of {threshold:.1%} in "
        f"the server shows here as {threshold * (1 - share):.1%}, so the figures are held to that."
    )
    return threshold * (1 - share)


def failures(old: list[Case], new: list[Case], threshold: float) -> tuple[str, float, float] | None:
    """Return the verdict on the share of requests that failed, and both shares, if any did.

    A server that is sent more at a time may refuse more, so refusals count only under like load.
    """
    with_refusals = not unlike_load(old, new)
    (was, before), (now, after) = (failed_and_sent(side, with_refusals) for side in (old, new))
    if not (before and after and was + now):
        return None
    pooled = (was + now) / (before + after)
    error = math.sqrt(pooled * (1 - pooled) * (1 / before + 1 / after))
    rise = now / after - was / before
    errors = rise / error if error and rise > threshold * was / before else 0
    verdict = WORSE if errors > _SHOWN else UNKNOWN if errors > _SUSPECTED else SAME
    return verdict, was / before, now / after
