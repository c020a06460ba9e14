"""Builds one instance type's option from its rate: its fleet, costs, floor and warnings."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from percore import text
from percore.analysis import parts
from percore.capacity import sentences
from percore.commands.plan import fleets, predictions, remedies
from percore.commands.plan.fleets import Fleet
from percore.commands.plan.order import (
    HOURS_A_MONTH,
    ON_DEMAND,
    SLOW_BOOT_S,
    Demand,
    InstanceOption,
)
from percore.commands.plan.readers.traffic import Traffic
from percore.commands.plan.wording import NOT_PROVEN
from percore.instance_types import best_case, pooling
from percore.instance_types.pooling import PooledRate
from percore.instance_types.reruns import load_at
from percore.instance_types.served import generates, tokens_per_request
from percore.reports.sections.setup import setup_of
from percore.results.figures import Estimate
from percore.results.models import Case, Point

_NEAR = 1.1  # Load at up to this many times a rate stands for it, and errs on the slow side.
_SAME_COST = 1.01
_WORTH_SAVING = 0.1  # A smaller share of the instances is not worth another measurement.


def build(
    name: str, pooled: PooledRate, demand: Demand, load: Traffic, prices: dict[str, float]
) -> InstanceOption:
    """Return an instance type's option, with its set-up, its fleet and its costs."""
    case, result = pooled.case, pooled.first.result
    option = InstanceOption(
        instance_type=name,
        **_peak_figures(pooled, demand),
        prices=prices if ON_DEMAND in prices else {},
        machines=len({measured.machine for measured in pooled.considered} - {None}) or 1,
        files=len(pooled.considered),
        case_id=case.id,
        backend=case.backend,
        layout=case.layout,
        batch=case.batch,
        dtype=case.dtype,
        lnc=case.lnc,
        setup=setup_of(case, result),
        file=pooled.first.file,
        shapes={} if case.sizes else case.shapes,
        server=case.server,
        folder=result.deployed.folder if result.deployed else None,
        warnings=list(dict.fromkeys(pooled.warnings + _warnings(name, pooled))),
    )
    if case.tokens:
        option.priced_tokens, option.tokens_per_request = tokens_per_request(case)
    _add_fleet(option, pooled, demand, load)
    unshared = pooled.operating_rate(demand.headroom) * pooled.gain_without_client
    if pooled.peak_if_idle and not pooled.unserved:
        option.instances_if_idle = _instances(demand, (1 - demand.headroom) * pooled.peak_if_idle)
    elif (fewer := _instances(demand, unshared)) <= (1 - _WORTH_SAVING) * option.instances:
        option.instances_without_client = fewer
    if not pooled.unserved and pooled.basis != "predicted":
        option.operating_rate = pooled.operating_rate(demand.headroom)
        option.operating_point = _operating_point(pooled, option.operating_rate)
    return option


def _operating_point(pooled: PooledRate, rate: float) -> Point | None:
    """Return the longest real load at a rate or just above, as a brief one's tail may be lucky."""
    curves = (measured.case.curve for measured in pooled.averaged)
    points = [point for curve in curves for point in curve if point.measured and point.latency_ms]
    # A file from an earlier release holds the latency of load that was too brief to give one.
    points = [point for point in points if not point.settle_s]
    passed = [point for point in points if "passed" in point.outcomes.values()]
    if not (nearest := load_at(passed, rate) or load_at(points, rate)):
        return None
    near = (point for point in passed if rate <= point.rate <= _NEAR * nearest.rate)
    return max(near, key=lambda point: point.requests or 0, default=nearest)


def _peak_figures(pooled: PooledRate, demand: Demand) -> dict[str, Any]:
    """Return the fields of an option that give its rate, and the instances for the peak."""
    rate, limit, kept = pooled.rate, pooled.limit, 1 - demand.headroom
    if limit.high:  # In production a server has its CPUs to itself, so the range must hold that.
        high = max(limit.high, pooled.peak_if_idle or 0) * pooled.gain_without_client
        limit = limit.model_copy(update={"high": high})
    operating = pooled.operating_rate(demand.headroom)
    count = _instances(demand, operating)
    least = min(operating, kept * limit.low) if limit.low else None
    return {
        "instances": count,
        "instances_low": _instances(demand, kept * limit.high) if limit.high else None,
        "instances_high": _instances(demand, least) if least else None,
        "utilisation": demand.items_per_s / (count * limit.mean),
        "rate": rate,
        "limit": limit,
        "basis": pooled.basis,
    }


