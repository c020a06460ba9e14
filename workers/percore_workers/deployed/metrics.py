"""What a deployed server tells its operator: Prometheus's metrics, and a log of errors."""

from __future__ import annotations

import logging
from collections import Counter
from functools import lru_cache
from typing import Any

import prometheus_client as prometheus

log = logging.getLogger("percore")
_SECONDS = [step * 10.0**power for power in range(-3, 2) for step in (1, 2, 5)]


class Metrics:
    """The series of `/metrics`. Each has a label for the model."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        usual: dict[str, Any] = {"namespace": "percore", "registry": self._registry}
        by_model = {**usual, "labelnames": ["model"]}
        requests = prometheus.Counter("requests", "Requests.", ["model", "status"], **usual)
        latency = prometheus.Histogram(
            "request_seconds", "Time to a successful answer.", buckets=_SECONDS, **by_model
        )
        sizes = [2**power for power in range(9)]
        batches = prometheus.Histogram("batch_size", "Items in a call.", buckets=sizes, **by_model)
        self.queue_depth = prometheus.Gauge("queue_depth", "Requests waiting.", **by_model)
        self.workers = prometheus.Gauge("workers_ready", "Workers that can answer.", **by_model)
        self.restarts = prometheus.Counter("worker_restarts", "Workers that died.", **usual)
        # Looking a series up by its labels takes longer than counting in it.
        self._requests, self._latency = lru_cache(requests.labels), lru_cache(latency.labels)
        self.batch_size = lru_cache(batches.labels)
        self._errors: Counter[tuple[str, int]] = Counter()

    def answered(self, model: str, status: int, seconds: float) -> None:
        """Count a request."""
        self._requests(model, status).inc()
        if status == 200:
            self._latency(model).observe(seconds)
        else:
            self._errors[model, status] += 1

    def log_errors(self) -> None:
        """Log the errors since the last time. A line for each would slow an overloaded server."""
        for (model, status), count in sorted(self._errors.items()):
            log.warning("status=%d model=%s requests=%d", status, model or "-", count)
        self._errors.clear()

    def text(self) -> bytes:
        """Return the page that Prometheus reads."""
        return prometheus.generate_latest(self._registry)
