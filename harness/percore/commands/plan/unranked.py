"""The reasons for which an instance type gets no count, each with its remedy."""

from __future__ import annotations

from typing import Any

from percore import text
from percore.analysis import settling
from percore.capacity.sentences import lone_tokens
from percore.commands.plan import predictions
from percore.commands.plan.order import Demand, InstanceOption
from percore.commands.plan.readers.traffic import Traffic
from percore.commands.plan.remedies import load_command
from percore.instance_types import best_case, pooling
from percore.instance_types.burstable import BURSTS, STEADY_TYPE, is_burstable
from percore.instance_types.pooling import MeasuredCase, PooledRate
from percore.instance_types.served import is_users_server
from percore.instance_types.strictness import is_too_slow_alone
from percore.results.models import Case, Result
from percore.targets import Target

_UNDEPLOYED = (None, "command")
_LOOSEN = "loosen the latency target, or measure a faster instance type"


class NotRanked(Exception):
    """An instance type gets no count. Its `fields` are those of `Unranked`, without the type."""

    def __init__(self, reason: str, **fields: str | None) -> None:
        self.fields: dict[str, Any] = {"reason": reason, **fields}


def check_usable(name: str, results: dict[str, Result], has_cases: bool) -> None:
    """Leave out a type that runs on CPU credits, or whose results have no usable case."""
    if is_burstable(name):
        raise NotRanked(BURSTS, remedy=STEADY_TYPE)
    if not has_cases:
        reason = f"it has no measured set-up of this model, in {text.listed(list(results))}"
        nodes = (result.node for result in results.values())
        if errors := [node.error for node in nodes if node and node.error]:
            reason = f"its node failed: {errors[0].rstrip('.')}"
        raise NotRanked(reason, remedy=f"measure this model on {name}")


def check_hardware_covered(
    name: str, results: dict[str, Result], measured_cases: list[MeasuredCase]
) -> None:
    """Leave out a type if one of its kinds of CPU failed, or was measured only in part."""
    models = {measured.case.model for measured in measured_cases}
    covered = {pooling.hardware_of(measured.case, measured.result) for measured in measured_cases}
    for file, result in results.items():
        tried = {pooling.hardware_of(case, result) for case in result.cases if case.model in models}
        for cpus in sorted(tried - covered):
            reason = f"its machines with {cpus} have no rate for the whole instance, in {file}"
            remedy = f"measure the whole of {name} with {cpus}, or leave out {file}"
            raise NotRanked(reason, remedy=remedy)


def without_a_rate(name: str, measured_cases: list[MeasuredCase], demand: Demand) -> NotRanked:
    """Say why none of a type's cases has a rate within the latency target."""
    where, run_on, size = "", None, demand.items_per_request
    if len(kinds := pooling.by_hardware(measured_cases)) > 1:
        for hardware, cases in kinds.items():
            if not best_case.best(cases, demand.targets):
                measured_cases, run_on = cases, hardware
                where = f"on its machines with {hardware}, "
    # If any case was measured through a server, only those cases count.
    served = [measured for measured in measured_cases if measured.case.server not in _UNDEPLOYED]
    measured_cases = served or measured_cases
    if reason := _missed_token_target(measured_cases, demand):
        return NotRanked(f"{where}{reason}", remedy=_LOOSEN)
    missed = [
        (capacity.floor_ms or 0, limit, measured.file)
        for measured in measured_cases
        for percentile, limit in demand.limits_ms.items()
        for capacity in best_case.misses(measured.case, [Target(percentile, limit / 1e3)])
    ]
    if missed:
        alone_ms, limit, file = min(missed)
        call = "a request" if is_users_server(measured_cases[0].case) else "a call"
        call = f"a request of {size:g} items" if demand.is_grouped else call
        cause = f"{call} alone takes {text.number(alone_ms, 3)} ms"
        if alone_ms <= limit:
            cause = f"too many requests were late even at the lowest rate, in {file}"
        reason = f"{where}no rate meets the target, as {cause}"
        return NotRanked(reason, remedy=_LOOSEN)
    first = measured_cases[0]
    if demand.is_grouped and not predictions.can_simulate_arrivals(first.result):
        reason = (
            f"{where}requests of {size:g} items cannot be simulated, because {first.file} "
            "does not hold its file of arrivals"
        )
        remedy = f"run `percore load` again on {name}, without --arrivals"
        return NotRanked(reason, remedy=remedy)
    reason = f"{where}its limit under this latency target has not been measured"
    if demand.is_grouped:
        reason = f"{where}it has no saved call times, with which to simulate {size:g} items at once"
    command = load_command(first.result, demand.targets)
    return NotRanked(reason, command=command, run_on=run_on)


def _missed_token_target(measured_cases: list[MeasuredCase], demand: Demand) -> str:
    """Say that a search found no rate within the TTFT and TPOT, if one did."""
    for measured in measured_cases:
        for capacity in best_case.misses(measured.case, demand.targets):
            if demand.token_target and is_too_slow_alone(capacity, demand.token_target):
                return f"no rate meets the target, as a lone request has {lone_tokens(capacity)}"
            if capacity.attainment:
                return f"no rate has {capacity.target}, in {measured.file}"
    return ""


def check_settled(name: str, pooled: PooledRate) -> None:
    """Leave out a type whose rate was still changing, unless real load has proven a rate."""
    for measured in pooled.averaged if pooled.basis != "confirmed" else ():
        if change := settling.possible_change(measured.case):
            remedy = f"measure {name} again with --slice off and a longer --warmup, such as 2m"
            reason = f"its rate had not settled in {measured.file}: {change}"
            raise NotRanked(reason, remedy=remedy)


def check_batches_fill(
    option: InstanceOption, pooled: PooledRate, demand: Demand, load: Traffic
) -> None:
    """Leave out a type whose instances would get too few items to fill their batches in time."""
    name, rate = option.instance_type, lowest_rate(option, demand, load)
    if _misses_at(pooled.case, demand.limits_ms, rate):
        raise NotRanked(
            f"at {text.number(rate, 3)}/s an instance, its batches wait too long to fill; "
            "run `load` again with a lower --max-wait",
            remedy=f"run `percore load` again on {name}, with a lower --max-wait",
        )


def lowest_rate(option: InstanceOption, demand: Demand, load: Traffic) -> float:
    """Return the items a second that each instance gets when the traffic is at its lowest."""
    rate = float(load.rates.min() or load.rates.mean()) * demand.items_per_request
    return rate / (option.min_instances or option.instances)


def _misses_at(case: Case, limits_ms: dict[int, float], rate: float) -> bool:
    """Return whether a batched case's simulated curve misses a limit at this rate.

    Batches that wait to fill can miss a target at a low rate, and meet it at a high one.
    """
    curve = [point for point in case.curve if not point.measured]
    below = [point for point in curve if point.rate <= rate][-1:] or curve[:1]
    return max(record.batch for record in case.models) > 1 and any(
        (getattr(point.latency_ms, f"p{percentile}", None) or 0) > 1.02 * limit
        for point in below
        for percentile, limit in limits_ms.items()
    )
