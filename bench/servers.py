"""Are a server's figures right, and is the client light enough? It needs wrk, nginx and HAProxy."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from unittest.mock import patch

import numpy as np
import psutil

import percore
from bench import models, open_loop
from bench.judging import judge, judge_one, rates
from percore.measure.servers.copies import free_ports

_KNOWN = {
    "one at a time": (["--ms=10"], 100),
    "8 in parallel": (["--ms=40", "--slots=8"], 200),
    "batches of 8": (["--ms=32", "--item-ms=1", "--batch=8"], 200),
    "every tenth failing": (["--ms=10", "--every=10"], 90),
}
_BODY = b'{"text": "The battery lasts about two days if the screen is dimmed."}'
_NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 1000000; server { listen 127.0.0.1:%d; return 200 ok; } }
"""


def known_rates() -> None:
    """Check the reported peaks of two copies of servers whose true rates are known."""
    from support.http_servers import command

    for name, (flags, truth) in _KNOWN.items():
        result = percore.run(
            command(*flags), layout="2x1", trials=3, duration=1.5, warmup="0.2s", solo=False
        )
        judge(
            f"{name}: reported / true",
            [rate / 2 / truth for rate in rates(result.cases[0])],
            0.98,
            1.02,
        )


def beside_wrk() -> None:
    """Set percore's peak beside wrk's, in short turns on one server, which has a CPU to itself."""
    from support.http_servers import command

    Path("body.json").write_bytes(_BODY)
    Path("post.lua").write_text(
        f"wrk.method = 'POST'\nwrk.body = [[{_BODY.decode()}]]\n"
        "wrk.headers['Content-Type'] = 'application/json'\n"
    )
    minilm = (
        f"{sys.executable} -m uvicorn examples.minilm_server:app --no-access-log --port {{port}}"
    )
    for name, typed, path, rounds in [
        ("1,000 a second", command("--ms=4", "--slots=4").removeprefix("server:"), "/predict", 4),
        ("MiniLM on FastAPI", minilm, "/embed", 24),
    ]:
        [port] = free_ports(1)
        with running(shlex.split(typed.replace("{port}", str(port))), port, models.ROOT) as url:
            ratios = []
            for number in range(rounds):
                tools = (_percore_rate, _wrk_rate)[:: -1 if number % 2 else 1]
                rate = {tool: tool(url + path) for tool in tools}
                ratios.append(rate[_percore_rate] / rate[_wrk_rate])
        judge(f"{name}: percore / wrk", ratios, 0.97, 1.03)


def _percore_rate(url: str) -> float:
    result = percore.run(url, request="body.json", streams=8, duration=1, trials=1, warmup=1)
    return rates(result.cases[0])[0]


def _wrk_rate(url: str) -> float:
    words = ["wrk", "--threads=1", "--connections=8", "--duration=1s", "--script=post.lua", url]
    said = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in said, said
    time.sleep(0.1)  # It leaves requests for the server to finish.
    return float(re.findall(r"Requests/sec:\s*(\S+)", said)[0])


def beside_an_open_loop() -> None:
    """Send one list of arrivals with percore and with another client, and compare the p99s."""
    from support.http_servers import command

    [port], ratios = free_ports(1), []
    Path("body.json").write_bytes(_BODY)
    with running(
        shlex.split(command("--ms=40", "--slots=8", port=port).removeprefix("server:")), port
    ) as url:
        for seed in range(6):
            gaps = np.random.default_rng(seed).exponential(size=750)
            arrivals = np.cumsum(gaps / gaps.mean() / 150)
            np.savetxt("arrivals.txt", arrivals, fmt="%.6f")
            # Both clients start with an empty queue, so neither has to wait for it to settle.
            with patch("percore.capacity.server_search.BURSTS_IN_A_WINDOW", 0):
                result = percore.load(
                    f"{url}/predict", request="body.json", arrivals="arrivals.txt", rate=150,
                    duration=5, trials=1, warmup=1, streams=4,
                )  # fmt: skip
            [point] = [point for point in result.cases[0].curve if point.measured]
            assert point.latency_ms and point.latency_ms.p99
            theirs = open_loop.latencies_s(f"{url}/predict", [_BODY], arrivals.tolist())
            ratios.append(point.latency_ms.p99 / 1e3 / float(np.percentile(theirs, 99)))
    judge("p99 at 0.75 of the peak: percore / another client", ratios, 0.9, 1.1)


def client_speed() -> None:
    """Have one CPU of client drive an nginx that answers at once."""
    [port] = free_ports(1)
    Path("nginx.conf").write_text(_NGINX % port)
    Path("body.json").write_bytes(_BODY)
    with running(["nginx", "-p", os.getcwd(), "-c", "nginx.conf"], port) as url:
        result = percore.load(
            url, request="body.json", rate=4000, duration=5, trials=3, warmup=1, streams=16
        )
    [case] = result.cases
    [point] = [point for point in case.curve if point.measured]
    assert point.client and point.client.processes == 1 and not point.overloaded
    judge_one("requests a second from one CPU, in a closed loop", min(rates(case)), least=4000)
    judge_one("at 4,000 a second: the share of that CPU", point.client.cpu, most=1)
    judge_one(
        "at 4,000 a second: the p99 of lateness, in ms", point.client.lateness_ms or 0, most=10
    )


def proxy_cost() -> None:
    """Check that HAProxy takes less CPU time than the client, which production lacks."""
    from support.http_servers import command

    for size in (100, 150_000, 2_000_000):
        Path("body.bin").write_bytes(os.urandom(size))
        result = percore.run(command("--ms=2"), request="body.bin", layout="2x1", quick=True)
        ratios = []
        with ThreadPoolExecutor(1) as sampler:
            for _ in range(4):
                is_done = Event()
                ratio = sampler.submit(_proxy_over_client, is_done)
                try:
                    percore.deploy(result, out=f"copies-{size}", verify=True, budget=20)
                finally:
                    is_done.set()
                ratios.append(ratio.result())
        judge(f"bodies of {size:,} bytes: the proxy's CPU time / the client's", ratios, most=1)


def _proxy_over_client(is_done: Event) -> float:
    """Return the ratio of the two's CPU times, over the moments at which the proxy is busy."""
    before, used = np.zeros(2), np.zeros(2)
    while not is_done.wait(0.5):
        now = np.zeros(2)
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                is_client = "bootstrap.py" in " ".join(child.cmdline())
                now += np.array([child.name() == "haproxy", is_client]) * sum(child.cpu_times()[:2])
        if before[0] and (now > before).all():
            used += now - before
        before = now
    return float(used[0] / used[1])


@contextlib.contextmanager
def running(words: list[str], port: int, folder: Path = Path()) -> Iterator[str]:
    """Run a server on the first CPU, and keep this process on the second meanwhile."""
    cpus, url = sorted(os.sched_getaffinity(0)), f"http://127.0.0.1:{port}"
    pinned = ["taskset", "--cpu-list", str(cpus[0]), *words]
    with subprocess.Popen(pinned, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            os.sched_setaffinity(0, cpus[1:2])
            while not _answers(url):
                assert server.poll() is None, "the server exited"
                time.sleep(0.1)
            yield url
        finally:
            os.sched_setaffinity(0, cpus)
            server.kill()


def _answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError as error:
        return isinstance(error, urllib.error.HTTPError)
    return True