def add_prediction(
    option: InstanceOption, pooled: PooledRate, demand: Demand, load: Traffic
) -> None:
    """Add what a proof of the limit less the headroom would save, and the command for that."""
    targets, result = demand.targets, pooled.first.result
    hoped = best_case.capacity_under(pooled.case, targets, prefer_proven=False)
    if hoped and hoped.predicted and pooled.basis == "confirmed":
        hoped_for = _at_its_limit(option, pooled, demand, load)
        option.predicted_rate, option.predicted_instances = pooled.limit.mean, hoped_for.instances
        option.predicted_cost_per_month = hoped_for.cost_per_month
    if hoped and hoped.predicted and pooled.basis == "predicted" and generates(pooled.case):
        rate = text.rounded_down(pooled.operating_rate(demand.headroom))
        if (fewer := _at_its_limit(option, pooled, demand, load).instances) < option.instances:
            option.warnings.append(
                f"The count is for {rate}/s each: the low end of the limit, less the headroom. "
                f"A longer load may show that {text.counted(fewer, 'instance')} will do."
            )
    if not hoped or demand.is_grouped:  # No command sends requests of several items.
        return
    proven = pooled.rate.mean if pooled.basis == "confirmed" else 0
    if sentences.falls_short(proven, pooled.limit.mean, demand.headroom):
        budget_s = sentences.budget_to_prove_s(hoped, sentences.races(result) * len(targets))
        option.command_to_prove = remedies.load_command(result, targets, budget_s)


def add_floor(option: InstanceOption, pooled: PooledRate, demand: Demand, load: Traffic) -> None:
    """Mark an option that was measured without a server, and add its floor and its next step."""
    targets = demand.targets
    hardware, unserved = next(iter(pooling.by_hardware(pooled.unserved).items()))
    to_deploy = max(unserved, key=lambda measured: remedies.can_verify(measured.result, targets))
    option.is_floor = True
    option.command_to_order = remedies.command_to_order(to_deploy, targets)
    if len(pooling.by_hardware(pooled.considered)) > 1:
        option.order_on = hardware
    if pooled.peak_if_idle:  # A floor must hold for an idle machine too.
        pooled = replace(pooled, limit=Estimate(mean=pooled.peak_if_idle))
    # A proven rate can be far below the limit, if the load was brief.
    is_below = pooled.limit.mean > pooled.rate.mean
    option.floor = _at_its_limit(option, pooled, demand, load) if is_below else option.model_copy()


def _at_its_limit(
    option: InstanceOption, pooled: PooledRate, demand: Demand, load: Traffic
) -> InstanceOption:
    """Return a copy of an option, with the counts and costs for its limit less the headroom."""
    faster = replace(pooled, rate=pooled.limit, basis="predicted")
    changed = option.model_copy(update=_peak_figures(faster, demand))
    changed.warnings = []
    _add_fleet(changed, faster, demand, load)
    return changed


def _instances(demand: Demand, rate: float) -> int:
    """Return how many instances meet the peak if each is sent this rate, with zones and spares."""
    return int(fleets.needed(demand, np.array([demand.target]), rate)[0])


def _add_fleet(option: InstanceOption, pooled: PooledRate, demand: Demand, load: Traffic) -> None:
    """Fill in an option's fleet and its costs, and the autoscaler's target."""
    case, rate = pooled.case, pooled.operating_rate(demand.headroom)
    sizes, burst_factor = fleets.autoscaled(demand, load, rate)
    option.start_s = demand.start_time_s + fmean(_start_s(run.case) for run in pooled.averaged)
    fleet = fleets.fleet(sizes, load.step_s, option.start_s)
    option.min_instances, option.min_without_schedule = int(fleet.sizes.min()), None
    option.instance_hours_per_day = fleet.hours_per_day
    usable = ((demand.zones - 1) / demand.zones or 1) / burst_factor
    option.autoscaler_target = usable * rate / demand.items_per_request
    # A flat fleet has no autoscaler, and runs at whatever its rounding leaves.
    usual_rate = usable * rate if demand.traffic else demand.items_per_s / option.instances
    per_request = int(demand.items_per_request) if demand.is_grouped else 1
    option.busy_share = predictions.busy_share(case, pooled.first.result, usual_rate, per_request)
    peaks = [use.peak for phase, use in case.memory.get("host", {}).items() if phase != "compile"]
    option.memory_bytes = max(peaks, default=None)
    longest_start_s = option.start_s + (0 if demand.knows_start_time else SLOW_BOOT_S)
    if demand.traffic:
        capacity = sizes * rate / (1 - demand.headroom) / demand.items_per_request
        option.timeline = fleets.timeline(load, capacity)
        # Only samples that are closer than a boot can show that the traffic outruns one.
        start_s = longest_start_s if load.step_s <= SLOW_BOOT_S else option.start_s
        if rise := fleets.steepest_rise(load, capacity, start_s):
            option.min_without_schedule = int(fleets.needed(demand, np.array(rise), rate).max())
            ready = "is ready, in" if start_s == option.start_s else "is ready, if that takes"
            option.warnings.append(
                f"Traffic rises from {text.number(rise[0], 3)} to {text.number(rise[1], 3)}/s "
                f"sooner than a new instance {ready} {text.duration(start_s)}. "
                "The plan starts them beforehand, by a schedule. Without one, always keep "
                f"{option.min_without_schedule:,} running."
            )
    if option.prices:
        _add_costs(option, demand, fleet, float(load.rates.mean()))
        earlier = fleets.fleet(sizes, load.step_s, longest_start_s)
        cost = fleets.cheapest(earlier, option.prices, demand.spot_share).cost
        is_more = cost > _SAME_COST * (option.cost_per_day or 0)
        option.cost_per_day_with_boot = round(cost, 9) if is_more else None


