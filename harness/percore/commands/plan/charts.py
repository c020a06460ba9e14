"""The charts of a plan. Each says what the plan is for, since it may be sent on alone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from percore import text
from percore.commands.plan import wording
from percore.commands.plan.order import HOURS_A_MONTH, Order
from percore.commands.plan.wording import as_floor, cost_of, count, money
from percore.reports.charts.shapes import Axis, Bar, Bars, Chart, Plot, Series


def of(order: Order) -> list[Chart]:
    """Return a plan's charts, with the headline first."""
    if not order.options:
        return []
    order = order.at_floors()
    if not order.options[0].timeline:
        return [_costs(order)]
    return [_over_time(order), _costs(order)] if order.options[1:] else [_over_time(order)]


def _title(order: Order) -> str:
    best = order.options[0]
    cost = f": {wording.monthly(order, best)}" if best.cost_per_month else ""
    bound = "A floor of " if best.is_floor else "At most " if wording.why_at_most(best) else ""
    model = text.model_title(order.model)
    return f"{bound}{count(best)} x {best.instance_type} for {model}{cost}"


def _note(order: Order) -> str:
    best = order.options[0]
    created = {source.file: source.created for source in order.sources}.get(best.file or "")
    shapes = text.listed(list(dict.fromkeys(map(text.shape, best.shapes.values()))))
    inputs = f", on inputs of {shapes}" if shapes else ""
    date = f", as measured on {created[:10]}" if created else ""
    rate = text.rounded_down(best.operating_rate or best.rate.mean)
    each = f"{'is sent up to' if best.operating_rate else 'serves'} {rate} {order.unit}"
    note = (
        f"For {wording.purpose(order)}; {wording.basis(best)}. "
        f"Each {best.instance_type} {each} with {wording.setup(best)}{inputs}{date}."
    )
    return f"{wording.NOT_AN_ORDER} {note}" if best.is_floor else note


def _costs(order: Order) -> Bars:
    """Chart each option's cost a month, or its number of instances if no option has a price."""
    priced, bars = [option for option in order.options if option.cost_per_month], []
    for index, option in enumerate(priced or order.options):
        sizes = option.instances, option.instances_low, option.instances_high
        if option.is_floor:  # Its range would suggest an upper end.
            sizes = option.instances, None, None
        total, low, high = (
            (cost_of(option, size) or 0) * HOURS_A_MONTH if priced and size else size
            for size in sizes
        )
        shown = f"{order.currency}{money(total)}" if priced else f"{option.instances:,}"
        label = as_floor(option, f"{count(option)} x {option.instance_type}")
        bars.append(Bar(label, [total or 0], shown, low, high, muted=index > 0))
    unit = f"{order.currency or 'cost'} a month" if priced else "instances"
    whiskers = " Whiskers are the 95% ranges." if any(bar.low for bar in bars) else ""
    return Bars(_title(order), unit, bars, _note(order) + whiskers)


def _over_time(order: Order) -> Plot:
    best = order.options[0]
    _, demands, capacities = zip(*best.timeline, strict=True)
    capacity = "what the fleet can serve" + (" without a server" if best.is_floor else "")
    demand = "demand in bursts" if wording.bursts(order) else "demand"
    levels = {demand: demands, capacity: capacities}
    return replace(over_time(order, _title(order), "requests/s", levels), note=_note(order))


def over_time(order: Order, title: str, unit: str, levels: Mapping[str, Sequence[float]]) -> Plot:
    """Plot some levels, by their names, at each step of the best option's timeline."""
    assert order.demand.traffic
    days = order.demand.traffic.span_s / 86_400
    name, hours, tick = ("hours", 1, 3 * math.ceil(days))
    if days > 3:
        name, hours, tick = ("days", 24, math.ceil(days / 10))
    edges = [start / hours for start, _, _ in order.options[0].timeline] + [24 * days / hours]
    series = []
    for index, (label, steps) in enumerate(levels.items()):
        corners = [(x, level) for n, level in enumerate(steps) for x in edges[n : n + 2]]
        series.append(Series(label, [corners], index, "dashed" if index else "line"))
    axis = Axis([tick * n for n in range(math.ceil(edges[-1] / tick) + 1)])
    return Plot(title, f"{name} from the start of the traffic", unit, series, x_axis=axis)
