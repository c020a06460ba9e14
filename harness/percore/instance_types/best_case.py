"""Which cases may be planned on, and which is an instance type's best."""

from __future__ import annotations

from collections.abc import Hashable

from percore import text
from percore.capacity.host_slowdowns import current_peak
from percore.instance_types import pooling, served
from percore.instance_types.conditions import conditions, like_figures
from percore.instance_types.pooling import MeasuredCase, PooledRate
from percore.instance_types.strictness import implies, is_too_slow_alone, target_of
from percore.results.figures import Estimate
from percore.results.models import Capacity, Case, Result
from percore.targets import Target

# The most trusted is first. A higher rate never displaces one with a more trusted basis.
_BASES = ("confirmed", "predicted", "sustained", "sliced")
# Real load has moved predictions by about this much, on a shared host.
PREDICTION_ERROR = 0.1
UNLABELLED = "unlabelled ("  # This starts the label of a result that has no instance type.


def type_of(file: str, result: Result) -> str:
    """Return a result's instance type, or a label made from its file's name."""
    return result.host.instance_type or f"{UNLABELLED}{file})"


def usable(results: dict[str, Result]) -> list[MeasuredCase]:
    """Return the successful cases whose figures say what an instance can serve."""
    return [
        MeasuredCase(file, result, case.model_copy(update={"throughput": current_peak(case)}))
        for file, result in results.items()
        if result.usable_for_planning
        for case in result.cases
        if case.is_reported and case.status == "ok"
        if case.throughput and case.throughput.mean > 0
    ]


def best(
    measured_cases: list[MeasuredCase], targets: list[Target], headroom: float = 0
) -> PooledRate | None:
    """Return the rate of an instance type's best set-up, or None if none meets the limits.

    If the type's machines differ in their hardware, a set-up's rate is that of the slowest.
    """
    results = {measured.file: measured.result for measured in measured_cases}
    kinds = {
        name: _setups(cases, targets) for name, cases in pooling.by_hardware(measured_cases).items()
    }
    missed = {key for setups in kinds.values() for key, pooled in setups.items() if not pooled}
    viable = {
        name: {key: pooled for key, pooled in setups.items() if pooled and key not in missed}
        for name, setups in kinds.items()
    }
    if not viable or not all(viable.values()):
        return None

    def failed_in(pooled: PooledRate) -> list[str]:
        case_id = pooled.case.id
        return [
            file
            for file, result in results.items()
            if any(case.id == case_id and case.status == "failed" for case in result.cases)
        ]

    def preference(pooled: PooledRate, untried: int = 0) -> tuple[int, int, int, int, float]:
        """Prefer no failures, a server, a set-up tried everywhere, a strong basis, a high rate.

        Copies of a server that were measured without their balancer count as having no server.
        """
        bare = [measured for measured in pooled.considered if measured.case.server == "command"]
        unserved = len(pooling.by_hardware(pooled.unserved + bare))
        basis = _BASES.index(pooled.basis)
        return len(failed_in(pooled)), unserved, untried, basis, -pooled.operating_rate(headroom)

    # Hardware on which a set-up was not tried is represented by its own best.
    bests = {name: min(setups.values(), key=preference) for name, setups in viable.items()}
    candidates = []
    for key in dict.fromkeys(key for setups in viable.values() for key in setups):
        by_kind = {name: setups.get(key, bests[name]) for name, setups in viable.items()}
        untried = sum(key not in setups for setups in viable.values())
        candidates.append((pooling.slowest(by_kind, "hardware"), untried))
    chosen, fewest = min(candidates, key=lambda candidate: preference(*candidate))
    rivals = (pooled for pooled, untried in candidates if untried <= fewest)
    highest = max(rivals, key=lambda pooled: pooled.rate.mean)
    if failing := next(filter(failed_in, (chosen, highest)), None):
        chosen.warnings.append(f"{failing.case.label} failed in {text.listed(failed_in(failing))}.")
    for file, result in results.items():
        if names := text.listed(served.untried(result)):
            chosen.warnings.append(
                f"The search in {file} did not try {names}; fewer instances may do."
            )
    pooled_files = {measured.file for measured in chosen.considered}
    if unused := [file for file in results if file not in pooled_files]:
        chosen.warnings.extend(_not_pooled(unused, results, chosen, targets))
    is_like = highest.case.server == chosen.case.server
    if highest.rate.mean > 1.02 * chosen.limit.mean and is_like and not failed_in(highest):
        chosen.warnings.append(
            f"A {basis_in_words(highest.basis)} figure is higher ({highest.case.label}, "
            f"{text.number(highest.rate.mean)}/s), "
            f"but a {basis_in_words(chosen.basis)} one is preferred."
        )
    used = capacity_under(chosen.case, targets)
    if used and not any(implies(target, target_of(used)) for target in targets):
        chosen.warnings.append(
            f"Its figure is for the stricter {used.target}; fewer instances may do."
        )
    elif used and not used.searched:
        chosen.warnings.append("Only given rates were tried; a search may find a higher one.")
    return chosen


