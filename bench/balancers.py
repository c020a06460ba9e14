"""Does a whole order meet its target behind a real load balancer?"""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import percore
from bench import bare, models, open_loop
from bench.judging import judge_one
from percore.commands.deploy.copies.launcher import find_proxy
from percore.measure.servers.copies import Copy, free_ports, stop_copies, wait_until_ready

_TARGET_S, _INSTANCES = 0.3, 6
# Each has HAProxy's mode and rule. In `tcp`, a connection stays with one instance.
_BALANCERS = {
    "each request at random": ("http", "random(1)"),
    "each request in turn": ("http", "roundrobin"),
    "each request to the least busy": ("http", "leastconn"),
    "each connection at random": ("tcp", "random(1)"),
}


def orders() -> None:
    """Start every instance of an order for a workload of 50 ms, and send them the whole demand."""
    cores, p99 = f"cpu:{bare.CPUS[0]}", f"{_TARGET_S}s"
    measured = percore.run(models.call("sleeper"), cores=cores, quick=True)
    served = percore.deploy(measured, out="instance", verify=True, p99=p99, budget="8m")
    assert served.verification
    [option] = percore.plan(served.verification, target=1, p99=p99, partial=True).options
    assert option.operating_rate, "no rate was proven"
    random, rate = np.random.default_rng(0), _INSTANCES * option.operating_rate
    steady = np.cumsum(random.exponential(1 / rate, round(90 * rate)))
    for name, balancer in _BALANCERS.items():
        _judge(name, _INSTANCES, balancer, steady)

    # Five sixths of this traffic come in the first ten seconds of each minute.
    moments = random.uniform(0, 1200, 18_000)
    moments[3000:] += moments[3000:] % 60 / 6 - moments[3000:] % 60
    rows = (f"{1_800_000_000 + moment:.3f}" for moment in np.sort(moments))
    Path("log.csv").write_text("\n".join(["timestamp", *rows]))
    [bursty] = percore.plan(
        served.verification, traffic="log.csv", traffic_gaps="skip", p99=p99, partial=True
    ).options
    first = np.sort(moments[moments < 190])
    _judge("bursts, at random", bursty.instances, _BALANCERS["each request at random"], first)


def _judge(name: str, instances: int, balancer: tuple[str, str], arrivals_s: np.ndarray) -> None:
    with _fleet(instances, *balancer) as url:
        latencies = open_loop.latencies_s(url, [b'{"items": 1}'], arrivals_s.tolist())
    p99 = float(np.quantile(latencies, 0.99, method="higher"))
    judge_one(f"{instances} instances, {name}: p99 / target", p99 / _TARGET_S, most=1)


@contextlib.contextmanager
def _fleet(instances: int, mode: str, rule: str) -> Iterator[str]:
    """Start the instances behind HAProxy, and yield its address. They sleep, so share the CPUs."""
    front, *ports = free_ports(1 + instances)
    lines = ["defaults", *(f"timeout {kind} 1m" for kind in ("connect", "client", "server"))]
    lines += ["listen fleet", f"mode {mode}", f"bind 127.0.0.1:{front}", f"balance {rule}"]
    lines += [f"server at{port} 127.0.0.1:{port}" for port in ports]
    Path("fleet.cfg").write_text("\n".join(lines) + "\n")
    command = [sys.executable, "instance/server.py", "--port"]
    copies = [Copy("an instance", [*command, str(n)], [n], bare.CPUS, 1, {}) for n in ports]
    with subprocess.Popen([find_proxy() or "haproxy", "-f", "fleet.cfg"]) as proxy:
        try:
            wait_until_ready(copies, "/health", 120, lambda: None)
            yield f"http://127.0.0.1:{front}/predict"
        finally:
            proxy.terminate()
            stop_copies(copies)
