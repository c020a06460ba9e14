"""`percore plan MODEL`: a real search, a real server and an order."""

import json
import math
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

import percore
from percore.commands.deploy.copies import launcher
from percore.errors import UsageError
from percore.fleet.agent import Agent
from percore.pipeline import steps
from percore.pipeline.cluster import Nodes
from support import graphs, http_servers
from support.running import BRIEF_FLAGS, CPUS, ROOT, invoke, start, wait_for

pytestmark = pytest.mark.usefixtures("forked_children")
needs_haproxy = pytest.mark.skipif(not launcher.find_proxy(), reason="HAProxy is not installed")
DEMAND = ["--p50=300ms", "--target=5000", "--price=0.12", "--save=out"]
ONE_SET_UP = [f"--layout={len(CPUS)}x1", "--backend=onnxruntime", "--batch=1", *BRIEF_FLAGS]


@pytest.fixture
def no_measuring(monkeypatch):
    """Makes any measuring an error, from when it is called."""

    def refuse(*args, **kwargs):
        raise AssertionError("it measured")

    def arm():
        monkeypatch.setattr(steps.Tune, "measure", refuse)
        monkeypatch.setattr(steps, "deploy", refuse)

    return arm


def order_in(folder="out"):
    return json.loads(Path(folder, "order.json").read_text())


