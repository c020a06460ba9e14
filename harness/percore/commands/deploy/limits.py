"""The limits on a deployed server's queue and requests."""

from __future__ import annotations

import math

from percore.commands.deploy.served_model import ServedModel
from percore.targets import Target
from percore_workers.deployed.manifest import Limits

_LEAST_BODY_BYTES = 10 * 2**20  # That holds a phone's photograph.
_BYTES_A_NUMBER = 24  # A float takes up to this many in a JSON list.
_USUAL_QUEUE_S, _USUAL_QUEUE_CALLS = 2.0, 5
_LEAST_TIMEOUT_S, _TIMEOUT_FACTOR = 120, 20  # Items may be far longer than the measured ones.


def limits_for(models: list[ServedModel], targets: list[Target]) -> Limits:
    """Return limits that let the measured batch through, and keep the latency near its target."""
    numbers = max(sum(map(math.prod, model.part.model.shapes.values())) for model in models)
    longest_s = max(m.call_s * math.ceil(m.most_items / m.part.task.batch) for m in models)
    usual_s = max(_USUAL_QUEUE_S, *(_USUAL_QUEUE_CALLS * model.call_s for model in models))
    return Limits(
        body_bytes=max(_LEAST_BODY_BYTES, _BYTES_A_NUMBER * numbers),
        queue_s=round(queue_s(targets) or usual_s, 6),
        timeout_s=round(_LEAST_TIMEOUT_S + _TIMEOUT_FACTOR * longest_s),
    )


def queue_s(targets: list[Target]) -> float | None:
    """Return the wait beyond which a request is refused, if there is any target.

    For a p99 that is the target itself. A p50 must not refuse half the requests, so a lower
    percentile is scaled to the p99 of a queue's exponential tail.
    """
    scaled = (target.limit_s * math.log(0.01) / math.log(target.allowed) for target in targets)
    return max(scaled, default=None)
