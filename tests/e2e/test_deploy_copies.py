"""Folders that start the user's own server: real copies, behind the real HAProxy."""

import ast
import http.client
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

import percore
from percore.artifacts.case_record import marked
from percore.commands.deploy.copies import launcher
from percore.errors import UsageError
from percore.measure.servers.copies import free_ports
from percore.results.files import load_result
from support.http_servers import command
from support.running import CPUS, alive, brief, invoke, needs_two_cpus, wait_for

needs_haproxy = pytest.mark.skipif(not launcher.find_proxy(), reason="HAProxy is not installed")
SECRET = "s3cr3t %s $HOME \"'#\\v4lu3"
AWKWARD = 'it\'s "50%" $HOME `id` \\ ;\nnaïve'


def measure(*flags, variables="", copies=1, **settings):
    model = command("--notes=notes", *flags).replace("server:", f"server:{variables}")
    cores = "cpu:" + ",".join(map(str, CPUS[:copies]))
    settings = {"layout": f"{copies}x1", "cores": cores, "streams": 2, **settings}
    result = brief(model, out="best.json", **settings)
    assert result.cases[0].status == "ok"
    os.remove("notes")
    return result


def noted(key):
    lines = Path("notes").read_text().splitlines() if os.path.exists("notes") else []
    return [note for note in map(json.loads, lines) if key in note]


def launch(folder="served", **popen):
    """Start a folder from elsewhere, with no package at all."""
    [port] = free_ports(1)
    script = os.path.abspath(f"{folder}/server.py")
    process = subprocess.Popen(
        [sys.executable, "-IS", script, f"--port={port}"],
        cwd="/", stderr=subprocess.PIPE, text=True, **popen,
    )  # fmt: skip
    process.port = port
    return process


@contextmanager
def serving(folder="served", **popen):
    with launch(folder, **popen) as process:
        try:
            said = []
            while "serving on" not in "".join(said):
                said.append(process.stderr.readline())
                assert said[-1], said
            yield process
        finally:
            process.kill()


def failure_of(**popen):
    with launch(**popen) as process:
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "Traceback" not in said
    return said


