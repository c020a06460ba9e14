"""Takes HTTP requests, refuses those that cannot be served in time, and queues the rest."""

from __future__ import annotations

import asyncio
import time
from functools import partial

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError

from percore_workers.deployed.frames import Answer
from percore_workers.deployed.manifest import Manifest
from percore_workers.deployed.metrics import Metrics
from percore_workers.deployed.request_queue import Pending, RequestQueue, error
from percore_workers.deployed.supervisor import SupervisedWorker

_OVERLOADED = error(429, "the server is overloaded; try again")
_ABANDONED = 499  # This is nginx's status for a client that left before its answer.
_LEAST_HELD_BYTES = 256 * 2**20
_LONGEST_UPLOAD_S = 60
_JSON = {"Content-Type": "application/json"}
_TRY_AGAIN = {**_JSON, "Retry-After": "1"}


class _Refused(Exception):
    """Carries the answer to a request that no worker will see."""


class FrontEnd:
    """The routes, and a queue for each set of workers that serve the same models."""

    def __init__(self, folder: str, deployment: Manifest) -> None:
        self.metrics, self._limits = Metrics(), deployment["limits"]
        self._names = [model["name"] for model in deployment["models"]]
        self._queues: dict[int, RequestQueue] = {}
        self.workers: list[SupervisedWorker] = []
        for index, worker in enumerate(deployment["workers"]):
            if worker["models"][0] not in self._queues:
                queue = _queue_for(deployment, worker["models"])
                self._queues.update(dict.fromkeys(worker["models"], queue))
            queue = self._queues[worker["models"][0]]
            self.workers.append(SupervisedWorker(folder, deployment, index, queue, self.metrics))
        self._routes: dict[str, tuple[str, list[int]]] = {}
        for index, model in enumerate(deployment["models"]):
            name, queue = model["name"], self._queues[index]
            for route in model["routes"]:
                self._routes.setdefault(route, (route, []))[1].append(index)
            self._routes[f"/predict/{name}"] = "/predict", [index]
            self.metrics.queue_depth.labels(name).set_function(queue.__len__)
            self.metrics.workers.labels(name).set_function(partial(self._ready_workers, queue))
            self.metrics.batch_size(name)  # An autoscaler needs the series of an idle server too.
        self.has_started = False  # Every worker has been ready at the same time.
        self.is_stopping = False
        self.uploads = 0  # This many bodies are still arriving.
        self._held_bytes = 0
        self._most_held_bytes = max(_LEAST_HELD_BYTES, 2 * self._limits["body_bytes"]) + sum(
            worker["streams"] * self._limits["body_bytes"] for worker in deployment["workers"]
        )

    def check(self) -> None:
        """Do what must happen even while no request or answer comes."""
        for worker in self.workers:
            worker.queue.expire(self._limits["timeout_s"])
            worker.kill_if_hung(self._limits["timeout_s"])
        self.metrics.log_errors()

    def can_answer(self) -> bool:
        """Return whether it has started, and every model has a worker."""
        self.has_started = self.has_started or all(worker.is_ready for worker in self.workers)
        return self.has_started and all(map(self._ready_workers, self._queues.values()))

    async def handle(self, request: web.BaseRequest) -> web.Response:
        """Answer any request."""
        if request.method != "POST" or request.path not in self._routes:
            return self._page(request)
        route, models = self._routes[request.path]
        began, body, status, name = time.monotonic(), b"", _ABANDONED, ""
        try:
            if len(models) == 1:
                name = self._names[models[0]]
                self._admit(models[0])  # Refusing costs least before the body is read.
            body = await self._read(request)
            self._held_bytes += len(body)
            model = self._model_named_in(body, models) if models[1:] else models[0]
            name = self._names[model]
            self._admit(model)
            status, answer = await self._queued(model, route, body)
        except _Refused as refusal:
            status, answer = refusal.args
        finally:
            self._held_bytes -= len(body)
            self.metrics.answered(name, status, time.monotonic() - began)
        response = _response((status, answer))
        if self.is_stopping:
            response.force_close()
        return response

    def _page(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            return web.Response(body=self.metrics.text(), headers=kind)
        if request.path in ("/", "/health"):
            if request.method == "POST":
                return _response(error(405, "POST to /predict"))
            if self.can_answer():
                return web.Response(text="ok")
            return _response(error(503, "its workers are loading"))
        status = 405 if request.path in self._routes else 404
        self.metrics.answered("", status, 0)
        return _response(error(status, f"POST to one of {', '.join(self._routes)}"))

    def _admit(self, model: int) -> None:
        if not (self.has_started or self.can_answer()):
            raise _Refused(*error(503, "its workers are loading"))
        if not self._queues[model].has_room():
            raise _Refused(*_OVERLOADED)

    async def _read(self, request: web.BaseRequest) -> bytes:
        """Return the body. While it arrives, its bytes count among those that the server holds."""
        most, content = self._limits["body_bytes"], request.content
        self._check_size(request.content_length or 0, most)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        self.uploads += 1
        try:
            while not content.at_eof():
                if not (chunk := content.read_nowait()):
                    chunk = await asyncio.wait_for(content.readany(), _LONGEST_UPLOAD_S)
                body += chunk
                self._held_bytes += len(chunk)
                self._check_size(len(body), most)
                if self._held_bytes > self._most_held_bytes:
                    raise _Refused(*_OVERLOADED)
        except (web.RequestPayloadError, HttpProcessingError, asyncio.TimeoutError, OSError):
            raise _Refused(*error(400, "the body did not arrive whole")) from None
        finally:
            self.uploads -= 1
            self._held_bytes -= len(body)
        return bytes(body)

    @staticmethod
    def _check_size(size: int, most: int) -> None:
        if size > most:
            raise _Refused(*error(413, f"a body may have at most {most:,} bytes"))

    def _model_named_in(self, body: bytes, models: list[int]) -> int:
        by_name = {self._names[model]: model for model in models}
        try:
            return by_name[orjson.loads(body)["model"]]
        except (ValueError, LookupError, TypeError):
            reason = f'give "model" as one of {list(by_name)}, or POST to /predict/MODEL'
            raise _Refused(*error(400, reason)) from None

    async def _queued(self, model: int, route: str, body: bytes) -> Answer:
        job = model, route, body, time.monotonic()
        queue, request = self._queues[model], Pending(job, asyncio.Future())
        queue.put(request)
        try:
            return await request.future
        finally:
            queue.discard(request)

    def _ready_workers(self, queue: RequestQueue) -> int:
        return sum(worker.is_ready for worker in self.workers if worker.queue is queue)


def _queue_for(deployment: Manifest, models: list[int]) -> RequestQueue:
    """Return the queue of the workers that serve these models."""
    streams = sum(w["streams"] for w in deployment["workers"] if w["models"] == models)
    entries = [deployment["models"][index] for index in models]
    # A worker of several models takes one request at a time.
    batch = 1 if entries[1:] else entries[0]["batch"]
    call_s = min(entry["call_s"] for entry in entries)
    return RequestQueue(streams, batch, call_s, deployment["limits"]["queue_s"])


def _response(answer: Answer) -> web.Response:
    status, body = answer
    headers = _TRY_AGAIN if status in (429, 503) else _JSON
    return web.Response(status=status, body=body, headers=headers)
