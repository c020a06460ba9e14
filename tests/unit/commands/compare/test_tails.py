"""The gate's verdict on tail latency, which rests on the calls of all the trials."""

import pytest

import percore
from percore.commands.compare import paired
from percore.commands.compare.report import describe
from percore.results.models import CaseWorker, Part, Result, TrialWorker
from support import drifting, results


def timed(slow_ms=20, every=66, trials=5, calls=160, slow_trials=None, **fields):
    """A case whose calls take 20 ms, apart from one in `every`."""
    case = results.case(0, rates=[100] * trials, **fields)
    times = [slow_ms if index % every == 0 else 20 for index in range(trials * calls)]
    for trial in case.trials:
        is_slow = slow_trials is None or trial.round in slow_trials
        of_trial = times[trial.round * calls :][:calls] if is_slow else [20] * calls
        trial.p50_ms, trial.histogram = 20, drifting.histogram(of_trial)
    return case


def live(old, new):
    old.side, new.side = "old", "new"
    settings, rounds = {"threshold": 0.05}, len(old.trials)
    return Result(status="complete", settings=settings, cases=[old, new], rounds=rounds)


def saved(old, new):
    return percore.compare(results.result("t", old), results.result("t", new))


@pytest.mark.parametrize("compare", [saved, lambda *sides: paired.compare(live(*sides))])
@pytest.mark.parametrize(("slow_ms", "verdict"), [(20, "same"), (60, "worse")])
def test_a_p99_that_no_single_trial_has_calls_enough_for_is_judged(compare, slow_ms, verdict):
    comparison = compare(timed(), timed(slow_ms))
    [match] = comparison.cases
    assert (comparison.verdict, match.tail_percentile) == (verdict, 99)
    assert match.latency_tail_ms.ratio.mean == pytest.approx(slow_ms / 20, rel=0.01)


def test_one_burst_of_slow_calls_neither_fails_nor_passes():
    result = live(timed(), timed(60, every=8, slow_trials=[2]))
    assert paired.compare(result).verdict == "cannot tell" and paired.undecided(result)


def test_a_burst_that_both_sides_met_cancels():
    old, new = (timed(60, every=8, slow_trials=[2]) for _ in range(2))
    assert paired.compare(live(old, new)).verdict == "same"


def test_a_longer_p95_is_not_hidden_by_an_unchanged_p99():
    old, new = timed(40, every=40), timed(40, every=14)
    [match] = paired.compare(live(old, new)).cases
    assert (match.verdict, match.tail_percentile) == ("worse", 95)


def test_too_few_calls_for_p99_are_undecided_and_it_names_the_budget_that_decides():
    result = live(timed(calls=20), timed(calls=20))
    result.measuring_s = 50
    comparison = paired.compare(result)
    text = " ".join(getattr(block, "text", "") for block in describe(comparison))
    assert comparison.verdict == "cannot tell" and paired.undecided(result)
    assert "About 25 rounds should decide: give --budget 6m." in text
    assert paired.compare(live(*(timed(calls=20, trials=25) for _ in range(2)))).verdict == "same"
    assert saved(timed(calls=20), timed(calls=20)).verdict == "cannot tell"


def test_few_calls_can_still_show_a_tail_to_be_worse():
    assert paired.compare(live(timed(calls=20), timed(60, every=4, calls=20))).verdict == "worse"


def test_models_with_different_batches_pass_only_under_a_latency_target():
    result = live(timed(), timed(batch=8))
    assert paired.compare(result).verdict == "cannot tell"
    result.settings["p99"] = [0.2]
    for case in result.cases:
        for trial in case.trials:
            trial.capacity = 70
    assert paired.compare(result).verdict == "same"


def worker(index, slow_ms, slow_calls=15):
    histogram = drifting.histogram([20] * (1000 - slow_calls) + [slow_ms] * slow_calls)
    return CaseWorker(index=index, part=index, core="cpu", kind="cpu", cpus=[], histogram=histogram)


def test_the_tail_of_each_of_several_models_is_judged():
    def together(slow_ms):
        parts = [Part(model=name, name=name, backend="b", layout="1x1", batch=1) for name in "ab"]
        workers = [worker(0, 20), worker(1, slow_ms, slow_calls=30)]
        case = results.case(0, rates=[100] * 3, parts=parts, workers=workers)
        turn = TrialWorker(index=0, core="cpu", pid=1, cpus=[], calls=1, throughput=1)
        for trial in case.trials:
            trial.workers = [turn, turn]
        return case

    assert saved(together(20), together(20)).verdict == "same"
    [match] = saved(together(20), together(60)).cases
    assert match.verdict == "worse" and "The tail shown is that of b." in match.notes


def test_files_with_no_histogram_for_each_trial_are_judged_by_their_workers():
    def older(slow_ms):
        return results.case(0, rates=[100] * 3, workers=[worker(0, slow_ms)])

    assert saved(older(20), older(20)).verdict == "same"
    assert saved(older(20), older(60)).verdict == "cannot tell"


def test_several_files_a_side_give_the_noise_of_a_tail():
    old, new = (
        [results.result("t", timed(ms * factor)) for ms in (30, 31, 32)] for factor in (1, 1.2)
    )
    assert percore.compare(old, new).verdict == "worse"


def test_on_a_drifting_host_unchanged_code_passes_and_a_tripled_p99_never_does():
    assert drifting.share("same", 0, 8, call_ms=20) == 1
    assert drifting.share("same", 0, 8, call_ms=20, slow_share=1 / 66) == 0
