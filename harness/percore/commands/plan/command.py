"""Turns saved results and a demand into an order. It measures nothing."""

from __future__ import annotations

import inspect
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from percore import text
from percore.artifacts.cache import file_digest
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
from percore.commands.plan.readers import prices, traffic
from percore.commands.plan.readers.prices import PERIODS, PriceList
from percore.commands.plan.readers.traffic import Traffic
from percore.commands.plan.wording import with_machine_names
from percore.errors import UsageError, unknown
from percore.instance_types.best_case import type_of
from percore.instance_types.served import is_users_server
from percore.readers import timestamps, units
from percore.readers.ambiguity import Ambiguous
from percore.readers.columns import MARKS, key
from percore.reports.sections.setup import machine_name
from percore.results.files import Given, listed, load_results
from percore.results.models import Result
from percore.settings import values
from percore.settings.load import NEEDS_SIDE_BY_SIDE, attainment_share
from percore.settings.table import flag
from percore.settings.values import checked, one_of
from percore.targets import PERCENTILES, USUAL_ATTAINMENT

_WITH_TRAFFIC = (
    "traffic_unit", "traffic_column", "traffic_sum", "traffic_gaps", "date_order", "start_time",
    "decimal_mark", "traffic_bursts",
)  # fmt: skip
_SAME_HOURS = 0.005  # Two readings of the traffic give one order if their fleets agree this well.


def plan(
    *results: Given | Sequence[Given],
    target: float | str | None = None,
    p99: str | None = None,
    p95: str | None = None,
    p90: str | None = None,
    p50: str | None = None,
    prices: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    price: Mapping[str, float] | Sequence[str] | str | float = (),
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
    ttft: str | None = None,
    tpot: str | None = None,
    attainment: float | str | None = None,
    side_by_side: bool = False,
    traffic_bursts: str | None = None,
) -> Order:
    """Rank instance types, as `percore plan` does. A result may be a file, or a folder of them.

    `prices` may be a dict, whose values are prices for an hour, or dicts of those by `on_demand`,
    `reserved` and `spot`.
    """
    question = Question({name: value for name, value in locals().items() if name != "results"})
    return question.order(load_results(source for given in results for source in listed(given)))


