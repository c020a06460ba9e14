"""Turns saved results and a demand into an order. It measures nothing."""

from __future__ import annotations

import inspect
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from functools import partial as bound
from typing import Any

from percore import text
from percore.commands.plan.fleets import LoadProfile
from percore.commands.plan.order import (
    ON_DEMAND,
    RESERVED,
    SPOT,
    TERMS,
    Demand,
    Order,
    PlanSource,
    TrafficSummary,
)
from percore.commands.plan.ranking import Planner
from percore.commands.plan.readers import traffic as traffic_file
from percore.commands.plan.readers.prices import PERIODS, PriceList, read
from percore.commands.plan.readers.traffic import Traffic
from percore.errors import UsageError, unknown
from percore.readers import timestamps, units
from percore.readers.ambiguity import Ambiguous
from percore.readers.columns import MARKS, key
from percore.results.files import Given, listed, load_results
from percore.settings import values
from percore.settings.table import flag
from percore.settings.values import checked, one_of
from percore.targets import PERCENTILES

_WITH_TRAFFIC = (
    "traffic_unit", "traffic_column", "traffic_sum", "traffic_gaps", "date_order", "start_time",
    "decimal_mark",
)  # fmt: skip


def plan(
    *results: Given | Sequence[Given],
    target: float | str | None = None,
    p99: str | None = None,
    p95: str | None = None,
    p90: str | None = None,
    p50: str | None = None,
    prices: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    price: Mapping[str, float] | Sequence[str] | str = (),
    headroom: float | str = "20%",
    spares: int | str = 0,
    items_per_request: float | str = 1,
    model: str | None = None,
    same_model: bool = False,
    partial: bool = False,
    traffic: str | os.PathLike[str] | None = None,
    traffic_unit: str | None = None,
    traffic_column: str | None = None,
    start_time: float | str | None = None,
    zones: int | str | None = None,
    spot_share: float | str | None = None,
    region: str | None = None,
    traffic_sum: bool = False,
    traffic_gaps: str | None = None,
    date_order: str | None = None,
    price_period: str | None = None,
    decimal_mark: str | None = None,
) -> Order:
    """Rank instance types, as `percore plan` does. A result may be a file, or a folder of them.

    `prices` may be a dict, whose values are prices for an hour, or dicts of those by `on_demand`,
    `reserved` and `spot`.
    """
    given = dict(locals())
    if (target is None) == (traffic is None):
        raise UsageError("give either --target for a flat rate, or --traffic FILE")
    readings, doubt = _traffic(given)
    demands = [_demand(given, reading) for reading in readings]
    demand = demands[0][0]
    loaded = load_results(source for own in results for source in listed(own))
    types = [result.host.instance_type or "" for result in loaded.values()]
    known = _prices(given, demand, list(filter(None, types)))
    planner = Planner(loaded, known, model, same_model, partial)
    order, *others = (planner.order(wanted, load) for wanted, load in demands)
    if doubt and not all(_is_the_same(order, other) for other in others):
        raise doubt
    missing = [unranked for unranked in order.unranked if unranked.command]
    if missing and not order.options:
        commands = "".join(
            f"\n  on {' with '.join(filter(None, [lacking.instance_type, lacking.run_on]))}: "
            f"{lacking.command}"
            for lacking in missing
        )
        raise UsageError(f"a capacity for this latency target is missing; first run:{commands}")
    order.currency = known.currency
    order.created = datetime.now(timezone.utc).isoformat(timespec="seconds")
    order.command = _command(list(loaded), given)
    order.sources = [
        PlanSource(file=file, instance_type=result.host.instance_type, created=result.created)
        for file, result in loaded.items()
    ]
    _say_what_was_priced(order, known, types)
    order.notes += _notes(demand)
    return order


def _parsed(
    given: dict[str, Any], name: str, parse: Callable[[Any], Any], default: Any = None
) -> Any:
    return default if given[name] is None else checked(flag(name), parse, given[name])


def _traffic(given: dict[str, Any]) -> tuple[list[Traffic | None], Ambiguous | None]:
    """Read any file of traffic. If only its gaps are in doubt, return each reading, and the doubt.

    A few missing samples seldom change the order, and then there is nothing to ask.
    """
    parsed = bound(_parsed, given)
    if not (path := parsed("traffic", values.path)):
        for name in _WITH_TRAFFIC:
            if given[name] is not None and given[name] is not False:
                raise UsageError(f"{flag(name)} goes with --traffic")
        return [None], None
    parsed("traffic_unit", lambda unit: units.parse(values.name(unit)))
    parsers: dict[str, Callable[[Any], Any]] = {
        "traffic_unit": values.name,
        "traffic_column": values.word,
        "traffic_sum": values.switch,
        "traffic_gaps": one_of(*traffic_file.GAP_MEANINGS),
        "date_order": one_of(*timestamps.DATE_ORDERS),
        "decimal_mark": one_of(*MARKS),
    }
    told = {flag(name): parsed(name, parse) for name, parse in parsers.items()}
    try:
        return [traffic_file.read(path, told)], None
    except Ambiguous as doubt:
        readings = {flags.get(traffic_file.GAPS): reading for flags, reading in doubt.readings}
        only_gaps = (list(flags) == [traffic_file.GAPS] for flags, _ in doubt.readings)
        if traffic_file.SKIP not in readings or not all(only_gaps):
            raise
        return [readings.pop(traffic_file.SKIP), *readings.values()], doubt


