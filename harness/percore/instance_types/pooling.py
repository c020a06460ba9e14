"""One rate for an instance type, from the results of its machines.

A balancer sends every instance the same load, so an order must hold for the slowest of them.
Results are pooled only where the machines are alike and their limits agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import TypeVar

from percore import text
from percore.analysis.findings.host import lost_to_other_processes
from percore.analysis.servers import NOTICEABLE, client_share, gain_without, is_client_bound
from percore.analysis.statistics import intervals
from percore.capacity.next_rate import AIM
from percore.instance_types.reruns import proven_together
from percore.results.figures import Estimate
from percore.results.models import Case, Host, Result
from percore.targets import Target

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
# Hosts of one cloud type usually lie within a few percent; another CPU generation is beyond this.
MACHINE_SPREAD = 0.1


@dataclass(frozen=True)
class MeasuredCase:
    """A measured case, with the result and the file that it came from."""

    file: str
    result: Result
    case: Case
    slower_in: str | None = None  # This file shows its machine to be slower than others like it.

    @property
    def peak(self) -> Estimate:
        """Its throughput with no limit on latency."""
        assert self.case.throughput
        return self.case.throughput

    @property
    def representative(self) -> Case:
        """The case that stands for its model: under `--same-model`, one for all of the files."""
        if not self.result.settings.get("same_model"):
            return self.case
        return min(self.result.cases, key=lambda case: case.model_digest or case.model)

    @property
    def machine(self) -> str | None:
        """An id of its machine, or None if the file does not say."""
        if self.case.server == "url":
            return self.case.model
        return self.result.host.boot or (self.result.node.id if self.result.node else None)


@dataclass(frozen=True)
class PooledRate:
    """The case to plan on for one instance type, with its rate pooled over machines."""

    averaged: list[MeasuredCase]  # They are the same case, from one or more files.
    rate: Estimate
    basis: str
    limit: Estimate  # It is the highest rate that meets the latency targets, or else the peak.
    warnings: list[str] = field(default_factory=list)
    faster: list[MeasuredCase] = field(default_factory=list)  # These differ too much to average.

    @property
    def first(self) -> MeasuredCase:
        """The first of the averaged cases, which stands for them all."""
        return self.averaged[0]

    @property
    def case(self) -> Case:
        """The case that has this rate, as the first file records it."""
        return self.first.case

    @property
    def considered(self) -> list[MeasuredCase]:
        """Every case that the rate holds for."""
        return self.averaged + self.faster

    @property
    def is_under_a_target(self) -> bool:
        """Whether the rate is one that meets a latency target, and not a peak."""
        return self.basis in ("confirmed", "predicted")

    def operating_rate(self, headroom: float) -> float:
        """Return what an instance may be sent: the limit less the headroom, as far as it is proven.

        With no proof, the headroom comes off `rate`, which is under the limit.
        """
        if self.basis == "confirmed":
            return min(self.rate.mean, (1 - headroom) * self.limit.mean)
        return (1 - headroom) * self.rate.mean

    @property
    def gain_without_client(self) -> float:
        """How many times the rate it could reach with percore's client on another machine."""
        share = fmean(client_share(measured.case) for measured in self.averaged)
        return gain_without(share) if share > NOTICEABLE else 1.0

    @property
    def peak_if_idle(self) -> float | None:
        """The most that it could serve without the other processes that slowed it, if any did.

        They lower a limit by more than their share of the CPUs, so only the peak can be scaled.
        """
        losses = [lost_to_other_processes(measured.case) for measured in self.averaged]
        peaks = zip(self.averaged, losses, strict=True)
        return fmean(m.peak.mean * gain_without(loss) for m, loss in peaks) if any(losses) else None

    @property
    def unserved(self) -> list[MeasuredCase]:
        """The cases that were measured without a server."""
        return [measured for measured in self.considered if not measured.case.server]

    @property
    def is_lower_bound(self) -> bool:
        """Whether the rate has no interval, being a proof, or the client's own peak."""
        return self.basis == "confirmed" or self.is_client_bound

    @property
    def is_client_bound(self) -> bool:
        """Whether the rate is a peak at which percore's client could send no faster."""
        cases = (measured.case for measured in self.averaged)
        return not self.is_under_a_target and any(map(is_client_bound, cases))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items by their keys, in the order in which they came."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_hardware(measured_cases: list[MeasuredCase]) -> dict[str, list[MeasuredCase]]:
    """Return an instance type's cases, by the kind of machine that they ran on.

    A case on CPUs belongs with the cases on that machine's accelerators, as their alternative.
    A machine that was found to be slower is a kind of its own.
    """

    def kind(measured: MeasuredCase) -> str:
        slower = f", as slow as in {measured.slower_in}" if measured.slower_in else ""
        return hardware_of(measured.case, measured.result) + slower

    kinds: dict[str, list[MeasuredCase]] = {}
    for cpus, cases in grouped(measured_cases, kind).items():
        on_cpus = [measured for measured in cases if not measured.case.accelerated]
        on_devices = (measured for measured in cases if measured.case.accelerated)
        models = grouped(on_devices, lambda measured: ", ".join(measured.result.host.devices))
        accelerated = {f"{name}, {cpus}": alike + on_cpus for name, alike in models.items()}
        kinds |= accelerated or {cpus: on_cpus}
    return kinds


