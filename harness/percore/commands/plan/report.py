"""What to say about `percore plan`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable

from percore import text
from percore.commands.plan.costs import HOURS_A_MONTH
from percore.commands.plan.order import RESERVED, SPOT, TERMS, InstanceOption, Order
from percore.instance_types.best_case import UNLABELLED, basis_in_words
from percore.reports.document import Block, Heading, Log, Paragraph, Table, as_details
from percore.reports.sections.remark_groups import grouped_warnings

NOT_AN_ORDER = (
    "That is not an order: the rate was measured without a server, and a server can need several "
    "times as many instances. `percore deploy --verify` measures the rate to order by."
)


def describe(order: Order) -> list[Block]:
    """Return the ranked instance types, the warnings, and last the order or its floor."""
    blocks: list[Block] = [Paragraph(order.model, "aside")]
    if order.demand.traffic:
        blocks.append(Paragraph(order.demand.traffic.reading, "aside"))
    floors = order.at_floors()
    if order.options:
        blocks += [_table(floors), *as_details([_setups(floors)])]
    blocks += _separately(order)
    blocks += grouped_warnings((option.instance_type, option.warnings) for option in order.options)
    for option in order.options:
        blocks += as_details([*_to_prove(order, option), *_to_order(option, "To")])
    for unranked in order.unranked:
        run = ". On such an instance, run:" if unranked.command else "."
        blocks.append(
            Paragraph(f"{unranked.instance_type} is not ranked: {unranked.reason}{run}", "warning")
        )
        if unranked.command:
            blocks.append(Log(unranked.command))
    blocks += [Paragraph(note, "aside") for note in order.notes]
    return [
        *blocks,
        *_how_to_run(floors),
        Paragraph(_verdict(floors) + _against_separate(floors), "answer"),
    ]


def next_step(order: Order) -> list[Block]:
    """Say what stands between this plan and placing the order."""
    if not order.options:
        remedies = dict.fromkeys(own.remedy for own in order.unranked if own.remedy)
        return [Paragraph(f"Next, {'; or '.join(remedies)}.")]
    best = order.options[0]
    if best.is_floor:
        return _to_order(best, "Next, to")
    if best.basis == "predicted" and best.command_to_prove:
        lead = f"Next, to prove that rate before you order, run on {best.instance_type}:"
        return [Paragraph(lead), Log(best.command_to_prove)]
    if not order.demand.limits_ms:
        return [Paragraph("Next, before you order at a peak rate, add your target: --p99 TIME.")]
    if best.command_to_prove and (saving := _to_prove(order, best, "You can order that now. ")):
        return saving
    folder = best.folder or "that `deploy` wrote"
    return [Paragraph(f"Next, place the order, and start the folder {folder} on each instance.")]


def _to_order(option: InstanceOption, lead: str) -> list[Block]:
    """Give the command that leads from a floor to an order."""
    if not option.command_to_order:
        return []
    where = option.instance_type + (f" with {option.order_on}" if option.order_on else "")
    line = f"{lead} get an order, run this on {where}, and plan on the result that it saves:"
    if "--verify" not in option.command_to_order:
        line = (
            f"{lead} get a result that `deploy` can verify, run this on {where}, and plan on that:"
        )
    return [Paragraph(line), Log(option.command_to_order)]


def conditions(order: Order) -> str:
    """Return what the order is for: the demand, the latency target and the margins."""
    demand, unit = order.demand, order.unit
    parts = [f"{text.amount(demand.items_per_s)} {unit}"]
    if demand.items_per_request != 1:
        parts[0] += f" ({text.amount(demand.target)} requests of {demand.items_per_request:g})"
    if demand.traffic:
        parts[0] = f"a peak of {parts[0]}"
    limits = [
        f"p{percentile} within {limit:g} ms" for percentile, limit in demand.limits_ms.items()
    ]
    parts += [*(limits or ["no latency target"]), f"{demand.headroom * 100:g}% headroom"]
    if demand.zones > 1:
        parts.append(f"one of {demand.zones} zones lost")
    if demand.spares:
        parts.append(text.counted(demand.spares, "spare"))
    return ", ".join(parts)


def basis(option: InstanceOption) -> str:
    """Say how well an option's rate is known."""
    if option.is_floor and option.basis == "predicted":
        return "the rate is its predicted limit"
    known = {"confirmed": "proven by real load", "predicted": "predicted, not proven"}
    return f"the rate is {known.get(option.basis, 'a measured peak')}"


