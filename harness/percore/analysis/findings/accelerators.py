"""Causes that any accelerator can have. Each device family adds its own."""

from __future__ import annotations

from percore.analysis.findings.evidence import Evidence, finding
from percore.devices.registry import families_of
from percore.results.models import Finding

# Accelerators repeat within a few percent, so an experiment that gains this much shows a cause.
CLEAR_GAIN = 1.1
_ENQUEUE_BOUND = 0.8  # trtexec warns at this level.
_SATURATED = 0.9  # A device with this much load is not waiting for work.
_COPY_BOUND = 0.3  # Copies that hide behind a second stream would gain 40% or more.


def recovered(gain: float | None) -> float | None:
    """Return the share of throughput that an experiment won back, if it clearly won any."""
    return 1 - 1 / gain if gain and gain > CLEAR_GAIN else None


def copy_bound(evidence: Evidence) -> Finding | None:
    """Report copies to and from the device that take much of a call."""
    parts, gain = evidence.case.call_parts_ms, evidence.gain("without copies")
    share = parts["copies"] / (parts["copies"] + parts["device"]) if parts.get("copies") else 0
    if (1 - 1 / gain if gain else share) < _COPY_BOUND:
        return None
    result = f"Without them, the total was {gain:.2f}x as high." if gain else ""
    return finding(
        "copy_bound",
        f"Copies to and from the device take {share:.0%} of a call. {result}".strip(),
        "Overlap them with --streams 2, or send smaller inputs.",
        recovered(gain) or share,
        copy_share=share,
        gain_without=gain,
    )


def _enqueue_may_block(evidence: Evidence) -> bool:
    """Tell whether the time to queue a call may be the device's own time.

    An enqueue can wait for the work: always in some families, and in the others where a model has
    loops or data-dependent shapes.
    """
    if any(family.enqueue_may_block for family in families_of(evidence.case.cores)):
        return True
    # Workers that share a device add up to a high load, so it is judged while one runs alone.
    alone = evidence.on_cores("load", "solo") if len(evidence.case.cores) == 1 else {}
    loads = alone or evidence.on_cores("load")
    return bool(loads) and min(loads.values()) >= _SATURATED


def host_bound(evidence: Evidence) -> Finding | None:
    """Report a host that queues calls too slowly to keep the device busy."""
    parts = evidence.case.call_parts_ms
    if not parts.get("device") or parts.get("enqueue", 0) < _ENQUEUE_BOUND * parts["device"]:
        return None
    if _enqueue_may_block(evidence):
        return None
    return finding(
        "host_bound",
        f"The host takes {parts['enqueue']:.3g} ms to queue a call that the device finishes in "
        f"{parts['device']:.3g} ms, so the device waits for work.",
        "Use a larger --batch, or a runtime that launches fewer kernels.",
        evidence.loss if evidence.lossy else None,
        enqueue_ms=parts["enqueue"],
        device_ms=parts["device"],
    )


RULES = (copy_bound, host_bound)
