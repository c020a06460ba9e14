"""The report of `percore plan`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from percore import text
from percore.commands.plan import charts, export, order_tables, wording
from percore.commands.plan.order import RESERVED, SPOT, InstanceOption, Order
from percore.commands.plan.order_answer import answer
from percore.commands.plan.wording import with_currency
from percore.reports.charts.shapes import Chart
from percore.reports.document import (
    Block,
    Log,
    Page,
    Paragraph,
    Report,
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
    endings = (*Report.endings, ".csv")

    @cached_property
    def _named(self) -> Order:
        return wording.with_machine_names(self.order)

    def blocks(self) -> list[Block]:
        return [Paragraph(answer(self._named), "answer"), *_details(self._named)]

    def next_step(self) -> list[Block]:
        order = self._named
        if not order.options:
            remedies = dict.fromkeys(unranked.remedy for unranked in order.unranked)
            return [Paragraph(f"Next, {'; or '.join(filter(None, remedies))}.")]
        best = order.options[0]
        if best.is_floor:
            return _to_order(best, "Next, to")
        if wording.disturbance(best):
            return [Paragraph(f"Next, measure an idle {best.instance_type}, and add that result.")]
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
        body = [*with_data(charts.of(order)), *_details(order), *order_tables.audit(order)]
        return Page("Capacity plan", [("", answer(order))], [*body])

    def data_files(self, path: str, ending: str) -> dict[str, bytes]:
        return {path: spreadsheets.csv_file(export.options(self.order))}


def _details(order: Order) -> list[Block]:
    """Return the tables, warnings and notes that support the answer."""
    floors, blocks = order.at_floors(), list[Block]()
    if order.options:
        blocks += [order_tables.costs(floors), *as_details([order_tables.setups(floors)])]
    blocks.append(Paragraph(f"The model is {order.model}.", "aside"))
    if order.demand.traffic:
        blocks.append(Paragraph(order.demand.traffic.reading, "aside"))
    blocks += order_tables.separately(order)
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


def how_to_run(order: Order, best: InstanceOption) -> list[Block]:
    """Say how the best option is paid for, and what its autoscaler should aim at."""
    lines = []
    if order.demand.traffic and best.fixed_cost_per_day:
        hours = text.amount(best.instance_hours_per_day or 0, 4)
        lines.append(
            f"The fleet runs for {'at least ' if best.is_floor else ''}{hours} instance-hours a "
            f"day. A fixed fleet of {best.instances:,} would cost "
            f"{wording.price(order, best, best.fixed_cost_per_day)} "
            f"a day{', at its own cheapest mix' if len(best.prices) > 1 else ''}."
        )
    if len(best.prices) > 1:
        ways = [f"{best.reserved_instances:,} reserved"] if RESERVED in best.prices else []
        if SPOT in best.prices:
            ways.append(f"{text.amount(best.spot_hours_per_day, 4)} instance-hours a day as spot")
        lines.append(f"The cheapest mix has {text.listed([*ways, 'the rest on demand'])}.")
    if order.demand.traffic and best.autoscaler_target and not best.is_floor:
        start = f"The plan allows {text.duration(best.start_s or 0)} for an instance to start"
        if not order.demand.knows_start_time:
            unseen = "Give the time that an instance and its server take to start"
            start = f"{start}; add the machine's boot time" if best.start_s else unseen
            start += " with --start-time"
        busy = f"; its workers are then busy {best.busy_share or 0:.0%} of the time"
        rate = text.rounded_down(best.autoscaler_target)
        lines.append(
            f"Have the autoscaler hold each instance at {rate} "
            f"requests/s{'' if order.generates else busy}. {start}."
        )
        if (fewest := max(best.min_without_schedule or 0, best.min_instances or 0)) > 1:
            lines.append(f"Set its minimum to {text.counted(fewest, 'instance')}.")
    return [Paragraph(line) for line in lines]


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
