"""What a terminal shows by default: one table, and last the answer with what to do next."""

import io
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import percore
from percore.cli.app import app
from percore.commands.load import report as load_report
from percore.reports.document import Log, Paragraph, Table
from percore.reports.formats import terminal
from percore.reports.sections import setup, start_up, verdict
from percore.results.figures import Estimate, Latency
from percore.results.models import Capacity, Deployed, Finding, HostChange, Point
from support import reporting, results
from support.reporting import shown
from support.running import DATA

SAVED = sorted([*DATA.glob("format-1*.json"), *DATA.glob("stand-ins/*.json")])


def tables(subject):
    blocks = reporting.with_next_step(subject)
    return [block for block in blocks if isinstance(block, Table) and not block.detail]


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_every_kind_of_result_has_one_table_and_ends_with_its_answer(path):
    subject = {"r.json": percore.load_result(path)}
    assert len(tables(subject)) == 1
    *_, answer = reporting.describe(subject)
    assert answer.style == "answer"
    assert answer.text.splitlines()[0] in shown(subject).splitlines()[-5:]
    assert len(shown(subject, verbose=True)) > len(shown(subject))


def test_plans_comparisons_and_several_files_have_one_table():
    old, new = (percore.load_result(DATA / "format-1.json") for _ in range(2))
    new.host.kernel = "another"
    several = {"a.json": old, "b.json": new}
    for subject in (percore.plan(old, target=100), percore.compare(old, new), several):
        assert len(tables(subject)) == 1
    assert "kernel" in shown(percore.compare(old, new))


@pytest.mark.parametrize(
    ("cases", "flags"),
    [
        ([{}], []),
        ([{"whole_instance": False}], ["--partial"]),
        ([{"model": "-a b.onnx"}, {"model": "c.onnx", "id": "c"}], ["--model=-a b.onnx"]),
    ],
)
def test_the_next_command_can_be_typed_as_it_is(cases, flags):
    result = results.result("t", *(results.case(100, **fields) for fields in cases))
    with open("-my $run.json", "w") as file:
        file.write(result.model_dump_json())
    words = shlex.split(shown({"-my $run.json": result}).splitlines()[-1].replace("RATE", "500"))
    assert words == ["percore", "plan", "./-my $run.json", *flags, "--target", "500"]
    planned = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert "You need at least 7 x t" in planned.stdout


def test_a_floor_goes_on_to_a_server():
    shutil.copy(DATA / "format-1-load.json", "r.json")
    predicted = percore.plan("r.json", target=100, p95="60ms")
    assert shown(predicted).splitlines()[-1].strip() == predicted.options[0].command_to_order
    assert predicted.options[0].command_to_order.startswith("percore deploy r.json")
    peak = percore.plan("r.json", target=100)
    assert f"percore deploy r.json --case {peak.options[0].case_id} " in shown(peak)


def test_a_plan_with_no_order_gives_the_remedy_for_each_cause():
    def loaded(name, rate, **fields):
        capacity = Capacity(target="", percentile=99, limit_ms=200, rate=rate, confirmed=True)
        return results.result(name, results.case(1000, capacity=[capacity], **fields))

    def last_line(*measured):
        return " ".join(shown(percore.plan(*measured, target=50, p99="200ms")).split())

    waiting = [Point(rate=10, measured=False, requests=1, latency_ms=Latency(p99=300))]
    assert last_line(loaded("a", 900, batch=8, curve=waiting)).endswith(
        "Next, run `percore load` again on a, with a lower --max-wait."
    )
    assert last_line(loaded("a", None), loaded("b", None), results.result("c")).endswith(
        "Next, loosen the latency target, or measure a faster instance type; "
        "or measure this model on c."
    )


def test_an_order_whose_price_was_mistyped_gives_the_flag_that_would_price_it():
    order = percore.plan(results.result("my box", results.case(100)), target=50, price="mybx=1")
    answer = reporting.describe(order)[0].text
    assert "It has no price; for costs, give --price 'my box=USD'" in answer


def test_a_machine_with_no_type_is_named_by_its_hardware_and_keeps_its_label_in_data():
    measured = results.result(None, results.case(100), cpu="Xeon(R) Gold CPU @ 2GHz")
    measured.host.usable_cpus = [0, 1]
    order = percore.plan(measured, target=50)
    assert shown(order).startswith("You need at least 1 x 2-CPU Xeon Gold.\n")
    assert "For the cost, give its hourly --price." in shown(order)
    for price in (2, "2-CPU Xeon Gold=2", {"2-cpu xeon gold": 2}):
        assert percore.plan(measured, target=50, price=price).options[0].cost_per_hour == 2
    assert order.options[0].instance_type.startswith("unlabelled (")
    assert "machine_names" not in order.model_dump_json()
    several = percore.plan(measured, measured.model_copy(deep=True), target=50)
    assert "measure with --instance-type NAME" in reporting.describe(several)[0].text
    for subject in (order, several, {"a.json": measured, "b.json": measured}):
        assert "unlabelled" not in shown(subject, verbose=True)
    assert "unlabelled" not in str(reporting.report_of(several).page())
    with pytest.raises(percore.UsageError, match="first run:\n  on 2-CPU Xeon Gold: percore load"):
        percore.plan(measured, target=50, p99="1s")


