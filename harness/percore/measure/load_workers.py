"""The real workers and servers that a search sends load. One case's are loaded at a time."""

from __future__ import annotations

import time
from dataclasses import replace

from percore import text
from percore.artifacts.prepared import PreparedCase
from percore.capacity.costs import Times
from percore.capacity.queue_model import QueueModel
from percore.capacity.replies import Replies
from percore.capacity.request_logs import served_from
from percore.capacity.stations import Station, stations_of
from percore.capacity.steps import Served
from percore.measure.measurement import Measurement
from percore.measure.pools import new_pool
from percore.measure.servers.server_pool import ServerPool
from percore.measure.worker_pool import WorkerPool


class Loadable:
    """One case's workers, which can be loaded and released more than once."""

    def __init__(self, run: Measurement, prepared: PreparedCase) -> None:
        self._run, self._prepared = run, prepared
        self._queues: list[Station] = []
        self._pool: WorkerPool | None = None

    @property
    def loading_s(self) -> float:
        """The time that they should take to get ready, which is none if they are."""
        return 0.0 if self._pool else self._prepared.case.trials[-1].ready_s

    def load(self) -> None:
        """Start the workers, unless they are running."""
        if not self._pool:
            run = self._run
            run.progress.status(f"loading {self._prepared.name}")
            self._pool = new_pool(run, self._prepared)
            self._pool.start([queue.workers for queue in self._queues])

    def release(self) -> None:
        """Have any running workers finish, which verifies their pinning once more."""
        if self._pool:
            self._pool.finish()
        self.close()

    def close(self) -> None:
        """End any running workers."""
        if self._pool:
            self._pool.close()
        self._pool = None

    def now(self) -> float:
        """Return the seconds of the budget that have been used."""
        return self._run.elapsed_s

    def say(self, line: str) -> None:
        """Show a line of progress."""
        self._run.progress.detail(f"{self._prepared.name}: {line}")

    def _show_serving(self, arrivals: Times) -> None:
        doing = f"{self._prepared.name}: serving {text.counted(len(arrivals), 'request')}"
        left_s = self._run.settings.budget - self.now()
        self._run.progress.status(doing, max(float(arrivals[-1]) / 1e9, left_s))


class Server(Loadable):
    """The copies of a server, or one at a URL, as the search's `ServerTarget`."""

    def offer(self, arrivals: Times, limit_s: float, rows: Times | None = None) -> Replies:
        """Send requests at the given times, and return once the server is idle again."""
        assert isinstance(self._pool, ServerPool)
        self._show_serving(arrivals)
        return self._pool.offer(arrivals, limit_s, rows)


class Workers(Loadable):
    """Workers that take requests from percore's own queues, as the search's `LoadTarget`."""

    def __init__(self, run: Measurement, prepared: PreparedCase, model: QueueModel) -> None:
        super().__init__(run, prepared)
        self._queues = [queue for station in stations_of(prepared.case) for queue in station.queues]
        self._model, self._windows = model, 0

    def offer(self, arrivals: Times, limit_s: float) -> Served:
        """Send requests at the given times, and return how they were served."""
        model = self._model
        assert self._pool
        # Well beyond any wait in a queue that keeps up, and beyond a host's usual stalls.
        slack_s = max(1, 2 * limit_s, 20 * model.floor_s(50)) + model.rules.max_wait / 1e9
        rules = replace(
            model.rules,
            longest_wait=round(max(2 * slack_s, 30 * limit_s) * 1e9),
            last_start=int(arrivals[-1]) + round(slack_s * 1e9),
        )
        seconds = float(arrivals[-1]) / 1e9
        self._show_serving(arrivals)
        self._windows += 1
        items = [
            queue.items(arrivals, [model.arrivals.seed, self._windows]) for queue in self._queues
        ]
        logs = self._pool.serve([queued.lanes for queued in items], seconds, rules)
        served = served_from(arrivals, self._queues, items, logs)
        if self._prepared.case.rest_gain:
            # Calls that spend what was saved between requests would overstate the sustained rate.
            return replace(served, service=model.service)
        return served


def affordable(model: QueueModel, seconds: float) -> QueueModel:
    """Return the model with its simulations shortened to about so many seconds of CPU time."""
    pilot, began = 2000, time.process_time()
    model.simulate(model.peak / 2, pilot, whole=False)
    calls = pilot * seconds / max(1e-6, time.process_time() - began)
    return replace(model, calls=round(min(model.calls, max(10 * pilot, calls))))
