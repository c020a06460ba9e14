"""Which of the user's rows calibrate a quantiser. The others are left to judge its answers."""

from __future__ import annotations

from typing import Any, Sequence

from percore_workers.inputs import values
from percore_workers.inputs.rows import Rows

FEWEST_TO_SPLIT = 20
_STEP, _MOST = 4, 128


def calibration_rows(count: int) -> list[int]:
    """Return a quarter of so many rows at most, evenly spread; or all, if they are very few."""
    if count < FEWEST_TO_SPLIT:
        return list(range(count))
    step = max(_STEP, -(-count // _MOST))
    return list(range(step - 1, count, step))


def feed_of(
    real: Rows, members: Sequence[int], sizes: Sequence[int], like: dict[str, Any]
) -> dict[str, Any]:
    """Return some rows as a batch of these sizes, with the types and other inputs of `like`."""
    arrays, feed = real.batch(members, sizes), dict(like)
    for name in (name for name in real.varying if name in like):
        feed[name] = values.as_type(arrays[name], str(like[name].dtype))
    return feed
