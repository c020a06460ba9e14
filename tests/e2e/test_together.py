"""Several models on one instance, through real workers."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

import percore
from percore.commands.deploy import recorded_case
from percore.reports.sections.verdict import verdict
from support import graphs
from support.machines import NEURON_WORKLOAD, recorded
from support.running import BRIEF, BRIEF_FLAGS, CPUS, call, cli, invoke, needs_two_cpus

pytestmark = pytest.mark.usefixtures("forked_children")

PAIR = call("embeds"), call("reranks")
TOGETHER = {**BRIEF, "together": True}


def logged(name):
    """Return the process, the start and the end of each call of a workload."""
    return [
        tuple(map(float, line.split())) for line in Path(f"{name}.log").read_text().splitlines()
    ]


def test_a_case_counts_the_requests_of_the_part_that_runs_out_first():
    result = percore.run(*PAIR, **TOGETHER, per_request="1+6", layout="2x1+2x1", out="r.json")
    [case] = result.cases
    embeds, reranks = case.parts
    [trial] = case.trials
    assert (case.unit, [worker.part for worker in case.workers]) == ("requests/s", [0, 0, 1, 1])
    assert embeds.throughput.mean == pytest.approx(sum(w.throughput for w in trial.workers[:2]))
    assert case.throughput.mean == pytest.approx(reranks.throughput.mean / 6)
    assert embeds.spare == pytest.approx(embeds.throughput.mean / case.throughput.mean - 1)
    assert "reranks runs out first, and embeds has" in verdict([case], 0.02)
    assert embeds.memory["host"]["steady"].peak and reranks.latency_ms.min >= 5
    assert percore.load_result("r.json").cases[0].parts == case.parts
    for report in ("r.html", "r.csv", "r.md", "r.trace.json"):
        percore.report(result, report)
    assert "reranks" in Path("r.html").read_text() and "requests/s" in Path("r.csv").read_text()
    assert ",skipped+skipped," in Path("r.csv").read_text()  # A callable has no output check.
    assert ",reranks,items/s" in Path("r.workers.csv").read_text()


def test_a_part_with_time_to_spare_leaves_a_shared_lock_to_the_others():
    models = [call("holds_a_lock")] * 3
    settings = {"per_request": "1+16+1", "batch": "1+2+1", "layout": "1x1+1x1+1x1", "duration": 0.9}
    [case] = percore.run(*models, **TOGETHER | settings).cases
    [trial] = case.trials
    first, limit, third = trial.workers
    assert case.throughput.mean == pytest.approx(limit.calls / 8 / trial.seconds)
    assert [first.calls, third.calls] == pytest.approx([limit.calls / 8] * 2, abs=3)
    assert limit.held_share < min(first.held_share, third.held_share)
    assert first.throughput == pytest.approx(first.calls / trial.seconds / (1 - first.held_share))
    assert first.usage["together"].cpu < 0.2


def test_a_part_that_no_window_needed_still_has_its_figures():
    [case] = percore.run(*PAIR, **TOGETHER, layout="1x1+1x1", batch="100000+1").cases
    rare, limit = case.parts
    assert case.trials[0].workers[0].calls == 0
    assert case.throughput.mean == limit.throughput.mean
    assert rare.throughput.mean == pytest.approx(rare.alone_throughput.mean)
    assert rare.latency_ms.min >= 10


def test_a_part_is_alone_only_while_the_other_rests():
    result = percore.run(*PAIR, **TOGETHER | {"duration": 0.5}, layout="1x1+1x1")
    [case] = result.cases
    calls = [logged("embeds"), logged("reranks")]
    windows = case.trials[0].windows
    assert {window.part for window in windows} == {None, 0, 1}
    for part, others in zip(case.parts, reversed(calls), strict=True):
        assert part.alone_throughput.mean > 0
        rests = [after[1] - before[2] for before, after in pairwise(others)]
        assert max(rests) >= max(w.seconds for w in windows if w.part == case.parts.index(part))


def test_shared_workers_serve_every_model_in_the_proportion_of_a_request():
    settings = {"per_request": "1+6", "batch": "1+2", "layout": "2x1", "duration": 0.6}
    [case] = percore.run(*PAIR, **TOGETHER | settings).cases
    embeds, reranks = case.parts
    assert case.shares_workers and len(case.workers) == 2
    assert reranks.throughput.mean == pytest.approx(6 * case.throughput.mean)
    assert embeds.throughput.mean == pytest.approx(case.throughput.mean)
    # A request is one call of the first model and three of the second, and no worker is ever idle.
    request_ms = embeds.latency_ms.mean + 3 * reranks.latency_ms.mean
    assert case.throughput.mean == pytest.approx(2e3 / request_ms, rel=0.1)
    pid = case.trials[0].workers[0].pid
    order = sorted(
        (began, name)
        for name in ("embeds", "reranks")
        for caller, began, _ in logged(name)
        if caller == pid
    )
    in_turn = max(re.findall("(?:er{1,5}(?!r))+", "".join(name[0] for _, name in order)), key=len)
    assert in_turn.count("r") == pytest.approx(3 * in_turn.count("e"), abs=3) and len(in_turn) > 11


def test_each_part_has_its_own_backend_batch_streams_sizes_and_check():
    settings = {"layout": "2x1+1x1", "batch": "4+2", "streams": "3+1", "sizes": "n=2:1,6:1+"}
    [case] = percore.run(call("costs_its_size"), graphs.relu(), **TOGETHER | settings).cases
    sized, relu = case.parts
    assert (case.status, case.backend, case.layout) == ("ok", "call+onnxruntime", "2x1+1x1")
    assert (sized.sizes.values, relu.sizes, relu.shapes) == ([[2], [6]], None, {"x": [2, 4]})
    assert (sized.check.status, relu.check.status) == ("skipped", "passed")
    [trial] = case.trials
    items_per_call = [
        w.throughput * trial.seconds * (1 - w.held_share) / w.calls for w in trial.workers
    ]
    assert items_per_call == pytest.approx([4, 4, 2])
    # Little's law gives the calls that each worker had in flight.
    in_flight = [w.throughput.mean / 4 * w.latency_ms.mean / 1e3 for w in case.workers[:2]]
    assert [round(calls) for calls in in_flight] == [3, 3]


def test_one_dead_part_fails_the_case():
    [case] = percore.run(call("sleeps"), call("raises"), **TOGETHER, layout="1x1+2x1").cases
    assert (case.status, case.throughput) == ("failed", None)
    assert "ZeroDivisionError" in case.error and "(raises)" in case.error
    assert [part.throughput for part in case.parts] == [None, None]


@needs_two_cpus
def test_diagnose_names_a_lock_that_two_models_share():
    model = call("holds_a_lock")
    [case, *_] = percore.diagnose(model, model, **TOGETHER | {"duration": 0.4}).cases
    assert sum(part.kept.mean for part in case.parts) < 1.4
    # Other tests may add a finding of foreign load, which names no part.
    hurt = [
        (finding.evidence.get("part"), finding.evidence.get("hurt_by"), finding.code)
        for finding in case.findings
    ]
    assert sorted(blame for blame in hurt if blame[0]) == [
        ("holds_a_lock #1", ["holds_a_lock #2"], "serialized"),
        ("holds_a_lock #2", ["holds_a_lock #1"], "serialized"),
    ]


def test_a_jetson_runs_one_model_on_both_dlas_and_another_on_the_gpu(machine):
    machine(dlas=2, dla_ms=10, gpu_ms=10, gpu_layers=1, record_jobs=True)
    models = graphs.conv(), graphs.conv("other.onnx")
    settings = {"backend": "tensorrt", "cores": "dla:0,dla:1+cuda:0", "duration": 0.6}
    [case] = percore.run(*models, **TOGETHER | settings).cases
    assert [part.cores for part in case.parts] == [["dla:0", "dla:1"], ["cuda:0"]]
    assert [build["dla"] for build in recorded("builds")] == [True, False]
    assert [part.check.status for part in case.parts] == ["passed", "passed"]
    hurt = {(finding.code, finding.evidence.get("part")) for finding in case.findings}
    assert ("gpu_fallback", "other.onnx") in hurt


def test_neuron_cores_are_divided_under_one_lnc(machine):
    machine(lnc_ms=[10, 10], record_jobs=True)
    models = [NEURON_WORKLOAD] * 2
    planned = percore.run(*models, together=True, cores="neuron+neuron", dry_run=True).cases
    assert {(case.lnc, len(case.cores)) for case in planned} == {(1, 8), (2, 4)}
    [case] = percore.run(*models, **TOGETHER, cores="neuron:0+neuron:1-3", lnc=2).cases
    assert (case.status, [len(part.cores) for part in case.parts]) == ("ok", [1, 3])
    with pytest.raises(percore.UsageError, match="a Neuron core can be used by only one process"):
        percore.run(*models, **TOGETHER, cores="neuron:0-1+neuron:1-3", lnc=2)


@pytest.mark.parametrize("layout", ["1x1+1x1", "1x1"])
@pytest.mark.usefixtures("queues_settle_at_once")
def test_a_request_ends_with_its_last_item(layout):
    settings = {"per_request": "1+4", "layout": layout, "arrivals": "constant", "duration": 0.6}
    result = percore.load(*PAIR, **TOGETHER | settings, rate=5, side_by_side=True)
    [point] = [point for point in result.cases[0].curve if point.measured]
    assert point.requests == 3
    assert point.latency_ms.min >= (20 if "+" in layout else 30)
    last = logged("embeds")[-3][1] - 0.1
    served = Counter(name for name in ("embeds", "reranks") for c in logged(name) if c[1] > last)
    assert served == {"embeds": 3, "reranks": 12}


def test_no_latency_is_given_for_models_that_may_wait_for_each_other():
    percore.run(*PAIR, **TOGETHER, layout="1x1", out="r.json")
    plan = ["plan", "r.json", "--partial", "--p99=1s", "--target=5"]
    for words in (
        plan,
        ["load", *PAIR, "--together", "--rate=5"],
        ["tune", *PAIR, "--together", "--p99=1s"],
        ["plan", *PAIR, "--together", "--p99=1s", "--target=5", "--save=order"],
        ["deploy", "r.json", "--verify"],
    ):
        assert "add --side-by-side" in invoke(*words, status=2).stderr
    next_step = invoke(*plan, "--side-by-side", status=2).stderr
    assert re.search("percore load .* --together --side-by-side", next_step)


def test_a_search_keeps_the_answer_that_no_model_waits_for_another():
    settings = TOGETHER | {"layout": "1x1", "p50": "1s", "side_by_side": True, "budget": 5}
    result = percore.tune(*PAIR, **settings)
    assert recorded_case.settings_of(result, result.pick, None)["side_by_side"]


@needs_two_cpus
def test_tune_confirms_its_choice_together_and_the_plan_is_in_requests():
    flags = ["--together", "--per-request=1+6", "--trials=1", "--duration=0.2", "--warmup=1"]
    cli(
        "tune",
        *PAIR,
        *flags,
        f"--cores=cpu:{CPUS[0]},cpu:{CPUS[1]}",
        "--layout=2x1,1x1+1x1",
        "--out=r.json",
    )
    pick = percore.load_result("r.json").pick
    assert pick.shares_workers and "--per-request 1+6" in invoke("report", "r.json", "-v").stdout
    order = percore.plan("r.json", target=10 * pick.throughput.mean - 1, headroom=0, partial=True)
    assert (order.unit, order.options[0].instances) == ("requests/s", 10)


@needs_two_cpus
def test_a_search_of_several_models_stops_screening_at_its_compile_budget():
    settings = {"trials": 1, "duration": 0.2, "warmup": 1, "compile_budget": "1ms"}
    result = percore.tune(*PAIR, together=True, layout="1x1+1x1", batch="1,2,4", **settings)
    # The default was ready, so the second of the three set-ups is the one that spends the budget.
    assert (len(result.search.screens), result.search.limited_by) == (2, "compile_budget")


def test_an_experiment_file_has_a_table_for_each_part():
    graphs.relu()
    Path("e.toml").write_text(
        f'[[part]]\nmodel = "relu.onnx"\nbatch = 8\nlayout = "1x1"\n'
        f'[[part]]\nmodel = "{PAIR[0]}"\nlayout = "1x1"\n'
        f'[[part]]\nmodel = "{PAIR[1]}"\nper_request = 20\nlayout = "2x1"\n'
    )
    invoke("run", "e.toml", *BRIEF_FLAGS, "--out=r.json")
    [case] = percore.load_result("r.json").cases
    assert [(p.batch, p.per_request, p.layout) for p in case.parts] == [
        (8, 1, "1x1"),
        (1, 1, "1x1"),
        (1, 20, "2x1"),
    ]
    assert "complete" in invoke("run", "--resume", "--out=r.json").stderr
