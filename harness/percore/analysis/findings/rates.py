"""Causes that are inferred from the rates, where direct readings do not explain the loss."""

from __future__ import annotations

from statistics import median

from percore import text
from percore.analysis import settling
from percore.analysis.findings.evidence import Evidence, finding
from percore.analysis.findings.host import recovers, trend, trends
from percore.results.models import Finding

# A shared host's speed wanders by up to a fifth within seconds, and differs as much between CPUs.
_BEYOND_NOISE, _BEYOND_NOISE_IN_ONE_TRIAL = 0.8, 0.65


def _noise_limit(evidence: Evidence) -> float:
    return _BEYOND_NOISE if len(evidence.case.trials) > 1 else _BEYOND_NOISE_IN_ONE_TRIAL


def _unexplained_loss(evidence: Evidence, findings: list[Finding]) -> float:
    """Return the lost scaling that nothing accounts for yet, or 0 if that is under half of it."""
    if any(earlier.code == "drift" for earlier in findings):
        return 0.0  # A falling rate accounts for all of it.
    # These two lower the solo rates as much as the total, so they say nothing about scaling.
    left = evidence.loss - sum(
        earlier.loss or 0 for earlier in findings if earlier.code not in ("power_mode", "straggler")
    )
    return round(left, 3) if evidence.lossy and left > evidence.loss / 2 else 0.0


def drift(evidence: Evidence, findings: list[Finding]) -> Finding | None:
    """Report a rate that fell during every trial, if nothing else was found."""
    # Slices cancel drift in the efficiency, so such a loss is a lock's, whatever the trend.
    if evidence.case.timing == "sliced" and evidence.loss_is_sleep:
        return None
    if not (evidence.is_diagnosis or settling.is_reported(evidence.case, evidence.settings)):
        return None
    for case in (evidence.case, evidence.experiments.get("sustained")):
        if not case or (case.rest_gain and recovers(case)):
            continue
        if trends(case) and max(trends(case)) < _noise_limit(evidence) and not findings:
            return finding(
                "drift",
                f"The rate fell as it ran: the last third of each trial gave {trend(case):.0%} of "
                "the first. No sensor that could be read shows why.",
                "Look for a leak or a growing queue, and plan on a long run's rate: --slice off "
                "--duration 5m.",
                (1 - trend(case)) / 2,  # The mean of a steady fall is halfway down.
                last_over_first=trend(case),
            )
    return None


def serialized(evidence: Evidence, findings: list[Finding]) -> Finding | None:
    """Report workers that take turns at something that they share."""
    case, left = evidence.case, _unexplained_loss(evidence, findings)
    if not left:
        return None
    speedup = (evidence.efficiency or 0) * len(case.workers)
    extra = 1 / (evidence.efficiency or 1) - 1
    # On a device every wait is a sleep or a spin, so only a total of about one core's tells.
    takes_turns = speedup <= 1.15 if case.accelerated else evidence.loss_is_sleep
    if not takes_turns:
        return None
    step = "Look for a lock, a file, a socket or a device that every worker uses."
    if case.server:
        step = "Look for a lock, a file, a database or another service that every copy uses."
    return finding(
        "serialized",
        f"The workers take turns at something that they share: together, each call took "
        f"{1 + extra:.2f}x as long"
        + ("." if case.accelerated else ", and spent the extra time asleep."),
        evidence.step_for_waiting(evidence.efficiency or 0, step),
        left,
        speedup=speedup,
        cpu_alone=evidence.usage("cpu", "solo"),
        cpu_together=evidence.usage("cpu"),
        voluntary_switches_per_s=evidence.usage("voluntary_switches"),
    )


def straggler(evidence: Evidence, findings: list[Finding]) -> Finding | None:
    """Report workers that were slower than their peers in every trial."""
    case = evidence.case
    if any(earlier.code != "power_mode" for earlier in findings):
        return None  # Each of those makes workers unequal.
    slow, lost = {}, 0.0
    for worker in case.workers:
        peers = [
            other.index
            for other in case.workers
            if (other.part, other.kind) == (worker.part, worker.kind) and other is not worker
        ]
        if not peers or not case.trials:
            continue
        rates = [trial.workers[worker.index].throughput for trial in case.trials]
        medians = [median(trial.workers[i].throughput for i in peers) for trial in case.trials]
        if all(
            rate < _noise_limit(evidence) * usual
            for rate, usual in zip(rates, medians, strict=True)
        ):
            rate, usual = sum(rates) / len(rates), sum(medians) / len(medians)
            slow[worker.core], lost = rate / usual, lost + usual - rate
    if not slow or not case.throughput:
        return None
    return finding(
        "straggler",
        f"{text.listed(list(slow))} ran at {min(slow.values()):.0%} of the other workers' rate, in "
        "every trial.",
        "Run one worker on that core, with --cores. If it is quick as worker 0, the workload "
        "depends on the worker's index; if not, the core is slow.",
        None if case.has_parts else lost / (case.throughput.mean + lost),
        share_of_peers=slow,
    )


def unexplained(evidence: Evidence, findings: list[Finding]) -> Finding | None:
    """Report the loss that no other finding accounts for."""
    if not (left := _unexplained_loss(evidence, findings)):
        return None
    if evidence.experiments:
        step = "The experiments show where it sets in. Check `percore doctor` for unread sensors."
    else:
        step = "Run `percore diagnose` with the same options."
    cores = evidence.host.physical_cores or 0
    cpus = {cpu for worker in evidence.case.workers for cpu in worker.cpus}
    siblings = " Some workers share a physical core." if 0 < cores < len(cpus) else ""
    return finding(
        "unexplained",
        f"{left:.0%} of the ideal throughput is lost, and nothing measured accounts for it."
        + siblings,
        step,
        left,
        efficiency=evidence.efficiency,
    )


RULES = (drift, serialized, straggler, unexplained)