def _is_the_same(order: Order, other: Order) -> bool:
    """Return whether two orders have one peak, and fleets whose hours agree to within 0.5%."""
    hours = [[option.instance_hours_per_day or 0 for option in o.options] for o in (order, other)]
    return math.isclose(order.demand.target, other.demand.target) and all(
        math.isclose(ours, theirs, rel_tol=0.005) for ours, theirs in zip(*hours, strict=False)
    )


def _demand(given: dict[str, Any], traffic: Traffic | None) -> tuple[Demand, LoadProfile]:
    """Parse the settings that say what must be served."""
    parsed, summary = bound(_parsed, given), None
    if traffic:
        load = LoadProfile(traffic.rates, traffic.step_s)
        summary = TrafficSummary(
            reading=traffic.reading,
            step_s=traffic.step_s,
            span_s=len(traffic.rates) * traffic.step_s,
            mean=float(traffic.rates.mean()),
        )
    else:
        load = LoadProfile.flat(parsed("target", values.rate))
    limits = {
        percentile: parsed(f"p{percentile}", values.latency) for percentile in reversed(PERCENTILES)
    }
    demand = Demand(
        target=float(load.rates.max()),
        items_per_request=parsed("items_per_request", values.rate),
        headroom=parsed("headroom", values.share(least_percent=1)),
        spares=parsed("spares", values.whole(0, 10**6)),
        limits_ms={percentile: round(own * 1e3, 6) for percentile, own in limits.items() if own},
        traffic=summary,
        zones=parsed("zones", values.whole(1, 100), 1),
        start_time_s=parsed("start_time", _start_time, 0),
        spot_share=parsed("spot_share", _spot_share, 0),
    )
    return demand, load


def _start_time(value: Any) -> float:
    return 0.0 if re.fullmatch(r"0+(\.0*)?\s*[a-z]*", values.name(value)) else values.seconds(value)


def _spot_share(value: Any) -> float:
    if values.name(value) in ("1", "1.0"):
        raise UsageError(f"{value!r} is ambiguous; write 1% or 100%")
    return 1.0 if values.name(value) in ("100%", "100") else values.share(least_percent=1)(value)


def _prices(given: dict[str, Any], demand: Demand, types: list[str]) -> PriceList:
    """Read the prices. A flat plan is on demand, unless it is given a share of spot instances."""
    prices, price, region = given["prices"], given["price"], given["region"]
    terms = [ON_DEMAND]
    if demand.traffic or demand.spot_share:
        terms.append(RESERVED)
    if demand.spot_share:
        terms.append(SPOT)
    typed, path = [], None
    if isinstance(prices, Mapping):
        for name, own in prices.items():
            for term, amount in own.items() if isinstance(own, Mapping) else [(ON_DEMAND, own)]:
                if (term := re.sub("[- ]", "_", str(term).lower())) not in TERMS:
                    raise unknown("kind of price", term, TERMS)
                typed.append((term, str(name), str(amount)))
    elif prices is not None:
        path = checked("--prices", values.path, prices)
    if region and not path:
        raise UsageError("--region chooses among the rows of --prices FILE; give that too")
    if (period := _parsed(given, "price_period", one_of(*PERIODS))) and not path:
        raise UsageError("--price-period goes with --prices FILE; or write --price TYPE=124/month")
    pairs = checked("--price", lambda own: values.pairs(own, "TYPE=USD"), price)
    typed = [own for own in typed if own[0] != ON_DEMAND or own[1] not in dict(pairs)]
    typed += [(ON_DEMAND, name, str(amount)) for name, amount in pairs]
    known = read(path, typed, terms, region, types, period)
    known.currency = known.currency or ("$" if typed and not path else "")
    if unused := sorted({term for term, _, _ in typed} - set(terms)):
        known.notes.append(f"The {text.listed(unused)} prices need --traffic or --spot-share.")
    if demand.spot_share and not known.by_term[SPOT]:
        raise UsageError(
            "--spot-share needs spot prices; give --prices a column named spot, or of "
            "their average. The minimum is not what one pays"
        )
    return known


def _say_what_was_priced(order: Order, known: PriceList, types: list[str]) -> None:
    priced = list(known.on_demand)
    for option in order.options:
        if priced and option.price_per_hour is None:
            option.warnings.append(f"It has no price among those of {text.listed(priced)}.")
        for term, price in option.prices.items():
            if price > option.prices[ON_DEMAND]:
                option.warnings.append(
                    f"Its {term} price, {price:g}, is above that on demand, so none is bought; "
                    "check that it is for an hour."
                )
    order.notes += known.notes
    if unmeasured := [name for name in priced if name not in set(map(key, types))]:
        order.notes.append(f"Priced but not measured, so left out: {text.listed(unmeasured)}.")


def _command(files: list[str], given: dict[str, Any]) -> str:
    """Return the command that makes this plan."""
    words = ["percore", "plan", *files]
    for name, parameter in inspect.signature(plan).parameters.items():
        if name == "results" or str(value := given[name]) == str(parameter.default):
            continue
        if name == "price":
            words += [f"--price={kind}={cost}" for kind, cost in values.pairs(value, "TYPE=USD")]
        else:
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join(words)


def _notes(demand: Demand) -> list[str]:
    notes = ["Preprocessing and network time are left out, unless your own code was timed."]
    if not demand.limits_ms:
        notes.append(
            "These are peak rates, with no limit on latency. Near its peak a queue grows long: "
            "to hold a percentile, measure with `percore load`, and plan with --p99."
        )
    if demand.traffic and demand.traffic.step_s > 300:
        step = text.duration(demand.traffic.step_s)
        notes.append(
            f"The traffic shows no peak shorter than {step}; only the headroom covers those."
        )
    return notes