def hardware_of(case: Case, result: Result) -> str:
    """Describe the CPUs that a case ran on. Those behind a URL are known only by that address."""
    return f"the server at {case.model}" if case.server == "url" else cpus_of(result.host)


def cpus_of(host: Host) -> str:
    """Describe a host's CPUs and its power mode."""
    facts = [host.cpu or host.architecture or "unknown CPU"]
    if host.online_cpus:
        facts.append(text.counted(host.online_cpus, "CPU"))
    if host.power_mode:
        facts.append(f"power mode {host.power_mode}")
    return ", ".join(facts)


def pool_files(runs: list[PooledRate], targets: list[Target]) -> PooledRate:
    """Pool the rates of single files, which measured the same case on the same hardware.

    Each machine counts once, however often it was measured. Files that do not name their machine
    count as one, but may be of several, so the slowest counts if they are far apart.
    """
    hosts = [run.first.result.host for run in runs]
    # A file lists the packages of all its cases, so only those that every file has are compared.
    shared = set.intersection(*(set(host.versions) for host in hosts)) - {"percore"}
    if runs[0].case.server == "url":  # The packages are those of the client.
        shared = set()
    differing = sorted(name for name in shared if len({host.versions[name] for host in hosts}) > 1)

    def software(run: PooledRate) -> str:
        versions = run.first.result.host.versions
        return ", ".join(f"{name} {versions[name]}" for name in differing)

    def over_machines(alike: list[PooledRate]) -> PooledRate:
        reruns = grouped(alike, lambda run: run.first.machine)
        # Under a target, the reruns on one machine are more load on it, however they differ.
        by_machine = [
            (_pooled if targets and machine else _averaged)(machine_runs, targets)
            for machine, machine_runs in reruns.items()
        ]
        return _averaged(by_machine, targets)

    groups = grouped(runs, software)
    return slowest({name: over_machines(alike) for name, alike in groups.items()}, "versions")


def slowest(pooled_rates: dict[str, PooledRate], difference: str) -> PooledRate:
    """Return the lowest of some rates, with a warning. Their keys say how the machines differ."""
    pooled = _slowest(list(pooled_rates.values()))
    if len(pooled_rates) > 1:
        names = sorted(pooled_rates, key=lambda name: pooled_rates[name].rate.mean)
        rates = [f"{text.number(pooled_rates[name].rate.mean, 3)}/s ({name})" for name in names]
        pooled.warnings.append(
            f"Its results differ in their {difference}, so the slowest counts: "
            f"{text.listed(rates)}."
        )
    return pooled