class Question:
    """The demand and the prices that `plan` was given, which any results can then answer."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """Read the traffic. The settings are `plan`'s, and those left out have their defaults."""
        given = self._given = _DEFAULTS | settings
        if (given["target"] is None) == (given["traffic"] is None):
            raise UsageError("give either --target for a flat rate, or --traffic FILE")
        self._loads, self._ambiguity = _read_traffic(given)
        self.demand = _demand(given, self._loads[0])

    def check_traffic(self) -> None:
        """Refuse traffic whose readings differ enough to change an order, before there is one."""
        first, *others = (load.rates for load in self._loads)
        for other in others:
            is_close = math.isclose(first.mean(), other.mean(), rel_tol=_SAME_HOURS)
            if self._ambiguity and not (is_close and math.isclose(first.max(), other.max())):
                raise self._ambiguity

    def prices(self, types: list[str]) -> PriceList:
        """Read the prices. Of a very large file, only those of these instance types are read."""
        return _read_prices(self._given, self.demand, types, {})

    def order(self, by_file: dict[str, Result]) -> Order:
        """Rank the instance types of some results."""
        given, planner = self._given, self._planner(by_file)
        order, *others = (planner.order(_demand(given, load), load) for load in self._for(by_file))
        if self._ambiguity and not all(_orders_agree(order, other) for other in others):
            raise self._ambiguity
        order.machine_names = _machine_names(by_file)
        missing = [entry for entry in with_machine_names(order).unranked if entry.command]
        if missing and not order.options:
            commands = "".join(
                f"\n  on {' with '.join(filter(None, [lacking.instance_type, lacking.run_on]))}: "
                f"{lacking.command}"
                for lacking in missing
            )
            raise UsageError(
                f"these results have no limit for this latency target; first run:{commands}"
            )
        order.currency = planner.prices.currency
        order.created = datetime.now(timezone.utc).isoformat(timespec="seconds")
        order.command = shlex.join(["percore", "plan", *by_file, *flags_for(given)])
        order.sources = [
            PlanSource(file=file, instance_type=result.host.instance_type, created=result.created)
            for file, result in by_file.items()
        ]
        _add_price_notes(order, planner.prices, _types(by_file))
        order.notes += _left_out(by_file.values()) + _notes(order)
        return order

    def order_if_slower(self, by_file: dict[str, Result], factor: float) -> Order:
        """Count and cost the instances that it would take if each served so many times less."""
        load, *_ = self._for(by_file)
        bursts = None if load.bursts is None else load.bursts * factor
        load = replace(load, rates=load.rates * factor, bursts=bursts)
        return self._planner(by_file).order(_demand(self._given, load), load)

    def _for(self, by_file: dict[str, Result]) -> list[Traffic]:
        """Return the readings of the traffic, without bursts that the measurements replayed."""
        digests = [result.arrivals_digest for result in by_file.values()]
        if self._loads[0].bursts is not None and all(digests):
            own = file_digest(Path(self._given["traffic"]))
            if all(own.startswith(digest or "") for digest in digests):
                return [replace(load, bursts=None) for load in self._loads]
        return self._loads

    def _planner(self, by_file: dict[str, Result]) -> Planner:
        flags = (self._given[name] for name in ("model", "same_model", "partial"))
        confirmed = {file: self._confirmed(result) for file, result in by_file.items()}
        costs = _read_prices(self._given, self.demand, _types(by_file), _machine_names(by_file))
        return Planner(confirmed, costs, *flags)

    def _confirmed(self, result: Result) -> Result:
        """Return a result whose models are known to start at once, where a latency rests on it."""
        if not (self.demand.targets and any(case.has_parts for case in result.cases)):
            return result
        if not (self._given["side_by_side"] or result.settings.get("side_by_side")):
            raise UsageError(NEEDS_SIDE_BY_SIDE)
        return result.model_copy(update={"settings": {**result.settings, "side_by_side": True}})


_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(plan).parameters.items()
    if name != "results"
}


def _machine_names(by_file: dict[str, Result]) -> dict[str, str]:
    """Return what the tables call each machine that has no instance type, by its label."""
    return {
        type_of(file, result): machine_name(result) + (f" ({file})" if len(by_file) > 1 else "")
        for file, result in by_file.items()
        if not result.host.instance_type
    }


def _types(by_file: dict[str, Result]) -> list[str]:
    return [type_of(file, result) for file, result in by_file.items()]


def _parsed(
    given: dict[str, Any], name: str, parse: Callable[[Any], Any], default: Any = None
) -> Any:
    """Parse one of `plan`'s arguments, or return the default if it is None."""
    return default if given[name] is None else checked(flag(name), parse, given[name])


def _read_traffic(given: dict[str, Any]) -> tuple[list[Traffic], Ambiguous | None]:
    """Read the flat target or the traffic file, with each reading if only gaps are ambiguous.

    A few missing samples seldom change the order, so the error is returned and not yet raised.
    """
    if not (path := _parsed(given, "traffic", values.path)):
        for name in _WITH_TRAFFIC:
            if given[name] is not None and given[name] is not False:
                raise UsageError(f"{flag(name)} goes with --traffic")
        rate = _parsed(given, "target", values.rate)
        return [Traffic(np.array([rate]), timestamps.DAY_S)], None
    _parsed(given, "traffic_unit", lambda unit: units.parse(values.name(unit)))
    parsers: dict[str, Callable[[Any], Any]] = {
        "traffic_unit": values.name,
        "traffic_column": values.word,
        "traffic_sum": values.switch,
        "traffic_gaps": one_of(*traffic.GAP_MEANINGS),
        "traffic_bursts": one_of(*traffic.BURST_MEANINGS),
        "date_order": one_of(*timestamps.DATE_ORDERS),
        "decimal_mark": one_of(*MARKS),
    }
    flags_given = {flag(name): _parsed(given, name, parse) for name, parse in parsers.items()}
    limits_ms = (_limit_ms(given, name) for name in ("ttft", *(f"p{n}" for n in PERCENTILES)))
    latency_s = min((ms / 1e3 for ms in limits_ms if ms), default=None)
    try:
        return [traffic.read(path, flags_given, latency_s)], None
    except Ambiguous as ambiguity:
        readings = {flags.get(traffic.GAPS): reading for flags, reading in ambiguity.readings}
        only_gaps = (list(flags) == [traffic.GAPS] for flags, _ in ambiguity.readings)
        if traffic.SKIP not in readings or not all(only_gaps):
            raise
        return [readings.pop(traffic.SKIP), *readings.values()], ambiguity


