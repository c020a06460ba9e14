"""Ranks the instance types by what it costs to meet a demand with each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial as bound

from percore import text
from percore.capacity import sentences
from percore.commands.plan import costs, predictions, unranked
from percore.commands.plan.costs import instances
from percore.commands.plan.fleets import LoadProfile
from percore.commands.plan.grouped_arrivals import MOST_ITEMS
from percore.commands.plan.option_warnings import option_warnings
from percore.commands.plan.order import Demand, InstanceOption, Order
from percore.commands.plan.remedies import can_verify, command_to_order, refuse_other_work
from percore.commands.plan.unranked import LoadCommand
from percore.errors import UsageError
from percore.instance_types import best_case, pooling, same_work, slower_machines
from percore.instance_types.pooling import MeasuredCase, PooledRate
from percore.reports.sections.setup import setup_of
from percore.results.figures import Estimate
from percore.results.models import Result
from percore.sizes import mix


def order(
    results: dict[str, Result],
    demand: Demand,
    load: LoadProfile,
    price_of: Callable[[str], dict[str, float]],
    load_command: LoadCommand,
    model: str | None = None,
    same_model: bool = False,
    partial: bool = False,
    new_folder: str = "served",
) -> Order:
    """Work out the count and cost of each instance type, and rank the types cheapest first.

    A command that writes a server is given `new_folder`.
    """
    measured_cases = best_case.usable_of_model(results, model)
    refuse_other_work(measured_cases)
    ranked = bound(_ranked, results, load, price_of, load_command, same_model, partial, new_folder)
    if not (
        parts := next(
            (measured.case.parts for measured in measured_cases if measured.case.parts), None
        )
    ):
        return ranked(measured_cases, demand)
    if demand.items_per_request != 1:
        raise UsageError(
            "models that ran together are counted in requests, by their --per-request; "
            "leave out --items-per-request"
        )
    alone = [
        [own for own in measured_cases if same_work.is_same_work(own.case, part)] for part in parts
    ]
    answer = ranked(
        [own for own in measured_cases if not any(own in each for each in alone)], demand
    )
    answer.unit = "requests/s"
    if lacking := [part.name for part, each in zip(parts, alone, strict=True) if not each]:
        answer.notes.append(
            "To set this beside separate instances for each model, add a result of "
            f"{text.listed(lacking)} alone."
        )
        return answer
    for part, each in zip(parts, alone, strict=True):
        own = demand.model_copy(update={"items_per_request": part.per_request})
        answer.separate.append(ranked(each, own).model_copy(update={"model": part.name}))
    return answer


def _ranked(
    results: dict[str, Result],
    load: LoadProfile,
    price_of: Callable[[str], dict[str, float]],
    load_command: LoadCommand,
    same_model: bool,
    partial: bool,
    new_folder: str,
    measured_cases: list[MeasuredCase],
    demand: Demand,
) -> Order:
    """Return the order for some cases, which are of one model or of the same several."""
    if any(case.parts for result in results.values() for case in result.cases):
        # The files of the other models are no sign that an instance type was not measured.
        others = {own.file for own in best_case.usable(results)} - {
            own.file for own in measured_cases
        }
        results = {file: result for file, result in results.items() if file not in others}
    size = demand.items_per_request
    if demand.is_grouped and (size % 1 or size > MOST_ITEMS):
        raise UsageError(
            f"under a latency target, percore simulates requests of 1 to {MOST_ITEMS:,} whole "
            f"items, and not of {size:,.10g}. Large requests set the latency, so give "
            "--items-per-request the size of those and not an average, or leave out the target"
        )
    measured_cases = predictions.with_predictions(measured_cases, demand)
    names = text.short_names(measured.case.model for measured in measured_cases)
    digests = {measured.case.model_digest or measured.case.model for measured in measured_cases}
    several = len(digests) > 1 and len(names) > 1
    title = text.listed(list(names)) if several else measured_cases[0].case.model
    if sizes := measured_cases[0].case.sizes:
        title += f" at {mix.described(sizes)}"
    answer = Order(demand=demand, model=title)
    if mixed := same_work.mismatch(measured_cases) or same_work.mixed_work(
        measured_cases, demand.limits_ms
    ):
        if not same_model:
            raise UsageError(
                f"these are {mixed}. Leave one out (--model chooses within a file), or to count "
                "them as the same work, add --same-model"
            )
        answer.notes.append(f"As told, these count as one, though they are {mixed}.")
    types: dict[str, list[str]] = {}
    for file, result in results.items():
        types.setdefault(best_case.type_of(file, result).strip().casefold(), []).append(file)
    for files in types.values():
        name = best_case.type_of(files[0], results[files[0]])
        cases = [measured for measured in measured_cases if measured.file in files]
        type_results = {file: results[file] for file in files}
        if reason := unranked.burstable(name) or unranked.unmeasured(name, type_results, cases):
            answer.unranked.append(reason)
            continue
        cases = _whole(cases, partial or same_model)
        if reason := unranked.uncovered_hardware(name, type_results, cases):
            answer.unranked.append(reason)
            continue
        cases = slower_machines.marked(cases, demand.limits_ms)
        if not (pooled := best_case.best(cases, demand.limits_ms)):
            answer.unranked.append(unranked.without_a_rate(name, cases, demand, load_command))
            continue
        option = _option(name, pooled, demand)
        costs.complete(option, pooled, demand, load, price_of(name))
        reason = unranked.unsettled(name, pooled)
        if reason := reason or unranked.waits_for_batches(option, pooled, demand, load):
            answer.unranked.append(reason)
            continue
        _add_prediction(option, pooled, demand, load, load_command)
        if several:  # The set-up must say which of them to deploy.
            option.setup = f"{names[pooled.case.model]}, {option.setup}"
        if idle := [
            file for file in files if all(measured.file != file for measured in measured_cases)
        ]:
            option.warnings.append(f"Nothing was measured in {text.listed(idle)}.")
        if pooled.unserved:
            _mark_as_floor(option, pooled, demand, new_folder, load_command)
            rate = best_case.highest_rate(pooled, demand.limits_ms)
            is_higher = rate > pooled.rate.mean
            option.floor = (
                _at_rate(option, pooled, rate, demand, load) if is_higher else option.model_copy()
            )
        answer.options.append(option)
    answer.options.sort(key=lambda option: _rank(option.floor or option))
    return answer


def _rank(option: InstanceOption) -> tuple[float, int, float]:
    return option.cost_per_hour or math.inf, option.instances, option.utilisation


def _at_rate(
    option: InstanceOption, pooled: PooledRate, rate: float, demand: Demand, load: LoadProfile
) -> InstanceOption:
    """Return a copy of an option, with the counts and costs for a predicted rate."""
    faster = replace(pooled, rate=Estimate(mean=rate), basis="predicted")
    figures = _option(option.instance_type, faster, demand)
    names = ("rate", "basis", "instances", "instances_high", "utilisation")
    changed = option.model_copy(update={name: getattr(figures, name) for name in names})
    changed.instances_low = instances(demand, (1 + best_case.PREDICTION_ERROR) * rate)
    changed.warnings = []
    costs.complete(changed, faster, demand, load, option.prices)
    return changed


def _whole(measured_cases: list[MeasuredCase], allowed: bool) -> list[MeasuredCase]:
    whole = [measured for measured in measured_cases if measured.case.whole_instance]
    if not whole and not allowed:
        first = measured_cases[0]
        raise UsageError(
            f"{first.file} measured only part of the instance ({first.case.label}). "
            "Measure the whole of it, or if you will deploy just that part, add --partial"
        )
    return whole or measured_cases


def _option(name: str, pooled: PooledRate, demand: Demand) -> InstanceOption:
    case, rate = pooled.case, pooled.rate
    count, deployed = instances(demand, rate.mean), pooled.first.result.deployed
    return InstanceOption(
        instance_type=name,
        instances=count,
        instances_low=instances(demand, rate.high) if rate.high else None,
        instances_high=instances(demand, rate.low) if rate.low else None,
        utilisation=demand.items_per_s / (count * rate.mean),
        rate=rate,
        basis=pooled.basis,
        machines=pooled.machines,
        files=len(pooled.considered),
        case_id=case.id,
        backend=case.backend,
        layout=case.layout,
        batch=case.batch,
        dtype=case.dtype,
        lnc=case.lnc,
        setup=setup_of(case, pooled.first.result),
        file=pooled.first.file,
        shapes={} if case.sizes else case.shapes,
        server=case.server,
        folder=deployed.folder if deployed else None,
        warnings=list(dict.fromkeys(pooled.warnings + option_warnings(name, pooled))),
    )


def _mark_as_floor(
    option: InstanceOption,
    pooled: PooledRate,
    demand: Demand,
    new_folder: str,
    load_command: LoadCommand,
) -> None:
    hardware, measured_cases = next(iter(pooling.by_hardware(pooled.unserved).items()))
    measured = max(
        measured_cases, key=lambda measured: can_verify(measured.result, demand.limits_ms)
    )
    load = load_command(measured.result, unranked.FIRST_BUDGET_S)
    option.is_floor = True
    option.command_to_order = command_to_order(measured, demand.limits_ms, new_folder, load)
    if len(pooling.by_hardware(pooled.considered)) > 1:
        option.order_on = hardware


def _add_prediction(
    option: InstanceOption,
    pooled: PooledRate,
    demand: Demand,
    load: LoadProfile,
    load_command: LoadCommand,
) -> None:
    """Add what the predicted rate would save, and the command that would prove it."""
    measured, predicted = pooled.first, best_case.predicted_rate(pooled, demand.limits_ms)
    if predicted and pooled.basis == "confirmed":
        hoped_for = _at_rate(option, pooled, predicted, demand, load)
        option.predicted_rate, option.predicted_instances = predicted, hoped_for.instances
        option.predicted_cost_per_month = hoped_for.cost_per_month
        if option.instances_low and hoped_for.instances_low:  # The limit may be above the proof.
            option.instances_low = min(option.instances_low, hoped_for.instances_low)
    if not demand.limits_ms or demand.is_grouped:  # No command sends requests of several items.
        return
    proven, hoped = (
        best_case.capacity_under(measured.case, demand.limits_ms, own) for own in (True, False)
    )
    if proven and hoped and sentences.is_loose(proven.model_copy(update={"predicted": predicted})):
        shares = sentences.races(measured.result) * len(demand.limits_ms)
        budget_s = sentences.budget_to_prove_s(hoped, shares)
        option.command_to_prove = load_command(measured.result, budget_s)
