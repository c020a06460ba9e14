"""The end of any search: fresh rounds of its finalists, and real load on its pick."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import fields, replace

from percore import text
from percore.analysis.statistics import stopping_rules
from percore.artifacts import servable
from percore.capacity.trial_capacity import TrialLoad, meets_target
from percore.commands.tune import finals, trials
from percore.commands.tune.settings import TuneSettings
from percore.measure import open_loop, round_loop
from percore.measure.measurement import Measurement
from percore.results.figures import Histogram
from percore.results.models import Case
from percore.settings.load import LoadSettings, TargetSettings
from percore.settings.timing import timing_of

OnFailure = Callable[[list[Case]], None]


def forget_trials(cases: Iterable[Case]) -> None:
    """Drop the trials that chose some finalists. They were lucky ones, so none may count."""
    for case in (case for case in cases if not case.error):
        case.trials, case.status = [], "skipped"
        for worker in case.workers:
            worker.histogram, worker.solo_histogram = Histogram(), Histogram()
            worker.band_histograms = []


def measure(
    run: Measurement,
    settings: TuneSettings,
    traffic: TrialLoad | None,
    until_s: float,
    on_failure: OnFailure = lambda failed: None,
) -> None:
    """Measure the finalists and the default, until the pick is well known or the time is up."""
    round_s = 0.0
    while not run.result.stopped_by:
        began_s = run.elapsed_s
        has_time = began_s + round_s <= until_s
        if reason := finals.reason_to_stop(run.result, settings.trials, settings.margin, has_time):
            run.result.stopped_by = reason
        else:
            _round(run, settings, traffic, on_failure)
            round_s = run.elapsed_s - began_s


def finish(run: Measurement, settings: TuneSettings, traffic: TrialLoad | None) -> None:
    """Offer real load to the pick if there is a target, and mark the result complete."""
    pick, tools = run.result.pick, run.toolchain
    picked = [prepared for prepared in run.cases if prepared.case is pick]
    if picked and run.result.search:
        with run.paused(), tools.jobs:
            run.result.search.pick_not_deployable = servable.case_obstacle(
                picked[0], tools.preparer
            )
    if traffic and pick and meets_target(pick):
        shared = {own.name: getattr(settings, own.name) for own in fields(TargetSettings)}
        loading = LoadSettings(**shared, max_wait=pick.max_wait_s or 0)
        open_loop.measure(run, picked, loading, traffic.gaps)
    else:
        run.result.status = "complete"
        run.save()


def _round(
    run: Measurement, settings: TuneSettings, traffic: TrialLoad | None, on_failure: OnFailure
) -> None:
    search = run.result.search
    assert search
    running = [
        prepared
        for prepared in run.cases
        if prepared.case.id in (*search.finalists, search.default)
        and stopping_rules.needs_trials(prepared.case)
    ]
    timed = replace(settings, **trials.final_timing(settings, search.final_duration_s))
    for prepared in running:
        prepared.timing = timing_of(timed, prepared.spec.accelerated)
        prepared.case.timing = "sliced" if prepared.timing.slice_s else "sustained"

    def conclude() -> None:
        for prepared in running:
            if traffic and not prepared.case.error:
                traffic.predict(prepared.case, choose_wait=False)
        if failed := [prepared.case for prepared in running if prepared.case.error]:
            on_failure(failed)
        run.analyse(adaptive=not settings.trials)
        run.save()

    def show(doing: str) -> None:
        run.progress.status(doing.partition(" ")[0] + _lead(run), settings.budget - run.elapsed_s)

    round_loop.add_round(run, running, show, conclude, notes_rates=False)
    if pick := run.result.pick:
        run.progress.detail(f"final round {len(pick.trials)}{_lead(run)}")


def _lead(run: Measurement) -> str:
    if not (pick := run.result.pick):
        return ""
    return f"; {pick.label} leads, at about {text.number(finals.mean_rate(pick), 3)}/s"
