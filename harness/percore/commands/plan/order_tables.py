"""The tables that support an order."""

from __future__ import annotations

from collections.abc import Callable

from percore import text
from percore.commands.plan import wording
from percore.commands.plan.order import HOURS_A_MONTH, SLOW_BOOT_S, TERMS, InstanceOption, Order
from percore.commands.plan.wording import as_floor, count, money
from percore.instance_types.best_case import basis_in_words
from percore.reports.document import (
    Block,
    Heading,
    Log,
    Paragraph,
    Table,
    as_details,
)
from percore.reports.sections.remarks import grouped_remarks


def audit(order: Order) -> list[Block]:
    """Return the prices, the files and the command, so that a reader can check a plan."""
    sources = [
        [source.file, source.instance_type or "-", source.created or "-"]
        for source in order.sources
    ]
    prices = []
    for option in order.options:
        cells = [f"{option.prices[term]:.10g}" if term in option.prices else "-" for term in TERMS]
        prices.append([option.instance_type, *cells, text.size(option.memory_bytes)])
    terms = [f"{term.replace('_', ' ')}, {order.currency or 'price'}/hour" for term in TERMS]
    return [
        Heading("Sources"),
        Table(
            ["instance type", *terms, "memory needed"], prices, 1, "Prices"
        ).without_empty_columns(),
        Table(
            ["result", "instance type", "measured"], sources, 3, "Results"
        ).without_empty_columns(),
        Paragraph(f"Planned on {order.created}, with a month of {HOURS_A_MONTH} hours.", "aside"),
        Log(order.command or ""),
    ]


def costs(order: Order) -> Table:
    """Return the count, the rate and the costs of each instance type."""
    currency, varies = order.currency or "cost", bool(order.demand.traffic)
    columns: dict[str, Callable[[InstanceOption], str]] = {
        "instance type": lambda option: option.instance_type,
        "instances": lambda option: as_floor(option, count(option)),
        f"{order.unit} each": lambda option: text.rounded_down(option.operating_rate),
        "limit": _limit,
    }
    if varies:
        columns[f"{currency}/day"] = lambda option: money(option.cost_per_day)
    else:
        columns[f"{currency}/hour"] = lambda option: money(option.cost_per_hour)
    columns[f"{currency}/month"] = lambda option: money(option.cost_per_month)
    with_boot = f"{currency}/day with boot"
    columns[with_boot] = lambda option: money(option.cost_per_day_with_boot).strip("-")
    columns[f"{currency}/million {order.unit[:-2]}"] = lambda option: money(option.cost_per_million)
    if kind := order.options[0].priced_tokens:
        per_token = f"{currency}/million {kind} tokens"
        columns[per_token] = lambda option: money(option.cost_per_million_tokens)
    rows = [[cell(option) for cell in columns.values()] for option in order.options]
    meanings = {
        f"{order.unit} each": "the most that an instance is sent, which leaves the headroom",
        "limit": "the most that it can serve, with its 95% range",
        with_boot: f"if a boot takes {text.duration(SLOW_BOOT_S)}; the other costs allow for none",
    }
    return Table(list(columns), rows, 1, "Each instance type", meanings).without_empty_columns()


def setups(order: Order) -> Table:
    """Return what each instance type runs, and how its rate was found."""
    pooled = any((option.files or 1) > 1 for option in order.options)
    varies = bool(order.demand.traffic)
    rows = [
        [
            option.instance_type,
            wording.setup(option),
            basis_in_words(option.basis),
            "" if order.generates else f"{option.busy_share or 0:.0%}",
            text.amount(option.instance_hours_per_day or 0, 4) if varies else "",
            money(option.fixed_cost_per_day) if varies else "",
            str(option.files) if pooled else "",
            str(option.machines) if pooled else "",
        ]
        for option in order.options
    ]
    fixed = f"{order.currency or 'cost'}/day if never scaled"
    figures = ["workers busy", "instance-hours/day", fixed, "files", "machines"]
    header = ["instance type", "set-up", "rate", *figures]
    meanings = {
        "rate": "how the rate of an instance was found",
        "workers busy": "their share of the time at the peak",
    }
    return Table(header, rows, 3, "What each type runs", meanings).without_empty_columns()


def separately(order: Order) -> list[Block]:
    """Return the best instances for each model on its own, if models were run together."""
    rows, warnings = [], []
    shown = {warning for option in order.options for warning in option.warnings}
    for alone in order.separate:
        if not alone.options:
            reasons = [
                unranked.reason + (f"; run: {unranked.command}" if unranked.command else "")
                for unranked in alone.unranked
            ]
            warnings.append((f"{alone.model} on its own is not ranked", reasons))
            continue
        best = alone.options[0]
        floor = best.floor or best
        rates = [f"{alone.demand.items_per_s:,.10g}", text.number(floor.rate.mean)]
        fleet = [as_floor(floor, f"{floor.instances:,}"), money(floor.cost_per_hour)]
        rows.append([alone.model, best.instance_type, wording.setup(best), *rates, *fleet])
        new = [line for line in best.warnings if f"{alone.model}: {line}" not in shown]
        warnings.append((f"{alone.model} on its own", new))
    header = ["on its own", "instance type", "deploy", "items/s needed", "each", "instances"]
    header.append(f"{order.currency or 'cost'}/hour")
    table = Table(header, rows, 3, "With separate instances for each model").without_empty_columns()
    return [*as_details([table] if rows else []), *grouped_remarks(warnings)]


def _limit(option: InstanceOption) -> str:
    """Return the most that one instance serves, with its interval."""
    limit = option.limit or option.rate
    low, mean, high = (text.number(rate, 3) for rate in (limit.low, limit.mean, limit.high))
    return f"{mean} ({low} to {high})" if limit.low and limit.high else mean