def _slowest(pooled_rates: list[PooledRate]) -> PooledRate:
    first, *others = sorted(pooled_rates, key=lambda pooled: pooled.rate.mean)
    return replace(
        first,
        limit=min((pooled.limit for pooled in pooled_rates), key=lambda limit: limit.mean),
        warnings=[warning for pooled in pooled_rates for warning in pooled.warnings],
        faster=first.faster + [measured for pooled in others for measured in pooled.considered],
    )


def _averaged(pooled_rates: list[PooledRate], targets: list[Target]) -> PooledRate:
    """Pool some rates, or return the lowest if one's limit is far from the rest."""
    limits = {pooled.first.file: pooled.limit.mean for pooled in pooled_rates}
    if not (outliers := _outlier_warnings(limits)):
        return _pooled(pooled_rates, targets)
    # What the slowest machine has proven holds for the faster ones, whatever they had time for.
    slowest_one = min(pooled_rates, key=lambda pooled: pooled.limit.mean)
    others = [pooled for pooled in pooled_rates if pooled is not slowest_one]
    pooled = _slowest([slowest_one, *(replace(other, rate=other.limit) for other in others)])
    pooled.warnings.append(f"{' '.join(outliers)} The slowest counts.")
    return pooled


def _pooled(pooled_rates: list[PooledRate], targets: list[Target]) -> PooledRate:
    """Return the mean of some rates and limits. Under a target, their real load is put together."""
    if len(pooled_rates) == 1:
        return pooled_rates[0]
    ranked = sorted(pooled_rates, key=lambda pooled: pooled.basis != "confirmed")
    mean = _mean_of_machines([pooled.rate for pooled in ranked])
    together = PooledRate(
        averaged=[measured for pooled in ranked for measured in pooled.averaged],
        rate=mean,
        basis=ranked[0].basis,
        limit=_mean_limit([pooled.limit for pooled in ranked]) if targets else mean,
        warnings=[warning for pooled in ranked for warning in pooled.warnings],
        faster=[measured for pooled in ranked for measured in pooled.faster],
    )
    if not targets:
        return together
    cases = [measured.case for measured in together.averaged]
    proofs = [pooled.rate.mean for pooled in ranked if pooled.basis == "confirmed"]
    if proven := max([*proofs, min(proven_together(cases, target) for target in targets)]):
        # A proof counts for any lower rate, but not for one that another result finds too high.
        reach = min(max(pooled.rate.mean, AIM * pooled.limit.mean) for pooled in ranked)
        return replace(together, rate=Estimate(mean=min(proven, reach)), basis="confirmed")
    return together


def _mean_limit(limits: list[Estimate]) -> Estimate:
    """Return the mean of some limits, with an interval that holds each of them."""
    means = [limit.mean for limit in limits]
    low = fmean(limit.low or limit.mean for limit in limits)
    high = fmean(limit.high or limit.mean for limit in limits)
    return Estimate(mean=fmean(means), low=min(low, *means), high=max(high, *means))


def _mean_of_machines(figures: list[Estimate]) -> Estimate:
    """Return one estimate from those of several machines.

    Machines are the samples. The interval is never narrower than their own noise makes it.
    """
    if len(figures) == 1:
        return figures[0]
    means = [figure.mean for figure in figures]
    half_widths = [(figure.high or figure.mean) - figure.mean for figure in figures]
    within = math.hypot(*half_widths) / len(figures)
    half = max(within, intervals.half_width(intervals.deviation(means), len(means), 0.05))
    return Estimate(mean=fmean(means), low=max(0.0, fmean(means) - half), high=fmean(means) + half)


def _outlier_warnings(rates: dict[str, float]) -> list[str]:
    """Return a sentence for each result whose rate is too far from the rest to be averaged."""
    middle, others = median(rates.values()), "the median result"
    if len(rates) == 2:  # Neither is the odd one, so the slower is set against the faster.
        middle, others = max(rates.values()), "the other result"
    gaps = {name: rate / middle - 1 for name, rate in rates.items()}
    return [
        f"{name} is an outlier: {abs(gap):.0%} {'slower' if gap < 0 else 'faster'} than {others}."
        for name, gap in gaps.items()
        if abs(gap) > MACHINE_SPREAD
    ]