def get(port, path="/predict"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def proxy_of(process):
    children = psutil.Process(process.pid).children(recursive=True)
    [proxy] = [child for child in children if child.name() == "haproxy"]
    return proxy


def edit(change):
    file = Path("served/deployment.json")
    description = json.loads(file.read_text())
    change(description)
    file.write_text(json.dumps(description))


@needs_haproxy
@needs_two_cpus
def test_copies_start_as_measured_and_are_restarted(monkeypatch):
    flags = ["--variable=PLACE", "--variable=OMP_NUM_THREADS", "--daemon", "--loading-s=0.3"]
    measure(
        *flags, AWKWARD, "{index}:{size}", "{port2}",
        variables="PLACE={cpus} ", copies=2, option="server.size=7",
    )  # fmt: skip
    printed = invoke("deploy", "best.json").stdout
    assert "Without the proxy" in printed and "python server.py" in printed
    assert sorted(os.listdir("served")) == [
        "README.md",
        "deployment.json",
        "haproxy.cfg",
        "server.py",
    ]
    ast.parse(Path("served/server.py").read_text(), feature_version=(3, 8))
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    with serving() as process:
        starts = sorted(noted("argv"), key=lambda note: note["cpus"])
        for index, note in enumerate(starts):
            assert note["cpus"] == [CPUS[index]]
            assert note["variables"] == {"PLACE": str(CPUS[index]), "OMP_NUM_THREADS": "1"}
            assert note["argv"][6:8] == [AWKWARD, f"{index}:7"]
        assert len({note["argv"][place] for note in starts for place in (8, -1)}) == 4
        listening = [c.laddr for c in proxy_of(process).net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", process.port)]

        os.kill(starts[1]["pid"], signal.SIGKILL)
        wait_for(lambda: not any(map(alive, starts[1]["pids"])))
        statuses, deadline = set(), time.monotonic() + 60
        while not {note["pid"] for note in noted("body")} - {starts[0]["pid"]}:
            assert time.monotonic() < deadline
            statuses.add(get(process.port))
        assert statuses == {200}
        again = noted("argv")[-1]
        assert (again["cpus"], again["argv"]) == (starts[1]["cpus"], starts[1]["argv"])

        pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        wait_for(lambda: not any(map(alive, pids)))


@needs_haproxy
@needs_two_cpus
def test_sigterm_answers_the_requests_in_flight_and_ends_everything():
    measure("--daemon", "--ignore-term", "--slots=300")
    percore.deploy("best.json")
    edit(lambda description: description["copies"][0]["command"].append("--ms=700"))
    edit(lambda description: description["limits"].update(stop_s=3))
    with serving() as process, ThreadPoolExecutor(200) as threads:
        assert CPUS[0] not in proxy_of(process).cpu_affinity()
        pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        answers = threads.map(get, [process.port] * 200)
        wait_for(lambda: len(noted("body")) == 200)
        process.terminate()
        assert set(answers) == {200}
        assert process.wait(60) == 0
    assert not any(map(alive, pids))


@needs_haproxy
@needs_two_cpus
@pytest.mark.parametrize("queue, most", [(None, 1), ("per-worker", 3)])
def test_requests_go_to_the_freest_copy_or_in_turn(queue, most):
    result = measure(copies=2)
    if queue:
        result.cases[0] = marked(result.cases[0], {"queue": queue})
    percore.deploy(result)
    edit(lambda description: description["copies"][0]["command"].append("--ms=60000"))
    with serving() as process:
        slow = min(noted("argv"), key=lambda note: note["cpus"])["pid"]
        connections = []
        for number in range(1, 7):
            connections.append(http.client.HTTPConnection("127.0.0.1", process.port))
            connections[-1].request("GET", "/predict")
            wait_for(lambda sent=number: len(noted("body")) == sent)
            if noted("body")[-1]["pid"] != slow:
                connections[-1].getresponse().read()
                time.sleep(0.3)  # The proxy frees the copy a moment after it has passed that on.
        for connection in connections:
            connection.close()
    assert Counter(note["pid"] for note in noted("body"))[slow] == most


_STREAMING = """
import http.server, os, sys, time

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        is_known = self.headers["x-#'key"] == os.environ["API_KEY"]
        if self.path == "/up?a='%41$B#":
            open("notes", "a").write('{"checked": %d}\\n' % is_known)
        self.send_response(200 if is_known or self.path == "/stream" else 401)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"6\\r\\n%05d\\n\\r\\n" % self.client_address[1])
        while self.path == "/stream" and not os.path.exists("go"):
            time.sleep(0.01)
        self.wfile.write(b"0\\r\\n\\r\\n")

    def log_message(self, *words):
        pass

http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@needs_haproxy
def test_secrets_are_given_at_the_start_and_streams_are_not_held_back(monkeypatch):
    Path("app.py").write_text(_STREAMING)
    model = f"server:API_KEY={shlex.quote(SECRET)} {sys.executable} -S app.py {{port}}"
    brief(model, header=f"x-#'key: {SECRET}", ready="/up?a='%41$B#", streams=1, out="best.json")
    with pytest.raises(UsageError, match="set API_KEY in the environment"):
        percore.deploy("best.json")
    monkeypatch.setenv("API_KEY", SECRET)
    monkeypatch.setenv("X_KEY", SECRET)
    assert "API_KEY and X_KEY" in invoke("deploy", "best.json", "--for=systemd").stdout
    assert not any("s3cr3t" in file.read_text() for file in Path("served").iterdir())
    assert "set API_KEY, X_KEY in the environment" in failure_of(env={})

    os.remove("notes")
    with serving() as process:
        wait_for(lambda: len(noted("checked")) > 1)
        assert all(note["checked"] for note in noted("checked"))
        with closing(http.client.HTTPConnection("127.0.0.1", process.port, timeout=30)) as client:
            client.request("GET", "/stream")
            response = client.getresponse()
            proxys_port = response.readline()
            Path("go").touch()
            response.read()
            client.request("GET", "/stream")
            assert client.getresponse().read() == proxys_port


@needs_haproxy
@pytest.mark.parametrize(
    "cores, variables, expected",
    [
        ("cuda", ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"], ["2,3", "PCI_BUS_ID"]),
        ("neuron:2-3", ["NEURON_RT_VISIBLE_CORES", "NEURON_LOGICAL_NC_CONFIG"], ["2-3", "2"]),
    ],
)
def test_a_copy_gets_its_devices_by_names_that_another_machine_knows(
    machine, monkeypatch, cores, variables, expected
):
    machine(devices=4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    flags = [f"--variable={name}" for name in variables]
    lnc = {} if cores == "cuda" else {"lnc": 2}
    percore.deploy(measure("{device_ids}", *flags, cores=cores, layout="1x2", **lnc))
    with serving(env={}):
        [note] = noted("argv")
    assert [note["argv"][2], *note["variables"].values()] == ["2,3", *expected]


@needs_haproxy
def test_a_folder_that_cannot_start_says_why():
    measure()
    percore.deploy("best.json")
    original = Path("served/deployment.json").read_text()
    port = json.loads(original)["copies"][0]["ports"][0]
    with socket.create_server(("127.0.0.1", port)):
        assert f"cannot use port {port}" in failure_of()
    for change, cause in [
        (lambda d: d.update(working_folder=os.path.abspath("gone")), "edit working_folder"),
        (lambda d: d["copies"][0].update(cpus=[4000]), "may not use: [4000]"),
        (lambda d: d["copies"][0].update(command=["./gone"]), "cannot run ./gone"),
        (lambda d: d["copies"][0]["command"].append("--ms=x"), "copy 0 ended with status 2"),
        (lambda d: (d["ready"].update(statuses=[]), d["limits"].update(start_s=0.3)), "not ready"),
    ]:
        edit(change)
        assert cause in failure_of()
        Path("served/deployment.json").write_text(original)
    Path("served/haproxy.cfg").write_text("nonsense\n")
    assert "HAProxy did not start" in failure_of()
    assert not any(alive(note["pid"]) for note in noted("argv"))


def test_it_is_deployed_from_any_folder_to_any_folder(monkeypatch):
    Path("body.json").write_text("{}")
    measure(request="body.json")
    measured_in = os.getcwd()
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    folder = Path(f"my {AWKWARD} %h")
    deployment = percore.deploy("../best.json", "systemd", folder, host="::", port=9000)
    assert Path.cwd() == Path(measured_in, "elsewhere")
    description = json.loads((folder / "deployment.json").read_text())
    assert [description[key] for key in ("working_folder", "host", "port")] == [
        measured_in,
        "::",
        9000,
    ]
    [unit] = folder.glob("*.service")
    assert f"enable --now {unit.stem}" in deployment.start
    lines = unit.read_text().splitlines()
    assert {"KillMode=mixed", "Restart=on-failure"} < set(lines)
    [start] = [line for line in lines if line.startswith("ExecStart=")]
    quoted = r"it's \x2250%%\x22 $$HOME `id` \x5c ;\x0ana\xc3\xafve %%h/server.py"
    assert start.endswith(f'/elsewhere/my {quoted}"')
    if shutil.which("systemd-analyze"):
        shutil.copy(unit, unit.name)
        checked = subprocess.run(["systemd-analyze", "verify", unit.name], capture_output=True)
        assert unit.name.encode() not in checked.stderr


@pytest.mark.slow
def test_the_pick_of_a_search_keeps_its_check_and_its_time_to_start():
    flags = {"ready": "/predict", "cores": f"cpu:{CPUS[0]}", "streams": 2, "budget": "3s"}
    result = percore.tune(command("--ms={ms}"), option="server.ms=5,40", **flags)
    result.pick.start_s["load"] = 1000
    percore.deploy(result)
    description = json.loads(Path("served/deployment.json").read_text())
    assert description["ready"] == {"path": "/predict", "headers": {}, "statuses": [200, 204]}
    assert description["limits"]["start_s"] > 1000
    assert "--ms=5" in description["copies"][0]["command"]


def test_what_cannot_be_deployed_is_refused(monkeypatch):
    result = measure()
    for target in ("compose", "kubernetes", "triton"):
        with pytest.raises(UsageError, match=f"--for {target} needs an image of your server"):
            percore.deploy(result, target)
    with pytest.raises(UsageError, match="leave out --request"):
        percore.deploy(result, verify=True, request="best.json")
    monkeypatch.setattr(launcher, "find_proxy", lambda: None)
    with pytest.raises(UsageError, match="apt-get install haproxy"):
        percore.deploy(result, verify=True)
    assert not os.path.exists("served")
    assert launcher.NO_PROXY in percore.deploy(result).notes
    result.cases[0].server = "url"
    with pytest.raises(UsageError, match="a URL's server is running already"):
        percore.deploy(result, out="other")


@needs_haproxy
def test_verify_fails_for_a_folder_that_is_not_the_measured_case():
    measure("--daemon")
    percore.deploy("best.json")
    original = Path("served/deployment.json").read_text()
    edit(lambda description: description["copies"][0]["environment"].update(OMP_NUM_THREADS="9"))
    printed = invoke("deploy", "best.json", "--verify", status=1).stdout
    assert "changed the environment of copy 0" in " ".join(printed.split())
    if len(CPUS) > 1:
        Path("served/deployment.json").write_text(original)
        script = Path("served/server.py")
        script.write_text(script.read_text().replace("os.sched_setaffinity(0, self.cpus)", "pass"))
        [served, _] = percore.deploy("best.json", verify=True).verification.cases
        assert "copy 0 is not pinned as measured" in served.error
        assert not any(alive(pid) for note in noted("pids") for pid in note["pids"])


@pytest.mark.slow
@needs_haproxy
@needs_two_cpus
def test_verify_measures_through_the_proxy_and_plan_orders_from_it():
    Path("body.json").write_text('{"n": 1}')
    measure("--ms=20", "--slots=2", copies=2, streams=8, request="body.json")
    flags = ["--verify", "--p99=300ms", "--budget=40s", "--save=served.json"]
    printed = invoke("deploy", "best.json", *flags).stdout
    assert "through the proxy" in printed and "without the proxy" in printed
    served, bare = load_result("served.json").cases
    assert (served.server, bare.server, bare.of) == ("haproxy", "command", served.id)
    for case in (served, bare):
        assert case.throughput.mean == pytest.approx(200, rel=0.1)
    [capacity] = served.capacity
    assert 0 < capacity.rate <= capacity.predicted and 100 < capacity.predicted < 210
    last = noted("body")[-1]
    assert last["body"] == '{"n": 1}' and "x-forwarded-for" in last["headers"]
    order = invoke("plan", "served.json", "--p99=300ms", "--target=2000", "--partial", "--json")
    [option] = json.loads(order.stdout)["options"]
    assert option["server"] == "haproxy" and option["instances"] > 10
    assert percore.deploy("served.json", out="again").case_id == bare.id


@pytest.mark.slow
@needs_haproxy
def test_an_order_from_a_busy_machine_is_only_a_bound():
    measure("--ms=0", "--spin-ms=5")
    script = f"import os; os.sched_setaffinity(0, [{CPUS[0]}]); print(os.getpid(), flush=True)"
    # The shell exits at once, so the busy process is no descendant of percore.
    words = shlex.join([sys.executable, "-Sc", f"{script}; os.close(1)\nwhile True: pass"])
    busy = psutil.Process(int(subprocess.check_output(f"{words} &", shell=True)))
    try:
        shown = invoke("deploy", "best.json", "--verify", "--budget=10s", "--save=s.json").stdout
    finally:
        busy.kill()
    assert "Other processes took" in shown
    order = invoke("plan", "s.json", "--target=2000", "--partial").stdout
    assert "Order at most" in order and "Measure again on an idle machine" in order


@pytest.mark.slow
@needs_haproxy
def test_a_missed_target_fails_and_is_then_refused():
    measure("--ms=400")
    flags = ["--verify", "--p99=300ms", "--budget=30s", "--save=served.json"]
    assert "misses" in invoke("deploy", "best.json", *flags, status=1).stdout
    with pytest.raises(UsageError, match="cannot be deployed, as it missed"):
        percore.deploy("served.json", out="again")


@needs_haproxy
def test_verify_fails_if_a_copy_dies_though_it_is_restarted():
    measure("--ms=2", "--exit-after=400", duration=0.05)
    [served, _] = percore.deploy("best.json", verify=True).verification.cases
    assert served.status == "failed" and not served.throughput
    assert "copy 0 ended with status 3" in served.error