def _orders_agree(order: Order, other: Order) -> bool:
    """Return whether two orders have one peak, and fleets whose hours agree."""
    return math.isclose(order.demand.target, other.demand.target) and all(
        math.isclose(
            a.instance_hours_per_day or 0, b.instance_hours_per_day or 0, rel_tol=_SAME_HOURS
        )
        for a, b in zip(order.options, other.options, strict=False)
    )


def _demand(given: dict[str, Any], load: Traffic) -> Demand:
    """Parse the settings that say what must be served."""
    summary = TrafficSummary(
        reading=load.reading,
        step_s=load.step_s,
        span_s=len(load.rates) * load.step_s,
        mean=float(load.rates.mean()),
        highest_mean=float(load.rates.max()) if load.needed.max() > load.rates.max() else None,
    )
    limits_ms = {n: ms for n in reversed(PERCENTILES) if (ms := _limit_ms(given, f"p{n}"))}
    ttft_ms, tpot_ms = _limit_ms(given, "ttft"), _limit_ms(given, "tpot")
    if given["attainment"] is not None and not (ttft_ms or tpot_ms):
        raise UsageError("--attainment is the share within --ttft and --tpot; add one of those")
    share = _parsed(given, "attainment", attainment_share, USUAL_ATTAINMENT)
    return Demand(
        target=float(load.needed.max()),
        items_per_request=_parsed(given, "items_per_request", values.rate),
        headroom=_parsed(given, "headroom", values.share(least_percent=1)),
        spares=_parsed(given, "spares", values.whole(0, 10**6)),
        limits_ms=limits_ms,
        traffic=summary if load.reading else None,
        zones=_parsed(given, "zones", values.whole(1, 100), 1),
        start_time_s=_parsed(given, "start_time", _start_time, 0),
        knows_start_time=given["start_time"] is not None,
        spot_share=_parsed(given, "spot_share", _spot_share, 0),
        attainment=share if ttft_ms or tpot_ms else None,
        ttft_ms=ttft_ms,
        tpot_ms=tpot_ms,
    )


def _limit_ms(given: dict[str, Any], name: str) -> float | None:
    limit_s: float | None = _parsed(given, name, values.latency)
    return limit_s and round(limit_s * 1e3, 6)


def _start_time(value: Any) -> float:
    return 0.0 if re.fullmatch(r"0+(\.0*)?\s*[a-z]*", values.name(value)) else values.seconds(value)


def _spot_share(value: Any) -> float:
    if values.name(value) in ("1", "1.0"):
        raise UsageError(f"{value!r} is ambiguous; write 1% or 100%")
    return 1.0 if values.name(value) in ("100%", "100") else values.share(least_percent=1)(value)


