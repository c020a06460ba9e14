"""`percore tune`, with real workers."""

import re
import shlex
from pathlib import Path

import pytest

import percore
from percore.commands.tune import finals
from percore.commands.tune.answer import command_to_repeat
from percore.commands.tune.report import next_step
from percore.commands.tune.settings import TuneSettings
from support import graphs, reporting
from support.http_servers import command
from support.machines import NEURON_PUBLISHED_MS, NEURON_WORKLOAD, recorded
from support.running import CPUS, ROOT, TORCH_LINEAR, alive, call, cli

# Screening may take 60% of the budget, and ends sooner once it is sure.
BRIEF = {"duration": 0.15, "trials": 2, "warmup": 1, "budget": 14, "compile_budget": 60}
ONE_CPU = {**BRIEF, "cores": f"cpu:{CPUS[0]}"}


def answer(result):
    return reporting.describe(result)[-1].text


def space_of(*models, **settings):
    return percore.tune(*models, dry_run=True, **settings).search


@pytest.mark.long
def test_it_climbs_to_the_memory_cliff_resumes_and_its_command_repeats_the_pick():
    class Impatient(percore.Progress):
        def __init__(self, cue):
            self.cue = cue

        def note(self, line):
            if line.startswith(self.cue):
                raise KeyboardInterrupt

    settings = {**ONE_CPU, "batch": "1,2,8,32,64,128", "out": "t.json", "budget": 25}
    interrupted = []
    for cue in ("screened 2", "final round 1"):
        with pytest.raises(KeyboardInterrupt):
            percore.tune(call("batches"), **settings, resume=True, progress=Impatient(cue))
        assert "unfinished" in cli("report", "t.json").stdout
        interrupted.append(percore.load_result("t.json"))
    printed = cli("tune", "--resume", "--out=t.json", "--report=t.html").stdout

    result = percore.load_result("t.json")
    search, pick, by_batch = result.search, result.pick, {case.batch: case for case in result.cases}
    assert (result.kind, result.status, pick.batch) == ("tune", "complete", 8)
    # A search that began again would reach the same pick, but with other trials.
    in_screening, in_finals = interrupted
    assert not in_screening.search.finalists and (early := in_screening.search.screens)
    assert search.screens[: len(early)] == early and search.screens == in_finals.search.screens
    assert pick.trials[:1] == in_finals.pick.trials
    assert by_batch[32].status == "failed" and search.ruled_out == {"memory": 2}
    assert {by_batch[batch].standing for batch in (2, 32)} == {"screened"}
    fresh = {trial.round for trial in pick.trials}
    assert len(fresh) == 2 and min(fresh) > max(screen.round for screen in search.screens)
    assert pick.latency_ms.samples < 2 * 0.15 / 0.02 + 4  # None is from screening.
    assert pick.speedup.mean > 2 and by_batch[1].id == search.default
    assert "Throughput against latency" in Path("t.html").read_text()

    assert "at its peak.\nIt is 1 worker of 1 thread, your own code, batch 8.\n" in printed
    assert re.search(r"It (serves .*x .*as|is not clearly faster than) the runtime's def", printed)
    assert printed.endswith("percore deploy t.json --out served --verify --save served.json\n")
    command = command_to_repeat(result, pick)
    assert command in cli("report", "t.json", "--verbose").stdout
    cli(*shlex.split(command)[1:], "--quick", "--duration=0.1", "--out=again.json")
    assert [case.id for case in percore.load_result("again.json").cases] == [pick.id]

    [option] = percore.plan("t.json", target=1000, partial=True).options
    assert option.case_id == pick.id
    assert len(percore.compare("t.json", "t.json").cases) == len(search.finalists)


