"""The report of `percore plan`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from percore import text
from percore.commands.plan import charts, export, wording
from percore.commands.plan.order import HOURS_A_MONTH, RESERVED, SPOT, TERMS, InstanceOption, Order
from percore.commands.plan.wording import as_floor, cost_of, count, money, with_currency
from percore.instance_types.best_case import basis_in_words
from percore.reports.charts.shapes import Chart
from percore.reports.document import (
    Block,
    Heading,
    Log,
    Page,
    Paragraph,
    Report,
    Table,
    as_details,
    with_data,
)
from percore.reports.formats import spreadsheets
from percore.reports.sections.next_steps import new_folder, step
from percore.reports.sections.remarks import grouped_remarks, note
from percore.settings.words import as_argument


@dataclass
class OrderReport(Report):
    """The order or its floor, and then the ranked instance types and the warnings."""

    order: Order

    @cached_property
    def _named(self) -> Order:
        return wording.with_machine_names(self.order)

    def blocks(self) -> list[Block]:
        return [Paragraph(_answer(self._named), "answer"), *_details(self._named)]

    def next_step(self) -> list[Block]:
        order = self._named
        if not order.options:
            remedies = dict.fromkeys(unranked.remedy for unranked in order.unranked)
            return [Paragraph(f"Next, {'; or '.join(filter(None, remedies))}.")]
        best = order.options[0]
        if best.is_floor:
            return _to_order(best, "Next, to")
        if best.basis == "predicted" and best.command_to_prove:
            lead = f"Next, to prove that rate before you order, run on {best.instance_type}:"
            return [Paragraph(lead), Log(best.command_to_prove)]
        if not order.demand.targets:
            limits = "--ttft TIME --tpot TIME" if order.generates else "--p99 TIME"
            how = f"give {limits} to `percore load`, and then to `plan`"
            return [Paragraph(f"Next, before you order this many, add a latency target: {how}.")]
        if best.command_to_prove and (saving := _to_prove(order, best, "You can order that now. ")):
            return saving
        if best.server == "url":
            return [Paragraph("Next, place the order, and run that server on each instance.")]
        if best.server == "command":
            purpose = "to write the files that start those copies, and measure them as deployed"
            out = new_folder()
            flags = ["--case", best.case_id, "--out", out, "--verify", "--save", f"{out}.json"]
            return step(purpose, "deploy", as_argument(best.file or ""), *flags)
        folder = best.folder or "that `deploy` wrote"
        line = f"Next, place the order, and start the folder {folder} on each instance."
        return [Paragraph(line)]

    def headline(self) -> Chart | None:
        return next(iter(with_data(charts.of(self._named))), None)

    def page(self) -> Page:
        order = self._named
        body = [*with_data(charts.of(order)), *_details(order), *_audit(order)]
        return Page("Capacity plan", [("", _answer(order))], [*body])

    def data_files(self, path: str, ending: str) -> dict[str, bytes]:
        if ending == ".csv":
            return {path: spreadsheets.csv_file(export.options(self.order))}
        return super().data_files(path, ending)


def _details(order: Order) -> list[Block]:
    """Return the tables, warnings and notes that support the answer."""
    floors, blocks = order.at_floors(), list[Block]()
    if order.options:
        blocks += [_costs_table(floors), *as_details([_setups_table(floors)])]
    blocks.append(Paragraph(f"The model is {order.model}.", "aside"))
    if order.demand.traffic:
        blocks.append(Paragraph(order.demand.traffic.reading, "aside"))
    blocks += _separately(order)
    warnings = [(option.instance_type, list(option.warnings)) for option in order.options]
    if warnings and wording.NOT_PROVEN in warnings[0][1]:  # Of the best, the answer says so.
        warnings[0][1].remove(wording.NOT_PROVEN)
    if len(order.options) + len(order.unranked) > 1:
        blocks += grouped_remarks(warnings)
    else:  # A type's name serves only to tell it from others.
        lines = (line for _, lines in warnings for line in lines)
        blocks += [note(line) for line in lines if "--instance-type when" not in line]
    for option in order.options:
        blocks += as_details([*_to_prove(order, option), *_to_order(option, "To")])
    for unranked in order.unranked:
        line = f"{unranked.instance_type} is not ranked: {unranked.reason}."
        if command := unranked.command:
            blocks += [Paragraph(f"{line} On such an instance, run:", "warning"), Log(command)]
        else:
            blocks.append(Paragraph(line, "warning"))
    blocks += [note(line, "aside") for line in order.notes]
    return blocks + how_to_run(floors, floors.options[0]) if order.options else blocks


def _answer(order: Order) -> str:
    if not order.options:
        return "No instance type can be ranked."
    floors = order.at_floors()
    return _verdict(floors) + _against_separate(floors)


def _audit(order: Order) -> list[Block]:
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


def _costs_table(order: Order) -> Table:
    currency, varies = order.currency or "cost", bool(order.demand.traffic)
    columns: dict[str, Callable[[InstanceOption], str]] = {
        "instance type": lambda option: option.instance_type,
        "instances": lambda option: as_floor(option, count(option)),
        f"{order.unit} each": lambda option: text.number(option.operating_rate, 3),
        "limit": _limit,
    }
    if varies:
        columns[f"{currency}/day"] = lambda option: money(option.cost_per_day)
    else:
        columns[f"{currency}/hour"] = lambda option: money(option.cost_per_hour)
    columns[f"{currency}/month"] = lambda option: money(option.cost_per_month)
    columns[f"{currency}/million {order.unit[:-2]}"] = lambda option: money(option.cost_per_million)
    if kind := order.options[0].priced_tokens:
        per_token = f"{currency}/million {kind} tokens"
        columns[per_token] = lambda option: money(option.cost_per_million_tokens)
    rows = [[cell(option) for cell in columns.values()] for option in order.options]
    meanings = {
        f"{order.unit} each": "the most that an instance is sent, which leaves the headroom",
        "limit": "the most that it can serve, with its 95% range",
    }
    return Table(list(columns), rows, 1, "Each instance type", meanings).without_empty_columns()


def how_to_run(order: Order, best: InstanceOption) -> list[Block]:
    """Say how the best option is paid for, and what its autoscaler should aim at."""
    lines = []
    if order.demand.traffic and best.fixed_cost_per_day:
        hours = text.amount(best.instance_hours_per_day or 0, 4)
        lines.append(
            f"The fleet runs for {hours} instance-hours a day. A fixed fleet of "
            f"{best.instances:,} would cost {with_currency(order, best.fixed_cost_per_day)} "
            f"a day{', at its own cheapest mix' if len(best.prices) > 1 else ''}."
        )
    if len(best.prices) > 1:
        ways = [f"{best.reserved_instances:,} reserved"] if RESERVED in best.prices else []
        if SPOT in best.prices:
            ways.append(f"{text.amount(best.spot_hours_per_day, 4)} instance-hours a day as spot")
        lines.append(f"The cheapest mix has {text.listed([*ways, 'the rest on demand'])}.")
    if order.demand.traffic and best.autoscaler_target and not best.is_floor:
        start = f"The plan allows {text.duration(best.start_s or 0)} for an instance to start"
        if not order.demand.start_time_s:
            unseen = "Give the time that an instance and its server take to start"
            start = f"{start}; add the machine's boot time" if best.start_s else unseen
            start += " with --start-time"
        busy = f"; its workers are then busy {best.busy_share or 0:.0%} of the time"
        lines.append(
            f"Have the autoscaler hold each instance at {text.number(best.autoscaler_target, 3)} "
            f"requests/s{'' if order.generates else busy}. {start}."
        )
    return [Paragraph(line) for line in lines]


def _setups_table(order: Order) -> Table:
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


def _to_prove(order: Order, option: InstanceOption, lead: str = "") -> list[Block]:
    """Say what the predicted rate would save, and give the command that should prove it."""
    name, fewer = option.instance_type, option.predicted_instances or option.instances
    if option.basis == "predicted" and option.command_to_prove:
        return [Paragraph(f"To prove the rate of {name}, run on it:"), Log(option.command_to_prove)]
    if fewer >= option.instances:
        return []
    predicted = text.number(option.predicted_rate, 3)
    line = f"{lead}With its limit at about {predicted}/s, {fewer:,} x {name} would do"
    if option.is_floor:
        proven = f"{text.number(option.rate.mean, 3)}/s, which takes {option.instances:,}"
        line = f"Real load proved {proven} x {name}. Its predicted {predicted}/s takes {fewer:,}"
    if order.demand.traffic:
        line += " at the peak"
    if option.cost_per_month and option.predicted_cost_per_month:
        saving = option.cost_per_month - option.predicted_cost_per_month
        amount = f"{with_currency(order, saving)} a month"
        line += f", or {amount} less" if option.is_floor else f", and save {amount}"
    if not option.command_to_prove:
        return [Paragraph(f"{line}. No load can prove a rate that near the limit.")]
    return [Paragraph(f"{line}. To prove that, run:"), Log(option.command_to_prove)]


def _separately(order: Order) -> list[Block]:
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


def _against_separate(order: Order) -> str:
    """Compare the best option with separate instances for each model, if all were ranked."""
    bests = [alone.options[0] for alone in order.separate if alone.options]
    if not bests or len(bests) < len(order.separate):
        return ""
    if len(floors := {option.is_floor for option in (order.options[0], *bests)}) > 1:
        return "\nTo compare this with separate instances, measure them all through a server."
    total = f"{'a floor of ' if True in floors else ''}{sum(best.instances for best in bests):,}"
    line = f"\nSeparate instances for each model would take {total}"
    costs, shared = [best.cost_per_hour or 0 for best in bests], order.options[0].cost_per_hour
    if not shared or not all(costs):
        return f"{line}."
    saving = shared - sum(costs)
    outcome = f"{order.currency}{money(abs(saving))} an hour {'less' if saving > 0 else 'more'}"
    return f"{line}, and cost {outcome if abs(saving) > 1e-9 else 'the same'}."


def _limit(option: InstanceOption) -> str:
    """Return the most that one instance serves, with its interval."""
    limit = option.limit or option.rate
    low, mean, high = (text.number(rate, 3) for rate in (limit.low, limit.mean, limit.high))
    return f"{mean} ({low} to {high})" if limit.low and limit.high else mean


def _how_to_price(order: Order, option: InstanceOption) -> str:
    if option.instance_type not in order.machine_names.values():
        price = shlex.quote(f"{option.instance_type}=USD")
        return f"It has no price; for costs, give --price {price} or --prices FILE."
    if len(order.sources) == 1:
        return "For the cost, give its hourly --price."
    return "For costs, measure with --instance-type NAME, and give --price NAME=USD."


def _verdict(order: Order) -> str:
    """Say what to order, at what cost, and which other types could be cheaper."""
    best, *others = order.options
    lead = "You need at least" if best.is_floor else "Order"
    varies = "" if best.min_instances in (None, best.instances) else " as the traffic varies"
    fleet = f"{lead} {count(best)} x {best.instance_type}{varies}."
    basis = f"; {wording.basis(best)}"
    if best.basis == "predicted" and best.command_to_prove and not best.is_floor:
        basis = ""
        fleet = f"You may need {count(best)} x {best.instance_type}{varies}, but no rate is proven."
    terms = f"That is for {wording.purpose(order)}{basis}.\nEach runs {wording.setup(best)}."
    if best.is_floor:
        terms += f"\n{wording.NOT_AN_ORDER}"
    if best.cost_per_hour is None:
        fewest = "No other type takes fewer. " if others else ""
        return f"{fleet}\n{terms}\n{fewest}{_how_to_price(order, best)}"
    period = f"{with_currency(order, best.cost_per_hour)} an hour"
    if order.demand.traffic:
        period = f"{with_currency(order, best.cost_per_day)} a day"
    costs = "It is the cheapest type, at" if others else "That costs"
    lines = [fleet, f"{costs} {period}, or {wording.monthly(order, best)}.", terms]
    lines += filter(None, [wording.token_cost(order, best)])
    left_out = [other.instance_type for other in others if other.cost_per_hour is None]
    left_out += [unranked.instance_type for unranked in order.unranked]
    most = cost_of(best, best.instances_high) or math.inf
    rivals = [
        other.instance_type
        for other in others
        if best.instances_low and (cost_of(other, other.instances_low) or math.inf) < most
    ]
    if rivals and not best.is_floor:  # A floor has no range.
        lines.append(
            f"The rates are too close to be sure, so {text.listed(rivals)} could be cheaper."
        )
    if left_out:
        lines.append(f"That leaves out {text.listed(left_out)}.")
    return "\n".join(lines)
