"""The reasons for which a server's rate gives no order, beyond those that hold for any model."""

from __future__ import annotations

from percore import text
from percore.analysis.servers import is_client_bound
from percore.commands.plan.order import Demand
from percore.commands.plan.unranked import NotRanked
from percore.instance_types.best_case import capacity_under
from percore.instance_types.pooling import MeasuredCase, PooledRate
from percore.instance_types.served import failed_and_sent, is_users_server

_MOST_FAILED = 0.01  # A p99 target would allow as many.


def without_failing(
    measured_cases: list[MeasuredCase], demand: Demand
) -> tuple[list[MeasuredCase], list[str]]:
    """Leave out the set-ups that fail many requests, which no number of instances would mend.

    Return the rest, and a warning for each. Under a latency target, real load has judged them.
    """
    failing = {}
    for measured in measured_cases if not demand.targets else ():
        # A server that refuses a lone request is not merely full.
        failed, sent = failed_and_sent([measured.case], measured.case.in_flight == 1)
        if failed > _MOST_FAILED * sent:
            share = f"{text.number(100 * failed / sent, 2)}%"
            name = "the server" if measured.case.server == "url" else measured.case.label
            reason = f"{name} failed {share} of its requests, in {measured.file}"
            failing[measured.case.id] = reason
            if deployed := measured.result.deployed:  # Its rate before it was deployed is no use.
                failing[deployed.case] = reason
    if not (sound := [measured for measured in measured_cases if measured.case.id not in failing]):
        remedy = (
            "mend the server or its requests; or if only overload makes it fail, measure it with "
            "`percore load --p99 TIME`, and plan with that target"
        )
        raise NotRanked(next(iter(failing.values())), remedy=remedy)
    return sound, [f"{reason}, so it is left out." for reason in dict.fromkeys(failing.values())]


def check_client_kept_up(pooled: PooledRate, demand: Demand) -> None:
    """Leave out a type whose rate may be the client's. A rate that failed shows that it is not."""
    for measured in pooled.averaged:
        capacity = capacity_under(measured.case, demand.targets)
        if is_client_bound(measured.case) and not (capacity and capacity.at_most):
            reason = (
                f"percore's client could send only {text.number(measured.peak.mean, 3)} requests/s "
                f"in {measured.file}, so the server's rate is unknown"
            )
            remedy = "start the server yourself, and measure its URL from a larger machine"
            raise NotRanked(reason, remedy=remedy)


def check_low_rate(
    pooled: PooledRate, measured_cases: list[MeasuredCase], demand: Demand, rate: float
) -> None:
    """Leave out a server whose batches wait to fill, unless as low a rate has met the target."""
    capacity = capacity_under(pooled.case, demand.targets)
    if not (capacity and is_users_server(pooled.case)):
        return
    passed = [
        point.rate
        for measured in measured_cases
        for point in measured.case.curve
        if measured.case.id == pooled.case.id and point.outcomes.get(capacity.target) == "passed"
    ]
    if (capacity.floor_ms or 0) > (capacity.limit_ms or 0) and all(rate < low for low in passed):
        reason = (
            f"a lone request takes {text.number(capacity.floor_ms, 3)} ms, so it meets the target "
            f"only under load, and an instance would get as little as {text.number(rate, 3)}/s"
        )
        remedy = (
            "shorten the server's wait for a batch, or add a result of `percore load` with "
            f"--rate {text.number(0.99 * rate, 3).replace(',', '')}"
        )
        raise NotRanked(reason, remedy=remedy)
