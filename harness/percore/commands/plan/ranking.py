"""Ranks the instance types by what it costs to meet a demand with each."""

from __future__ import annotations

import math
from dataclasses import dataclass

from percore import text
from percore.analysis.findings.host import lost_to_other_processes
from percore.commands.plan import options, predictions, servers, unranked
from percore.commands.plan.order import Demand, InstanceOption, Order, Unranked
from percore.commands.plan.predictions import MOST_ITEMS
from percore.commands.plan.readers.prices import PriceList
from percore.commands.plan.readers.traffic import Traffic
from percore.errors import UsageError, unknown
from percore.instance_types import best_case, obstacles, same_work, slower_machines
from percore.instance_types.pooling import MeasuredCase, PooledRate, grouped, hardware_of
from percore.instance_types.served import generates, is_in_requests
from percore.results.models import Part, Result
from percore.sizes import mix


@dataclass(frozen=True)
class Planner:
    """Plans on some results, by their files. The last three fields are flags of `percore plan`."""

    results: dict[str, Result]
    prices: PriceList
    model: str | None
    same_model: bool
    partial: bool

    def order(self, demand: Demand, load: Traffic) -> Order:
        """Work out the count and cost of each instance type, and rank the types cheapest first."""
        usable = _usable(self.results, self.model)
        _refuse_other_work(usable)
        if demand.items_per_request != 1 and any(is_in_requests(m.case) for m in usable):
            raise UsageError(
                "a server's rate is in requests already, whatever each one holds; leave out "
                "--items-per-request, and give the rate of requests that it will be sent"
            )
        if demand.token_target and (others := [m for m in usable if not generates(m.case)]):
            raise UsageError(
                f"--ttft and --tpot are for a server that generates tokens, and {others[0].file} "
                "was not measured with --api chat or completions; give a target such as --p99"
            )
        parts = next((measured.case.parts for measured in usable if measured.case.has_parts), None)
        if not parts:
            return self._rank(usable, demand, load)
        if demand.items_per_request != 1:
            raise UsageError(
                "models that ran together are counted in requests, by their --per-request; "
                "leave out --items-per-request"
            )
        alone = [[measured for measured in usable if _runs_alone(part, measured)] for part in parts]
        rest = [measured for measured in usable if not any(measured in cases for cases in alone)]
        order = self._rank(rest, demand, load)
        order.unit = "requests/s"
        if lacking := [part.name for part, cases in zip(parts, alone, strict=True) if not cases]:
            order.notes.append(
                "To compare this with separate instances for each model, add a result of "
                f"{text.listed(lacking)} alone."
            )
            return order
        for part, cases in zip(parts, alone, strict=True):
            part_demand = demand.model_copy(update={"items_per_request": part.per_request})
            order.separate.append(self._rank(cases, part_demand, load))
            order.separate[-1].model = part.name
        return order

    def _rank(self, measured_cases: list[MeasuredCase], demand: Demand, load: Traffic) -> Order:
        """Return the order for some cases, which are of one model or of the same several."""
        size = demand.items_per_request
        if demand.is_grouped and (size % 1 or size > MOST_ITEMS):
            raise UsageError(
                f"under a latency target, percore simulates requests of 1 to {MOST_ITEMS:,} whole "
                f"items, and not of {size:,.10g}. Large requests set the latency, so give "
                "--items-per-request the size of those and not an average, or leave out the target"
            )
        measured_cases = predictions.with_predictions(measured_cases, demand)
        names = _distinct_models(measured_cases)
        order = Order(demand=demand, model=text.listed(list(names)) or measured_cases[0].case.model)
        if all(is_in_requests(measured.case) for measured in measured_cases):
            order.unit = "requests/s"
        if sizes := measured_cases[0].case.sizes:
            order.model += f" at {mix.described(sizes)}"
        order.notes += self._check_same_work(measured_cases, demand)
        used_files = {measured.file for measured in measured_cases}
        for name, results in self._by_type(used_files).items():
            of_type = [measured for measured in measured_cases if measured.file in results]
            try:
                pooled = self._best_rate(name, results, of_type, demand)
                option = options.build(name, pooled, demand, load, self.prices.of(name))
                unranked.check_settled(name, pooled)
                unranked.check_batches_fill(option, pooled, demand, load)
                lowest = unranked.lowest_rate(option, demand, load)
                servers.check_low_rate(pooled, of_type, demand, lowest)
            except unranked.NotRanked as why:
                order.unranked.append(Unranked(instance_type=name, **why.fields))
                continue
            options.add_prediction(option, pooled, demand, load)
            if names:  # The set-up must say which model to deploy.
                option.setup = f"{names[pooled.case.model]}, {option.setup}"
            if unused := [file for file in results if file not in used_files]:
                option.warnings.append(f"Nothing was measured in {text.listed(unused)}.")
            if pooled.unserved:
                options.add_floor(option, pooled, demand, load)
            order.options.append(option)
        order.options.sort(key=lambda option: _cost_then_count(option.floor or option))
        return order

    def _check_same_work(self, measured_cases: list[MeasuredCase], demand: Demand) -> list[str]:
        """Refuse cases that did different work, or under --same-model, return a note on them."""
        models = same_work.mismatch(measured_cases)
        mixed = list(filter(None, [models, same_work.mixed_work(measured_cases, demand.targets)]))
        if mixed and not self.same_model:
            raise UsageError(
                f"these are {mixed[0]}. Leave one out (--model chooses within a file), or to count "
                "them as the same work, add --same-model"
            )
        return [
            f"With --same-model these count as the same work, though they are {kind}."
            for kind in mixed
        ]

    def _by_type(self, used_files: set[str]) -> dict[str, dict[str, Result]]:
        """Group the results by instance type, ignoring case and surrounding spaces in its name."""
        types = {file: best_case.type_of(file, result) for file, result in self.results.items()}
        if any(case.has_parts for result in self.results.values() for case in result.cases):
            # The files of the other models are no sign that an instance type was not measured.
            for file in {measured.file for measured in best_case.usable(self.results)} - used_files:
                del types[file]
        groups = grouped(types, lambda file: types[file].strip().casefold()).values()
        return {types[files[0]]: {file: self.results[file] for file in files} for files in groups}

    def _best_rate(
        self, name: str, results: dict[str, Result], of_type: list[MeasuredCase], demand: Demand
    ) -> PooledRate:
        """Return the rate of an instance type's best case, or raise NotRanked."""
        unranked.check_usable(name, results, has_cases=bool(of_type))
        whole = [measured for measured in of_type if measured.case.whole_instance]
        if not (whole or self.partial):
            raise UsageError(
                f"{of_type[0].file} measured only part of the instance ({of_type[0].case.label}). "
                "Measure the whole of it, or if you will deploy just that part, add --partial"
            )
        unranked.check_hardware_covered(name, results, whole or of_type)
        sound, warnings = servers.without_failing(whole or of_type, demand)
        sound, replaced = _without_disturbed(sound)
        marked = slower_machines.marked(sound, demand.targets)
        if not (pooled := best_case.best(marked, demand.targets, demand.headroom)):
            raise unranked.without_a_rate(name, marked, demand)
        servers.check_client_kept_up(pooled, demand)
        pooled.warnings.extend(warnings + replaced)
        return pooled