def _read_prices(
    given: dict[str, Any], demand: Demand, types: list[str], machine_names: dict[str, str]
) -> PriceList:
    """Read the prices. A flat plan is on demand, unless it is given a share of spot instances."""
    table, region = given["prices"], given["region"]
    terms = [ON_DEMAND]
    if demand.traffic or demand.spot_share:
        terms.append(RESERVED)
    if demand.spot_share:
        terms.append(SPOT)
    typed, path = [], None
    if isinstance(table, Mapping):
        for name, cost in table.items():
            for term, amount in cost.items() if isinstance(cost, Mapping) else [(ON_DEMAND, cost)]:
                if (term := re.sub("[- ]", "_", str(term).lower())) not in TERMS:
                    raise unknown("kind of price", term, TERMS)
                typed.append((term, str(name), str(amount)))
    else:
        path = _parsed(given, "prices", values.path)
    if region and not path:
        raise UsageError("--region chooses among the rows of --prices FILE; give that too")
    if (period := _parsed(given, "price_period", one_of(*PERIODS))) and not path:
        raise UsageError("--price-period goes with --prices FILE; or write --price TYPE=124/month")
    pairs = checked("--price", typed_prices, given["price"])
    if any(not name for name, _ in pairs):
        if len(pairs) > 1 or len(set(map(key, types))) != 1:
            raise UsageError(
                "a --price with no name is for the one instance type that was measured; for "
                "several, give each as --price TYPE=USD"
            )
        pairs = [(types[0], pairs[0][1])]
    typed = [price for price in typed if price[0] != ON_DEMAND or price[1] not in dict(pairs)]
    typed += [(ON_DEMAND, name, str(amount)) for name, amount in pairs]
    labels = {key(name): label for label, name in machine_names.items()}
    typed = [(term, labels.get(key(name), name), amount) for term, name, amount in typed]
    price_list = prices.read(path, typed, terms, region, types, period)
    price_list.currency = price_list.currency or ("$" if typed and not path else "")
    if unused := sorted({term for term, _, _ in typed} - set(terms)):
        price_list.notes.append(f"The {text.listed(unused)} prices need --traffic or --spot-share.")
    if demand.spot_share and not price_list.by_term[SPOT]:
        raise UsageError(
            "--spot-share needs spot prices; give --prices a column named spot, or of their "
            "average. A column of minimum prices would understate the cost"
        )
    return price_list


def typed_prices(value: Any) -> list[tuple[str, Any]]:
    """Return the type and the amount of each `--price`. A bare amount has an empty type."""
    if isinstance(value, Mapping):
        return values.pairs(value, "TYPE=USD")
    words = values.repeated(values.word)(value)
    bare = [word for word in words if re.fullmatch(r"([^\w=]|[A-Z]{3})*\d[^=]*", word)]
    named = values.pairs([word for word in words if word not in bare], "TYPE=USD")
    return [*(("", amount) for amount in bare), *named]


def _add_price_notes(order: Order, price_list: PriceList, types: list[str]) -> None:
    priced = list(price_list.on_demand)
    for option in order.options:
        if priced and option.price_per_hour is None:
            option.warnings.append(f"It has no price; the prices are for {text.listed(priced)}.")
        for term, price in option.prices.items():
            if price > option.prices[ON_DEMAND]:
                option.warnings.append(
                    f"Its {term} price, {price:g}, is above that on demand, so none is bought; "
                    "check that it is for an hour."
                )
    order.notes += price_list.notes
    if unmeasured := [name for name in priced if name not in set(map(key, types))]:
        order.notes.append(f"Priced but not measured, so left out: {text.listed(unmeasured)}.")


def flags_for(given: dict[str, Any]) -> list[str]:
    """Return the words that give some of `plan`'s settings."""
    words = []
    for name, default in _DEFAULTS.items():
        if str(value := given.get(name, default)) == str(default):
            continue
        if name == "price":
            typed = (f"{kind}={cost}".removeprefix("=") for kind, cost in typed_prices(value))
            words += [f"--price={price}" for price in typed]
        else:
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return words


def _left_out(results: Iterable[Result]) -> list[str]:
    """Say what a request costs in production that the results did not time."""
    cases = [case for result in results for case in result.cases if case.is_reported]
    if all(case.server == "local" for case in cases):
        return ["The network is left out, and so is any work before or after the server."]
    if not all(map(is_users_server, cases)):
        return ["Preprocessing and network time are left out, unless your own code was timed."]
    # No proxy is left out: the client balanced the copies, from the CPUs that a proxy would use.
    is_direct = all(case.server == "command" for case in cases)
    return ["The network is left out."] if is_direct else []


def _notes(order: Order) -> list[str]:
    demand, notes = order.demand, []
    if not demand.targets:
        notes.append("These are peak rates, near which requests wait a long time.")
    if demand.traffic and demand.traffic.step_s > 300:
        step = text.duration(demand.traffic.step_s)
        notes.append(
            f"The traffic shows no peak shorter than {step}, so only the headroom covers those."
        )
    return notes