def test_a_plan_begins_with_its_order_and_shows_only_the_notes_that_need_action():
    served = verified(rate=80, confirmed=True)
    idle = ["Handling HTTP took 3% of the workers' CPUs.", "A client, which took 4% of them."]
    served.cases[0].caveats = [*idle, "A client, which took 40% of them."]
    order = percore.plan(served, target=400, p99="1ms")
    assert shown(order).startswith("Order 7 x t.\n") and "took 40%" in shown(order)
    assert all(line not in shown(order) and line in shown(order, verbose=True) for line in idle)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"backend": "onnxruntime"}, "2 workers of 1 thread, ONNX Runtime, batch 1"),
        (
            {"backend": "call", "layout": "1x2", "cores": ["cuda:0", "cuda:1"]},
            "1 worker of 2 devices, your own code, batch 1",
        ),
        # A verified folder's case lists no workers.
        ({"backend": "server", "server": "command", "workers": []}, "2 copies of 1 thread"),
        ({"backend": "server", "server": "command", "layout": "2x1*2"}, "4 copies of 1 thread"),
    ],
)
def test_a_setup_is_described_in_words(fields, words):
    case = results.case(100, **fields)
    assert setup.described(case, results.result("t", case)) == words


@pytest.mark.parametrize(
    ("batches", "layouts", "names"),
    [
        ((1, 1), ("2x1", "1x2"), ["2 workers of 1 thread", "1 worker of 2 threads"]),
        ((1, 8), ("2x1", "2x1"), ["batch 1", "batch 8"]),
        (
            (1, 8),
            ("2x1", "1x2"),
            ["2 workers of 1 thread, batch 1", "1 worker of 2 threads, batch 8"],
        ),
    ],
)
def test_a_table_names_setups_in_words_and_says_once_what_they_share(batches, layouts, names):
    cases = [
        results.case(100, id=str(n), backend="onnxruntime", layout=layout, batch=batch)
        for n, (batch, layout) in enumerate(zip(batches, layouts, strict=True))
    ]
    for case in cases:
        case.label = f"onnxruntime {case.layout} batch {case.batch}"
    subject = {"r.json": results.result("t", *cases)}
    [table] = tables(subject)
    assert [row[0] for row in table.rows] == names
    assert shown(subject).count("ONNX Runtime") == shown(subject).count("2 workers of 1") == 1
    percore.report(subject["r.json"], "r.csv")
    assert [row["case"] for row in reporting.csv_rows("r.csv")] == [case.label for case in cases]


@pytest.mark.parametrize("path", sorted(DATA.glob("release-2-*.json")), ids=lambda path: path.stem)
def test_every_table_of_a_page_has_a_title(path):
    body = reporting.report_of(percore.load_result(path)).page().body
    *titled, host = (block for block in body if isinstance(block, Table))
    assert titled and all(table.title for table in titled) and host.header[0] == "host"


@pytest.mark.parametrize(("call_ms", "is_shown"), [(10.7, False), (20, True)])
def test_a_slowdown_is_shown_only_if_it_is_worth_measuring_again(call_ms, is_shown):
    served = verified(rate=80, confirmed=True)
    change = HostChange(kind="lasting", seconds=9, call_ms=call_ms, usual_call_ms=10)
    served.cases[0].host_change = change
    assert ("measure again" in " ".join(shown(served).split())) is is_shown
    assert "The server slowed" in shown(served, verbose=True)


def test_an_order_says_once_that_its_rate_is_not_proven():
    order = percore.plan(verified(rate=80, predicted=85), target=100, p99="1ms")
    assert shown(order).count("proven") == 1


def test_the_axis_of_a_days_traffic_ends_at_24_hours():
    Path("day.csv").write_text("time,requests_per_second\n00:00,120\n09:00,500\n18:00,300\n")
    order = percore.plan(results.result("t", results.case(100)), traffic="day.csv")
    assert reporting.headline(order).axes[0].ticks == list(range(0, 25, 3))


