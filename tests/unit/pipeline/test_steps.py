"""Which steps `plan MODEL` runs, and what it answers, with stored results for the measuring."""

import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import percore
from percore.commands.deploy.report import Deployment
from percore.pipeline import steps
from percore.pipeline.command import from_model
from percore.pipeline.measured_order import through_a_server
from percore.pipeline.schedule import Schedule
from percore.results.figures import Estimate, Latency
from percore.results.files import save_result
from percore.results.models import HostChange, Point
from support.running import DATA, ROOT, invoke

WORDS = ["plan", "call:workload.py:matmul", "--p50=100ms", "--save=out"]
FLAT = [*WORDS, "--target=2000", "--price=1"]


@pytest.fixture
def machine(monkeypatch):
    """A search whose pick is twice the default, and a server whose limit is 500."""
    state = SimpleNamespace(ran=[], untried=[], proven=450.0, confirmed=True, interrupts=False)
    state.refuses, state.errors, state.host_change = False, [], None
    shutil.copy(ROOT / "examples/workload.py", ".")

    def search(session):
        state.ran.append("resume" if session.settings.resume else "search")
        session.command.has_cores_at = time.monotonic()
        if state.refuses:
            raise percore.UsageError("the model is bad")
        session.command.once_checked()
        tuned = percore.load_result(DATA / "release-2-tune.json")
        tuned.search.obvious_untried = state.untried.pop(0) if state.untried else []
        tuned.pick.speedup = Estimate(mean=2, low=1.8, high=2.2)
        save_result(tuned, session.settings.out)
        return tuned

    def deploy(result, out, save, deadline, **settings):
        state.ran.append("verify")
        state.verified_with = {**settings, "left_s": deadline - time.monotonic()}
        os.makedirs(out, exist_ok=True)
        Path(out, "handler.py").touch()
        if state.interrupts:
            raise KeyboardInterrupt
        served = percore.load_result(DATA / "release-2-deploy.json")
        case = served.cases[0]
        case.speedup, [capacity] = Estimate(mean=1), case.capacity
        capacity.rate, capacity.confirmed = state.proven, state.confirmed
        capacity.predicted_low, capacity.predicted, capacity.predicted_high = 460, 500, 540
        load = {"latency_ms": Latency(p50=42), "outcomes": {capacity.target: "passed"}}
        case.curve = [Point(rate=state.proven, measured=True, requests=9000, **load)]
        case.error = state.errors.pop(0) if state.errors else None
        case.host_change = state.host_change
        save_result(served, save)
        names = dict.fromkeys(("folder", "case_id", "setup", "rate", "start"), "")
        return Deployment(**names, verification=served)

    monkeypatch.setattr(steps.Session, "run", search)
    monkeypatch.setattr(steps, "deploy", deploy)
    return state


def test_the_answer_leads_with_the_order_and_the_page_describes_the_machine(machine):
    lines = invoke(*FLAT, "--instance-type=big").stdout.splitlines()
    assert lines[:7] == [
        "Order 5 x big.",
        "That costs $120.00 a day, or $3,650 a month.",
        "That serves 2,000 requests/s, 50% of them within 100 ms.",
        "Each runs 2 workers of 1 thread, your own code, batch 1.",
        "Each is sent at most 400 requests/s. In a test at 450/s, p50 was 42.0 ms "
        "(9,000 requests).",
        "Its limit is about 500 requests/s (between 460 and 540), which leaves 20% spare.",
        "The runtime's default set-up (1 worker of 2 threads, your own code, batch 1) would "
        "take an estimated 10 instances, and $7,300 a month.",
    ]
    page = Path("out/order.html").read_text()
    assert percore.load_result("out/served.json").host.cpu in page and "the operating rate" in page
    assert machine.verified_with["headroom"] == 0.2 and machine.verified_with["left_s"] <= 585


def test_the_top_speed_after_a_lasting_slowdown_is_the_slowed_hosts(machine):
    machine.host_change = HostChange(kind="lasting", seconds=60, call_ms=20, usual_call_ms=10)
    order = percore.plan(WORDS[1], p50="100ms", save="out", target=2000)
    before = percore.load_result("out/served.json").cases[0].throughput.mean
    assert order.measured.peak.mean == pytest.approx(before / 2)


def test_other_traffic_prices_or_more_headroom_measure_nothing(machine):
    invoke(*FLAT)
    traffic = ROOT / "examples/traffic.csv"
    order = percore.plan(
        WORDS[1], p50="100ms", save="out", traffic=traffic, price=2, headroom="50%", budget="1h"
    )
    assert machine.ran == ["search", "verify"]
    [option] = order.options
    assert (option.min_instances, option.instances, option.price_per_hour) == (1, 2, 2)
    assert json.loads(Path("out/order.json").read_text())["options"][0]["instances"] == 2
    assert percore.report(order, "again.md") == ["again.md"]
    assert "takes seconds" in invoke(*FLAT, "--dry-run").stdout


