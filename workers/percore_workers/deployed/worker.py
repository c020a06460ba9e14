"""A deployed worker: it pins itself, loads its models, and answers on a thread for each stream."""

from __future__ import annotations

import ctypes
import gc
import json
import logging
import os
import runpy
import signal
import socket
import sys
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from percore_workers.deployed import frames, manifest, worker_places
from percore_workers.deployed.manifest import WorkerEntry
from percore_workers.process import pinning

if TYPE_CHECKING:
    from percore_workers.deployed.endpoints import Endpoint

_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Serve until the front end goes. `supervisor` gives the arguments."""
    folder, index, parent = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    cpus, descriptors = ([int(word) for word in words.split(",")] for words in sys.argv[4:])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:
        return
    # A signal to all the server's processes must not cut off the requests that are draining.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    logging.basicConfig(format=f"%(asctime)s %(levelname)s worker {index}: %(message)s")
    deployment = manifest.read(folder)
    worker = deployment["workers"][index]
    worker_places.change_policy(os.SCHED_BATCH, os.SCHED_OTHER)  # That was the front end's.
    worker_places.place(worker, cpus)
    from percore_workers.deployed import endpoints, models  # They import numpy.

    handler = runpy.run_path(os.path.join(folder, manifest.HANDLER))
    served = {
        number: endpoints.Endpoint(
            models.load(deployment["models"][number], worker, cpus), handler, index
        )
        for number in worker["models"]
    }
    threads = [ThreadPoolExecutor(1) for _ in descriptors]
    for endpoint in served.values():
        for stream, thread in enumerate(threads):
            thread.submit(endpoint.model.attach, stream).result()
    for endpoint in served.values():
        endpoint.model.warmed()
    if reports := os.environ.get(manifest.REPORTS):
        _report(os.path.join(reports, f"{index}.json"), worker, served)
    else:  # Otherwise whoever asked for the report reads the pinning back.
        pinning.verify(cpus)
    gc.freeze()  # Searching a runtime's objects for cycles would hold up a request.
    serving = [
        thread.submit(_serve, served, stream, descriptor)
        for stream, (thread, descriptor) in enumerate(zip(threads, descriptors))
    ]
    for ended in wait(serving, return_when=FIRST_COMPLETED).done:
        if not isinstance(ended.exception(), (EOFError, ConnectionError)):
            logging.error("the worker cannot go on", exc_info=ended.exception())
    os._exit(1)  # The other streams still wait for requests.


def _report(path: str, worker: WorkerEntry, served: dict[int, Endpoint]) -> None:
    report = {
        "pid": os.getpid(),
        "core": worker["core"],
        "device": os.environ.get(worker["device_variable"] or ""),
        "effective": [endpoint.model.runners[0].describe() for endpoint in served.values()],
    }
    with open(path, "w") as file:
        json.dump(report, file)


def _serve(served: dict[int, Endpoint], stream: int, descriptor: int) -> None:
    """Form batches as `percore load` does: a batch leaves when full, or when its oldest is due."""
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    incoming = connection.makefile("rb")

    def exchange(report: frames.Report) -> list[frames.Job]:
        connection.sendall(frames.framed(report))
        jobs: list[frames.Job] = frames.read(incoming)
        return jobs

    # With several models, the next request may be for another, so it does not wait for one.
    first = next(iter(served.values())).model.entry
    batch = first["batch"] if len(served) == 1 else 1
    report: frames.Report = [], [], batch, None
    while True:
        jobs, requests = exchange(report), []
        due = jobs[0][3] + first["max_wait_s"]
        while jobs:
            requests += [
                (model, served[model].parse(route, body)) for model, route, body, _ in jobs
            ]
            items = sum(request.item_count for _, request in requests)
            is_waiting = 0 < items < batch and time.monotonic() < due
            jobs = exchange(([], [], batch - items, due)) if is_waiting else []
        report = [], [], batch, None
        for model, run in groupby(requests, key=itemgetter(0)):
            calls: list[int] = []
            report[0].extend(served[model].answer(stream, [request for _, request in run], calls))
            report[1].extend((model, items) for items in calls)
