"""`tune --together`: finds each model's best set-up and rate, and divides the cores by them.

The parts have workers of their own, so one brief trial tries a set-up of each at once.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

from percore import text
from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts import servable
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.trial_capacity import TrialLoad
from percore.cases import together
from percore.cases.core_partitions import core_numbers
from percore.cases.labels import full_label_of_parts
from percore.cases.machine import Machine
from percore.cases.specs import CaseSpec, PartSpec
from percore.commands.tune import core_allocation, final_rounds, runtimes, space, trials
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.trials import Windows
from percore.errors import UsageError
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.results.models import Result, Search, Setup
from percore.settings import parts
from percore.settings.table import Settings

Choice = dict[str, Any]  # It has one model's value of some of the settings that go in step.

_VARIED = [name for name in parts.IN_STEP if name not in parts.PLACING]
_LARGEST_BATCH = 64
_SCREENING, _FINALS_UNDER_A_TARGET = 0.45, 0.72  # They end at these shares of the budget.
_WANTED_ROUNDS = 5
_MOST_FINALISTS = 4  # They are two divisions, the shared workers and the default.
_STARTING_S = 0.6  # A model is guessed to load and warm up in this time.
_WITH_PARTS_ALONE = 2.5  # A trial also runs each part alone, and so takes this many durations.
_WORTH_A_CHANGE = 1.03  # Brief trials cannot tell set-ups apart that are closer than this.


class TogetherSearch:
    """A search for several models. Making it checks the settings against the machine."""

    def __init__(self, settings: TuneSettings, machine: Machine) -> None:
        self._machine = machine
        self._settings = replace(
            settings, streams=settings.streams or [1], per_core=settings.per_core or [1]
        )
        self._models = together.models_of(self._settings, machine)
        self.specs = together.expand(self._settings, machine, self._models)
        self._windows = Windows.of(settings, any(spec.accelerated for spec in self.specs))
        self._choices: list[list[Choice]] = []

    def prepare(self, preparer: Preparer, earlier: Result | None) -> list[PreparedCase]:
        """Return the default, which is the even division; or else an earlier result's cases."""
        preparer.cases(self.specs[:1])  # It refuses a bad model.
        self._choices = [self._choices_for(index, preparer) for index in range(len(self._models))]
        if earlier and earlier.search:
            setups = (earlier.search.setups[case.id].settings for case in earlier.cases)
            return [self._prepared(self._specs(own)[0], preparer) for own in setups]
        return [self._prepared(self.specs[0], preparer)]

    def begin(self, result: Result) -> str:
        """Add the record of the search to a new result, and say what it will do."""
        [default], count = result.cases, max(map(len, self._choices))
        setups = {default.id: Setup(candidate=0, settings=_settings_of(self.specs[0]))}
        result.search = Search(space=count, default=default.id, setups=setups)
        line = f"Up to {text.counted(count, 'set-up')} of each model to try"
        line += "; then the cores are divided by their rates, in about"
        if (least_s := self._least_s()) > self._settings.budget:
            return f"{line} {text.duration(least_s)} (the least, although over --budget)."
        return f"{line} {text.duration(self._settings.budget)} of measuring."

    def _least_s(self) -> float:
        """Return the time of one screen, and of the fewest and shortest rounds of the finalists."""
        settings, finalists = self._settings, min(len(self.specs) + 1, _MOST_FINALISTS)
        trial_s = _STARTING_S * len(self._models) + _WITH_PARTS_ALONE * self._windows.least_final_s
        least_s = trial_s * (1 + finalists * (settings.trials or FEWEST_ROUNDS))
        return least_s / _FINALS_UNDER_A_TARGET if settings.targets else least_s

    def measure(self, run: Measurement, traffic: TrialLoad | None) -> None:
        """Carry the search on from wherever its result has got to."""
        search, budget_s = _record(run), self._settings.budget
        until_s = budget_s * (_FINALS_UNDER_A_TARGET if traffic else 1)
        if not search.finalists:
            self._screen(run, traffic)
            self._choose_finalists(run, traffic, until_s)
        final_rounds.measure(run, self._settings, traffic, until_s)

    def _choices_for(self, index: int, preparer: Preparer) -> list[Choice]:
        """Return one model's set-ups, the smallest batches first."""
        specs = [spec.parts[index] for spec in self.specs]
        given = [_choice_of(spec) for spec in specs]
        backends = [given[0]["backend"]]
        batches: list[int | None] = [None]
        if not self._is_given("backend", index):
            backends = runtimes.installed_for(specs[0], self._machine)
        if not self._is_given("batch", index):
            possible = space.batches_of(specs[0], preparer.model(specs[0]), preparer, {})
            batches = [own for own in possible[::2] if own <= _LARGEST_BATCH] or [None]
            if batches[1:]:
                pads, isolation = bool(specs[0].sizes), preparer.isolation(specs[0])
                batches = (
                    batches[:1] if servable.obstacle(specs[0], 2, pads, isolation) else batches
                )
        choices = [
            own | {"batch": own["batch"] or batch} | ({"backend": backend} if backends[1:] else {})
            for batch, backend, own in product(batches, backends, given)
        ]
        return [own for place, own in enumerate(choices) if own not in choices[:place]]

    def _is_given(self, name: str, index: int) -> bool:
        own = self._settings.parts[index] if self._settings.parts else {}
        return bool(getattr(self._settings, name) or any(own.get(name, [])))

    def _screen(self, run: Measurement, traffic: TrialLoad | None) -> None:
        search, settings = _record(run), self._settings
        for step in range(len(search.screens), search.space):
            compiling_s = settings.compile_budget or settings.budget
            if step and (
                run.elapsed_s > _SCREENING * settings.budget or search.compile_s > compiling_s
            ):
                search.limited_by = "compile_budget" if search.compile_s > compiling_s else "budget"
                search.untried = [f"{search.space - step} more set-ups"]
                return
            chosen = [own[min(step, len(own) - 1)] for own in self._choices]
            prepared = self._built(run, self._specs(_with(self.specs[0], chosen))[0])
            self._try(run, [prepared], traffic, step)

    def _try(
        self,
        run: Measurement,
        cases: list[PreparedCase],
        traffic: TrialLoad | None,
        step: int | None,
    ) -> None:
        """Give some cases a brief trial. With a `step`, it is one of the screens."""

        def conclude() -> None:
            for case in (prepared.case for prepared in cases):
                if traffic and not case.error:
                    traffic.predict(case, choose_wait=True)
                if step is not None:
                    _record(run).screens.append(trials.screen_of(case, step, step, traffic))
            run.analyse(adaptive=False)
            run.save()

        def show(doing: str) -> None:
            run.progress.status(doing, self._settings.budget - run.elapsed_s)

        round_loop.add_round(run, [own for own in cases if not own.case.error], show, conclude)

    def _choose_finalists(
        self, run: Measurement, traffic: TrialLoad | None, until_s: float
    ) -> None:
        search, tried = _record(run), [own for own in run.cases if own.case.throughput]
        if not tried:
            return
        best = [_best_for(index, tried, traffic) for index in range(len(self._models))]
        chosen = [
            _choice_of(prepared.spec.parts[index]) for index, (prepared, _) in enumerate(best)
        ]
        specs = self._worth_confirming(chosen, [rate for _, rate in best])
        finalists = list(
            {own.case.id: own for own in (self._built(run, s) for s in specs)}.values()
        )
        if traffic:  # Each needs its wait for a batch.
            self._try(run, [own for own in finalists if not own.case.trials], traffic, None)
        search = _record(run)
        search.finalists = list(
            dict.fromkeys([*(own.case.id for own in finalists), search.default])
        )
        trial_s = (
            (until_s - run.elapsed_s)
            / len(search.finalists)
            / (self._settings.trials or _WANTED_ROUNDS)
        )
        counted_s = trial_s - max(screen.start_s for screen in search.screens)
        duration_s = round(counted_s / _WITH_PARTS_ALONE, 1)
        windows = self._windows
        search.final_duration_s = min(windows.usual_final_s, max(windows.least_final_s, duration_s))
        fresh = [case for case in run.result.cases if case.id in search.finalists]
        final_rounds.forget_trials(fresh)
        run.analyse(adaptive=False)
        run.save()
        run.progress.detail(f"measuring afresh: {text.listed([case.label for case in fresh])}")

    def _worth_confirming(self, chosen: list[Choice], per_core: list[float]) -> list[CaseSpec]:
        """Return the divisions that the rates call for, and other places that were asked for."""
        settings = self._with_parts(
            [{name: [own] for name, own in one.items()} for one in chosen], True
        )
        specs = together.expand(settings, self._machine, self._models)
        divisible = together.divisible(settings, self._machine, self._models)
        if not divisible:
            return specs
        divided = []
        for claims in divisible:
            rivals = together.rivals_of(claims)
            rates = [per_core[index] for index in rivals]
            counts = core_allocation.best_division(
                rates, len(core_numbers(claims[rivals[0]], self._machine))
            )
            for own in filter(None, [counts, core_allocation.runner_up(rates, counts)]):
                placed = together.divided(claims, own, self._machine)
                each = [
                    {**one, "cores": at.cores, "layout": at.layout}
                    for one, at in zip(chosen, placed, strict=True)
                ]
                lists = [{name: [own] for name, own in one.items()} for one in each]
                divided += self._specs({"parts": lists, "lnc": placed[0].settings.lnc})
        return divided + [self._within_requests(spec) for spec in specs if spec.shares_workers]

    def _within_requests(self, shared: CaseSpec) -> CaseSpec:
        """Return a case of shared workers, with no batch that a server could not form for it."""
        chosen = [_choice_of(part) for part in shared.parts]
        for index, (choice, part) in enumerate(zip(chosen, shared.parts, strict=True)):
            if len({other["batch"] for other in self._choices[index]}) > 1:
                choice["batch"] = min(choice["batch"], part.per_request)
        return self._specs(_with(shared, chosen))[0]

    def _with_parts(self, lists: list[dict[str, Any]], keeps_places: bool) -> Settings:
        """Return the run's settings, with these lists in place of those that go in step."""
        replaced = _VARIED if keeps_places else parts.IN_STEP
        before = self._settings.parts or [{} for _ in lists]
        each = [
            {name: value for name, value in old.items() if name not in replaced} | new
            for old, new in zip(before, lists, strict=True)
        ]
        usual = {name: getattr(Settings(), name) for name in replaced}
        return replace(self._settings, **usual, parts=each)

    def _specs(self, setup: dict[str, Any]) -> list[CaseSpec]:
        """Return the cases that the settings of a `Setup` give."""
        rest = {name: value for name, value in setup.items() if name != "parts"}
        settings = replace(self._with_parts(setup["parts"], False), **rest)
        return together.expand(settings, self._machine, self._models)

    def _prepared(self, spec: CaseSpec, preparer: Preparer) -> PreparedCase:
        timing = trials.screening_timing(self._settings, self._windows)
        prepared = preparer.case(replace(spec, timing=timing))
        prepared.case.label = full_label_of_parts(prepared.case)
        return prepared

    def _built(self, run: Measurement, spec: CaseSpec) -> PreparedCase:
        """Return the run's case for a spec, preparing and compiling it if it is new."""
        tools, search = run.toolchain, _record(run)
        with run.paused() as pause, tools.jobs:
            try:
                prepared = self._prepared(spec, tools.preparer)
            except UsageError as error:  # A model does not take this batch.
                search.left_out["a larger batch"] = str(error).partition("\n")[0]
                return run.cases[0]
            if known := [own for own in run.cases if own.case.id == prepared.case.id]:
                return known[0]
            tools.compiler.compile(prepared)
        search.compile_s, search.compiles = (
            search.compile_s + pause.seconds,
            tools.compiler.compiles,
        )
        search.setups[prepared.case.id] = Setup(
            candidate=len(run.cases), settings=_settings_of(spec)
        )
        run.add(prepared)
        return prepared


