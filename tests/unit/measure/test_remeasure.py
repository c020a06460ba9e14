"""What `run` does with a rate that changes while it is timed. The trials are simulated."""

from itertools import chain, repeat
from random import Random
from types import SimpleNamespace

import pytest

from percore.analysis import settling
from percore.commands.run.command import Run
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.progress import Progress
from percore.results.models import Result, Warmup
from percore.settings.table import Settings
from percore.settings.timing import timing_of
from percore_workers.timing.warmup import is_steady
from support.cases import case_of_workers


def trial_of(timeline, round=0, warmup_s=0.5, steady=True, calls=99, **fields):
    [trial] = case_of_workers([sum(timeline) / len(timeline)], rounds=1).trials
    warmup = Warmup(first_call_s=0, call_s=0.01, calls=calls, seconds=warmup_s, steady=steady)
    trial.workers = [
        trial.workers[0].model_copy(update={"timeline": timeline, "warmup": warmup, **fields})
    ]
    trial.round, trial.seconds = round, 3
    return trial


@pytest.fixture
def run(monkeypatch):
    def measured(*rates_after, load_s=0, **given):
        """Each function gives a case's rate after so many seconds of running."""
        settings = Settings(**given)
        cases = [case_of_workers([1], rounds=0, id=str(n)) for n in range(len(rates_after))]
        prepared = [
            SimpleNamespace(case=case, name=case.id, timing=timing_of(settings), rate=rate)
            for case, rate in zip(cases, rates_after, strict=True)
        ]
        output = SimpleNamespace(save=lambda result: None)
        measurement = Measurement(
            Result(cases=cases), prepared, settings, Progress(), None, output, Run.analyse, None
        )

        def add_round(measurement, alive, show, conclude):
            result = measurement.result
            for case, rate in ((entry.case, entry.rate) for entry in alive):
                warmup_s = case.least_warmup_s or 0.5
                timeline = [rate(warmup_s + second) for second in range(3)]
                case.trials.append(trial_of(timeline, result.rounds, warmup_s))
                case.status = "ok"
                result.measuring_s += load_s + warmup_s + 3
            result.rounds += 1
            conclude()

        monkeypatch.setattr(round_loop, "add_round", add_round)
        Run(settings, Progress()).measure(measurement)
        assert measurement.result.status == "complete"
        return measurement.result.cases

    return measured


def rises(seconds):
    return min(100, 20 + 15 * seconds)


def falls(seconds):
    return max(100, 200 - 20 * seconds)


def falls_late(seconds):
    return 200 if seconds < 2 else 100


def leaks(seconds):
    return 100 * 0.85**seconds


@pytest.mark.parametrize("rate", [rises, falls, falls_late])
@pytest.mark.parametrize(("given", "trials"), [({}, 5), ({"trials": 3}, 3)])
def test_a_rate_that_settles_late_is_measured_again(run, rate, given, trials):
    [case] = run(rate, **given, **({} if given else {"budget": 600}))
    assert (case.throughput.mean, len(case.trials), case.timing) == (100, trials, "sustained")


@pytest.mark.parametrize("fast_rounds", [1, 2, 3, 4])
@pytest.mark.parametrize("given", [{}, {"trials": 6}])
def test_a_rate_that_falls_for_good_between_trials_is_the_lower_one(run, fast_rounds, given):
    rates = chain([200] * 3 * fast_rounds, repeat(100))
    [case] = run(lambda seconds: next(rates), **given)
    assert case.throughput.mean == 100 and len(case.trials) >= 3


@pytest.mark.parametrize(
    ("first", "given"), [([400] * 6 + [200] * 12, {}), ([200] * 6, {"budget": 20})]
)
def test_a_rate_that_falls_again_or_too_late_to_measure_again_is_withheld(run, first, given):
    rates = chain(first, repeat(100))
    [case] = run(lambda seconds: next(rates), **given)
    assert case.throughput is None and "it fell from 200 to 100/s between trials" in case.error


def test_a_rate_that_falls_within_a_trial_is_measured_again_too(run):
    rates = chain([150] * 6, [125] * 3, repeat(100))
    assert run(lambda seconds: next(rates))[0].throughput.mean == 100


@pytest.mark.parametrize("given", [{}, {"trials": 3}, {"budget": 90}])
def test_a_slow_last_trial_gets_another_round_in_which_to_recover(run, given):
    rates = chain([200] * 6, [100] * 3, repeat(200))
    [case] = run(lambda seconds: next(rates), load_s=25, **given)
    assert [trial.throughput for trial in case.trials] == [200, 200, 100, 200]


def test_a_fall_in_the_last_of_some_fixed_trials_is_not_averaged_in(run):
    rates = chain([200] * 6, repeat(100))
    [case] = run(lambda seconds: next(rates), trials=3)
    assert [trial.throughput for trial in case.trials] == [100, 100, 100]


def test_the_rivals_of_a_case_that_is_measured_again_are_ranked_with_its_settled_rate(run):
    late, steady = run(rises, lambda seconds: 80)
    assert (late.standing, len(late.trials)) == ("best", 3)
    assert steady.relative.mean == pytest.approx(0.8)


