"""Copies of a real HTTP server of known rate, and URLs: their figures, faults and secrets."""

import json
import os
import shlex
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import percore
from percore.measure.servers import answer_cache, copies
from percore.measure.servers.copies import free_ports
from support.http_servers import command
from support.running import BRIEF_FLAGS, CPUS, alive, brief, invoke, needs_two_cpus, start, wait_for

SECRET = "s3cr3t-v4lu3"


def notes():
    return [json.loads(line) for line in Path("notes").read_text().splitlines()]


def noted(key):
    return [note for note in notes() if key in note]


@contextmanager
def running(*flags):
    [port] = free_ports(1)
    words = shlex.split(command(*flags, port=port).removeprefix("server:"))
    with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@needs_two_cpus
def test_each_copy_is_pinned_and_gets_its_placeholders():
    model = command(
        "--notes=notes", "--variable=PLACE", "--variable=OMP_NUM_THREADS", "{index}:{threads}",
        '{"kept": {size}}', "{unknown}", "{port2}",
    ).replace("server:", "server:PLACE={cpus} ")  # fmt: skip
    cores = f"cpu:{CPUS[0]},{CPUS[1]}"
    [case] = brief(model, layout="2x1", cores=cores, streams=2, option="server.size=7").cases
    assert (case.status, case.server, case.unit) == ("ok", "command", "requests/s")
    starts = sorted(noted("argv"), key=lambda note: note["cpus"])
    for index, (note, worker) in enumerate(zip(starts, case.workers, strict=True)):
        assert note["cpus"] == worker.cpus == [CPUS[index]]
        assert note["variables"] == {"PLACE": str(CPUS[index]), "OMP_NUM_THREADS": "1"}
        assert note["argv"][4:7] == [f"{index}:1", '{"kept": 7}', "{unknown}"]
    assert len({note["argv"][place] for note in starts for place in (7, -1)}) == 4
    assert case.throughput.mean == pytest.approx(sum(w.throughput.mean for w in case.workers))


@pytest.mark.parametrize("fault, name", [("error", "500"), ("cut", "cut off")])
def test_failures_are_counted_and_are_not_throughput(fault, name):
    """The server sleeps, and a request always waits for it, so a busy host cannot slow it."""
    model = command("--ms=20", "--every=2", f"--fault={fault}")
    [case] = brief(model, streams=16, duration=0.6).cases
    assert case.failed_share == pytest.approx(0.5, abs=0.1)
    assert list(case.trials[0].failures) == [name]
    assert case.throughput.mean == pytest.approx(25, rel=0.25)
    assert any(name in warning for warning in case.warnings)


@pytest.mark.slow
def test_a_server_that_loses_requests_is_still_filled():
    [case] = brief(command("--ms=20", "--every=10", "--fault=hang"), duration=4).cases
    assert list(case.trials[0].failures) == ["timed out"]
    assert case.throughput.mean == pytest.approx(45, rel=0.1)


def test_streams_are_doubled_until_the_server_is_full():
    [case] = brief(command("--ms=50", "--slots=4")).cases
    assert case.in_flight >= 8
    assert case.throughput.mean == pytest.approx(80, rel=0.25)


@pytest.mark.slow
def test_every_process_that_shares_a_port_is_filled():
    [case] = brief(command("--ms=20", "--processes=4"), duration=1).cases
    assert case.in_flight >= 32
    assert case.throughput.mean == pytest.approx(200, rel=0.1)


def test_every_body_takes_its_turn_with_the_usual_headers():
    Path("b.jsonl").write_text('\ufeff{"n": 1}\r\n\r\n{"n": 22}\r\n{"n": 333}\r\n', newline="")
    brief(
        command("--ms=2", "--notes=notes"),
        request="b.jsonl",
        streams=1,
        iterations=60,
        skip_cache_check=True,
        duration=None,
    )
    sent = noted("body")
    assert set(Counter(note["body"] for note in sent[-60:]).values()) == {20}
    assert sent[-1]["headers"]["content-type"] == "application/json"
    assert "gzip" in sent[-1]["headers"]["accept-encoding"]


@pytest.mark.parametrize("file, content", [("b.json", '{"text": "a b"}'), ("b.jpg", "picture")])
def test_answers_from_a_cache_are_no_rate_unless_they_are_allowed(file, content):
    Path(file).write_text(content)
    model = command("--ms=100", "--cache=1000")
    [case] = brief(model, request=file, streams=1).cases
    assert not case.throughput and "it caches answers" in case.error
    [case] = brief(model, request=file, streams=1, skip_cache_check=True).cases
    assert case.throughput.mean > 20


