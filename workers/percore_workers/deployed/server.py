"""`python server.py`: the process that listens, and that starts and stops the workers."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import socket
import sys
import time

from aiohttp import web

from percore_workers.deployed import manifest, worker_places
from percore_workers.deployed.front_end import FrontEnd
from percore_workers.deployed.manifest import Manifest
from percore_workers.deployed.metrics import log
from percore_workers.deployed.supervisor import LoadFailed

_CHECK_S = 0.5


def main(folder: str) -> None:
    """Serve the folder's models until a signal comes."""
    deployment = manifest.read(folder)
    parser = argparse.ArgumentParser(description="Serve the set-up that percore measured.")
    parser.add_argument("--host", default=deployment["host"])
    parser.add_argument("--port", default=deployment["port"], type=int)
    flags = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    cpus = _place(deployment)
    # A request then interrupts no call. A worker that needs this process has left its CPU idle.
    worker_places.change_policy(os.SCHED_OTHER, os.SCHED_BATCH)
    # Each connection takes a descriptor, and the usual limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        listener = _listen(flags.host, flags.port)
    except (OSError, OverflowError) as error:
        sys.exit(f"cannot listen on {flags.host}, port {flags.port}: {error}")
    gc.freeze()
    try:
        asyncio.run(_serve(FrontEnd(folder, deployment), listener, cpus))
    except LoadFailed as failure:
        sys.exit(str(failure))


def _place(deployment: Manifest) -> list[list[int]]:
    """Return each worker's CPUs, and keep this process off them if it has any others."""
    given = worker_places.given_cpus(deployment)
    worker_places.choose_devices(deployment)
    if worker_places.shares_cpus(deployment, given):
        log.warning(
            "The workers are not pinned, and may be slower than was measured. This container has "
            "a share of %d CPUs, and none of its own, so others like it would pin to the same "
            "ones. Give it a cpuset, or use the kubelet's static CPU policy.",
            len(given),
        )
        return [given for _ in deployment["workers"]]
    cpus = [worker_places.cpus_of(worker, given) for worker in deployment["workers"]]
    os.sched_setaffinity(0, set(given).difference(*cpus) or given)
    return cpus


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")


async def _serve(front_end: FrontEnd, listener: socket.socket, cpus: list[list[int]]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    logging.getLogger("aiohttp.server").addFilter(_without_exception)
    server = web.Server(front_end.handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=manifest.DRAIN_S)
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=4096)
    await site.start()
    running = [worker.keep_running(mask) for worker, mask in zip(front_end.workers, cpus)]
    running += [_watch(front_end, listener), _drain(stop, front_end, site, runner)]
    tasks = [asyncio.ensure_future(coroutine) for coroutine in running]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        front_end.metrics.log_errors()


async def _watch(front_end: FrontEnd, listener: socket.socket) -> None:
    host, port, *_ = listener.getsockname()
    log.info("loading its workers")
    while not front_end.can_answer():
        await asyncio.sleep(0.05)
    log.info("ready on %s, port %d", host, port)
    while True:
        await asyncio.sleep(_CHECK_S)
        front_end.check()


async def _drain(
    stop: asyncio.Event, front_end: FrontEnd, site: web.SockSite, runner: web.ServerRunner
) -> None:
    await stop.wait()
    log.info("stopping, once the requests in flight are answered")
    deadline, front_end.is_stopping = time.monotonic() + manifest.DRAIN_S, True
    await site.stop()
    # aiohttp's own shutdown stops reading, and may take twice its timeout.
    while front_end.uploads and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(runner.cleanup(), deadline - time.monotonic())


def _without_exception(record: logging.LogRecord) -> bool:
    """Log only the type of an error in HTTP itself, since its text quotes the request."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.exc_info = f"{record.msg}: {record.exc_info[0].__name__}", None
    return True
