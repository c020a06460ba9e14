"""What to say about `percore plan`."""

from __future__ import annotations

from percore import text
from percore.analysis.sizing.models import Demand, Option, Order
from percore.analysis.sizing.ordering import HOURS_A_MONTH
from percore.reports.document import Block, Log, Paragraph, Table
from percore.reports.sections.grouping import grouped_warnings


def describe(order: Order) -> list[Block]:
    """Return the ranked instance types, the warnings, and last what to order."""
    blocks: list[Block] = [
        Paragraph(f"{order.model}: {_demand(order.demand, order.unit)}", "aside")
    ]
    if order.options:
        blocks += [_table(order), _setups(order)]
    blocks += _separately(order)
    blocks += grouped_warnings((option.instance_type, option.warnings) for option in order.options)
    blocks += [block for option in order.options for block in _to_prove(option, order.currency)]
    for unranked in order.unranked:
        run = ". On such an instance, run:" if unranked.command else "."
        blocks.append(
            Paragraph(f"{unranked.instance_type} is not ranked: {unranked.reason}{run}", "warning")
        )
        if unranked.command:
            blocks.append(Log(unranked.command))
    blocks += [Paragraph(note, "aside") for note in order.notes]
    return [*blocks, Paragraph(_verdict(order) + _against_separate(order), "answer")]


def _demand(demand: Demand, unit: str) -> str:
    parts = [f"{demand.items_per_s:,.10g} {unit}"]
    if demand.items_per_request != 1:
        parts[0] += f" ({demand.target:,.10g} requests of {demand.items_per_request:g})"
    parts += [
        f"p{percentile} within {limit:g} ms" for percentile, limit in demand.limits_ms.items()
    ]
    parts.append(f"{demand.headroom * 100:g}% headroom")
    if demand.spares:
        parts.append(text.counted(demand.spares, "spare"))
    return ", ".join(parts)


def _table(order: Order) -> Table:
    rows = [
        [
            option.instance_type,
            f"{option.instances:,}",
            _range(option),
            *(
                money(cost)
                for cost in (option.cost_per_hour, option.cost_per_month, option.cost_per_million)
            ),
            f"{option.utilisation:.0%}",
        ]
        for option in order.options
    ]
    costs = [
        f"{order.currency or 'cost'}/{per}"
        for per in ("hour", "month", f"million {order.unit[:-2]}")
    ]
    header = ["instance type", "instances", "95% range", *costs, "utilisation"]
    return Table(header, rows).without_empty_columns()


def _setups(order: Order) -> Table:
    pooled = any(option.machines > 1 for option in order.options)
    rows = [
        [
            option.instance_type,
            option.setup,
            option.basis,
            text.number(option.rate.mean),
            str(option.machines) if pooled else "",
        ]
        for option in order.options
    ]
    header = ["instance type", "deploy", "figure", f"{order.unit} each", "files pooled"]
    return Table(header, rows, 3).without_empty_columns()


def _to_prove(option: Option, currency: str) -> list[Block]:
    """Say what the predicted rate would save, and give the command that should prove it."""
    name, fewer = option.instance_type, option.predicted_instances or option.instances
    if option.basis == "predicted" and option.command_to_prove:
        return [Paragraph(f"To confirm {name}, run on it:"), Log(option.command_to_prove)]
    if fewer >= option.instances:
        return []
    line = (
        f"At its predicted {text.number(option.predicted_rate, 3)}/s, {fewer:,} x {name} would do"
    )
    if option.price_per_hour:
        saving = (option.instances - fewer) * option.price_per_hour * HOURS_A_MONTH
        line += f", and save {currency}{money(saving)} a month"
    if not option.command_to_prove:
        return [Paragraph(f"{line}. No load can prove a rate that near the limit.")]
    return [Paragraph(f"{line}. To prove nearly that rate, run:"), Log(option.command_to_prove)]


def _separately(order: Order) -> list[Block]:
    """Return the best instances for each model on its own, if models were run together."""
    rows, warnings = [], []
    for own in order.separate:
        for best in own.options[:1]:
            figures = [
                f"{own.demand.items_per_s:,.10g}",
                text.number(best.rate.mean),
                f"{best.instances:,}",
            ]
            rows.append(
                [own.model, best.instance_type, best.setup, *figures, money(best.cost_per_hour)]
            )
            warnings.append((f"{own.model} on its own", best.warnings))
        if not own.options:
            reasons = [
                f"{each.reason}; run: {each.command}" if each.command else each.reason
                for each in own.unranked
            ]
            warnings.append((f"{own.model} on its own is not ranked", reasons))
    header = ["on its own", "instance type", "deploy", "items/s needed", "each", "instances"]
    table = Table([*header, f"{order.currency or 'cost'}/hour"], rows, 3).without_empty_columns()
    return [*([table] if rows else []), *grouped_warnings(warnings)]


def _against_separate(order: Order) -> str:
    each = [own.options[0] for own in order.separate if own.options]
    if not order.options or not each or len(each) < len(order.separate):
        return ""
    line = f" Separate instances for each model would take {sum(own.instances for own in each):,}"
    costs, shared = [own.cost_per_hour or 0 for own in each], order.options[0].cost_per_hour
    if not shared or not all(costs):
        return f"{line}."
    saving = shared - sum(costs)
    outcome = f"{order.currency}{money(abs(saving))} an hour {'less' if saving > 0 else 'more'}"
    return f"{line}, and cost {outcome if abs(saving) > 1e-9 else 'the same'}."


def _range(option: Option) -> str:
    if option.instances_low is None:
        return "-"
    high = option.instances_high
    return f"{option.instances_low:,} to {'any' if high is None else f'{high:,}'}"


def money(amount: float | None) -> str:
    """Format an amount without its currency, with fewer decimals the larger it is."""
    if amount is None:
        return "-"
    if amount >= 1000:
        return f"{amount:,.0f}"
    return f"{amount:,.2f}" if amount >= 1 else text.number(amount, 3)


def _verdict(order: Order) -> str:
    if not order.options:
        return "No instance type can be ranked."
    best, *others = order.options
    line = f"{best.instances:,} x {best.instance_type} ({best.setup})"
    if best.cost_per_hour is None:
        lead = "Fewest instances: " if others else ""
        return f"{lead}{line}. For costs, give --prices FILE or --price TYPE=USD."
    line = f"{line}, at {order.currency}{money(best.cost_per_hour)} an hour."
    left_out = [other.instance_type for other in others if other.cost_per_hour is None]
    left_out += [unranked.instance_type for unranked in order.unranked if unranked.command]
    fewest, most = best.instances_low, best.instances_high
    rivals = [
        other.instance_type
        for other in others
        if other.price_per_hour and best.price_per_hour and fewest and other.instances_low
        if most is None or other.instances_low * other.price_per_hour < most * best.price_per_hour
    ]
    if rivals:
        line += f" Within the ranges, {text.listed(rivals)} could be cheaper."
    if left_out:
        line += f" That leaves out {text.listed(left_out)}."
    return f"{'Cheapest: ' if others else ''}{line}"
