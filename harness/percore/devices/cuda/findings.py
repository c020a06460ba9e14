"""Causes of lost scaling on a GPU, or on the board that it shares with DLAs."""

from __future__ import annotations

from collections import Counter

from percore import text
from percore.analysis.findings.accelerators import CLEAR_GAIN, host_bound, recovered
from percore.analysis.findings.evidence import Evidence, finding
from percore.devices.cuda import jetson
from percore.results.models import Finding

# NVIDIA publishes no threshold. DRAM rarely sustains over 70 to 80% of its nominal rate.
_EMC_BUSY = 0.6


def time_sliced(evidence: Evidence) -> Finding | None:
    """Find processes that lose time by taking turns on one GPU."""
    gain = evidence.gain("as threads in one context")
    sharing = Counter(
        worker.core for worker in evidence.case.workers if worker.core.startswith("cuda")
    )
    if gain and gain > CLEAR_GAIN and evidence.case.placement != "contradicted":
        message = (
            "Each process has a CUDA context, even for work on a DLA, and the GPU runs one at a "
            f"time. As threads in one context, the total was {gain:.2f}x as high."
        )
    elif sharing and max(sharing.values()) > 1 and evidence.lossy and not host_bound(evidence):
        [(core, count)] = sharing.most_common(1)
        message = (
            f"{count} processes share {core}, which runs one at a time whatever its load reads; "
            f"each call took {evidence.slowdown or 0:.2f}x as long."
        )
    else:
        return None
    step = "Use one process with several --streams, or start MPS."
    if evidence.case.backend == "server":
        step = "Run one copy on each GPU, or start MPS."
    loss = recovered(gain) or evidence.loss
    return finding(
        "time_sliced", message, step, loss, gain_as_threads=gain, slowdown=evidence.slowdown
    )


def foreign_load(evidence: Evidence) -> Finding | None:
    """Find processes other than percore's that held a GPU."""
    if evidence.case.backend == "server":  # One copy may hold a GPU from several processes.
        return None
    workers = evidence.case.workers
    ours = Counter(core for worker in workers for core in worker.devices or [worker.core])
    others = {core: round(n) - ours[core] for core, n in evidence.on_cores("processes").items()}
    others = {core: count for core, count in others.items() if count > 0}
    if not others or evidence.case.timing == "sliced":  # Then other cases' workers are loaded too.
        return None
    return finding(
        "foreign_load",
        f"Other processes held {text.listed(list(others))}: {sum(others.values())} of them.",
        "`nvidia-smi` lists them. If they were busy, stop them and measure again.",
        None,
        other_processes=others,
    )


def memory_bound(evidence: Evidence) -> Finding | None:
    """Find cores that slow each other through the board's memory controller."""
    together, alone = evidence.sensor("emc.load"), evidence.sensor("emc.load", "solo")
    if not evidence.lossy or not together or not alone or together < max(_EMC_BUSY, 1.3 * alone):
        return None
    if (evidence.kept("beside memory traffic") or 0) > 0.95 and len(set(evidence.case.cores)) < 3:
        return None  # The experiment says that it does not mind.
    narrow = "Serve a narrower type" if evidence.case.backend == "server" else "Use --dtype int8"
    return finding(
        "memory_bound",
        f"The cores share DRAM: its controller's load rose from {alone:.0%} to {together:.0%}, and "
        f"each call took {1 / (evidence.efficiency or 1):.2f}x as long.",
        f"{narrow}, and fix the memory's clock at its highest with `jetson_clocks`.",
        evidence.loss,
        emc_load_alone=alone,
        emc_load_together=together,
    )


def power_mode(evidence: Evidence) -> Finding | None:
    """Find clocks that a board's power mode, or a card's power limit, held down."""
    mode = evidence.host.power_mode
    if jetson.caps_clocks(mode):
        message = f"The board is in the power mode {mode}, which caps its clocks."
        step = "Unless you deploy so, choose MAXN with `nvpmodel -m`, and run `jetson_clocks`."
        return finding("power_mode", message, step, None, mode=mode)
    clocks, most = evidence.on_cores("mhz"), evidence.on_cores("max_mhz")
    for core, capped in evidence.on_cores("slowed_by_power").items():
        # A busy GPU touches its cap often, and loses little by it.
        if capped > 0.5 and clocks.get(core, 1) < 0.85 * most.get(core, 0):
            return finding(
                "power_mode",
                f"Its power limit held {core} at {clocks[core]:.0f} of {most[core]:.0f} MHz.",
                "Raise it with `nvidia-smi -pl`, if the card allows.",
                1 - clocks[core] / most[core],
                capped_share=capped,
                mhz=clocks[core],
            )
    return None


RULES = (time_sliced, memory_bound, foreign_load, power_mode)
