"""Measures a deployed server beside the harness: its peak, and its capacity under real load."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from percore import text
from percore.analysis.statistics import intervals
from percore.artifacts.case_record import marked
from percore.capacity import steps
from percore.capacity.costs import Times
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.capacity.rate_search import RateSearch
from percore.capacity.steps import Served, rounded_rate
from percore.commands.deploy.answers import AnswerChecker
from percore.commands.deploy.client import Client, ServerFailed
from percore.commands.deploy.recorded_case import DeploySettings
from percore.commands.deploy.server import RunningServer, check_pinning, running
from percore.commands.deploy.setup import DeployedSetup
from percore.host.process import ChildFailed
from percore.measure import load_workers, open_loop, round_loop
from percore.measure.measurement import Measurement
from percore.results.models import Trial, TrialPart

SERVER = "litserve"
_ROUNDS = 3
_LONGEST_WITHOUT_A_TARGET_S = 10.0  # The open loop then only shows the latency at one rate.
_SHARE_WITHOUT_A_TARGET = 0.7
_NOTICEABLE = 0.01  # Taking this share of the workers' CPUs is worth saying.


class Verifier:
    """Verifies one folder. The result gets the served case, and the harness's beside it."""

    def __init__(self, run: Measurement, settings: DeploySettings, setup: DeployedSetup) -> None:
        self._run, self._settings, self._setup = run, settings, setup
        self._served = marked(setup.prepared.case.model_copy(deep=True), {"server": SERVER})
        self._served.workers = []

    def verify(self, folder: str, gaps: list[float] | None) -> None:
        """Check and measure the server, and mark the result complete."""
        run, served, setup, prepared = self._run, self._served, self._setup, self._setup.prepared
        try:
            # A core that has one owner cannot hold the server and the harness at once.
            for _ in range(_ROUNDS if prepared.exclusive else 0):
                self._harness_round()
            with self._started(folder) as server:
                check_pinning(setup, server)
                checks = [AnswerChecker(setup, server, model).check() for model in setup.models]
                self._measure_peak(server)
                self._offer_load(server.client, gaps)
                check_pinning(setup, server)
            for record, check in zip(served.models, checks, strict=True):
                record.check = check
            served.status, served.placement = "ok", "confirmed"
        except (ChildFailed, ServerFailed) as failure:
            served.status, served.error = "failed", str(failure)
            served.throughput, served.capacity, served.curve = None, [], []
        bare = {"role": "experiment", "of": served.id, "experiment": "without a server"}
        run.result.cases = [served, prepared.case.model_copy(update=bare)]
        run.result.status, run.result.measuring_s = "complete", run.elapsed_s
        run.save()

    @contextlib.contextmanager
    def _started(self, folder: str) -> Iterator[RunningServer]:
        """Start the server, and keep this process off its CPUs if there are others."""
        setup, allowed, began = self._setup, os.sched_getaffinity(0), time.monotonic()
        self._run.progress.status("starting the server")
        with running(setup, folder, self._settings.timeout) as server:
            self._served.start_s = {"load": time.monotonic() - began}
            os.sched_setaffinity(0, allowed - set(setup.cpus) or allowed)
            try:
                yield server
            finally:
                os.sched_setaffinity(0, allowed)

    def _harness_round(self) -> None:
        run = self._run
        round_loop.add_round(run, run.cases, run.progress.status, lambda: run.analyse(False), False)
        if error := run.cases[0].case.error:
            raise ServerFailed(f"it fails even without the server: {error}")

    def _measure_peak(self, server: RunningServer) -> None:
        served, prepared, used_s = self._served, self._setup.prepared, np.zeros(3)
        # Each stream has a full batch waiting while it works on another.
        in_flight = sum(
            2 * len(worker.slots) * math.ceil(worker.part.task.batch / worker.part.spec.per_request)
            for worker in prepared.workers
        )
        for number in range(_ROUNDS):
            if not prepared.exclusive:
                self._harness_round()
            self._run.progress.status("loading the server flat out")
            used_s -= [time.monotonic(), time.process_time(), server.http_cpu_s()]
            rate = server.client.peak_rate(min(in_flight, 400), prepared.timing.duration_s)
            used_s += [time.monotonic(), time.process_time(), server.http_cpu_s()]
            parts = [TrialPart(throughput=rate * part.per_request) for part in served.parts]
            served.trials.append(Trial(round=number, throughput=rate, workers=[], parts=parts))
        rates = [trial.throughput for trial in served.trials]
        pairs = zip(rates, prepared.case.trials, strict=True)
        log_ratios = [math.log(rate / bare.throughput) for rate, bare in pairs]
        served.throughput = intervals.estimate(rates, 0.05)
        served.speedup = intervals.ratio(log_ratios, 0.05)
        served.memory = prepared.case.memory
        wall_s, client_s, http_s = used_s
        served.caveats += self._cpu_caveats(client_s / wall_s, http_s / wall_s)

    def _cpu_caveats(self, client_cpus: float, http_cpus: float) -> Iterator[str]:
        """Yield a caveat if the client, or the handling of HTTP, had to share the workers' CPUs."""
        workers, given = self._setup.worker_cpus, set(self._setup.cpus)
        if set(self._setup.topology.numbers) == given and client_cpus > _NOTICEABLE * len(workers):
            yield (
                f"The client ran on the workers' CPUs, and took {client_cpus / len(workers):.0%} "
                "of their time. With clients on other machines, the rate may be higher by as much."
            )
        if workers == given and http_cpus > _NOTICEABLE * len(workers):
            yield f"Handling HTTP took {http_cpus / len(workers):.0%} of the workers' CPUs."

    def _offer_load(self, client: Client, gaps: list[float] | None) -> None:
        run, settings, served = self._run, self._settings, self._served
        assert served.throughput
        peak, targets = served.throughput.mean, settings.targets
        model = self._queue_model(client, Arrivals(settings.seed, gaps), peak)
        search = RateSearch(model, _ServerTarget(run, client, model), peak, targets)
        until = settings.budget - 2
        for index, target in enumerate(targets):
            if search.predicted(target):
                share = run.elapsed_s + (until - run.elapsed_s) / (len(targets) - index)
                search.spot_check(target, share)
                search.narrow(target, share)
        if not targets:
            seconds = min(_LONGEST_WITHOUT_A_TARGET_S, max(1, until - run.elapsed_s))
            search.try_rate(rounded_rate(_SHARE_WITHOUT_A_TARGET * peak), seconds, whole=True)
        open_loop.record_search(served, search, targets)

    def _queue_model(self, client: Client, arrivals: Arrivals, peak: float) -> QueueModel:
        """Return the case's queue model, slowed to the server's peak, with HTTP's delay added."""
        bare = QueueModel.of(self._setup.prepared.case, self._setup.max_wait_s, arrivals)
        slower = steps.slowed(bare, bare.peak / peak)
        model = load_workers.affordable(slower, self._settings.budget / 1500)
        alone = [client.offer(np.zeros(1, np.int64), math.inf)[0][0] for _ in range(7)]
        expected = model.floor_s(50) * 1e9 + (model.rules.max_wait if model.rules.batch > 1 else 0)
        return replace(model, delay=max(0, round(float(np.median(alone)) - expected)))


class _ServerTarget:
    """The server, as the search's `LoadTarget`."""

    def __init__(self, run: Measurement, client: Client, model: QueueModel) -> None:
        self._run, self._client, self._model = run, client, model

    def now(self) -> float:
        return self._run.elapsed_s

    def say(self, line: str) -> None:
        self._run.progress.detail(f"the server: {line}")

    def offer(self, arrivals: Times, limit_s: float) -> Served:
        self._run.progress.status(f"sending {text.counted(len(arrivals), 'request')}")
        model = self._model
        latency, calls = self._client.offer(arrivals, max(1, 5 * limit_s, 20 * model.floor_s(50)))
        seconds = float((arrivals[: len(latency)] + latency).max()) / 1e9
        # A client cannot see how long a worker was busy, so the service times stay as they were.
        return Served(latency - calls, calls, len(arrivals) - len(latency), seconds, {})