def _record(run: Measurement) -> Search:
    assert run.result.search
    return run.result.search


def _best_for(
    index: int, tried: list[PreparedCase], traffic: TrialLoad | None
) -> tuple[PreparedCase, float]:
    """Return the case in which a part did best, and the requests a second of each of its cores."""

    def per_core(prepared: PreparedCase) -> float:
        part = prepared.case.parts[index]
        rate = part.alone_throughput if prepared.case.shares_workers else part.throughput
        return rate.mean / part.per_request / len(part.cores) if rate else 0.0

    def is_quick(prepared: PreparedCase) -> bool:
        """A call must leave half of the target for the queue."""
        latency = prepared.case.parts[index].latency_ms
        return not (traffic and latency) or 2 * (latency.p50 or 0) < traffic.target.limit_s * 1e3

    best, *others = list(filter(is_quick, tried)) or tried[:1]
    for other in others:
        if per_core(other) > _WORTH_A_CHANGE * per_core(best):
            best = other
    return best, per_core(best)


def _choice_of(spec: PartSpec) -> Choice:
    assert spec.settings
    own = {name: next(iter(getattr(spec.settings, name)), None) for name in _VARIED}
    return own | {"backend": spec.backend.name}


def _with(spec: CaseSpec, chosen: list[Choice]) -> dict[str, Any]:
    """Return the settings of a case in the same places, with other choices."""
    settings = _settings_of(spec)
    for part, choice in zip(settings["parts"], chosen, strict=True):
        part.update({name: [value] for name, value in choice.items()})
    return settings


def _settings_of(spec: CaseSpec) -> dict[str, Any]:
    """Return the settings that go in step, and the LNC, for a `run` of just this case."""
    each, places = [], []
    for part in spec.parts:
        layout = None if part.placement.accelerated else part.placement.layout.partition("*")[0]
        places.append({"cores": [part.cores], "layout": [layout] if layout else []})
        each.append({name: [value] for name, value in _choice_of(part).items()})
    lnc = [own for part in spec.parts if (own := part.placement.lnc)][:1]
    if spec.shares_workers:
        return {**places[0], "lnc": lnc, "parts": each}
    if len({part.cores for part in spec.parts}) == 1 and not spec.accelerated:
        pool = places[0]["cores"]  # The layouts divide these CPUs.
        lists = [own | {"layout": at["layout"]} for own, at in zip(each, places, strict=True)]
        return {"cores": [] if pool == ["cpu"] else pool, "parts": lists}
    return {"lnc": lnc, "parts": [own | at for own, at in zip(each, places, strict=True)]}
