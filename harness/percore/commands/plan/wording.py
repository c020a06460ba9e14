"""The phrases and figures that both a plan's text and its charts use."""

from __future__ import annotations

import math

from percore import text
from percore.commands.plan.order import HOURS_A_MONTH, SLOW_BOOT_S, InstanceOption, Order
from percore.reports.sections.setup import in_words

NOT_AN_ORDER = (
    "The count is only a floor, and not an order, as the rate was measured without a server. A "
    "server can need several times as many. `percore deploy --verify` measures the rate to order "
    "by."
)
NOT_PROVEN = "Its rate is predicted, not proven."
_BASES = {"confirmed": "proven by real load", "predicted": "predicted, not proven"}


def purpose(order: Order) -> str:
    """Return the demand, the latency target and the margins."""
    demand, unit = order.demand, order.unit
    phrases = [f"{text.amount(demand.items_per_s)} {unit}"]
    if demand.items_per_request != 1:
        phrases[0] += f" ({text.amount(demand.target)} requests of {demand.items_per_request:g})"
    if demand.traffic:
        phrases[0] = f"a peak of {phrases[0]}"
    limits = [f"p{percentile} within {ms:g} ms" for percentile, ms in demand.limits_ms.items()]
    limits += [str(demand.token_target)] if demand.token_target else []
    phrases += [*(limits or ["no latency target"]), f"{demand.headroom * 100:g}% headroom"]
    if demand.zones > 1:
        phrases.append(f"one of {demand.zones} zones lost")
    if demand.spares:
        phrases.append(text.counted(demand.spares, "spare"))
    return ", ".join(phrases)


def bursts(order: Order) -> str:
    """Say that the peak is a burst's, if it is."""
    traffic = order.demand.traffic
    if not (traffic and traffic.highest_mean):
        return ""
    return (
        "That peak serves even the log's worst burst in time. The highest average over "
        f"{text.duration(traffic.step_s)} is {text.number(traffic.highest_mean, 3)}/s; if "
        "bursts may be late, add --traffic-bursts average."
    )


def lead(option: InstanceOption) -> str:
    """Return the words before an option's count, which say whether that is only a bound."""
    if option.is_floor:
        return "You need at least"
    return "Order at most" if why_at_most(option) else "Order"


def why_at_most(option: InstanceOption) -> str:
    """Say how many instances might do, if the way of measuring raised the count."""
    if option.is_floor or not option.instances_without_client:
        return disturbance(option)
    return (
        "percore's client shared the server's CPUs, so as few as "
        f"{text.counted(option.instances_without_client, 'instance')} may do. To find out, start "
        "the server, and run `percore load` on its URL from another machine."
    )


def disturbance(option: InstanceOption) -> str:
    """Say how many instances might do, if other processes raised the count."""
    if not option.instances_if_idle or option.instances_if_idle >= option.instances:
        return ""
    return (
        f"Other processes slowed the measurement, so as few as "
        f"{text.counted(option.instances_if_idle, 'instance')} may do. Measure again on an idle "
        "machine."
    )


def basis(option: InstanceOption) -> str:
    """Say how well an option's rate is known."""
    if option.is_floor and option.basis == "predicted":
        return "the rate is its predicted limit"
    return f"the rate is {_BASES.get(option.basis, 'a measured peak')}"


def setup(option: InstanceOption) -> str:
    """Describe an option's set-up. A callable's 2x2 stays, as it may be of threads or devices."""
    return option.setup if "call, " in option.setup else in_words(option.setup, on_devices=False)


def with_machine_names(order: Order) -> Order:
    """Return a copy to show, in which no machine is called unlabelled."""
    order = order.model_copy(deep=True)
    for part in (order, *order.separate):
        floors = filter(None, (option.floor for option in part.options))
        for entry in (*part.options, *floors):
            entry.instance_type = order.machine_names.get(entry.instance_type, entry.instance_type)
        for unranked in part.unranked:
            if name := order.machine_names.get(label := unranked.instance_type):
                unranked.instance_type = name
                unranked.remedy = unranked.remedy and unranked.remedy.replace(label, name)
    return order


