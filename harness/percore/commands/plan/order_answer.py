"""The sentences that say what to order."""

from __future__ import annotations

import math
import shlex

from percore import text
from percore.commands.plan import wording
from percore.commands.plan.order import InstanceOption, Order
from percore.commands.plan.wording import cost_of, count, money


def answer(order: Order) -> str:
    """Return the order or its floor, with its cost and its terms."""
    if not order.options:
        return "No instance type can be ranked."
    floors = order.at_floors()
    return _verdict(floors) + _against_separate(floors)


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
    varies = "" if best.min_instances in (None, best.instances) else " as the traffic varies"
    fleet = f"{wording.lead(best)} {count(best)} x {best.instance_type}{varies}."
    if varies and best.is_floor:
        fleet = (
            f"{wording.lead(best)} {best.instances:,} x {best.instance_type} for the peak, and at "
            f"least {best.min_instances:,} at the quietest time."
        )
    elif varies and wording.why_at_most(best):
        fleet = (
            f"{wording.lead(best)} {best.instances:,} x {best.instance_type} for the peak, scaling "
            f"down to {best.min_instances:,}."
        )
    basis = f"; {wording.basis(best)}"
    if best.basis == "predicted" and best.command_to_prove and not best.is_floor:
        basis = ""
        fleet = f"You may need {count(best)} x {best.instance_type}{varies}, but no rate is proven."
    terms = f"That is for {wording.purpose(order)}{basis}. {wording.bursts(order)}".rstrip()
    terms += f"\nEach runs {wording.setup(best)}."
    if caveat := wording.NOT_AN_ORDER if best.is_floor else wording.why_at_most(best):
        terms += f"\n{caveat}"
    if best.cost_per_hour is None:
        fewest = "No other type takes fewer. " if others else ""
        return f"{fleet}\n{terms}\n{fewest}{_how_to_price(order, best)}"
    period = f"{wording.price(order, best, best.cost_per_hour)} an hour"
    if order.demand.traffic:
        period = wording.daily(order, best)
    # A floor is only a bound, so it cannot show which type is the cheapest.
    costs = "It is the cheapest type, at" if others and not best.is_floor else "That costs"
    lines = [fleet, f"{costs} {period}, or {wording.monthly(order, best)}."]
    lines += filter(None, [wording.boot_cost(order, best), terms, wording.token_cost(order, best)])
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
        lines.append(f"The comparison of costs leaves out {text.listed(left_out)}.")
    return "\n".join(lines)