@pytest.mark.parametrize("body", [None, "{}"])
def test_a_cache_is_found_where_the_input_is_in_the_query(body):
    Path("b.json").write_text(body or "")
    model, request = command("--ms=50", "--cache=1000"), body and "b.json"
    [case] = brief(model, path="/predict?text=some+words", request=request, streams=1).cases
    assert not case.throughput and "it caches answers" in case.error


def test_one_answer_for_every_id_gives_a_rate_only_if_it_is_too_slow_for_a_cache(monkeypatch):
    monkeypatch.setattr(answer_cache, "_SLOWEST_HIT_S", 0.05)  # A busy host delays any answer.
    Path("b.json").write_text('{"user_id": 7}')
    [case] = brief(command("--ms=0"), request="b.json", streams=1).cases
    assert not case.throughput and "perhaps with a default for unknown values" in case.error
    assert brief(command("--ms=120"), request="b.json", streams=1).cases[0].throughput


def test_a_url_as_the_input_is_refused_before_the_server_starts():
    Path("b.json").write_text('{"image": "http://127.0.0.1/cat.jpg", "top_k": 5}')
    model = command("--notes=notes")
    with pytest.raises(percore.UsageError, match=r"'image' are URLs.*add --skip-cache-check"):
        brief(model, request="b.json")
    assert not Path("notes").exists()
    assert brief(model, request="b.json", streams=1, skip_cache_check=True).cases[0].throughput


def test_a_cache_that_the_bodies_overflow_does_no_harm():
    Path("b.jsonl").write_text("\n".join(f'{{"text": "number {n}"}}' for n in range(500)))
    [case] = brief(command("--ms=20", "--cache=2"), request="b.jsonl", streams=8).cases
    assert case.throughput.mean == pytest.approx(50, rel=0.25)


def test_a_folder_of_uploads_to_a_server_with_no_health_route():
    os.mkdir("pictures")
    for name in ("a.jpg", ".DS_Store", "Thumbs.db"):
        Path("pictures", name).write_bytes(b"\xff\xd8" + name.encode())
    model = command("--notes=notes", "--health=404")
    [case] = brief(model, request="pictures", form="file", streams=1, skip_cache_check=True).cases
    assert case.status == "ok"
    [body] = {note["body"] for note in noted("body")}
    assert (
        'name="file"; filename="a.jpg"\r\nContent-Type: image/jpeg\r\n\r\n\xff\xd8a.jpg\r\n' in body
    )


@pytest.mark.parametrize("status, settings", [(501, {}), (204, {"ready": "/health"})])
def test_a_server_is_ready_without_a_200(status, settings):
    """Python's http.server answers 501 to a GET if it has only do_POST."""
    [case] = brief(command(f"--health={status}"), streams=1, timeout=20, **settings).cases
    assert case.status == "ok", case.error


def test_a_copy_may_serve_metrics_while_it_loads(monkeypatch):
    monkeypatch.setattr(copies, "_ELSEWHERE_S", 1)
    monkeypatch.setattr(copies, "_IDLE", 0.02)
    [case] = brief(command("--metrics-first-s=1.5"), streams=1).cases
    assert case.status == "ok", case.error


def test_a_header_from_a_variable_loses_its_line_break(monkeypatch):
    model, header = command("--notes=notes"), "Authorization: Bearer ${TOKEN}"
    monkeypatch.setenv("TOKEN", f"{SECRET}\r\n")
    brief(model, header=header, streams=1)
    assert noted("body")[0]["headers"]["authorization"] == f"Bearer {SECRET}"
    monkeypatch.setenv("TOKEN", f"{SECRET}\nmore")
    with pytest.raises(percore.UsageError, match=r"^the value of the header \w+ is not plain"):
        brief(model, header=header, streams=1)


@pytest.mark.slow
def test_a_lone_request_may_take_over_five_seconds():
    [case] = brief(command("--ms=5200"), streams=1).cases
    assert case.effective["lone_request_ms"] >= 5200


@pytest.mark.parametrize(
    "model, settings, words",
    [
        (command("--exit-after=12"), {}, ["status 3", "giving up"]),
        (command("--loading-s=60"), {"timeout": 2}, ["not ready within", "503", "listening"]),
        (command("--status=500"), {}, ["no request succeeded", "always"]),
        ("server:no-such-program {port}", {}, ["cannot run no-such-program"]),
        pytest.param(command("--widen"), {}, ["escaped its pinning"], marks=needs_two_cpus),
        (command("{port}", port=0), {}, ["listens on port", "listening"]),
    ],
    ids=["exits", "never ready", "always fails", "absent", "widens", "ignores its port"],
)
def test_a_faulty_copy_fails_its_case(model, settings, words, monkeypatch):
    monkeypatch.setattr(copies, "_ELSEWHERE_S", 1)
    [case] = brief(model, streams=1, **settings).cases
    assert (case.status, case.throughput) == ("failed", None)
    assert all(word in case.error for word in words), case.error