def as_floor(option: InstanceOption, figure: str) -> str:
    """Return an option's count, or a label that holds it, marked if it is only a floor."""
    return f"{figure} (floor)" if option.is_floor else figure


def count(option: InstanceOption) -> str:
    """Return an option's number of instances, or the fewest and the most."""
    if option.min_instances in (None, option.instances):
        return f"{option.instances:,}"
    return f"{option.min_instances:,} to {option.instances:,}"


def monthly(order: Order, option: InstanceOption) -> str:
    """Return an option's cost a month, with its currency and the terms that it rests on."""
    cost = f"{_with_currency(order, option.cost_per_month)} a month"
    if not order.currency:
        cost += " in the price file's currency"
    terms = []
    if option.reserved_instances:
        terms.append(f"{option.reserved_instances:,} reserved")
    if option.spot_hours_per_day:
        terms.append(f"up to {order.demand.spot_share * 100:g}% spot")
    return f"{cost}, with {text.listed(terms)}" if terms else cost


def audit(order: Order) -> list[Block]:
    """Return what a reader needs in order to check a plan, beyond what `describe` says."""
    sources = [[own.file, own.instance_type or "-", own.created or "-"] for own in order.sources]
    prices = [
        [
            own.instance_type,
            *(f"{own.prices[t]:.10g}" if t in own.prices else "-" for t in TERMS),
            text.size(own.memory_bytes),
        ]
        for own in order.options
    ]
    header = [
        "instance type",
        *(f"{term.replace('_', ' ')}, {order.currency or 'price'}/hour" for term in TERMS),
    ]
    return [
        Heading("Sources"),
        Table([*header, "memory needed"], prices).without_empty_columns(),
        Table(["result", "instance type", "measured"], sources, 3).without_empty_columns(),
        Paragraph(f"Planned on {order.created}, with a month of {HOURS_A_MONTH} hours.", "aside"),
        Log(order.command or ""),
    ]


def _with_currency(order: Order, amount: float | None) -> str:
    return f"{order.currency}{' ' if order.currency[-1:].isalpha() else ''}{money(amount)}"


def _table(order: Order) -> Table:
    unit, varies = order.currency or "cost", bool(order.demand.traffic)
    columns: dict[str, Callable[[InstanceOption], str]] = {
        "instance type": lambda own: own.instance_type,
        "instances": lambda option: as_floor(option, count(option)),
        "95% range at peak" if varies else "95% range": _range,
        f"{order.unit} each": lambda own: text.number(own.rate.mean),
    }
    if varies:
        columns[f"{unit}/day"] = lambda own: money(own.cost_per_day)
    else:
        columns[f"{unit}/hour"] = lambda own: money(own.cost_per_hour)
    columns[f"{unit}/month"] = lambda own: money(own.cost_per_month)
    columns[f"{unit}/million {order.unit[:-2]}"] = lambda own: money(own.cost_per_million)
    rows = [[cell(option) for cell in columns.values()] for option in order.options]
    return Table(list(columns), rows).without_empty_columns()