@pytest.mark.parametrize("command", ["plan", "run", "load", "tune"])
def test_a_long_help_lists_every_flag_once_under_its_subject(command):
    printed = CliRunner().invoke(app, [command, "--help"]).stdout
    ungrouped, *_ = printed.partition("Arguments and options:")[2].split("\n\n")
    assert re.findall(r"--[\w-]+", ungrouped) == ["--help"]
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", printed, re.M)
    declared = get_command(app).commands[command].params
    offered = [
        flag.opts[0] for flag in declared if flag.param_type_name == "option" and not flag.hidden
    ]
    assert sorted(flags) == sorted([*offered, "--help"])


@pytest.mark.parametrize(
    ("low", "high", "claim"),
    [
        (1.8, 2.2, "serves 2.00x (1.80 to 2.20) as much as"),
        (1.1, 90, "serves at least 1.10x as much as"),
        (0.9, 4.4, "is not clearly faster than"),
        (0, None, "is not clearly faster than"),
        (None, None, "serves 2.00x as much as"),
    ],
)
def test_an_interval_that_says_nothing_becomes_words(low, high, claim):
    assert verdict.comparison(Estimate(mean=2, low=low, high=high), "b") == f"It {claim} b"


def test_a_noisy_rate_is_called_rough():
    noisy = {"r.json": percore.load_result(DATA / "release-2-sizes.json")}
    assert "Its rate is rough" in shown(noisy) and "known to" not in shown(noisy, verbose=True)
    steady = {"r.json": percore.load_result(DATA / "release-2-together.json")}
    assert "rough" not in shown(steady) and "known to within" in shown(steady, verbose=True)


def test_the_help_lists_every_command_once_under_a_question():
    _, *groups = CliRunner().invoke(app, ["--help"]).stdout.split("?\n")
    names = re.findall(r"^  ([a-z-]+)  ", "\n".join(groups), re.M)
    assert names[0] == "plan" and len(groups) > 3
    assert sorted(names) == sorted(command.name for command in app.registered_commands)


def test_the_step_to_a_server_names_a_folder_and_a_file_that_are_free():
    shutil.copy(DATA / "format-1-load.json", "r.json")
    Path("served").mkdir()
    Path("served-2.json").touch()
    printed = shown(percore.plan("r.json", target=100))
    assert printed.endswith("--out served-3 --verify --save served-3.json\n")


def verified(**known):
    capacity = Capacity(target="p99 1 ms", percentile=99, limit_ms=1, confirm_s=99, **known)
    case = results.case(100, server="litserve", capacity=[capacity], speedup=Estimate(mean=0.5))
    served = results.result("t", case, results.case(200, id="b", role="experiment", of="a"))
    served.kind = "deploy"
    served.deployed = Deployed(result="best.json", case="abcd", target="litserve", folder="served")
    return served


def test_an_order_that_a_longer_proof_would_shrink_ends_by_saying_so():
    def ending(rate):
        served = verified(rate=rate, confirmed=True, predicted=85)
        order = percore.plan(served, target=400, p99="1ms", price="t=1")
        return " ".join(" ".join(shown(order).splitlines()[-5:]).split())

    assert "6 x t would do, and save $2,920 a month" in ending(40)
    assert ending(40).endswith("--out served --verify --budget 3m --p99 1ms")
    assert ending(80).endswith("place the order, and start the folder served on each instance.")


def test_no_load_is_asked_for_where_a_call_alone_misses_the_target():
    served = verified(rate=80, confirmed=True, floor_ms=0.6)
    printed = shown(percore.plan(served, target=100, p99="0.5ms"))
    assert "a call alone takes 0.600 ms" in printed and "Next, loosen the latency" in printed
    with pytest.raises(percore.UsageError, match="first run"):
        percore.plan(served, target=100, p99="0.7ms")


def test_a_verification_says_how_to_prove_more_or_what_to_do_about_a_miss():
    def answer(**known):
        return reporting.describe(verified(**known))[-1].text

    loose = "Its limit is predicted at 85.0. To prove a rate close to it, give --budget 3m"
    assert loose in answer(rate=40, confirmed=True, predicted=85)
    assert "To prove" not in answer(rate=80, confirmed=True, predicted=85)
    assert answer(floor_ms=24).startswith(
        "The server misses p99 1 ms, as a request takes 24.0 ms with no queue at all.\n"
        "Verify it with a looser --p99, or deploy a set-up whose calls are shorter."
    )


def test_a_served_rate_is_proven_through_the_server():
    served = verified(rate=80, predicted=85)
    assert shown(percore.plan(served, target=100, p99="1ms")).endswith(
        "percore deploy best.json --case abcd --out served --verify --budget 3m --p99 1ms\n"
    )


