"""Builds one instance type's option from its rate: its counts, its floor and its warnings."""

from __future__ import annotations

from dataclasses import replace

from percore.analysis import parts
from percore.capacity import sentences
from percore.commands.plan import costs, remedies
from percore.commands.plan.costs import instances
from percore.commands.plan.fleets import LoadProfile
from percore.commands.plan.order import Demand, InstanceOption
from percore.instance_types import best_case, pooling
from percore.instance_types.pooling import PooledRate
from percore.reports.sections.setup import setup_of
from percore.results.figures import Estimate
from percore.results.models import Case


def without_costs(name: str, pooled: PooledRate, demand: Demand) -> InstanceOption:
    """Return an instance type's option, with its set-up and the instances for the peak."""
    case, result, rate = pooled.case, pooled.first.result, pooled.rate
    count = instances(demand, rate.mean)
    return InstanceOption(
        instance_type=name,
        instances=count,
        instances_low=instances(demand, rate.high) if rate.high else None,
        instances_high=instances(demand, rate.low) if rate.low else None,
        utilisation=demand.items_per_s / (count * rate.mean),
        rate=rate,
        basis=pooled.basis,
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


def add_prediction(
    option: InstanceOption, pooled: PooledRate, demand: Demand, load: LoadProfile
) -> None:
    """Add what the predicted rate would save, and the command that would prove it."""
    limits_ms, result = demand.limits_ms, pooled.first.result
    predicted = best_case.predicted_rate(pooled, limits_ms)
    if predicted and pooled.basis == "confirmed":
        hoped_for = _at_rate(option, pooled, predicted, demand, load)
        option.predicted_rate, option.predicted_instances = predicted, hoped_for.instances
        option.predicted_cost_per_month = hoped_for.cost_per_month
        if option.instances_low and hoped_for.instances_low:  # The limit may be above the proof.
            option.instances_low = min(option.instances_low, hoped_for.instances_low)
    if not limits_ms or demand.is_grouped:  # No command sends requests of several items.
        return
    proven = best_case.capacity_under(pooled.case, limits_ms)
    hoped = best_case.capacity_under(pooled.case, limits_ms, prefer_proven=False)
    if proven and hoped and sentences.is_loose(proven.model_copy(update={"predicted": predicted})):
        budget_s = sentences.budget_to_prove_s(hoped, sentences.races(result) * len(limits_ms))
        option.command_to_prove = remedies.load_command(result, limits_ms, budget_s)


def add_floor(
    option: InstanceOption, pooled: PooledRate, demand: Demand, load: LoadProfile
) -> None:
    """Mark an option that was measured without a server, and add its floor and its next step."""
    limits_ms = demand.limits_ms
    hardware, unserved = next(iter(pooling.by_hardware(pooled.unserved).items()))
    to_deploy = max(unserved, key=lambda measured: remedies.can_verify(measured.result, limits_ms))
    option.is_floor = True
    option.command_to_order = remedies.command_to_order(to_deploy, limits_ms)
    if len(pooling.by_hardware(pooled.considered)) > 1:
        option.order_on = hardware
    # A proven rate can be far below the predicted limit, if the load was brief. So the floor is
    # for the limit of the slowest machines, provided that all of them have one.
    groups = [pooled, *(replace(pooled, averaged=[measured]) for measured in pooled.faster)]
    limit = min(best_case.predicted_rate(group, limits_ms) or 0 for group in groups)
    if limit > pooled.rate.mean:
        option.floor = _at_rate(option, pooled, limit, demand, load)
    else:
        option.floor = option.model_copy()


def _at_rate(
    option: InstanceOption, pooled: PooledRate, rate: float, demand: Demand, load: LoadProfile
) -> InstanceOption:
    """Return a copy of an option, with the counts and costs for a predicted rate."""
    faster = replace(pooled, rate=Estimate(mean=rate), basis="predicted")
    figures = without_costs(option.instance_type, faster, demand)
    names = ("rate", "basis", "instances", "instances_high", "utilisation")
    changed = option.model_copy(update={name: getattr(figures, name) for name in names})
    changed.instances_low = instances(demand, (1 + best_case.PREDICTION_ERROR) * rate)
    changed.warnings = []
    costs.complete(changed, faster, demand, load, option.prices)
    return changed


def _warnings(name: str, pooled: PooledRate) -> list[str]:
    """Return the caveats on a type's rate, and the warnings of the cases that it comes from."""
    warnings = []
    if name.startswith(best_case.UNLABELLED):
        warnings.append("It has no instance type; name it with --instance-type when you measure.")
    if pooled.basis == "predicted":
        warnings.append("Its capacity is predicted, not proven.")
    warnings += parts.remarks(pooled.case, _one_length)
    if pooled.rate.high is None:
        warnings.append("One trial gives no range; run with --trials 3 or more.")
    for measured in pooled.averaged:
        case, arrivals = measured.case, measured.result.settings.get("arrivals", "poisson")
        if pooled.basis in ("confirmed", "predicted") and arrivals != "poisson":
            warnings.append(f"Its capacity holds for --arrivals {arrivals}.")
        if measured.result.status != "complete":
            warnings.append(f"{measured.file} is from an unfinished run.")
        if not case.whole_instance:
            warnings.append("Only part of the instance was measured, and it is priced as a whole.")
        warnings += case.caveats + case.warnings + sentences.host_change(case)
        warnings += [f"[{finding.code}] {finding.message}" for finding in case.findings]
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