@pytest.mark.parametrize(("rate", "given"), [(leaks, {}), (rises, {"budget": 20})])
def test_a_rate_that_never_settles_or_has_no_time_to_is_withheld(run, rate, given):
    [case] = run(rate, **given)
    assert (case.status, case.throughput) == ("failed", None) and "--warmup" in case.error


@pytest.mark.parametrize(
    ("rate", "given"),
    [(rises, {"warmup": "5"}), (rises, {"duration": 1}), (leaks, {"duration": 300})],
)
def test_the_users_own_timing_gets_its_mean(run, rate, given):
    [case] = run(rate, trials=3, **given)
    assert case.throughput.mean == pytest.approx(sum(map(rate, (0.5, 1.5, 2.5))) / 3)


@pytest.mark.parametrize("sign", [{"steady": False}, {"compiles_ms": [400]}])
def test_a_cold_start_or_a_compile_counts_only_if_it_is_in_every_trial(sign):
    case = case_of_workers([100])
    case.trials = [trial_of([100] * 3, **sign), trial_of([100] * 3, **sign)]
    assert settling.change(case)
    case.trials.append(trial_of([100] * 3))
    assert not settling.change(case)


def test_a_host_that_wanders_by_a_tenth_from_second_to_second_seldom_raises_the_alarm():
    random, case, alarms = Random(0), case_of_workers([100]), 0
    for _ in range(300):
        timelines = ([random.lognormvariate(0, 0.1) for _ in range(3)] for _ in range(3))
        case.trials = [trial_of(timeline) for timeline in timelines]
        alarms += bool(settling.change(case))
    assert alarms <= 2


def test_slow_calls_that_seem_to_rise_by_chance_are_no_cold_start():
    random, case, alarms = Random(0), case_of_workers([1]), 0
    for _ in range(200):
        case.trials = []
        for _ in range(3):
            rates = ([random.lognormvariate(0, 0.05) for _ in range(4)] for _ in range(8))
            trials = [trial_of([1] * 3, steady=is_steady(four), calls=5) for four in rates]
            trials[0].workers = [trial.workers[0] for trial in trials]
            case.trials.append(trials[0])
            alarms += bool(settling.change(case))
    assert not alarms


def test_a_noisy_host_seldom_fails_a_case_that_has_no_time_to_be_measured_again():
    random, case, failures = Random(0), case_of_workers([100]), 0
    for _ in range(1000):
        timelines = ([random.lognormvariate(0, 0.2) for _ in range(3)] for _ in range(3))
        case.trials = [trial_of(timeline) for timeline in timelines]
        failures += bool(settling.proven_change(case, {}))
    assert failures <= 8
    case.trials = [trial_of([130 + noise, 115, 100]) for noise in (0, 3, 5)]
    assert settling.proven_change(case, {}) and not settling.proven_change(case, {"warmup": "5s"})


def analysed(timelines, settings=None, heat=0, **fields):
    case = case_of_workers([100])
    case.trials = [trial_of(timeline, n, **fields) for n, timeline in enumerate(timelines)]
    for trial in case.trials:
        trial.sensors = {"together": {"cpu.heat_events": heat}}
    result = Result(cases=[case], rounds=len(timelines), settings=settings or {})
    return Run.analyse(result, 0.02, adaptive=False).cases[0]


def test_under_default_timing_no_sign_of_change_is_printed_unless_it_withholds_the_figure():
    random, printed = Random(0), 0
    for _ in range(300):
        timelines = [[100, 100, random.uniform(40, 300)] for _ in range(random.randint(1, 3))]
        signs = {"steady": random.random() < 0.8, "compiles_ms": random.choice([[], [], [400]])}
        case = analysed(timelines, **signs)
        is_printed = bool(case.warnings or case.findings)
        assert is_printed == bool(settling.proven_change(case, {}))
        printed += is_printed
    assert 30 < printed < 270


@pytest.mark.parametrize("last", [50, 300])
def test_the_users_own_timing_is_told_of_a_sign_that_gives_no_order(last):
    case = analysed([[100, 100, last]], {"quick": True})
    assert (case.warnings or case.findings) and f"{last}%" in settling.possible_change(case)


@pytest.mark.parametrize(("sign", "last"), [({"heat": 3}, 87), ({"compiles_ms": [90]}, 100)])
def test_a_small_change_counts_where_its_cause_is_seen(sign, last):
    timelines = [[100, 100, last - noise] for noise in (0, 1, 12)]
    assert settling.change(analysed(timelines, **sign)) and not settling.change(analysed(timelines))


def test_a_small_fall_that_is_alike_in_each_trial_gives_no_figure():
    assert settling.proven_change(analysed([[100, 93, last] for last in (86, 87, 88)]), {})


def test_a_slow_first_moment_does_not_make_a_late_fall_pass_for_a_quota():
    assert settling.fell(analysed([[90, 100, 100, 100, 100, 100, 50, 50, 50]] * 3))
