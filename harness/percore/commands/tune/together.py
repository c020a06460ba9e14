"""Chooses the candidates of `tune --together`: each model's best set-up, and then their cores.

The parts have workers of their own, so one brief trial tries a set-up of each at once.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from percore import text
from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts import servable
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases import together
from percore.cases.core_partitions import core_numbers
from percore.cases.labels import setting_words
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune import core_allocation, runtimes, space, trials
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.search import Finalists, Tuner
from percore.commands.tune.settings import TuneSettings
from percore.errors import UsageError
from percore.reports.document import Block
from percore.reports.sections.preamble import models_run
from percore.results.models import Case, Result, Search, Setup
from percore.settings import parts
from percore.settings.sizes import UNPADDED
from percore.settings.table import Settings
from percore.sizes.batching import ARRIVAL

Choice = dict[str, Any]  # It has one model's value of some of the settings that go in step.

_LARGEST_BATCH = 64
_SCREENING_SHARE = 0.45  # Of the time for measuring.
_WANTED_ROUNDS = 5
_MOST_FINALISTS = 4  # They are two divisions, the shared workers and the default.
_STARTING_S = 0.6  # A model is guessed to load and warm up in this time.
_WITH_PARTS_ALONE = 2.5  # A trial also runs each part alone, and so takes this many durations.
_WORTH_A_CHANGE = 1.03  # Brief trials cannot tell set-ups apart that are closer than this.


class TogetherTuner(Tuner):
    """Tries every model's set-ups in order. The default is the even division of the cores."""

    def __init__(self, settings: TuneSettings, machine: Machine) -> None:
        self._settings, self._machine = settings, machine
        # These are the settings as `run` would have them.
        self._sweep = replace(
            settings, streams=settings.streams or [1], per_core=settings.per_core or [1]
        )
        self._models = together.models_of(self._sweep, machine)
        self.specs = together.expand(self._sweep, machine, self._models)
        accelerated = any(spec.accelerated for spec in self.specs)
        self._whole_budget = Budget.of(settings, accelerated)
        self._windows = self._whole_budget.windows

    def prepare(self, preparer: Preparer, earlier: Result | None) -> list[PreparedCase]:
        preparer.cases(self.specs[:1])  # It refuses a bad model.
        self._choices = [self._choices_for(index, preparer) for index in range(len(self._models))]
        specs = self.specs[:1]
        if earlier and earlier.search:
            setups = earlier.search.setups
            specs = [self._specs(setups[case.id].settings)[0] for case in earlier.cases]
        return [self._prepare_case(spec, preparer) for spec in specs]

    def new_record(self, default: str) -> Search:
        setups = {default: Setup(candidate=0, settings=_settings_of(self.specs[0]))}
        return Search(space=max(map(len, self._choices)), default=default, setups=setups)

    def intention(self, search: Search, prepared_s: float) -> str:
        # The least is one screen, and the fewest and shortest rounds of the finalists.
        settings, finalists = self._settings, min(len(self.specs) + 1, _MOST_FINALISTS)
        trial_s = _STARTING_S * len(self._models) + _WITH_PARTS_ALONE * self._windows.least_final_s
        trial_count = 1 + finalists * (settings.trials or FEWEST_ROUNDS)
        line = f"Up to {text.counted(search.space, 'set-up')} of each model to try"
        line += "; then the cores are divided by their rates, in about"
        if (least_s := trial_s * trial_count / self._whole_budget.shares[1]) > settings.budget:
            return f"{line} {text.duration(least_s)} (over --budget, but it cannot take less)."
        return f"{line} {text.duration(settings.budget)}."

    def describe_space(self, result: Result) -> list[Block]:
        return models_run(result.cases)

    def _choices_for(self, index: int, preparer: Preparer) -> list[Choice]:
        """Return one model's set-ups, the smallest batches first."""
        given = [spec.parts[index] for spec in self.specs]
        backends = [given[0].backend.name]
        if not self._is_given("backend", index):
            backends = runtimes.installed_for(given[0], self._machine)
        batches: Sequence[int | None] = []
        if not self._is_given("batch", index):
            batches = _batches_to_try(given[0], preparer)
        choices = []
        for batch, backend, spec in product(batches or [None], backends, given):
            choice = _choice_of(spec)
            choice["batch"] = choice["batch"] or batch
            if len(backends) > 1:
                choice["backend"] = backend
            if choice not in choices:
                choices.append(choice)
        return choices

    def _is_given(self, name: str, index: int) -> bool:
        table = self._settings.parts[index] if self._settings.parts else {}
        return bool(getattr(self._settings, name) or any(table.get(name, [])))

    def _screen(self) -> None:
        for step in range(len(self._record.screens), self._record.space):
            search = self._record
            budget = self._budget
            lacks_compiles = (budget.compiling_s or 0) < 0
            lacks_time = self._run.elapsed_s > _SCREENING_SHARE * budget.measuring_s
            if step and (lacks_time or lacks_compiles):
                search.limited_by = "compile_budget" if lacks_compiles else "budget"
                search.untried = [f"{search.space - step} more set-ups"]
                return
            chosen = [choices[min(step, len(choices) - 1)] for choices in self._choices]
            prepared = self._build(self._with_choices(self.specs[0], chosen))
            self._round([prepared], partial(self._record_screen, prepared, step))

    def _record_screen(self, prepared: PreparedCase, step: int) -> None:
        self._record.screens.append(trials.screen_of(prepared.case, step, step, self._traffic))

    def _finalists(self) -> Finalists:
        run = self._run
        if not (tried := [prepared for prepared in run.cases if prepared.case.throughput]):
            return Finalists([])
        chosen, rates = zip(
            *(self._best_choice(index, tried) for index in range(len(self._models))), strict=True
        )
        built = map(self._build, self._worth_confirming(chosen, rates))
        by_id = {prepared.case.id: prepared for prepared in built}
        if self._traffic:  # Each needs a brief trial, to choose its wait for a batch.
            untried = [prepared for prepared in by_id.values() if not prepared.case.trials]
            self._round(untried, record_trials=lambda: None)
        ids = list(dict.fromkeys([*by_id, self._record.default]))
        left_s = self._budget.finals_end_s - run.elapsed_s
        rounds = self._settings.trials or _WANTED_ROUNDS
        start_s = max(screen.start_s for screen in self._record.screens)
        duration_s = (left_s / len(ids) / rounds - start_s) / _WITH_PARTS_ALONE
        names = text.listed([case.label for case in run.result.cases if case.id in ids])
        return Finalists(ids, self._windows.final_s(duration_s), names)

    def _best_choice(self, index: int, tried: list[PreparedCase]) -> tuple[Choice, float]:
        """Return a model's best set-up, and the requests a second that each core then served."""

        def per_core(prepared: PreparedCase) -> float:
            part = prepared.case.parts[index]
            rate = part.alone_throughput if prepared.case.shares_workers else part.throughput
            return rate.mean / part.per_request / len(part.cores) if rate else 0.0

        def is_quick(prepared: PreparedCase) -> bool:
            """Return whether a call leaves half of any target for the queue."""
            latency = prepared.case.parts[index].latency_ms
            if not (self._traffic and latency):
                return True
            return 2 * (latency.p50 or 0) < self._traffic.target.limit_s * 1e3

        best, *others = list(filter(is_quick, tried)) or tried[:1]
        for other in others:
            if per_core(other) > _WORTH_A_CHANGE * per_core(best):
                best = other
        return _choice_of(best.spec.parts[index]), per_core(best)

    def _worth_confirming(
        self, chosen: Sequence[Choice], per_core: Sequence[float]
    ) -> list[CaseSpec]:
        """Return the divisions that the rates call for, and other places that were asked for."""
        settings = self._with_parts(list(map(_as_lists, chosen)), together.VARIED)
        specs = together.expand(settings, self._machine, self._models)
        if not (divisible := together.divisible(settings, self._machine, self._models)):
            return specs
        divided = []
        for claims in divisible:
            rivals = together.rivals_of(claims)
            rates = [per_core[index] for index in rivals]
            cores = len(core_numbers(claims[rivals[0]], self._machine))
            best = core_allocation.best_division(rates, cores)
            for counts in filter(None, [best, core_allocation.runner_up(rates, best)]):
                placed = together.divided(claims, counts, self._machine)
                tables = [
                    _as_lists({**choice, "cores": claim.cores, "layout": claim.layout})
                    for choice, claim in zip(chosen, placed, strict=True)
                ]
                divided += self._specs({"parts": tables, "lnc": placed[0].settings.lnc})
        return divided + [self._within_requests(spec) for spec in specs if spec.shares_workers]

    def _within_requests(self, shared: CaseSpec) -> CaseSpec:
        """Return a case of shared workers, with no batch that a server could not form for it."""
        chosen = [_choice_of(part) for part in shared.parts]
        for choice, part, choices in zip(chosen, shared.parts, self._choices, strict=True):
            if len({other["batch"] for other in choices}) > 1:  # The default's batch of 1 is None.
                choice["batch"] = min(choice["batch"] or 1, part.per_request)
        return self._with_choices(shared, chosen)

    def _with_choices(self, spec: CaseSpec, chosen: list[Choice]) -> CaseSpec:
        """Return a case on the same cores as another, with other choices for its models."""
        settings = _settings_of(spec)
        for table, choice in zip(settings["parts"], chosen, strict=True):
            table.update(_as_lists(choice))
        return self._specs(settings)[0]

    def _with_parts(self, tables: list[dict[str, Any]], replaced: Sequence[str]) -> Settings:
        """Return the run's settings, with a table for each model in place of the `replaced`."""
        merged = parts.overlaid(self._sweep.parts, tables, replaced)
        defaults = {name: getattr(Settings(), name) for name in replaced}
        return replace(self._sweep, **defaults, parts=merged)

    def _specs(self, setup: dict[str, Any]) -> list[CaseSpec]:
        """Return the cases that the settings of a `Setup` give."""
        rest = {name: value for name, value in setup.items() if name != "parts"}
        settings = replace(self._with_parts(setup["parts"], parts.IN_STEP), **rest)
        return together.expand(settings, self._machine, self._models)

    def _prepare_case(self, spec: CaseSpec, preparer: Preparer) -> PreparedCase:
        prepared = preparer.case(self._windows.for_screening(spec, self._settings))
        prepared.case.label = _full_label(prepared.case)
        return prepared

    def _build(self, spec: CaseSpec) -> PreparedCase:
        """Return the run's case for a spec, preparing and compiling it if it is new."""
        run, tools, search = self._run, self._run.toolchain, self._record
        began = time.monotonic()
        with run.paused(), tools.jobs:
            try:
                prepared = self._prepare_case(spec, tools.preparer)
            except UsageError as error:  # A model does not take this batch.
                search.left_out["a larger batch"] = str(error).partition("\n")[0]
                return run.cases[0]
            for known in run.cases:
                if known.case.id == prepared.case.id:
                    return known
            tools.compiler.compile(prepared)
        self._count_compiling(time.monotonic() - began)
        setup = Setup(candidate=len(run.cases), settings=_settings_of(spec))
        search.setups[prepared.case.id] = setup
        run.add(prepared)
        return prepared