def _setups(
    measured_cases: list[MeasuredCase], targets: list[Target]
) -> dict[Hashable, PooledRate | None]:
    """Return each set-up's rate on one kind of hardware, or None for one that misses a limit."""

    def setup(measured: MeasuredCase) -> Hashable:
        # Given rates show only that a machine can do so much, and not what its limit is.
        searched = not targets or all(capacity.searched for capacity in measured.case.capacity)
        return *like_figures(measured.case, measured.result, bool(targets)), searched

    # If a case missed a limit through its server, its rate without one is of no use.
    too_slow = {
        measured.result.deployed.case
        for measured in measured_cases
        if measured.result.deployed and misses(measured.case, targets)
        if not capacity_under(measured.case, targets)
    }
    answering = (
        measured
        for measured in measured_cases
        if measured.case.id not in too_slow
        if not targets or capacity_under(measured.case, targets) or misses(measured.case, targets)
    )
    return {
        (key, prefer_proven): _pooled(cases, targets, prefer_proven)
        for key, cases in pooling.grouped(answering, setup).items()
        for prefer_proven in (True, False)
    }


def basis_in_words(basis: str) -> str:
    """Return a basis as reports say it. The JSON has `confirmed` for a proven rate."""
    return {"confirmed": "proven", "sliced": "short-run"}.get(basis, basis)


def _limit(case: Case, targets: list[Target], rate: float) -> Estimate:
    """Return the lowest of a case's limits for some targets. It is at least the case's `rate`."""
    capacities = (capacity_under(case, [target], prefer_proven=False) for target in targets)
    binding = min(filter(None, capacities), key=lambda capacity: capacity.limit_rate)
    if not binding.predicted:  # No load came near it, so all that is known is a rate under it.
        return Estimate(mean=max(rate, binding.limit_rate), low=rate)
    mean = max(rate, binding.predicted)
    low = binding.predicted_low or max((1 - PREDICTION_ERROR) * mean, binding.at_least or 0)
    high = binding.predicted_high or (1 + PREDICTION_ERROR) * mean
    return Estimate(mean=mean, low=low, high=max(mean, high))


def _not_pooled(
    files: list[str], results: dict[str, Result], chosen: PooledRate, targets: list[Target]
) -> list[str]:
    """Return warnings that say why these files did not count towards the chosen rate."""
    under_load = bool(targets)
    used, by_reason = conditions(chosen.first.result, under_load), dict[str, list[str]]()
    for file in files:
        reason = "as it has no such figure for this set-up"
        servers = {case.server for case in results[file].cases if case.is_reported}
        if chosen.case.server and not any(servers):
            reason = "as measured without a server"
        elif chosen.first.result.deployed and servers == {"command"}:
            reason = "as measured without a balancer"
        elif (flags := conditions(results[file], under_load)) != used:
            reason = f"as measured with {flags or 'the defaults'} and not {used or 'the defaults'}"
        by_reason.setdefault(reason, []).append(file)
    return [f"Not pooled, {reason}: {text.listed(names)}." for reason, names in by_reason.items()]


def misses(case: Case, targets: list[Target]) -> list[Capacity]:
    """Return the capacities which show that no rate meets one of these limits.

    Either a search found no rate for that limit or an easier one, or a call alone takes longer.
    """
    return [
        capacity
        for capacity in case.capacity
        for target in targets
        if is_too_slow_alone(capacity, target)
        or (capacity.searched and not capacity.rate and implies(target, target_of(capacity)))
    ]


def capacity_under(
    case: Case, targets: list[Target], prefer_proven: bool = True
) -> Capacity | None:
    """Return the lowest of a case's capacities under these limits, or None if a limit has none.

    It is confirmed only if all of them are. A capacity under a stricter target also counts.
    """
    by_limit = []
    for target in targets:
        fitting = [
            capacity
            for capacity in case.capacity
            if capacity.rate and implies(target_of(capacity), target)
        ]
        if not fitting:
            return None
        by_limit.append(
            max(fitting, key=lambda capacity: (capacity.confirmed and prefer_proven, capacity.rate))
        )
    if not by_limit:
        return None
    binding = min(by_limit, key=lambda capacity: capacity.rate or 0)
    return binding.model_copy(
        update={"confirmed": all(capacity.confirmed for capacity in by_limit)}
    )


def _pooled(
    measured_cases: list[MeasuredCase], targets: list[Target], prefer_proven: bool
) -> PooledRate | None:
    """Pool one set-up's peaks, or under limits its capacities. Return None if a file has none."""
    if not targets:
        # `deploy` times its server unbroken, however the workers were timed without it.
        first = measured_cases[0].case
        is_sustained = first.timing == "sustained" or first.server not in (None, "command", "url")
        basis = "sustained" if is_sustained else "sliced"
        peaks = [PooledRate([run], run.peak, basis, run.peak) for run in measured_cases]
        return pooling.pool_files(peaks, [])
    runs = []
    for measured in measured_cases:
        if not (capacity := capacity_under(measured.case, targets, prefer_proven)):
            return None  # Some machine of the type cannot meet the target.
        rate = with_interval(measured.peak, capacity)
        basis = "confirmed" if capacity.confirmed else "predicted"
        limit = _limit(measured.case, targets, rate.mean)
        runs.append(PooledRate([measured], rate, basis, limit))
    return pooling.pool_files(runs, targets)


def with_interval(peak: Estimate, capacity: Capacity) -> Estimate:
    """Return a capacity's rate with an interval.

    The rate gets the same relative uncertainty as the peak, and if it is predicted, at least 10%.
    """
    rate = capacity.rate or 0
    if peak.high is None:
        return Estimate(mean=rate)
    half = max(peak.high / peak.mean - 1, 0 if capacity.confirmed else PREDICTION_ERROR)
    if not capacity.confirmed and capacity.predicted and capacity.predicted_low:
        half = max(half, 1 - capacity.predicted_low / capacity.predicted)
    return Estimate(mean=rate, low=max(0, rate * (1 - half)), high=rate * (1 + half))