def _how_to_run(order: Order) -> list[Block]:
    """Say how the best option is paid for, and what its autoscaler should aim at."""
    lines = []
    for best in order.options[:1]:
        if order.demand.traffic and best.fixed_cost_per_day:
            hours = text.amount(best.instance_hours_per_day or 0, 4)
            lines.append(
                f"{best.instance_type} runs for {hours} instance-hours a day. A fixed fleet of "
                f"{best.instances:,} would cost {_with_currency(order, best.fixed_cost_per_day)} "
                f"a day{', at its own cheapest mix' if len(best.prices) > 1 else ''}."
            )
        if len(best.prices) > 1:
            lines.append(_mix(best))
        if order.demand.traffic and best.autoscaler_target and not best.is_floor:
            rate = text.number(best.autoscaler_target, 3)
            lines.append(
                f"Have the autoscaler hold each instance at {rate} "
                f"requests/s; its workers are then busy {best.busy_share or 0:.0%} of the time. An "
                f"instance is started {text.duration(best.start_s or 0)} before it is needed"
                + ("." if order.demand.start_time_s else "; add its boot with --start-time.")
            )
    return [Paragraph(line) for line in lines]


def _mix(option: InstanceOption) -> str:
    ways = [f"{option.reserved_instances:,} reserved"] if RESERVED in option.prices else []
    if SPOT in option.prices:
        ways.append(f"{text.amount(option.spot_hours_per_day, 4)} instance-hours a day as spot")
    return f"The cheapest mix has {text.listed([*ways, 'the rest on demand'])}."


def _setups(order: Order) -> Table:
    pooled = any((option.files or 1) > 1 for option in order.options)
    varies = bool(order.demand.traffic)
    rows = [
        [
            option.instance_type,
            option.setup,
            basis_in_words(option.basis),
            f"{option.busy_share or 0:.0%}",
            text.amount(option.instance_hours_per_day or 0, 4) if varies else "",
            money(option.fixed_cost_per_day) if varies else "",
            str(option.files) if pooled else "",
            str(option.machines) if pooled else "",
        ]
        for option in order.options
    ]
    fixed = f"{order.currency or 'cost'}/day if never scaled"
    figures = ["workers busy", "instance-hours/day", fixed, "files", "machines"]
    return Table(["instance type", "set-up", "rate", *figures], rows, 3).without_empty_columns()


def _to_prove(order: Order, option: InstanceOption, lead: str = "") -> list[Block]:
    """Say what the predicted rate would save, and give the command that should prove it."""
    name, fewer = option.instance_type, option.predicted_instances or option.instances
    if option.basis == "predicted" and option.command_to_prove:
        return [Paragraph(f"To prove the rate of {name}, run on it:"), Log(option.command_to_prove)]
    if fewer >= option.instances:
        return []
    predicted = text.number(option.predicted_rate, 3)
    line = f"{lead}At its predicted {predicted}/s, {fewer:,} x {name} would do"
    if option.is_floor:
        proven = f"{text.number(option.rate.mean, 3)}/s, which takes {option.instances:,}"
        line = f"Real load proved {proven} x {name}. Its predicted {predicted}/s takes {fewer:,}"
    if order.demand.traffic:
        line += " at the peak"
    if option.cost_per_month and option.predicted_cost_per_month:
        saving = option.cost_per_month - option.predicted_cost_per_month
        amount = f"{_with_currency(order, saving)} a month"
        line += f", or {amount} less" if option.is_floor else f", and save {amount}"
    if not option.command_to_prove:
        return [Paragraph(f"{line}. No load can prove a rate that near the limit.")]
    return [Paragraph(f"{line}. To prove nearly that rate, run:"), Log(option.command_to_prove)]