@pytest.mark.long
def test_under_a_target_the_pick_is_what_serves_most_within_it_and_goes_into_a_plan():
    model = call("slow_batches")
    result = percore.tune(model, **ONE_CPU, batch="1,4,16,64", p50="150ms", max_wait="0,5ms")
    pick = result.pick
    # A batch of 16 has the higher peak, but one call takes 200 ms.
    assert (pick.batch, pick.timing) == (4, "sustained") and pick.max_wait_s in (0, 0.005)
    assert all(case.batch < 16 for case in result.cases if case.standing != "screened")
    [capacity] = pick.capacity
    assert capacity.target == "p50 150 ms" and 0 < capacity.rate < pick.throughput.mean
    assert "within p50 150 ms" in answer(result) and "percore load" in command_to_repeat(
        result, pick
    )
    [default] = [case for case in result.cases if case.id == result.search.default]
    pick.speedup.low = pick.speedup.high = None  # A busy host's interval would hide the gain.
    gain = float(re.search(r"([\d.]+)x as much", answer(result))[1])
    assert gain == pytest.approx(finals.mean_rate(pick) / finals.mean_rate(default), rel=0.05)
    brief = result.model_copy(deep=True)  # What real load shows of the pick alone is no gain.
    brief.pick.capacity[0].rate = brief.pick.capacity[0].at_least = capacity.rate / 3
    brief.pick.capacity[0].predicted *= 1.4
    assert f"{gain:.2f}x as much" in answer(brief)
    [option] = percore.plan(result, target=100, p50="150ms", partial=True).options
    assert (option.case_id, option.rate.mean) == (pick.id, capacity.rate)


@pytest.mark.long
def test_a_servers_flags_are_searched_and_real_load_ranks_the_finalists():
    # It refuses the first two values, which is no reason to give up the others.
    model = command("--ms=50", "--slots={slots}")
    # A busy host delays the client, whose load is void if it is late by a fifth of the target.
    given = {"option": "server.slots=x,y,1,4", "layout": "1x1", "p90": "400ms", "budget": 22}
    result = percore.tune(model, **ONE_CPU | given | {"trials": 1, "warmup": 2})
    pick, failed = result.pick, [case.options["slots"] for case in result.cases if case.error]
    assert failed == ["x", "y"], [case.error for case in result.cases]
    assert pick.options["slots"] == "4"
    assert 40 < pick.capacity[0].limit_rate <= 82 and any(point.measured for point in pick.curve)
    words = shlex.split(command_to_repeat(result, pick))
    assert words[1:3] == ["load", model] and not {"--streams", "--batch"} & set(words)
    steps = [block.text for block in next_step(result, "t.json")][1::2]
    assert [step.split()[1] for step in steps] == ["plan", "deploy"]


@pytest.mark.long
def test_the_best_server_gets_real_load_even_if_the_budget_is_spent():
    given = {"layout": "1x1", "p90": "1s", "budget": 1, "trials": 1, "warmup": 2}
    pick = percore.tune(command("--ms=50"), **ONE_CPU | given).pick
    assert 0 < pick.capacity[0].limit_rate <= 21 and any(point.measured for point in pick.curve)


def test_the_next_best_takes_the_place_of_a_finalist_that_fails():
    class Saboteur(percore.Progress):
        def note(self, line):
            if line.startswith("measuring afresh"):
                Path("finals").touch()

    model = call("fails_in_the_finals")
    result = percore.tune(model, **ONE_CPU, batch="1,4,8", progress=Saboteur())
    assert (result.pick.batch, len(result.pick.trials)) == (4, 2)
    assert [case.status for case in result.cases if case.batch == 8] == ["failed"]


def test_a_search_that_was_cut_short_says_so_and_names_the_budget():
    given = {**ONE_CPU, "backend": "onnxruntime,openvino", "compile_budget": "10ms", "trials": 1}
    result = percore.tune(graphs.relu(), **given)
    *_, warning, _ = reporting.describe(result)
    untried = "1 worker of 1 thread (OpenVINO, batch 1)"
    assert answer(result).startswith(f"There is no winner, since {untried} was not tried")
    assert not next_step(result, "t.json")
    assert warning.text == (
        "The search was cut short: throughput was still rising at the largest batch tried, and "
        f"nothing like {untried} was tried. Give a larger --compile-budget."
    )
    result.search.untried, result.search.still_rising = [], False
    assert "there was time for only one set-up" in reporting.describe(result)[-2].text