@pytest.mark.slow
def test_a_model_becomes_an_order_and_is_not_measured_twice(no_measuring):
    words = ["plan", graphs.linear(), *ONE_SET_UP, *DEMAND, "--budget=50s"]
    shown = invoke(*words).stdout
    names = {"tune.json", "served.json", "order.json", "order.html", "served"}
    assert {name for name in os.listdir("out") if name[0] != "."} == names
    [option], tuned = order_in()["options"], percore.load_result("out/tune.json")
    [proof] = percore.load_result("out/served.json").cases[0].capacity
    assert not tuned.pick.curve  # Only the server got real load.
    assert proof.confirmed and option["operating_rate"] <= proof.rate
    assert option["instances"] == math.ceil(5000 / option["operating_rate"])
    assert option["cost_per_hour"] == pytest.approx(0.12 * option["instances"])
    is_bound = (option["instances_if_idle"] or math.inf) < option[
        "instances"
    ]  # Other tests run too.
    lead = "Order at most" if is_bound else "Order"
    assert shown.startswith(f"{lead} {option['instances']:,} x {len(CPUS)}-CPU ")
    assert tuned.host.cpu in Path("out/order.html").read_text()

    no_measuring()
    assert invoke(*words).stdout == shown
    [from_folder] = percore.plan("out", p50="300ms", target=5000, price=0.12).options
    assert from_folder.cost_per_hour == option["cost_per_hour"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--p50=300ms", "--target=5"], "give --save FOLDER"),
        (["--target=5", "--save=out"], "give one latency target"),
        (["--p50=300ms", "--save=out"], "give either --target"),
        (["--p50=300ms", "--save=out", "--traffic=none.csv"], "none.csv"),
        ([*DEMAND[:2], "--save=out", "--price=0"], "is not a price above zero"),
        ([*DEMAND[:2], "--save=out", "--price=a=1", "--instance-type=b"], "this machine is b"),
        ([*DEMAND, "--instance-type=t3.large"], "burstable"),
        ([*DEMAND, "--headroom=lots"], "--headroom"),
        ([*DEMAND, "--inputs=none.npz"], "none.npz"),
        ([*DEMAND, "--inputs=."], "which is an input"),
        ([*DEMAND, "--save=linear.onnx/out"], "which is an input"),
        ([*DEMAND, "--save=mine"], "mine holds served, which `plan` has no record"),
        ([*DEMAND, "--report=order.xlsx"], "end its name in"),
        ([*DEMAND, "--items-per-request=4"], "is for saved results"),
        ([*DEMAND, "--ray=localhost:1"], "give each type's price"),
        ([*DEMAND, "other.json"], "either that or saved results"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, message, no_measuring):
    no_measuring()
    os.makedirs("mine/served")
    assert message in invoke("plan", graphs.linear(), *flags, status=2).stderr
    assert sorted(os.listdir()) == ["linear.onnx", "mine"] and os.listdir("mine") == ["served"]


def test_what_would_stop_the_verification_is_refused_before_the_search(monkeypatch, no_measuring):
    no_measuring()
    monkeypatch.setattr(launcher, "find_proxy", lambda: None)
    assert "HAProxy" in invoke("plan", http_servers.command(), *DEMAND, status=2).stderr
    assert "percore load" in invoke("plan", "http://127.0.0.1:1/", *DEMAND, status=2).stderr
    shutil.copy(ROOT / "tests/data/release-2-load.json", "r.json")
    assert "is for measuring a MODEL" in invoke("plan", "r.json", *DEMAND, status=2).stderr
    if CPUS[1:]:
        words = ["plan", graphs.linear(), *DEMAND, f"--cores=cpu:{CPUS[0]}"]
        assert "add --partial" in invoke(*words, status=2).stderr


def test_a_model_of_images_needs_real_ones(no_measuring):
    no_measuring()
    os.mkdir("repo")
    nodes = [("Relu", "pixel_values", "y", {})]
    graphs.save("repo/model.onnx", nodes, {"pixel_values": ["batch", 3, 8, 8]})
    with pytest.raises(UsageError, match="give a folder of your own as --inputs"):
        percore.plan("hf:repo", p99="1s", target=5, save="out", backend="onnxruntime")


def test_an_experiment_file_holds_the_demand_too():
    os.mkdir("here")
    graphs.linear("here/m.onnx")
    shutil.copy(ROOT / "examples/traffic.csv", "here")
    settings = 'model = "m.onnx"\np99 = "1s"\ntraffic = "traffic.csv"\nprice = 0.1\nsave = "out"\n'
    Path("here/e.toml").write_text(f'{settings}backend = "onnxruntime"\nbudget = "20m"')
    shown = invoke("plan", "here/e.toml", "--dry-run")
    assert "takes up to 20 min: 5 min to search" in shown.stdout
    assert "here/traffic.csv" in shown.stderr and not os.path.exists("here/out")


@pytest.mark.slow
def test_a_search_without_a_winner_gives_no_order():
    shown = invoke("plan", graphs.linear(), "--p99=1us", *DEMAND[1:], "--budget=20s", status=1)
    assert shown.stdout.startswith("There is no order: ")
    assert not order_in()["options"] and not os.path.exists("out/served")


@pytest.mark.slow
@needs_haproxy
def test_a_server_with_a_secret_is_ordered_in_time_and_resumes_after_an_interruption():
    model = http_servers.command("--ms=10", "--slots=1")
    words = ["plan", model, "--header=X-Key: s3cr3t-value", "--p90=200ms", *DEMAND[1:]]
    words.append("--budget=110s")
    first = start(*words)
    wait_for(lambda: os.path.exists("out/served"), 100)
    first.send_signal(signal.SIGINT)
    assert "repeat the command" in first.communicate()[1] and first.returncode == 130
    tuned, began = Path("out/tune.json").read_bytes(), time.monotonic()
    assert "Using the search in out" in invoke(*words).stderr
    assert time.monotonic() - began < 110 and Path("out/tune.json").read_bytes() == tuned
    [option] = order_in()["options"]
    assert option["server"] == "haproxy" and 0 < option["operating_rate"] < 100 * len(CPUS)
    assert not any(b"s3cr3t" in f.read_bytes() for f in Path("out").rglob("*") if f.is_file())


@pytest.mark.slow
def test_a_node_runs_the_words_that_a_cluster_sends_it():
    given = {"models": [graphs.linear()], "p50": [0.3], "budget": 50.0, "save": "out"}
    nodes = Nodes(given | {"backend": ["onnxruntime"], "ray": "unused"}, 0.2, percore.Progress())
    agent, status, printed = Agent(sys.executable), None, ""
    agent.append("linear.onnx", Path("linear.onnx").read_bytes())
    agent.start([*nodes.folder.experiment.words, "--instance-type=big"], None)
    while status is None:
        more, saved, status, _ = agent.news(1)
        printed += more
    agent.stop()
    assert status == 0, printed
    served = percore.Result.model_validate_json(saved)
    [option] = percore.plan(served, p50="300ms", target=10).options
    assert (option.instance_type, option.basis, option.server) == ("big", "confirmed", "local")