@pytest.mark.parametrize(
    "model, settings, words",
    [
        (command(), {"path": "/wrong"}, "404.*no such route"),
        (command(), {"ready": "/wrong"}, "404.*no such route"),
        (command("--health=307"), {"ready": "/health"}, "307 to GET /health"),
        (command("--status=400"), {}, "400.*always"),
    ],
)
def test_wrong_requests_stop_the_run(model, settings, words):
    with pytest.raises(percore.UsageError, match=words):
        brief(model, **settings)


def test_a_url_is_measured_and_no_redirect_is_followed(monkeypatch):
    flags = {"duration": 0.2, "trials": 1, "warmup": 1, "streams": 2}
    with running("--notes=notes") as other, running(f"--moved-to={other}/predict") as url:
        monkeypatch.setenv("http_proxy", other)
        result = percore.run(f"{url}/predict", instance_type="mine", **flags)
        with pytest.raises(percore.UsageError, match="follows no redirect"):
            percore.run(f"{url}/moved", **flags)
    [case] = result.cases
    assert (case.status, case.server, case.placement) == ("ok", "url", "unverified")
    assert case.trials[0].client.shared_cpus
    assert "pinned nothing" in case.caveats[0] and result.host.instance_type == "mine"
    assert not noted("body")
    with pytest.raises(percore.UsageError, match="the server is running"):
        percore.run(f"{url}/predict", **flags)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_survives_percore(number):
    model = command("--notes=notes", "--daemon", "--ignore-term")
    with start("run", model, "--layout=1x1", "--duration=60", "--warmup=1", "--streams=1") as run:
        wait_for(lambda: Path("notes").exists() and noted("body"))
        pids = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        assert set(noted("pids")[-1]["pids"]) < set(pids)
        run.send_signal(number)
    wait_for(lambda: not any(map(alive, pids)), 20)


def test_a_resting_copy_is_stopped_with_all_its_processes(monkeypatch):
    from percore.measure.servers.load_client import LoadClient

    states, closed_loop = [], LoadClient.closed_loop

    def watched(*arguments):
        window = closed_loop(*arguments)
        pids = [pid for note in noted("pids") for pid in note["pids"]]
        states.append([psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids])
        return window

    monkeypatch.setattr(LoadClient, "closed_loop", watched)
    result = brief(command("--notes=notes", "--daemon", "{n}"), option="server.n=1,2", streams=1)
    assert [case.label for case in result.cases] == ["1x1 n=1", "1x1 n=2"]
    both_loaded = {tuple(stopped) for stopped in states if len(stopped) == 4}
    assert both_loaded == {(True, True, False, False), (False, False, True, True)}


@pytest.mark.parametrize(
    "fault, status", [("--ms=1", 0), ("--exit-after=9", 1), ("--status=401", 2)]
)
def test_secrets_reach_the_server_and_no_file_or_screen(fault, status, empty_cache):
    model = command(fault, "--notes=notes", "--variable=API_KEY", "--api-key", f"{SECRET}2")
    model = model.replace("server:", f"server:API_KEY={SECRET}1 ")
    flags = ["--layout=1x1", "--streams=1", "--out=r.json", "--report=r.html", "-v", *BRIEF_FLAGS]
    done = invoke("run", model, f"--header=X-Auth: Bearer {SECRET}3", *flags, status=status)
    assert noted("argv")[0]["variables"] == {"API_KEY": f"{SECRET}1"}
    assert f"{SECRET}2" in noted("argv")[0]["argv"]
    assert noted("body")[0]["headers"]["x-auth"] == f"Bearer {SECRET}3"
    files = [file for file in Path().rglob("*") if file.is_file() and file.name != "notes"]
    written = "".join(file.read_text(errors="replace") for file in files)
    assert "${API_KEY}" in written and SECRET not in written + done.stdout + done.stderr


def test_streams_that_are_refused_do_not_flood_the_server():
    [case] = brief(command("--most-queued=2"), streams=6, duration=0.6).cases
    assert 0 < case.failed_share < 0.8  # Three of the six fit, and each of the others waits.
