"""A deployed folder's server, as its clients and its operator see it."""

import http.client
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

import percore
from percore_workers.deployed import manifest
from support import graphs
from support.running import brief, briefest, needs_two_cpus
from support.served import answer_on, running, wait_for

pytestmark = pytest.mark.usefixtures("forked_children")

# While the file `hold` exists, a worker stays inside its request.
HANDLER = """
import os, time

def preprocess(request, model):
    open("begun", "a").write("x")
    while os.path.exists("hold"):
        time.sleep(0.01)
    return {"x": [request["values"]]}

def postprocess(outputs, inputs, request, model):
    return {"largest": outputs["y"].max()}
"""
REQUEST = {"values": [1, -2, 3, 0]}


def deployed(limits=(), max_wait_s=0, **settings):
    percore.deploy(briefest(graphs.relu(shape=("batch", 4)), **settings), out="out")
    Path("out/handler.py").write_text(HANDLER)
    file = Path("out", manifest.FILE)
    deployment = json.loads(file.read_text())
    deployment["limits"].update(limits)
    deployment["models"][0]["max_wait_s"] = max_wait_s
    file.write_text(json.dumps(deployment))
    return "out"


def held(server):
    """Send a request, and return its connection once a worker is inside it."""
    Path("out/begun").unlink(missing_ok=True)
    Path("out/hold").touch()
    connection = server.send(REQUEST)
    wait_for(Path("out/begun").exists)
    return connection


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_bad_requests_are_refused_counted_and_logged_without_their_bodies():
    with running(deployed({"body_bytes": 10_000})) as server:
        assert server.ask(REQUEST)[1]["largest"] == 3
        assert server.ask({"inputs": {"x": [[1, -1, 2, -2]]}})[1]["outputs"] == {
            "y": [[1, 0, 2, 0]]
        }
        with_a_mark = b'\xef\xbb\xbf{"inputs": {"x": [[Infinity, 1, 1, 1]]}}'
        assert server.ask(with_a_mark)[1]["outputs"]["y"][0][0] == "Infinity"
        for body, status in (
            (b"\xff\xd8\xff\xe0 secret", 400),
            (b"", 422),
            (b"[1]", 422),
            (b'{"secret', 422),
            (b'{"a":' * 1900, 422),
            ({"secret": 1}, 400),
            ({"values": ["secret"] * 4}, 400),
            ({"inputs": {"x": [[1]]}}, 400),
            ({"inputs": {"x": [[1] * 4] * 257}}, 413),
            (b" " * 10_001, 413),
            (iter([b" " * 6000] * 2), 413),
        ):
            assert server.ask(body)[0] == status, body
        assert [server.ask(None, path)[0] for path in ("/", "/health", "/no")] == [200, 200, 404]
        counts = [server.metric("requests_total", status=status) for status in (200, 400, 413)]
        assert counts == [3, 4, 3]
        assert server.metric("request_seconds_count") == server.metric("batch_size_count") == 3
        wait_for(lambda: "status=413" in server.log)
        assert "KeyError" in server.log and "secret" not in server.log


def test_overload_is_refused_at_once_and_an_abandoned_request_never_runs():
    with running(deployed({"queue_s": 1e-9})) as server:
        first, abandoned = held(server), server.send(REQUEST)
        wait_for(lambda: server.metric("queue_depth") == 1)
        assert server.ask(REQUEST)[0] == 429
        abandoned.close()
        wait_for(lambda: server.metric("queue_depth") == 0)
        Path("out/hold").unlink()
        assert answer_on(first)[0] == server.ask(REQUEST)[0] == 200
        assert Path("out/begun").read_text() == "xx"


def test_a_batch_waits_until_it_is_full_and_each_request_gets_its_own_answer():
    with running(deployed(max_wait_s=60, batch=3)) as server:
        one = server.send({"values": [1, 0, 0, 0]})
        wait_for(Path("out/begun").exists)
        two = server.send({"inputs": {"x": [[2] * 4, [3] * 4]}})
        assert answer_on(one)[1]["largest"] == 1
        assert answer_on(two)[1]["outputs"]["y"] == [[2] * 4, [3] * 4]
        assert (server.metric("batch_size_count"), server.metric("batch_size_sum")) == (1, 3)


@needs_two_cpus
def test_a_dead_worker_comes_back_pinned_and_sigkill_leaves_no_orphan():
    with running(deployed(layout="2x1")) as server:
        masks = sorted(worker.cpu_affinity() for worker in server.process.children())
        assert [len(mask) for mask in masks] == [1, 1] and masks[0] != masks[1]
        connection = held(server)
        for worker in server.process.children():
            worker.kill()
        assert answer_on(connection)[0] == 503
        wait_for(lambda: server.metric("worker_restarts_total") == 2)
        wait_for(lambda: server.metric("workers_ready") == 2)
        workers = server.process.children()
        assert sorted(worker.cpu_affinity() for worker in workers) == masks
        assert os.sched_getscheduler(server.process.pid) == os.SCHED_BATCH
        assert {os.sched_getscheduler(worker.pid) for worker in workers} == {os.SCHED_OTHER}
        connection = held(server)
        server.process.kill()
        wait_for(lambda: all(map(has_ended, workers)))
        connection.close()


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_sigterm_answers_the_requests_in_flight(send_signal):
    with running(deployed()) as server:
        connections, [worker] = [held(server), server.send(REQUEST)], server.process.children()
        wait_for(lambda: server.metric("queue_depth") == 1)
        body = json.dumps(REQUEST).encode()
        uploading = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        headers = {"Content-Length": len(body), "Expect": "100-continue"}
        uploading.request("POST", "/predict", body[:4], headers)
        assert b"100 Continue" in uploading.sock.recv(100)
        send_signal(server.process.pid, signal.SIGTERM)
        wait_for(lambda: "stopping" in server.log)
        Path("out/hold").unlink()
        assert [answer_on(connection)[0] for connection in connections] == [200, 200]
        uploading.send(body[4:])
        assert answer_on(uploading)[0] == 200
        assert server.process.wait(60) == 0 and has_ended(worker)


def test_a_hung_worker_is_replaced_and_one_that_cannot_load_ends_the_server():
    with running(deployed({"timeout_s": 0.1})) as server:
        Path("out/handler.py").write_text("import os; os.kill(os.getpid(), 9)")
        assert answer_on(held(server))[0] == 503
        assert server.process.wait(60) == 1
        assert "worker 0 ended with signal 9 while it was loading" in server.log


def test_several_models_answer_by_name_or_by_path():
    first, second = (
        graphs.relu("a.onnx", shape=("batch", 2)),
        graphs.relu("b.onnx", shape=("batch", 3)),
    )
    percore.deploy(brief(first, second, together=True, streams=2), out="out")
    with running("out") as server:
        inputs = {"inputs": {"x": [[1, -1, 1]]}}
        assert server.ask({**inputs, "model": "b"})[1]["outputs"] == {"y": [[1, 0, 1]]}
        assert [server.ask(inputs, f"/predict{p}")[0] for p in ("/b", "/a", "")] == [200, 400, 400]
