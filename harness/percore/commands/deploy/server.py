"""Starts a deployed folder's server here, and checks that it is the set-up that was measured."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from prometheus_client.parser import text_string_to_metric_families

from percore import text
from percore.commands.deploy.setup import LOOPBACK, DeployedSetup
from percore.devices.registry import families
from percore.host.process import usual_variables
from percore.measure.servers.copies import Copy, free_ports, stop_copies, wait_until_ready
from percore.measure.servers.load_client import LoadClient
from percore.measure.servers.traffic import Post
from percore_workers.deployed import manifest


class ServerFailed(Exception):
    """The server is not the set-up that was measured, or it gave an error."""


@dataclass(frozen=True)
class RunningServer:
    """A server that is ready, a client of it, and what each worker reported of itself."""

    client: LoadClient
    reports: list[dict[str, Any]]
    front_end: psutil.Process

    def http_cpu_s(self) -> float:
        """Return the CPU time of the process that handles HTTP."""
        return float(sum(self.front_end.cpu_times()[:2]))

    def work_done(self) -> tuple[float, float]:
        """Return how many items it has run, and how many requests it has answered successfully."""
        [page] = self.client.ask([(0, Post("/metrics", b"", {}))])
        if not page.is_success:
            raise ServerFailed(f"it answered /metrics with {page}")
        metrics = text_string_to_metric_families(page.body.decode())
        samples = [sample for metric in metrics for sample in metric.samples]
        items, requests = (
            sum(sample.value for sample in samples if sample.name == name)
            for name in ("percore_batch_size_sum", "percore_request_seconds_count")
        )
        return items, requests


@contextlib.contextmanager
def running(
    setup: DeployedSetup,
    folder: str,
    traffic: list[list[Post]],
    timeout_s: float,
    tick: Callable[[], None],
) -> Iterator[RunningServer]:
    """Start the server on the loopback address. Every process of it ends with the block."""
    ports, script = free_ports(1), os.path.abspath(os.path.join(folder, "server.py"))
    command = [setup.python, "-B", script, f"--host={LOOPBACK}", f"--port={ports[0]}"]
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="percore-"))
        # It is given the measured devices, but must set all else for itself.
        cleared = dict.fromkeys(usual_variables(1))
        variables = {**cleared, **setup.device_lists(portable=False), manifest.REPORTS: scratch}
        copy = Copy("the server", command, ports, setup.cpus, 1, variables)
        stack.callback(stop_copies, [copy])
        wait_until_ready([copy], "/health", timeout_s, tick)
        copy.child.phase = "serving"
        files = sorted(Path(scratch).iterdir(), key=lambda file: int(file.stem))
        reports = [json.loads(file.read_text()) for file in files]

        def watch() -> None:
            tick()
            copy.check_alive()
            for index, report in enumerate(reports):  # A restart would hide this.
                if not psutil.pid_exists(report["pid"]):
                    raise copy.child.fail(f"worker {index} died")

        client = LoadClient([copy.origin], traffic, setup.topology, setup.cpus, timeout_s, watch)
        stack.callback(client.close)
        front_end = psutil.Process(psutil.Process(reports[0]["pid"]).ppid())
        try:
            yield RunningServer(client, reports, front_end)
        except psutil.NoSuchProcess:
            watch()
            raise
        watch()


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
        device = place.device_ids if families()[place.family].pinning_variable else None
        if (report["core"], report["device"]) != (place.core, device):
            raise ServerFailed(
                f"{name} is on {report['device'] or report['core']}, not {place.core}"
            )
        for effective in report["effective"]:
            if (threads := effective.get("threads") or place.threads) != place.threads:
                raise ServerFailed(f"{name} has {threads} threads, and not {place.threads}")