def _usable(results: dict[str, Result], model: str | None) -> list[MeasuredCase]:
    """Return the usable cases, of one model if it is named. Raise UsageError if there are none."""
    if not (usable := best_case.usable(results)):
        raise UsageError(
            f"no set-up was measured in {text.listed(list(results))}; give a `run` or `load` that "
            "succeeded, or a `tune` that met its target"
        )
    models = dict.fromkeys(measured.case.model for measured in usable)
    if not (chosen := [name for name in models if model in (None, name, name.split("/")[-1])]):
        raise unknown("--model", str(model), models)
    return [measured for measured in usable if measured.case.model in chosen]


def _without_disturbed(measured_cases: list[MeasuredCase]) -> tuple[list[MeasuredCase], list[str]]:
    """Leave out a case that other processes slowed, if it was also measured without them.

    Return the rest, and a warning for each file of those.
    """

    def experiment(measured: MeasuredCase) -> tuple[str, ...]:
        case = measured.case
        targets = sorted(capacity.target for capacity in case.capacity)
        return case.id, hardware_of(case, measured.result), *targets

    clean = {experiment(m) for m in measured_cases if not lost_to_other_processes(m.case)}
    kept, warnings = [], []
    for measured in measured_cases:
        if lost_to_other_processes(measured.case) and experiment(measured) in clean:
            warnings.append(f"Not pooled, as other processes slowed it: {measured.file}.")
        else:
            kept.append(measured)
    return kept, warnings


def _refuse_other_work(measured_cases: list[MeasuredCase]) -> None:
    """Raise UsageError if a case timed something other than the user's requests."""
    for measured in measured_cases:
        lead = f"{measured.file} gives no order"
        if obstacles.is_generative(measured.case):
            raise UsageError(f"{lead}: {obstacles.generative_reason(measured.case)}")
        if guesses := obstacles.described_guesses(measured.case):
            raise UsageError(
                f"{lead}: percore made up {guesses}, and the rate depends on that. Measure again "
                "with your size for each N, or for a mix of sizes, with --sizes in place of "
                f"--shape:\n  {obstacles.command_with_sizes(measured)}"
            )
        if flags := obstacles.missing_flags(measured.case):
            raise UsageError(f"{lead}: its rate depends on a guess. Measure again with {flags}")


def _runs_alone(part: Part, measured: MeasuredCase) -> bool:
    """Return whether a case ran just this part's model, on the same sizes."""
    case = measured.case
    return case.model_digest == part.model_digest and same_work.same_shapes(case, part)


def _distinct_models(measured_cases: list[MeasuredCase]) -> dict[str, str]:
    """Return the short name of each model, or nothing unless both names and contents differ."""
    names = text.short_names(measured.case.model for measured in measured_cases)
    digests = {measured.case.model_digest or measured.case.model for measured in measured_cases}
    return names if len(digests) > 1 and len(names) > 1 else {}


def _cost_then_count(option: InstanceOption) -> tuple[float, int, float]:
    return option.cost_per_hour or math.inf, option.instances, option.utilisation