def test_no_step_is_reused_for_other_settings_or_files_or_on_other_cpus(machine):
    invoke(*FLAT)
    assert "with other settings" in invoke(*FLAT, "--p50=90ms", status=2).stderr
    record = Path("out/.measured.json")
    as_saved = record.read_text()
    record.write_text(as_saved.replace('"usable_cpus":[', '"usable_cpus":[999,'))
    assert "on other CPUs" in invoke(*FLAT, status=2).stderr
    record.write_text(as_saved)
    Path("workload.py").write_text(Path("workload.py").read_text() + "\nimport os\n")
    assert "before the model, its inputs" in invoke(*FLAT, status=2).stderr
    assert machine.ran == ["search", "verify"] and os.path.exists("out/order.html")
    machine.refuses = True
    invoke(*FLAT, "--overwrite", status=2)
    assert os.path.exists("out/served.json") and os.path.exists("out/order.html")
    machine.refuses = False
    invoke(*FLAT, "--overwrite")
    assert machine.ran[3:] == ["search", "verify"]


def test_a_search_is_not_reused_once_a_runtime_that_it_lacked_is_installed(machine):
    invoke(*FLAT)
    tuned = percore.load_result("out/tune.json")
    for lacked, status in (("tensorrt", 0), ("call", 2)):
        tuned.search.left_out = {lacked: "it is not installed"}
        save_result(tuned, "out/tune.json")
        refusal = invoke(*FLAT, status=status).stderr
    assert "before call was installed" in refusal and machine.ran == ["search", "verify"]
    invoke(*FLAT, "--overwrite")
    assert machine.ran[2:] == ["search", "verify"]


def test_only_the_verification_is_repeated_if_it_was_interrupted_or_its_server_edited(machine):
    machine.interrupts = True
    invoke(*FLAT, status=130)
    machine.interrupts = False
    invoke(*FLAT)
    Path("out/served/handler.py").write_text("slower = True")
    invoke(*FLAT)
    invoke(*FLAT)
    assert machine.ran == ["search", "verify", "verify", "verify"]


def test_a_proof_that_fell_short_is_tried_again_only_with_more_time(machine):
    machine.proven = 250.0
    shown = invoke(*FLAT).stdout
    assert shown.startswith("Order 8 x") and "that 5 will do" in shown and "--budget 30m" in shown
    machine.proven = 400.0
    assert invoke(*FLAT).stdout.startswith("Order 8 x")
    assert invoke(*FLAT, "--budget=30m").stdout.startswith("Order 5 x")
    assert machine.ran == ["search", "verify", "verify"]


def test_a_search_with_no_winner_is_tried_once_more_and_never_ordered_from(machine):
    machine.untried = [["openvino"], ["openvino"]]
    assert invoke(*FLAT, status=1).stdout.startswith("There is no order: the search named no")
    assert machine.ran == ["search", "search"]
    invoke(*FLAT)
    assert machine.ran[2:] == ["search", "verify"]


def test_a_search_that_overran_the_budget_is_kept_for_the_next_run(machine):
    typed = {"p50": "100ms", "target": 5, "save": "out"}
    late = from_model(WORDS[1:2], typed, percore.Progress(), began=time.monotonic() - 560)
    assert "nearly all of the budget" in late.order.unranked[0].reason
    assert percore.plan(WORDS[1], **typed).options and machine.ran == ["search", "verify"]


def test_a_server_that_fails_is_tried_once_more(machine):
    machine.errors = ["the client fell behind"] * 3
    assert "failed verification: the client fell behind" in invoke(*FLAT, status=1).stdout
    invoke(*FLAT)
    assert machine.ran == ["search", *["verify"] * 4]


def test_a_rate_that_real_load_has_not_proven_gives_no_order(machine):
    machine.confirmed = False
    assert "There is no order: the time ran out" in invoke(*FLAT, status=1).stdout
    assert not json.loads(Path("out/order.json").read_text())["options"]


@pytest.mark.parametrize(("budget_s", "search_s"), [(60, 30), (300, 150), (600, 150), (3600, 900)])
def test_the_search_leaves_at_least_half_of_the_budget(budget_s, search_s):
    schedule = Schedule(budget_s, began=0, is_server=False)
    assert schedule.search_s == search_s < schedule.deadline < budget_s


def test_a_server_costs_both_set_ups_the_same_for_each_request():
    # Calls of 4 ms and of 8 ms, with 1 ms in the server, take 5 ms and 9 ms.
    assert through_a_server(gain=2, ratio_of_peaks=2, kept=4 / 5) == pytest.approx(9 / 5)