def test_files_of_other_shapes_are_told_apart_and_never_planned_together():
    subject = {
        f"{n}.json": results.result("t", results.case(6400 / n, shapes={"x": [1, n]}))
        for n in (32, 128)
    }
    assert shown(subject).splitlines()[-2:] == [
        "m at 1x32: t gives 200.0 items/s at its peak, with 2 workers of 1 thread.",
        "m at 1x128: t gives 50.00 items/s at its peak, with 2 workers of 1 thread.",
    ]


def test_files_of_other_arrivals_are_never_planned_together():
    subject = {name: percore.load_result(DATA / "format-1-load.json") for name in ("a", "b")}
    assert shown(subject).splitlines()[-1].strip().startswith("percore plan a b ")
    subject["b"].settings["arrivals"] = "constant"
    assert " ".join(shown(subject).split()).endswith(
        "on each file alone, since they have different arrivals: the default in a and "
        "--arrivals constant in b."
    )


def test_several_files_keep_their_warnings_and_the_answers_that_no_table_sums_up():
    warned = results.result("t", results.case(100, warnings=["It was still warming."]))
    printed = shown({"a.json": warned, "ops.json": percore.load_result(DATA / "format-1-ops.json")})
    assert (
        "a.json, 2 workers of 1 thread: It was still warming." in printed
        and "Against onnxruntime" in printed
    )


def test_two_kinds_of_queue_are_compared_by_their_predicted_limits():
    def loaded(queue, **known):
        return results.case(200, queue=queue, capacity=[Capacity(target="p99 9 ms", **known)])

    shared = loaded(None, rate=53, confirmed=True, predicted=159)
    assert load_report.verdicts([shared, loaded("per-worker", rate=140, predicted=149)], 2)[-1] == (
        "Within p99 9 ms, the predicted limits are 159 items/s with a shared queue and "
        "149 items/s with a queue for each worker."
    )
    assert len(load_report.verdicts([shared], 1)) == 1


def test_overloads_that_were_set_aside_are_named():
    point = Point(rate=351, measured=True, requests=9, overloaded=True, outcomes={"t": "set aside"})
    change = HostChange(kind="set aside", seconds=9, call_ms=20, usual_call_ms=10)
    result = results.result("t", results.case(500, curve=[point], host_change=change))
    assert "could not keep up with 351/s" in shown({"r.json": result})


def test_operators_go_on_to_a_whole_model():
    printed = shown({"r.json": percore.load_result(DATA / "format-1-ops.json")})
    assert printed.endswith("percore run MODEL --backend onnxruntime,openvino\n")


def test_an_unfinished_run_goes_on_to_be_resumed():
    result = results.result("t", results.case(100)).model_copy(update={"status": "partial"})
    assert shown({"r.json": result}).endswith("percore run --resume --out=r.json\n")


def test_a_finding_of_many_cases_is_said_once_and_never_hidden():
    cases = [
        results.case(
            100 + n, id=str(n), label=f"c{n}", findings=[Finding(code="x", message=f"{n}!")]
        )
        for n in range(3)
    ]
    subject = {"r.json": results.result("t", *cases)}
    assert "c2: [x] 2! It was also found in c1 and c0." in shown(subject)
    assert "c0: [x] 0!" not in shown(subject) and "c0: [x] 0!" in shown(subject, verbose=True)


def test_text_is_wrapped_between_words_and_a_command_is_not(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    file, words = io.StringIO(), "give a longer --max-wait now"
    terminal.show([Paragraph(words), Log(words)], file)
    assert file.getvalue() == f"give a longer\n--max-wait now\n    {words}\n"


def test_a_log_gets_a_routine_step_only_after_a_silent_minute(monkeypatch):
    now, file = 0, io.StringIO()
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    progress = terminal.TerminalProgress(file)
    for now in (1, 59, 61, 62, 122):
        progress.detail(str(now))
    assert file.getvalue().split() == ["61", "122"]


def test_a_log_says_how_much_time_is_left_and_is_never_silent_for_long(monkeypatch):
    now, file = 0, io.StringIO()
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    progress = terminal.TerminalProgress(file)
    progress.status("measuring", 600)
    now = 61
    progress.tick()
    progress.detail("round 1")
    now = 200
    progress.tick()
    assert file.getvalue() == "round 1 (about 9 min left)\nmeasuring (about 6.7 min left)\n"


def test_a_progress_of_the_released_kind_still_hears_every_step():
    class Follower(percore.Progress):
        def note(self, line):
            heard.append(line)

    heard = []
    Follower().detail("round 1")
    assert heard == ["round 1"]


def test_operations_that_could_not_be_counted_are_not_left_out_in_silence():
    case = results.case(100, shapes={"x": [1, 4]})
    assert start_up.counts([case]) == "Its operations could not be counted."
