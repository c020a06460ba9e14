import json
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest

from percore.results.files import load_results
from support import graphs
from support.running import CPUS, alive, cli, start, wait_for

FLAGS = ["--duration=0.3", "--warmup=1", "--out=fleet"]
WORKLOAD = """
import json, os, time
from helper import NAP
def work(worker):
    with open({log!r}, "a") as file:
        print(json.dumps([os.getpid(), worker.cpus, dict(os.environ)]), file=file)
    return lambda: time.sleep(NAP)
"""


@pytest.fixture
def command(cluster, tmp_path):
    Path("src").mkdir()
    Path("src/w.py").write_text(WORKLOAD.format(log=str(tmp_path / "loads")))
    Path("src/helper.py").write_text("NAP = 0.01")
    Path("loads").touch()
    return ["run", "call:src/w.py:work", f"--ray={cluster.address}", *FLAGS]


def loads():
    return [json.loads(line) for line in Path("loads").read_text().splitlines()]


def by_type():
    return {result.host.instance_type: result for result in load_results(["fleet"]).values()}


def coordinators():
    every = psutil.process_iter(["cmdline"])
    return [
        process for process in every if "--trials 1000" in " ".join(process.info["cmdline"] or [])
    ]


def under_way(name):
    return any(Path().glob(f"fleet/{name}-*")) and by_type()[name].rounds


def test_from_one_command_to_a_plan(cluster, command):
    shown = cli(*command, graphs.relu(), "--trials=2", "--report=r.html").stdout
    assert "small" in shown and "large" in shown and Path("r.html").exists()
    assert {tuple(cpus) for _, cpus, _ in loads()} == {(CPUS[0],), (CPUS[1],)}
    assert not any("CUDA_VISIBLE_DEVICES" in environment for _, _, environment in loads())
    assert all(case.status == "ok" for result in by_type().values() for case in result.cases)
    flags = ["--target=300", "--price=small=1", "--price=large=2", "--partial", "--json"]
    options = json.loads(cli("plan", "fleet", "--model=relu.onnx", *flags).stdout)["options"]
    assert [option["instance_type"] for option in options] == ["small", "large"]
    assert "holds results" in cli(*command, status=2).stderr
    assert "another command" in cli(*command, "--resume", status=2).stderr


def test_each_node_tunes_for_itself(cluster, command):
    cli("tune", *command[1:], "--batch=1,2", "--trials=2", "--budget=10s")
    assert {name: result.pick.batch for name, result in by_type().items()} == {
        "small": 2,
        "large": 2,
    }
    flags = ["--target=300", "--partial", "--json"]
    options = json.loads(cli("plan", "fleet", *flags).stdout)["options"]
    assert [option["batch"] for option in options] == [2, 2]


def test_a_node_killed_mid_run_is_a_failed_row_and_its_successor_fills_in(cluster, command):
    process = start(*command, "--trials=12")
    wait_for(lambda: under_way("large"))
    cluster.remove_node(cluster.second, allow_graceful=False)
    shown, _ = process.communicate()
    assert process.returncode == 1 and "it died" in shown
    before = by_type()
    assert before["small"].status == "complete" and before["large"].rounds
    wait_for(lambda: not any(alive(pid) for pid, _, _ in loads()))

    cluster.add("large", 1)
    # Ray takes a while to miss a node's heartbeats.
    wait_for(lambda: cli(*command, "--dry-run", "--out=x").stderr.count("large-") == 1)
    cli(*command, "--trials=12", "--resume")
    assert len(list(Path("fleet").iterdir())) == 2 and by_type()["small"] == before["small"]
    assert (by_type()["large"].status, by_type()["large"].node.error) == ("complete", None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_driver_stops_every_worker(command, number):
    process = start(*command, "--trials=1000", "--duration=2")
    wait_for(lambda: under_way("small") and under_way("large"))
    process.send_signal(number)
    process.communicate()
    assert process.returncode == (-9 if number == signal.SIGKILL else 130)

    wait_for(lambda: not coordinators() and not any(alive(pid) for pid, _, _ in loads()))


def test_an_interrupted_node_carries_on_from_its_rounds(command):
    process = start(*command, "--trials=15", "--node=has_small")
    wait_for(lambda: under_way("small"))
    process.send_signal(signal.SIGINT)
    process.communicate()
    [before] = by_type()["small"].cases
    cli(*command, "--trials=15", "--node=has_small", "--resume")
    [after] = by_type()["small"].cases
    assert len(before.trials) < len(after.trials) == 15 and after.trials[0] == before.trials[0]


def test_a_busy_node_and_a_missing_backend_are_failed_rows(cluster, command):
    hold = f"""
import ray, sys
ray.init({cluster.address!r})
class Idle: pass
actor = ray.remote(num_cpus=0.1, resources={{"has_large": 1}})(Idle).remote()
ray.get(actor.__ray_ready__.remote())
print("held", flush=True)
sys.stdin.read()
"""
    venv.create("bare")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
        assert other.stdout.readline() == b"held\n"
        flags = ["--node-timeout=15s", f"--python={Path('bare').absolute()}"]
        cli("run", graphs.relu(), *command[2:], *flags, status=1)
    assert "stayed busy" in by_type()["large"].node.error
    assert "pip install onnxruntime" in by_type()["small"].node.error
    assert "stayed busy" in cli("report", "fleet").stdout


def test_load_and_diagnose_on_a_chosen_node(command):
    chosen = [*command[1:], "--node=instance-type=large", "--trials=1"]
    assert "p50 100 ms" in cli("load", *chosen, "--p50=100ms", "--budget=5s").stdout
    cli("diagnose", *chosen, "--overwrite")
    assert {name: result.kind for name, result in by_type().items()} == {"large": "diagnose"}
    assert "instance-type=small" in cli(*command, "--node=none", "--out=x", status=2).stderr


def test_sent_files_a_stalled_node_and_an_overwrite_that_fails(command, monkeypatch):
    Path("src/helper.py").write_text("NAP = float(open('nap.txt').read())")
    Path("here").mkdir()
    monkeypatch.chdir("here")
    Path("nap.txt").write_text("0.01")
    command = ["run", "call:../src/w.py:work", *command[2:], "--node=has_small"]
    process = start(*command, "--send=nap.txt", "--trials=1000", "--node-timeout=8s")
    wait_for(lambda: under_way("small"))
    min(coordinators(), key=lambda process: process.create_time()).suspend()
    assert "was stopped" in process.communicate()[0] and process.returncode == 1
    before = by_type()
    assert "still holds the old" in cli(*command, "--overwrite", status=2).stderr
    assert by_type() == before