def test_every_backend_is_tried_however_short_the_budget_and_batches_share_a_loaded_model():
    given = {**ONE_CPU, "backend": "onnxruntime,openvino", "batch": "1,2", "trials": 1}
    result = percore.tune(graphs.relu(), **given | {"budget": 0.5, "compile_budget": None})
    assert {case.backend for case in result.cases} == {"onnxruntime", "openvino"}
    assert answer(result).startswith("The best set-up found")

    pids = {}

    class Watcher(percore.Progress):
        def note(self, line):
            if line.startswith("screened"):
                for case in percore.load_result("t.json").cases:
                    pids.setdefault(case.batch, set()).update(t.workers[0].pid for t in case.trials)

    given |= {"backend": "onnxruntime", "batch": "1,4,16", "out": "t.json"}
    pick = percore.tune(graphs.relu(), **given, progress=Watcher()).pick
    screening = set().union(*pids.values())
    assert len(pids) == 3 and len(screening) == 2 and not any(map(alive, screening))
    assert pick.trials[0].workers[0].pid not in screening


def test_openvino_screens_every_batch_of_mixed_sizes_on_one_artifact():
    given = {**ONE_CPU, "backend": "openvino", "batch": "1,2,4", "buckets": "none", "trials": 1}
    result = percore.tune(graphs.relu(shape=("batch", "n")), sizes="n=4,8", **given)
    assert {case.batch for case in result.cases if case.status == "ok"} == {1, 2, 4}
    assert sum("compile" in screen.step_s for screen in result.search.screens) == 1


def test_a_model_that_stays_loaded_between_screens_is_not_refused_as_unchecked():
    given = {**ONE_CPU, "backend": "openvino", "batch": "2,4,8,16", "buckets": "none", "trials": 1}
    result = percore.tune(graphs.relu(shape=("batch", "n")), sizes="n=4,8", **given)
    assert [case.error for case in result.cases if case.error] == []
    assert result.pick.check.status == "passed"


def test_a_budget_that_cannot_be_kept_is_not_promised():
    flags = [call("sleeps"), "--dry-run", "--layout=1x1", f"--cores=cpu:{CPUS[0]}", "--budget=30s"]
    assert "at most 30 s in all" in cli("tune", *flags).stdout
    assert "about 4.2 min" in cli("tune", *flags, "--trials=20", "--duration=10s").stdout


def test_several_files_are_checked_against_the_first():
    settings = TuneSettings(models=["a.onnx", "b.onnx"], same_model=True)
    assert settings.filled().reference == "a.onnx"


def test_a_target_that_nothing_meets_is_said_plainly():
    result = percore.tune(call("batches"), **ONE_CPU, batch="1,2", p99="5ms")
    assert result.pick is None and result.status == "complete"
    assert answer(result).startswith("No set-up that was tried meets p99 5 ms: the quickest is")
    assert result.search.ruled_out == {"latency": 1}


def test_a_search_in_which_nothing_runs_fails():
    flags = [f"--cores=cpu:{CPUS[0]}", "--batch=16"]
    Path("w.py").write_text("def make(worker):\n    raise RuntimeError('no weights')")
    printed = cli("tune", "call:w.py:make", *flags, status=1).stdout
    assert "no weights" in printed and printed.endswith("No set-up could be measured.\n")


@pytest.mark.long
def test_a_backend_with_wrong_outputs_never_wins(plug_in):
    plug_in("wrong", ROOT / "tests/support/miscompiler.py", "Miscompiler")
    result = percore.tune(graphs.linear(), **ONE_CPU, backend="onnxruntime,wrong", batch=1)
    [wrong] = [case for case in result.cases if case.backend == "wrong"]
    assert (wrong.check.status, wrong.standing) == ("failed", "screened")
    assert result.pick.backend == "onnxruntime" and "is the runtime's default" in answer(result)


