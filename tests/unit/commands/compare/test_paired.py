"""The gate on two models' paired rounds, on capacities, and in trackers' files."""

import json
from pathlib import Path

import pytest

import percore
from percore.commands.compare import outputs, paired
from percore.commands.compare.report import changes_chart
from percore.results.models import Capacity, OutputSample, Result, TrialWorker
from support import drifting, results


def test_drift_cancels():
    assert drifting.share("same", 0, 200) >= 0.9 and drifting.share("worse", 0, 200) <= 0.02
    assert drifting.share("worse", 0.1, 200) >= 0.95


def test_a_lost_output_is_not_called_identical():
    def sample(*names):
        values, shapes = dict.fromkeys(names, (1.0,)), dict.fromkeys(names, (1,))
        return OutputSample(inputs="same", values=values, shapes=shapes)

    assert "no output 'b'" in outputs.difference(sample("a", "b"), sample("a")).reason


def live(old, new, **settings):
    old.side, new.side = "old", "new"
    settings = {"threshold": 0.05, **settings}
    return Result(kind="compare", status="complete", settings=settings, cases=[old, new])


def test_rounds_that_agree_by_rounding_do_not_fail_the_gate():
    old, new = results.case(100, spread=0.001), results.case(100, spread=0.001)
    for case, p90_ms in ((old, 12.16), (new, 12.91)):
        del case.trials[2:]
        for trial in case.trials:
            trial.p50_ms, trial.histogram = 10, drifting.histogram([10] * 400 + [p90_ms] * 80)
    [match] = paired.compare(live(old, new, trials=2)).cases
    assert match.latency_tail_ms.verdict == "same"


def test_a_rate_within_a_target_is_judged_even_if_a_round_missed_it_on_both_sides():
    old, new = results.case(0, rates=[100] * 6), results.case(0, rates=[100] * 6)
    for case, rate in ((old, 70), (new, 50)):
        for trial in case.trials[1:]:
            trial.capacity = rate
    assert paired.compare(live(old, new, p99=[0.05])).verdict == "worse"


def test_if_the_new_model_does_not_compile_the_old_one_is_still_tried():
    old = results.case(100).model_copy(update={"trials": [], "throughput": None})
    new = old.model_copy(update={"status": "failed", "error": "cannot compile"})
    assert paired.undecided(live(old, new)) == [old]
    result = live(results.case(100), new)
    assert not paired.undecided(result) and paired.compare(result).verdict == "worse"


def test_an_old_model_that_fails_midway_does_not_pass_the_gate():
    failure = {"status": "failed", "error": "it was killed", "throughput": None}
    compared = paired.compare(live(results.case(100).model_copy(update=failure), results.case(50)))
    [match] = compared.cases
    assert "no figures, and its verdict is cannot tell" in changes_chart(compared).note
    assert match.verdict == "cannot tell" and "The old one failed: it was killed" in match.notes


@pytest.mark.parametrize(
    ("sides", "settings", "cause"),
    [
        (["a.json", "b.onnx"], {}, "not one of each"),
        (["a.onnx"], {}, "give the new model too"),
        (["a.json", "b.json"], {"layout": "1x1"}, "--layout is for two models"),
        (["a.onnx", "b.onnx"], {"run_noise": "2%"}, "--run-noise is for saved results"),
    ],
)
def test_the_two_forms_are_not_mixed(sides, settings, cause):
    with pytest.raises(percore.UsageError, match=cause):
        percore.compare(*sides, **settings)


def with_capacity(predicted, proven=0.85):
    ends = {"at_least": proven * predicted, "predicted": predicted, "at_most": 1.2 * predicted}
    capacity = Capacity(target="p99 50 ms", rate=ends["at_least"], confirmed=True, **ends)
    return results.result("t", results.case(100, spread=0.001, capacity=[capacity]))


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (with_capacity(70, proven=0.4), "same"),
        (with_capacity(64), "cannot tell"),
        (with_capacity(56), "cannot tell"),
        (with_capacity(45), "worse"),
    ],
)
def test_a_lower_capacity_does_not_pass_the_gate_and_a_shorter_proof_does(new, verdict):
    assert percore.compare(with_capacity(70), new).verdict == verdict


@pytest.mark.parametrize(("share", "verdict"), [(1, "same"), (0.88, "worse")])
def test_several_files_decide_a_capacity_that_one_cannot(share, verdict):
    old, new = ([with_capacity(rate * factor) for rate in (69, 70, 71)] for factor in (1, share))
    assert percore.compare(old, new).verdict == verdict


def test_the_files_for_bencher_and_github_action_benchmark():
    percore.report(with_capacity(70), "r.bencher.json", "r.benchmark.json")
    [(name, measures)] = json.loads(Path("r.bencher.json").read_text()).items()
    assert measures["latency"] == {"value": pytest.approx(20e6)}
    assert measures["throughput"]["lower_value"] < measures["throughput"]["value"] == 100
    peak, within = json.loads(Path("r.benchmark.json").read_text())
    assert (peak["name"], peak["value"], peak["unit"]) == (name, 100, "items/s")
    assert within["value"] == measures["rate-p99-50-ms"]["value"] == 70


@pytest.mark.parametrize(("rate", "by_means"), [(100, "same"), (50, "worse")])
def test_a_rate_that_had_not_settled_gets_no_verdict(rate, by_means):
    old, new = results.case(0, rates=[100] * 6), results.case(0, rates=[rate] * 6)
    place = {"index": 0, "core": "cpu:0", "pid": 1, "cpus": [0], "calls": 300}
    for trial in new.trials:
        trial.workers = [TrialWorker(**place, throughput=rate, timeline=[70, 100, 130])]
    saved = percore.compare(results.result("t", old), results.result("t", new))
    for compared in (saved, paired.compare(live(old, new))):
        [match] = compared.cases
        assert compared.verdict == match.throughput.verdict == "cannot tell"
        assert "NEW had not settled" in match.notes[-1]
    assert paired.compare(live(old, new, warmup="5s")).cases[0].throughput.verdict == by_means
