"""Turns saved results and a demand into an order. It measures nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial as bound

from percore import text
from percore.analysis.sizing import ordering
from percore.analysis.sizing.models import Demand, Order
from percore.commands.load.command import command_line
from percore.errors import UsageError
from percore.inputs import prices as price_lists
from percore.inputs import tables
from percore.results.files import Given, listed, load_results
from percore.settings import values
from percore.settings.values import checked


def plan(
    *results: Given | Sequence[Given],
    target: float | str,
    p99: str | None = None,
    p95: str | None = None,
    p90: str | None = None,
    p50: str | None = None,
    prices: str | os.PathLike[str] | None = None,
    price: Mapping[str, float] | Sequence[str] | str = (),
    headroom: float | str = "20%",
    spares: int | str = 0,
    items_per_request: float | str = 1,
    model: str | None = None,
    same_model: bool = False,
    partial: bool = False,
) -> Order:
    """Rank instance types, as `percore plan` does. A result may be a file, or a folder of them."""
    limits = {99: p99, 95: p95, 90: p90, 50: p50}
    demand = Demand(
        target=checked("--target", values.rate, target),
        items_per_request=checked("--items-per-request", values.rate, items_per_request),
        headroom=checked("--headroom", values.share(least_percent=1), headroom),
        spares=checked("--spares", values.whole(0, 10**6), spares),
        limits_ms={
            percentile: round(checked(f"--p{percentile}", values.latency, limit) * 1e3, 6)
            for percentile, limit in limits.items()
            if limit is not None
        },
    )
    typed = checked("--price", lambda given: values.pairs(given, "TYPE=USD"), price)
    known, currency = price_lists.read(
        None if prices is None else checked("--prices", values.path, prices),
        [(name, str(amount)) for name, amount in typed],
    )
    order = ordering.order(
        load_results(source for given in results for source in listed(given)),
        demand,
        lambda name: known.get(tables.key(name)),
        bound(command_line, demand.limits_ms),
        model,
        same_model,
        partial,
    )
    if not order.options and (
        missing := [unranked for unranked in order.unranked if unranked.command]
    ):
        commands = "".join(
            f"\n  on {unranked.instance_type}: {unranked.command}" for unranked in missing
        )
        raise UsageError(
            f"no result holds a capacity for this latency target; first run:{commands}"
        )
    order.currency = currency or ("$" if typed and not prices else "")
    for option in order.options:
        if known and option.price_per_hour is None:
            option.warnings.append(f"It has no price among those of {text.listed(list(known))}.")
    order.notes += _notes(demand)
    if order.separate and demand.limits_ms:
        order.notes.append(
            "On its own, each model met the target for items that arrive singly. A request's items "
            "arrive together, so separate instances may need to be more than this."
        )
    return order


def _notes(demand: Demand) -> list[str]:
    notes = ["Preprocessing and network time are left out, unless a call: workload had them."]
    if not demand.limits_ms:
        notes.append(
            "These are peak rates, with no limit on latency. Near its peak a queue grows long: "
            "to hold a percentile, measure with `percore load`, and plan with --p99."
        )
    elif demand.items_per_request > 1:
        notes.append(
            "The latency is that of items arriving singly. A request's items arrive together, "
            "and it waits for its last; to measure that, replay them with `load --arrivals FILE`."
        )
    return notes
