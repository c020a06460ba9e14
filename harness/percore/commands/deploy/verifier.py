"""Measures a deployed server beside the harness: its peak, and its capacity under real load."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from functools import partial
from operator import sub

from percore.artifacts.case_record import marked
from percore.artifacts.request_bodies import Body
from percore.capacity.void_windows import ClientTooSlow
from percore.commands.deploy import served_load, server_files, traffic
from percore.commands.deploy.answers import AnswerChecker
from percore.commands.deploy.recorded_case import DeploySettings
from percore.commands.deploy.server import RunningServer, ServerFailed, check_pinning, running
from percore.commands.deploy.setup import DeployedSetup
from percore.host.process import ChildFailed
from percore.measure import round_loop
from percore.measure.measurement import Measurement
from percore.measure.servers.load_client import ClosedWindow, LoadClient
from percore.measure.servers.traffic import Post
from percore.measure.servers.warmup import refuses
from percore_workers.deployed import manifest
from percore_workers.deployed.request_queue import most_batches

SERVER = "local"
_MOST_IN_FLIGHT = 1024
_WARM_UP_S = 0.5
_NOTICEABLE = 0.01  # Taking this share of the workers' CPUs is worth saying.
_SATURATED = 0.85  # The front end is one thread, and this share of a CPU is about its limit.


class Verifier:
    """Verifies one folder. The result gets the served case, and the harness's beside it."""

    def __init__(
        self, run: Measurement, settings: DeploySettings, setup: DeployedSetup, bodies: list[Body]
    ) -> None:
        """It sends the `bodies` of `--request` if there are any, or else the measured traffic."""
        self._run, self._settings, self._setup, self._bodies = run, settings, setup, bodies
        self._served = marked(setup.prepared.case.model_copy(deep=True), {"server": SERVER})
        self._served.workers = []

    def verify(self, folder: str, gaps: list[float] | None) -> None:
        """Check and measure the server, and mark the result complete."""
        run, served, setup, prepared = self._run, self._served, self._setup, self._setup.prepared
        deployment, failure = manifest.read(folder), None
        with run.paused():
            server_files.check_installed(setup, deployment)
            requests = self._traffic(deployment)
        try:
            # A core that has one owner cannot hold the server and the harness at once.
            while prepared.exclusive and len(prepared.case.trials) < served_load.ROUNDS:
                self._harness_round()
            run.progress.status("starting the server")
            began = time.monotonic()
            with running(
                setup, folder, requests, self._settings.timeout, run.progress.tick
            ) as server:
                served.start_s = {"load": time.monotonic() - began}
                check_pinning(setup, server)
                checks = [AnswerChecker(setup, server, model).check() for model in setup.models]
                _try_alone(server.client, requests[0])
                self._measure_peak(server, deployment["limits"]["queue_s"])
                client, flat_out = server.client, partial(self._flat_out, server)
                served_load.offer_load(run, self._settings, served, client.offer, gaps, flat_out)
                check_pinning(setup, server)
            for record, check in zip(served.models, checks, strict=True):
                record.check = check
            served.placement = "confirmed"
        except (ChildFailed, ClientTooSlow, ServerFailed) as error:
            failure = error
        served_load.conclude(run, served, prepared.case, "without a server", failure)

    def _traffic(self, deployment: manifest.Manifest) -> list[list[Post]]:
        """Return the requests to measure with."""
        models = self._setup.models
        if self._bodies:
            path = models[0].path
            return [[Post(path, b.content, {"content-type": b.media_type})] for b in self._bodies]
        steps = [entry["processing"] for entry in deployment["models"]]
        return traffic.requests_for(models, steps)

    def _harness_round(self) -> None:
        run = self._run
        round_loop.add_round(run, run.cases, run.progress.status, lambda: run.analyse(False), False)
        if error := run.cases[0].case.error:
            raise ServerFailed(f"it fails even without the server: {error}")

    def _in_flight(self, client: LoadClient, queue_s: float) -> int:
        """Warm the server up, and return how many requests keep it busy and fit in its queue."""
        one_round = sum(
            len(worker.slots) * math.ceil(worker.part.task.batch / worker.part.spec.per_request)
            for worker in self._setup.prepared.workers
        )
        request_s = sum(
            model.call_s * math.ceil(model.part.spec.per_request / model.part.task.batch)
            for model in self._setup.models
        )
        # A stream is handed several batches only if about twice as many more are waiting.
        in_flight = min(one_round * (3 * most_batches(request_s, queue_s) - 1), _MOST_IN_FLIGHT)
        # A request takes longer in the server than its call did, so the queue may hold fewer.
        while refuses(client.peak(in_flight, _WARM_UP_S)) and in_flight > 2 * one_round:
            in_flight = max(2 * one_round, 2 * in_flight // 3)
        return in_flight

    def _flat_out(self, server: RunningServer) -> ClosedWindow:
        setup, in_flight = self._setup, self._served.in_flight or 1
        seconds = setup.prepared.timing.duration_s
        return served_load.peak_window(server.client, in_flight, seconds, setup.worker_cpus)

    def _measure_peak(self, server: RunningServer, queue_s: float) -> None:
        served, prepared = self._served, self._setup.prepared
        served.in_flight, http_s, wall_s = self._in_flight(server.client, queue_s), 0.0, 0.0
        before = server.work_done()
        while len(served.trials) < served_load.ROUNDS:
            if not prepared.exclusive:
                self._harness_round()
                # If that round replaced the earlier trials, their partners go too.
                del served.trials[len(prepared.case.trials) - 1 :]
            self._run.progress.status("loading the server flat out")
            began, used_s = time.monotonic(), server.http_cpu_s()
            window = self._flat_out(server)
            wall_s += time.monotonic() - began
            http_s += server.http_cpu_s() - used_s
            served_load.add_trial(served, window)
        items, requests = map(sub, server.work_done(), before)
        if self._bodies and items and items != requests:
            served.unit, served.effective["items_per_request"] = "requests/s", items / requests
        served_load.compare_peaks(served, prepared.case)
        served.caveats += self._caveats(http_s / wall_s)

    def _caveats(self, http_cpus: float) -> Iterator[str]:
        """Yield a caveat for each thing besides the model that held the peak down."""
        workers = self._setup.worker_cpus
        if http_cpus > _SATURATED:
            yield (
                "Handling HTTP limits the rate, since it filled the one CPU that it can use. Put "
                "several items in each request, or use smaller instances."
            )
        elif workers == set(self._setup.cpus) and http_cpus > _NOTICEABLE * len(workers):
            yield f"Handling HTTP took {http_cpus / len(workers):.0%} of the workers' CPUs."


def _try_alone(client: LoadClient, request: list[Post]) -> None:
    """Send one request of the traffic, which must succeed, and tell the client how long it took."""
    for post in request:
        [answer] = client.ask([(0, post)])
        if not answer.is_success:
            cause = f"it answered the first request of the traffic with {answer}"[:400]
            raise ServerFailed(f"{cause}; to send other requests, give --request")
        client.lone_s += answer.seconds