def as_floor(option: InstanceOption, figure: str) -> str:
    """Return an option's count, or a label that holds it, marked if it is only a floor."""
    return f"{figure} (floor)" if option.is_floor else figure


def count(option: InstanceOption) -> str:
    """Return an option's number of instances, or the fewest and the most."""
    if option.min_instances in (None, option.instances):
        return f"{option.instances:,}"
    return f"{option.min_instances:,} to {option.instances:,}"


def cost_of(option: InstanceOption, peak: int | None) -> float | None:
    """Return an option's cost an hour, scaled to another number of instances at the peak."""
    if option.cost_per_hour is None or peak is None:
        return None
    return option.cost_per_hour * peak / option.instances


def daily(order: Order, option: InstanceOption) -> str:
    """Return an option's cost a day, with its currency."""
    return f"{price(order, option, option.cost_per_day)} a day"


def price(order: Order, option: InstanceOption, amount: float | None) -> str:
    """Format one of an option's costs for a sentence. A floor's cost is only a bound."""
    return f"{'at least ' if option.is_floor else ''}{with_currency(order, amount)}"


def boot_cost(order: Order, option: InstanceOption) -> str:
    """Say what a slow boot would cost, and which type would win, if an unknown boot matters."""
    if not (cost := option.cost_per_day_with_boot):
        return ""
    line = (
        f"If a machine takes {text.duration(SLOW_BOOT_S)} to boot, it costs "
        f"{price(order, option, cost)} a day, or "
        f"{price(order, option, cost / 24 * HOURS_A_MONTH)} a month"
    )
    costs = [each.cost_per_day_with_boot or each.cost_per_day or math.inf for each in order.options]
    if (cheapest := order.options[costs.index(min(costs))]).instance_type != option.instance_type:
        verb = "may be" if option.is_floor or cheapest.is_floor else "is"
        line += f", and {cheapest.instance_type} {verb} cheaper"
    return f"{line}. Give the real time as --start-time."


def needs_schedule(order: Order, option: InstanceOption) -> bool:
    """Return whether an autoscaler alone would need a larger fleet than the one that is priced.

    With no start time, the price is for machines that boot at once, which only a burst outruns.
    """
    is_larger = (option.min_without_schedule or 0) > (option.min_instances or 0)
    return is_larger and bool(order.demand.knows_start_time or bursts(order))


def monthly(order: Order, option: InstanceOption) -> str:
    """Return an option's cost a month, with its currency and the terms that it rests on."""
    cost = f"{price(order, option, option.cost_per_month)} a month"
    if not order.currency:
        cost += " in the price file's currency"
    terms = []
    if option.reserved_instances:
        terms.append(f"{option.reserved_instances:,} reserved")
    if option.spot_hours_per_day:
        terms.append(f"up to {order.demand.spot_share * 100:g}% spot")
    if needs_schedule(order, option):
        terms.append("scaling by a schedule")
    if terms:
        cost += f", with {text.listed(terms)}"
    return f"{cost}, if machines boot at once" if option.cost_per_day_with_boot else cost


def token_cost(order: Order, option: InstanceOption) -> str:
    """Return a sentence with the cost of a million tokens, or nothing if that is not known."""
    if option.cost_per_million_tokens is None:
        return ""
    return (
        f"A million {option.priced_tokens} tokens cost "
        f"{price(order, option, option.cost_per_million_tokens)}, at a mean of "
        f"{text.amount(option.tokens_per_request or 0, 4)} for each request."
    )


def with_currency(order: Order, amount: float | None) -> str:
    """Format an amount after the plan's currency."""
    return f"{order.currency}{' ' if order.currency[-1:].isalpha() else ''}{money(amount)}"


def money(amount: float | None) -> str:
    """Format an amount without its currency, with fewer decimals the larger it is."""
    if amount is None:
        return "-"
    if amount >= 1000:
        return f"{amount:,.0f}"
    return f"{amount:,.2f}" if amount >= 1 else text.number(amount, 3)