def _batches_to_try(spec: PartSpec, preparer: Preparer) -> list[int]:
    """Return every other batch that a model can take, or only the first if it cannot be batched."""
    possible = space.batches_of(spec, preparer.model(spec), preparer, {})
    batches = [batch for batch in possible[::2] if batch <= _LARGEST_BATCH]
    if batches[1:] and servable.obstacle(spec, 2, bool(spec.sizes), preparer.isolation(spec)):
        return batches[:1]
    return batches


def _full_label(case: Case) -> str:
    """Name a case of several models in full, with their values joined as they are typed."""
    words = setting_words(case)
    label = [words["backend"], words["lnc"], words["layout"], f"batch {case.batches}"]
    for name in ("dtype", "streams", "bucketing", "batching"):
        values = [getattr(part, name) for part in case.parts]
        if set(values) - {None, 1, "fp32", UNPADDED, ARRIVAL}:
            label.append("+".join(str(value or "-") for value in values))
    return " ".join(filter(None, label))


def _choice_of(spec: PartSpec) -> Choice:
    assert spec.settings
    choice = {name: next(iter(getattr(spec.settings, name)), None) for name in together.VARIED}
    return choice | {"backend": spec.backend.name}


def _as_lists(choice: Choice) -> dict[str, list[Any]]:
    return {name: [value] for name, value in choice.items()}


def _settings_of(spec: CaseSpec) -> dict[str, Any]:
    """Return the settings that go in step, and the LNC, for a `run` of just this case."""
    tables, places = [_as_lists(_choice_of(part)) for part in spec.parts], []
    for part in spec.parts:
        places.append({"cores": [part.cores], "layout": part.placement.layout_setting})
    lnc = [part.placement.lnc for part in spec.parts if part.placement.lnc][:1]
    if spec.shares_workers:
        return {**places[0], "lnc": lnc, "parts": tables}
    pairs = zip(tables, places, strict=True)
    if len({part.cores for part in spec.parts}) == 1 and not spec.accelerated:
        pool = places[0]["cores"]  # The layouts divide these CPUs.
        tables = [table | {"layout": place["layout"]} for table, place in pairs]
        return {"cores": [] if pool == ["cpu"] else pool, "parts": tables}
    return {"lnc": lnc, "parts": [table | place for table, place in pairs]}
