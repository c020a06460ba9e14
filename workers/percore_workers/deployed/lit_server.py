"""The LitServe server of a deployed folder, with one pinned worker for each that was measured."""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
import os
import signal
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from queue import Empty
from typing import Any, Callable

import litserve
from fastapi import HTTPException, Response
from litserve.loops import LitLoop
from litserve.utils import LitAPIStatus, LoopResponseType

from percore_workers.deployed import manifest, worker_places
from percore_workers.deployed.manifest import Manifest, WorkerEntry
from percore_workers.process import pinning

_LONGEST_WAIT_S = 30


@dataclass
class _Request:
    """A request that a worker has taken from the queue."""

    address: tuple[int, str]
    arrived: float
    model: Any
    items: list[Any]
    encode: Callable[[Any], Any]  # It writes an output in the form that the inputs came in.


class PinnedApi(litserve.LitAPI):
    """One queue, whose workers serve one model, or several in turn."""

    def __init__(self, deployment: Manifest, workers: list[WorkerEntry], given: list[int]) -> None:
        path = deployment["models"][workers[0]["models"][0]]["path"]
        super().__init__(api_path=path, loop=BatchingLoop())
        self._deployment, self._workers, self._given = deployment, workers, given

    def setup(self, device: str) -> None:
        """Pin this worker, load its models, and warm them up on each stream's thread."""
        worker = self._workers[int(os.environ["LITSERVE_WORKER_ID"])]
        self.index = self._deployment["workers"].index(worker)
        cpus = worker_places.cpus_of(worker, self._given)
        worker_places.place(worker, cpus)
        from percore_workers.deployed import models

        self.streams = [ThreadPoolExecutor(1) for _ in range(worker["streams"])]
        entries = [self._deployment["models"][index] for index in worker["models"]]
        self.models = {entry["name"]: models.load(entry, worker, cpus) for entry in entries}
        for model in self.models.values():
            for stream, thread in enumerate(self.streams):
                thread.submit(model.attach, stream).result()
        for model in self.models.values():
            model.warmed()
        if folder := os.environ.get(manifest.REPORTS):
            self._report(folder, worker)  # Whoever asked for that reads the pinning back.
        else:
            pinning.verify(cpus)

    def decode_request(self, request: dict, **kwargs: Any) -> Any:  # type: ignore[type-arg]
        """Never called, but its annotation has FastAPI refuse a body that is no JSON object."""
        raise NotImplementedError

    def predict(self, x: Any, **kwargs: Any) -> Any:
        """LitServe asks for this method, but `BatchingLoop` calls the models itself."""
        raise NotImplementedError

    def _report(self, folder: str, worker: WorkerEntry) -> None:
        report = {
            "pid": os.getpid(),
            "core": worker["core"],
            "device": os.environ.get(worker["device_variable"] or ""),
            "effective": [model.runners[0].describe() for model in self.models.values()],
        }
        with open(os.path.join(folder, f"{self.index}.json"), "w") as file:
            json.dump(report, file)


