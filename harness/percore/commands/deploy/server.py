"""Starts a deployed folder's server here, and checks that it is the set-up that was measured."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import select
import socket
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from percore import text
from percore.commands.deploy.client import Client, ServerFailed
from percore.commands.deploy.setup import DeployedSetup
from percore.devices.registry import families
from percore.host.process import Child, stop, usual_variables
from percore_workers.deployed import manifest
from percore_workers.messages import ServerRequest


@dataclass(frozen=True)
class RunningServer:
    """A server that is ready, a client of it, and what each worker reported of itself."""

    child: Child
    client: Client
    reports: list[dict[str, Any]]

    def http_cpu_s(self) -> float:
        """Return the CPU time of its processes that are no workers, and so handle HTTP."""
        workers, total = {report["pid"] for report in self.reports}, 0.0
        for process in psutil.Process(self.child.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += 0 if process.pid in workers else sum(process.cpu_times()[:2])
        return total


@contextlib.contextmanager
def running(setup: DeployedSetup, folder: str, timeout_s: float) -> Iterator[RunningServer]:
    """Start the server on the loopback address. Every process of it ends with the block."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = os.path.abspath(os.path.join(folder, "server.py"))
    arguments = ["-B", script, "--host=127.0.0.1", f"--port={port}"]
    python = setup.prepared.parts[0].runtime.python
    request = ServerRequest(job="server", command=[python, *arguments], cpus=setup.cpus)
    with tempfile.TemporaryDirectory(prefix="percore-") as scratch:
        # It is given the measured devices, but must set all else for itself.
        cleared = dict.fromkeys(usual_variables(1))
        variables = {**cleared, **_device_variables(setup), manifest.REPORTS: scratch}
        child = Child("the server", "starting", python, request, 1, variables)
        try:
            _wait_until_healthy(child, port, timeout_s)
            child.phase = "serving"
            files = sorted(Path(scratch).iterdir(), key=lambda file: int(file.stem))
            reports = [json.loads(file.read_text()) for file in files]
            with contextlib.closing(Client(setup.models, port)) as client:
                yield RunningServer(child, client, reports)
        finally:
            stop([child])


def check_pinning(setup: DeployedSetup, server: RunningServer) -> None:
    """Read every thread's affinity from the kernel. Raise ServerFailed on any difference."""
    if len(server.reports) != len(setup.places):
        raise ServerFailed(f"it has {len(server.reports)} workers, and not {len(setup.places)}")
    for index, (place, report) in enumerate(zip(setup.places, server.reports, strict=True)):
        name = f"worker {index}"
        for thread in psutil.Process(report["pid"]).threads():
            with contextlib.suppress(ProcessLookupError):
                if (allowed := os.sched_getaffinity(thread.id)) != set(place.cpus):
                    raise ServerFailed(
                        f"{name} is not pinned: it may run on CPUs {text.ranges(allowed)}, and was "
                        f"measured on {text.ranges(place.cpus)}"
                    )
        device = place.environment.get(families()[place.family].pinning_variable or "")
        if (report["core"], report["device"]) != (place.core, device):
            raise ServerFailed(
                f"{name} is on {report['device'] or report['core']}, not {place.core}"
            )
        for effective in report["effective"]:
            if (threads := effective.get("threads") or place.threads) != place.threads:
                raise ServerFailed(f"{name} has {threads} threads, and not {place.threads}")


def _device_variables(setup: DeployedSetup) -> dict[str, str]:
    """Return the variables that list the measured devices, in the order of their ranks."""
    variables = {}
    for family, places in setup.places_by_family():
        if name := family.pinning_variable:
            devices = (place.environment[name] or "" for place in sorted(places, key=setup.rank_of))
            variables[name] = ",".join(dict.fromkeys(devices))
    return variables


def _wait_until_healthy(child: Child, port: int, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not _is_healthy(port):
        if select.select([child], [], [], 0.2)[0]:
            child.read()
        if time.monotonic() > deadline:
            child.fail(f"it was not ready within {text.duration(timeout_s)}")
        if child.failure:
            raise child.failure


def _is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