@pytest.mark.skipif(len(CPUS) < 2, reason="it needs two CPUs")
def test_the_space_comes_from_the_machine_and_the_model_unless_it_is_given():
    model, two = graphs.relu(), {"cores": f"cpu:{CPUS[0]},{CPUS[1]}", "layout": "2x1,1x2"}
    # Nine batches of: two layouts on each of two backends, and spinning where there are threads.
    assert space_of(model, **two).space == 9 * 5
    narrowed = {"backend": "onnxruntime", "option": "onnxruntime.spin=off", "batch": "3,5"}
    assert space_of(model, **two, **narrowed).space == 4
    fixed = space_of(graphs.relu("fixed.onnx", shape=(1, 4)), **two, backend="onnxruntime")
    assert fixed.space == 3 and "fixed" in fixed.left_out["other batch sizes"]


def test_a_workload_that_may_ignore_its_batch_is_not_credited_with_one():
    search = space_of(call("sleeps"), cores=f"cpu:{CPUS[0]}")
    assert search.space == 1 and "give --batch" in search.left_out["other batch sizes"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"p99": "1s,2s"}, "one latency target"),
        ({"max_wait": "5ms"}, "need a latency target"),
        ({"models": ["a.onnx", "b.onnx"]}, "add --same-model"),
        ({"models": ["a.onnx"], "min_agreement": "99%"}, "give your real inputs"),
        ({"models": ["call:w.py:f"], "min_agreement": 1}, "not a call: or a server"),
        ({"min_agreement": "101%"}, "up to 100%"),
        ({"quick": True}, "unknown setting"),
    ],
)
def test_what_cannot_be_searched_is_refused(settings, cause):
    with pytest.raises(percore.UsageError, match=cause):
        percore.tune(**settings)


@pytest.mark.long
def test_a_jetson_tries_its_dlas_only_in_a_type_that_was_asked_for(machine):
    machine(dlas=2, dla_ms=10, gpu_ms=20)
    model, given = graphs.conv(), {"backend": "tensorrt", "streams": 1, "per_core": 1}
    assert "give --dtype fp32,fp16" in space_of(model, **given).left_out["the cores dla"]
    result = percore.tune(model, **BRIEF | {"budget": 40}, **given, dtype="fp16", batch=1)
    assert result.pick.cores == ["dla:0", "dla:1", "cuda:0"]
    [default] = [case for case in result.cases if case.role == "experiment"]
    assert (default.cores, default.dtype, default.standing) == (["cuda:0"], "fp32", None)
    assert result.search.compiles == len(recorded("builds")) == 3
    said = [getattr(block, "text", "") for block in reporting.describe(result)]
    assert any("set-ups and the default, with 3 compiles" in line for line in said)


@pytest.mark.long
def test_neuron_is_searched_by_lnc_and_its_default_is_one_core(machine):
    machine(lnc_ms=NEURON_PUBLISHED_MS)
    result = percore.tune(NEURON_WORKLOAD, **BRIEF, cores="neuron")
    assert (result.pick.lnc, len(result.pick.workers)) == (1, 8)
    assert "default (call, LNC=2, 1xneuron, batch 1)" in answer(result)
    assert command_to_repeat(result, result.pick).endswith(
        "--backend call --cores neuron --lnc 1 --batch 1"
    )


@pytest.mark.slow
def test_a_torch_model_is_tuned_on_neuron_and_its_compiles_are_planned_and_counted(machine):
    machine(lnc_ms=NEURON_PUBLISHED_MS)
    planned = space_of(TORCH_LINEAR, backend="neuron", compile_budget="20m")
    assert (planned.space, planned.artifacts, planned.planned_compiles) == (66, 22, 4)
    given = {"backend": "neuron", "batch": "1,2", "streams": 1, "budget": 150, "trials": 1}
    result = percore.tune(TORCH_LINEAR, **BRIEF | given)
    assert (result.pick.backend, result.pick.lnc, result.pick.check.status) == (
        "neuron",
        1,
        "passed",
    )
    assert result.search.compiles == len(recorded("compiles"))