class BatchingLoop(LitLoop):
    """Forms batches as `percore load` does: a batch leaves when full, or when its oldest is due.

    LitServe's own loop polls its queue, which would take a CPU while the server is idle.
    """

    def __call__(
        self, api: PinnedApi, device: str, worker_id: int, queue: Any, transport: Any, *unused: Any
    ) -> None:
        self._api, self._queue, self._transport = api, queue, transport
        serving = [thread.submit(self._serve, index) for index, thread in enumerate(api.streams)]
        for ended in wait(serving, return_when=FIRST_COMPLETED).done:
            logging.error("the worker has lost its queue: %r", ended.exception())
        os._exit(1)  # The other streams still wait for requests.

    def _serve(self, stream: int) -> None:
        from percore_workers.deployed import models

        while True:
            requests, began = self._next_batch(), time.monotonic()
            items = [request.items for request in requests]
            answers = models.answer_each(requests[0].model, stream, items)
            call_ms = (time.monotonic() - began) * 1e3
            for request, outputs in zip(requests, answers):
                if outputs is None:
                    self._refuse(request.address, 500, models.FAILED)
                else:
                    self._answer(request, outputs, call_ms)

    def _next_batch(self) -> list[_Request]:
        batch = [self._next_request(None)]
        entry = batch[0].model.entry
        due = batch[0].arrived + entry["max_wait_s"]
        if len(self._api.models) == 1:  # Otherwise the next request may be for another model.
            with contextlib.suppress(Empty):
                while sum(len(request.items) for request in batch) < entry["batch"]:
                    batch.append(self._next_request(due))
        return batch

    def _next_request(self, due: float | None) -> _Request:
        """Return the next valid request, or raise Empty if none comes by the time `due`."""
        from percore_workers.deployed import wire
        from percore_workers.deployed.padding import BadRequest

        names = list(self._api.models)
        while True:
            left_s = None if due is None else max(0, due - time.monotonic())
            queue_id, uid, arrived, body = self._queue.get(timeout=left_s)
            if time.monotonic() > arrived + _LONGEST_WAIT_S:
                self._refuse((queue_id, uid), 504, "the server is overloaded")
                continue
            try:
                model_name = body.get("model", None if names[1:] else names[0])
                if model_name not in names:
                    raise BadRequest(f'give "model" as one of {names}')
                model, inputs = self._api.models[model_name], body.get("inputs", {})
                if not isinstance(inputs, dict):
                    raise BadRequest('send {"inputs": {NAME: ARRAY, ...}}')
                arrays = {name: wire.unpacked(value) for name, value in inputs.items()}
                items = model.items_of({**body, "inputs": arrays})
            except Exception as error:  # No request may end the worker.
                reason = str(error) if isinstance(error, BadRequest) else repr(error)
                self._refuse((queue_id, uid), 400, reason)
                continue
            is_packed = any(isinstance(value, dict) for value in inputs.values())
            encode = wire.packed if is_packed else wire.listed
            return _Request((queue_id, uid), arrived, model, items, encode)

    def _answer(self, request: _Request, outputs: dict[str, Any], call_ms: float) -> None:
        encoded = {name: request.encode(array) for name, array in outputs.items()}
        body = json.dumps({"worker": self._api.index, "call_ms": call_ms, "outputs": encoded})
        response = Response(body, media_type="application/json")
        self.put_response(
            self._transport, *request.address, response, LitAPIStatus.OK, LoopResponseType.REGULAR
        )

    def _refuse(self, address: tuple[int, str], status: int, reason: str) -> None:
        self.put_error_response(self._transport, *address, HTTPException(status, reason))


def main(folder: str) -> None:
    """Serve the folder's models until a signal comes."""
    deployment = manifest.read(folder)
    parser = argparse.ArgumentParser(description="Serve the set-up that percore measured.")
    hosts = ["127.0.0.1", "0.0.0.0", "::"]
    parser.add_argument("--host", default=deployment["host"], choices=hosts)
    parser.add_argument("--port", default=deployment["port"], type=int)
    flags, given = parser.parse_args(), worker_places.given_cpus(deployment)
    queues: dict[int, list[WorkerEntry]] = {}
    for worker in deployment["workers"]:
        queues.setdefault(worker["models"][0], []).append(worker)
    # The processes that handle HTTP keep off the workers' CPUs, if there are any others.
    used = {cpu for worker in deployment["workers"] for cpu in worker_places.cpus_of(worker, given)}
    os.sched_setaffinity(0, set(given) - used or given)
    # LitServe stops its processes only on Ctrl-C. Those that it forks must not take it as one.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    server = litserve.LitServer(
        [PinnedApi(deployment, workers, given) for workers in queues.values()],
        accelerator="cpu",  # Each worker chooses its own device.
        workers_per_device=[len(workers) for workers in queues.values()],
    )
    server.run(
        flags.host,
        flags.port,
        num_api_servers=1 + len(deployment["workers"]) // 8,
        log_level="warning",
        generate_client_file=False,
    )