def _add_costs(option: InstanceOption, demand: Demand, fleet: Fleet, mean_rate: float) -> None:
    bill = fleets.cheapest(fleet, option.prices, demand.spot_share)
    option.price_per_hour = option.prices[ON_DEMAND]
    option.reserved_instances, option.spot_hours_per_day = bill.reserved, bill.spot_hours
    per_hour = bill.cost / 24
    if len(option.prices) == len(fleet.sizes) == 1:  # This avoids rounding in the last digit.
        per_hour = option.instances * option.price_per_hour
    option.cost_per_hour, option.cost_per_day = per_hour, round(bill.cost, 9)
    option.cost_per_month = per_hour * HOURS_A_MONTH
    option.cost_per_million = per_hour / (mean_rate * demand.items_per_request * 3600) * 1e6
    if option.tokens_per_request:
        option.cost_per_million_tokens = option.cost_per_million / option.tokens_per_request
    all_day = Fleet(np.array([float(option.instances)]), np.array([24.0]))
    option.fixed_cost_per_day = fleets.cheapest(all_day, option.prices, demand.spot_share).cost


def _start_s(case: Case) -> float:
    """Return how long a case's workers took to load and warm up, or its server to start."""
    if case.server == "url":  # It was running already, so only --start-time can say.
        return 0.0
    ready = [t.ready_s for t in case.trials if t.workers and t.started_at is not None]
    return max(0.0, fmean(ready)) if ready else sum(case.start_s.values())


def _warnings(name: str, pooled: PooledRate) -> list[str]:
    """Return the caveats on a type's rate, and the warnings of the cases that it comes from."""
    warnings = []
    if name.startswith(best_case.UNLABELLED):
        warnings.append("It has no instance type; name it with --instance-type when you measure.")
    if pooled.basis == "predicted":
        warnings.append(NOT_PROVEN)
    warnings += parts.remarks(pooled.case, _one_length)
    if pooled.limit.high is None and not pooled.is_under_a_target:
        warnings.append("One trial gives no range; run with --trials 3 or more.")
    for measured in pooled.averaged:
        case, arrivals = measured.case, measured.result.settings.get("arrivals", "poisson")
        if pooled.is_under_a_target and arrivals != "poisson":
            warnings.append(f"Its rate holds for --arrivals {arrivals}.")
        if measured.result.status != "complete":
            warnings.append(f"{measured.file} is from an unfinished run.")
        if not case.whole_instance:
            warnings.append("Only part of the instance was measured, and it is priced as a whole.")
        warnings += case.caveats + case.warnings + sentences.host_change(case)
        # The case's own warning says what the client took.
        findings = (finding for finding in case.findings if finding.code != "client_load")
        warnings += [f"[{finding.code}] {finding.message}" for finding in findings]
    return warnings


def _one_length(case: Case) -> list[str]:
    """Warn if a model whose length is dynamic was measured at only one."""
    if case.sizes or not (lengths := case.fixed_lengths):
        return []
    name, size = next(iter(lengths.items()))
    return [
        f"It was measured only at {name}={size}, and the model's length is dynamic. Other lengths "
        f"can change the rate several times over; measure yours with --sizes {name}=FILE."
    ]