def _separately(order: Order) -> list[Block]:
    """Return the best instances for each model on its own, if models were run together."""
    rows, warnings = [], []
    said = {warning for option in order.options for warning in option.warnings}
    for own in order.separate:
        for best in own.options[:1]:
            shown = best.floor or best
            figures = [
                f"{own.demand.items_per_s:,.10g}",
                text.number(shown.rate.mean),
                as_floor(shown, f"{shown.instances:,}"),
                money(shown.cost_per_hour),
            ]
            rows.append([own.model, best.instance_type, best.setup, *figures])
            new = [line for line in best.warnings if f"{own.model}: {line}" not in said]
            warnings.append((f"{own.model} on its own", new))
        if not own.options:
            reasons = [
                f"{each.reason}; run: {each.command}" if each.command else each.reason
                for each in own.unranked
            ]
            warnings.append((f"{own.model} on its own is not ranked", reasons))
    header = ["on its own", "instance type", "deploy", "items/s needed", "each", "instances"]
    table = Table([*header, f"{order.currency or 'cost'}/hour"], rows, 3).without_empty_columns()
    return [*as_details([table] if rows else []), *grouped_warnings(warnings)]


def _against_separate(order: Order) -> str:
    each = [own.options[0] for own in order.separate if own.options]
    if not order.options or not each or len(each) < len(order.separate):
        return ""
    if len(floors := {option.is_floor for option in (order.options[0], *each)}) > 1:
        return "\nTo set this beside separate instances, measure them all through a server."
    total = f"{'a floor of ' if True in floors else ''}{sum(best.instances for best in each):,}"
    line = f"\nSeparate instances for each model would take {total}"
    costs, shared = [own.cost_per_hour or 0 for own in each], order.options[0].cost_per_hour
    if not shared or not all(costs):
        return f"{line}."
    saving = shared - sum(costs)
    outcome = f"{order.currency}{money(abs(saving))} an hour {'less' if saving > 0 else 'more'}"
    return f"{line}, and cost {outcome if abs(saving) > 1e-9 else 'the same'}."


def cost_of(option: InstanceOption, peak: int | None) -> float | None:
    """Return an option's cost an hour, scaled to another number of instances at the peak."""
    if option.cost_per_hour is None or peak is None:
        return None
    return option.cost_per_hour * peak / option.instances


def _range(option: InstanceOption) -> str:
    if option.instances_low is None or option.is_floor:  # A floor has no upper end.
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


def _how_to_price(option: InstanceOption) -> str:
    if option.instance_type.startswith(UNLABELLED):
        return "For costs, measure with --instance-type NAME, and give --price NAME=USD."
    price = shlex.quote(f"{option.instance_type}=USD")
    return f"It has no price; for costs, give --price {price} or --prices FILE."


def _verdict(order: Order) -> str:
    if not order.options:
        return "No instance type can be ranked."
    best, *others = order.options
    fleet = f"{'The floor is' if best.is_floor else 'Order'} {count(best)} x {best.instance_type}"
    if best.min_instances not in (None, best.instances):
        fleet += " as the traffic varies"
    terms = f"Each runs {best.setup}.\nThat is for {conditions(order)}; {basis(best)}."
    if best.is_floor:
        terms += f"\n{NOT_AN_ORDER}"
    if best.cost_per_hour is None:
        fewest = ", which takes the fewest" if others else ""
        return f"{fleet}{fewest}. {_how_to_price(best)}\n{terms}"
    period = f"{_with_currency(order, best.cost_per_hour)} an hour"
    if order.demand.traffic:
        period = f"{_with_currency(order, best.cost_per_day)} a day"
    cheapest = ", the cheapest" if others else ""
    lines = [f"{fleet}{cheapest}, at {period}, or {monthly(order, best)}.", terms]
    left_out = [other.instance_type for other in others if other.cost_per_hour is None]
    left_out += [unranked.instance_type for unranked in order.unranked]
    most = cost_of(best, best.instances_high) or math.inf
    rivals = [
        other.instance_type
        for other in others
        if best.instances_low and (cost_of(other, other.instances_low) or math.inf) < most
    ]
    if rivals and not best.is_floor:  # A floor has no range.
        lines.append(f"Within the 95% ranges, {text.listed(rivals)} could be cheaper.")
    if left_out:
        lines.append(f"That leaves out {text.listed(left_out)}.")
    return "\n".join(lines)
