"""A plan as a table, for a spreadsheet."""

from __future__ import annotations

from percore.commands.plan.order import TERMS, Order
from percore.reports.sections.export_tables import Row


def options(order: Order) -> list[Row]:
    """Return a row for each instance type of a plan, which also says what the plan is for."""
    demand = order.demand
    plain = (
        "instance_type setup instances min_instances instance_hours_per_day reserved_instances "
        "spot_hours_per_day cost_per_day cost_per_month fixed_cost_per_day basis autoscaler_target "
        "busy_share start_s memory_bytes predicted_instances"
    )
    of_tokens = ("priced_tokens", "tokens_per_request", "cost_per_million_tokens")
    has_tokens = any(option.priced_tokens for option in order.options)
    shared: Row = {
        "currency": order.currency,
        "model": order.model,
        "peak_requests_per_s": demand.target,
        "latency_target": " ".join(map(str, demand.targets)),
        "headroom_percent": 100 * demand.headroom,
        "items_per_request": demand.items_per_request,
        "spares": demand.spares,
        "zones": demand.zones,
        "spot_share_percent": 100 * demand.spot_share,
        "planned": order.created,
        "command": order.command,
    }
    return [
        {
            **{name: getattr(option, name) for name in plain.split()},
            "rate_items_per_s": option.rate.mean,
            **{f"{term}_price_per_hour": option.prices.get(term) for term in TERMS},
            **shared,
            "warnings": " ".join(option.warnings),
            "is_floor": option.is_floor,
            "command_to_order": option.command_to_order,
            "floor_instances": option.floor.instances if option.floor else None,
            "floor_cost_per_month": option.floor.cost_per_month if option.floor else None,
            "operating_items_per_s": option.operating_rate,
            "limit_items_per_s": option.limit.mean if option.limit else None,
            "limit_low_items_per_s": option.limit.low if option.limit else None,
            "limit_high_items_per_s": option.limit.high if option.limit else None,
            **{name: getattr(option, name) for name in of_tokens if has_tokens},
            "cost_per_day_with_boot": option.cost_per_day_with_boot,
        }
        for option in order.options
    ]
