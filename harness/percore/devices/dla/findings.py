"""Causes of lost scaling on DLAs."""

from __future__ import annotations

from percore import text
from percore.analysis.findings.accelerators import CLEAR_GAIN, recovered
from percore.analysis.findings.evidence import Evidence, finding
from percore.devices.accelerator import idle_cores, worked_together
from percore.host.places import family_of
from percore.results.models import Finding, Part

# An engine that is wholly on a DLA still shows 7 to 10% of load on the GPU.
_GPU_IN_USE = 0.2
SET_THE_CORE = "Set `runtime.DLA_core = n` before `runtime.deserialize_cuda_engine(...)`."

_USE_NATIVE_FORMATS = "Give and take the DLA's own formats: --option tensorrt.io=native."


def same_core(evidence: Evidence) -> Finding | None:
    """Find DLAs that stayed suspended although a worker was meant to use them."""
    case = evidence.case
    if case.placement != "contradicted" or "dla" not in map(family_of, case.cores):
        return None
    idle = idle_cores(case)
    busy = sorted({core for state in worked_together(case) for core, on in state.items() if on})
    who = {1: "The worker", 2: "Both workers"}.get(len(case.workers), "The DLA workers")
    slower = f", and each worker's latency rose {evidence.slowdown:.1f}x" if evidence.lossy else ""
    return finding(
        "same_core",
        f"{who} ran on {text.listed(busy) or 'no DLA'}: {text.listed(idle)} stayed "
        f"suspended{slower}.",
        SET_THE_CORE,
        evidence.loss if evidence.efficiency else None,
        suspended=idle,
        active=busy,
        latency_together_over_alone=evidence.slowdown,
    )


def _gpu_work(
    evidence: Evidence, layer: str, experiment: str
) -> tuple[int, str, float | None] | None:
    """Return the count of such layers, the evidence that they cost time, and the loss.

    Return None if there is no such evidence, however many layers there are.
    """
    layers = evidence.case.effective.get("layers", {}).get("dla", {})
    gain, load = evidence.gain(experiment), evidence.sensor("cuda:0.load")
    if not layers.get(layer) or evidence.case.placement == "contradicted":
        return None
    if gain is not None:
        sign = f"{experiment}, the total was {gain:.2f}x as high"
        return (layers[layer], sign, recovered(gain)) if gain > CLEAR_GAIN else None
    only_kind = layer == "gpu" or not layers.get("gpu")
    if (
        evidence.lossy
        and only_kind
        and load
        and load > _GPU_IN_USE
        and "cuda:0" not in evidence.case.cores
    ):
        return layers[layer], f"the GPU that the workers share was {load:.0%} busy", evidence.loss
    return None


def gpu_fallback(evidence: Evidence) -> Finding | None:
    """Find layers that cost time by falling back from the DLA to the GPU."""
    if not (work := _gpu_work(evidence, "gpu", "without fallback")):
        return None
    layers, sign, loss = work
    return finding(
        "gpu_fallback",
        f"{text.counted(layers, 'layer')} fell back from the DLA to the GPU; {sign}.",
        "The build's log names each one. Cut them from the model, or replace them.",
        loss,
        gpu_layers=layers,
        gpu_load=evidence.sensor("cuda:0.load"),
    )


def reformat(evidence: Evidence) -> Finding | None:
    """Find time lost while the GPU converts tensors to and from the DLA's formats."""
    if not (work := _gpu_work(evidence, "reformat", "with native formats")):
        return None
    layers, sign, loss = work
    return finding(
        "reformat",
        f"The GPU converts tensors for the DLA, in {text.counted(layers, 'layer')}; {sign}.",
        _USE_NATIVE_FORMATS,
        loss,
        reformat_layers=layers,
        gain=evidence.gain("with native formats"),
        gpu_load=evidence.sensor("cuda:0.load"),
    )


def on_the_gpu_too(on_dla: Part, other: Part) -> tuple[str, str, str] | None:
    """Explain a collision between a DLA's engine, some of whose layers use the GPU, and another."""
    layers, other_layers = (
        part.effective.get("layers", {}).get("dla", {}) for part in (on_dla, other)
    )
    if not (
        "cuda" in map(family_of, other.cores)
        or other_layers.get("gpu")
        or other_layers.get("reformat")
    ):
        return None
    collides = f"and collide there with {other.name}"
    if count := layers.get("gpu"):
        cause = f"{on_dla.name} has layers ({count}) that fall back from the DLA to the GPU"
        step = "The build's log names each one. Cut or replace them."
        return "gpu_fallback", f"{cause}, {collides}", step
    if count := layers.get("reformat"):
        cause = f"{on_dla.name} has layers ({count}) that convert its tensors on the GPU"
        return "reformat", f"{cause}, {collides}", _USE_NATIVE_FORMATS
    return None


RULES = (same_core, gpu_fallback, reformat)
