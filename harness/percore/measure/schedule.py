"""The order of turns in a round. It does no I/O, so simulations can use the real schedule."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from random import Random

# Each slice costs about two uncounted calls.
_CALLS_PER_SLICE = 8
_MOST_SLICES = 128


def slice_count(total_s: float, shortest_s: float, call_s: float) -> int:
    """Return how many slices to cut some time into. With no `shortest_s`, it stays whole."""
    if not shortest_s:
        return 1
    fitting = int(total_s / max(shortest_s, _CALLS_PER_SLICE * call_s) + 1e-9)
    return max(1, min(_MOST_SLICES, fitting))


def turns(counts: Sequence[int], random: Random) -> list[tuple[int, int]]:
    """Return the turns: each an index into `counts`, and how many slices it runs in a row.

    The second half mirrors the first, so everyone's slices centre on the same moment and a steady
    drift cancels. Neighbouring blocks mirror each other too, which does the same for a slow swing.
    """
    everyone = list(range(len(counts)))
    blocks = max(counts) // 2
    half = []
    for block in range(blocks):
        everyone = everyone[::-1] if block % 2 else random.sample(everyone, len(everyone))
        half += [index for index in everyone if _takes_part(counts[index] // 2, block, blocks)]
    centre = [index for index in random.sample(everyone, len(everyone)) if counts[index] % 2]
    return [(index, len(list(run))) for index, run in groupby(half + centre + half[::-1])]


def _takes_part(share: int, block: int, blocks: int) -> bool:
    """Return True in `share` of the blocks, evenly spread."""
    return (share * (block + 1) + blocks // 2) // blocks > (share * block + blocks // 2) // blocks


def solo_sample(kinds: Sequence[str], most: int, round: int) -> list[int]:
    """Return the workers that go solo in a round: some of every kind, and others the next."""
    if len(kinds) == 1 or not most:
        return []
    members = [
        [i for i, other in enumerate(kinds) if other == kind] for kind in dict.fromkeys(kinds)
    ]
    quotas = [1] * len(members)
    while sum(quotas) < min(most, len(kinds)):
        quotas[max(range(len(members)), key=lambda k: len(members[k]) / quotas[k])] += 1
    return sorted(
        group[(round + pick * len(group) // count) % len(group)]
        for group, count in zip(members, quotas, strict=True)
        for pick in range(count)
    )
