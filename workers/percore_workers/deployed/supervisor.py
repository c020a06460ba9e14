"""Starts a deployed server's workers, hands them requests, and restarts any that dies."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import socket
import sys
import time
from functools import partial
from typing import Any

from percore_workers.deployed import frames
from percore_workers.deployed.manifest import Manifest
from percore_workers.deployed.metrics import Metrics, log
from percore_workers.deployed.request_queue import Pending, RequestQueue, error

_START = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from percore_workers.deployed.worker import main; main()"
)


class LoadFailed(Exception):
    """A worker ended before it was ready, so starting it again would not help."""


class _Stream(asyncio.Protocol):
    """The front end's connection to one stream of a worker."""

    def __init__(self, queue: RequestQueue, metrics: Metrics, names: list[str]) -> None:
        self._queue, self._metrics, self._names = queue, metrics, names
        self._received = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self.held: list[Pending] = []
        self.given_at, self.wanted = 0.0, 0  # It wants nothing until it is ready.
        self.has_loaded = False

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        start = frames.HEADER.size
        # A stream waits for a reply to each message, so there is never a second one here.
        size = len(self._received) - start
        if size > 0 and size == frames.HEADER.unpack_from(self._received)[0]:
            report, self._received = pickle.loads(memoryview(self._received)[start:]), bytearray()
            self._reported(report)

    def connection_lost(self, cause: Exception | None) -> None:
        self._stop_waiting()
        for request in self.held:
            request.resolve(error(503, "the worker died during this request"))
        self.held, self.wanted = [], 0

    def give(self, requests: list[Pending]) -> None:
        """Send it some requests. With none, it runs the batch that it has."""
        if self._timer:
            self._stop_waiting()
        self.held += requests
        self.given_at = time.monotonic()
        self.transport.write(frames.framed([request.job for request in requests]))

    def _reported(self, report: frames.Report) -> None:
        answers, calls, self.wanted, due = report
        self.has_loaded = True
        if answers:
            answered, self.held = self.held, []
            for request, answer in zip(answered, answers):
                request.resolve(answer)
            if calls:
                self._queue.observe_call(time.monotonic() - self.given_at, len(answered))
            for model, items in calls:
                self._metrics.batch_size(self._names[model]).observe(items)
        if due is not None:
            self._timer = asyncio.get_running_loop().call_at(due, self.give, [])
        self._queue.take(self, is_filling=due is not None)

    def _stop_waiting(self) -> None:
        self._queue.withdraw(self)
        if self._timer:
            self._timer.cancel()
        self._timer = None


class SupervisedWorker:
    """One of the measured workers, and whichever process now fills its place."""

    def __init__(
        self, folder: str, deployment: Manifest, index: int, queue: RequestQueue, metrics: Metrics
    ) -> None:
        self.queue, self._metrics, self._folder, self._index = queue, metrics, folder, index
        self._names = [model["name"] for model in deployment["models"]]
        self._stream_count = deployment["workers"][index]["streams"]
        self._streams: list[_Stream] = []
        self._process: asyncio.subprocess.Process | None = None

    @property
    def is_ready(self) -> bool:
        """Whether it has loaded its models, and is still there."""
        return any(stream.wanted for stream in self._streams)

    async def keep_running(self, cpus: list[int]) -> None:
        """Run the worker on these CPUs, again and again, until this task is cancelled."""
        while True:
            status = await self._run(cpus)
            cause = f"status {status}" if status >= 0 else f"signal {-status}"
            if not any(stream.has_loaded for stream in self._streams):
                raise LoadFailed(f"worker {self._index} ended with {cause} while it was loading")
            log.error("worker %d ended with %s, and is being started again", self._index, cause)
            self._metrics.restarts.inc()

    def kill_if_hung(self, timeout_s: float) -> None:
        """End the process if one of its calls has taken this long."""
        since = time.monotonic() - timeout_s
        if any(stream.held and stream.given_at < since for stream in self._streams):
            log.error("worker %d has been in one call for %g s", self._index, timeout_s)
            self._kill()

    async def _run(self, cpus: list[int]) -> int:
        loop, pairs = asyncio.get_running_loop(), []
        self._streams = []
        for _ in range(self._stream_count):
            pairs.append(socket.socketpair())
            new_stream = partial(_Stream, self.queue, self._metrics, self._names)
            self._streams.append((await loop.connect_accepted_socket(new_stream, pairs[-1][0]))[1])
        descriptors = [theirs.fileno() for _, theirs in pairs]
        lists = [",".join(map(str, numbers)) for numbers in (cpus, descriptors)]
        arguments = [self._folder, str(self._index), str(os.getpid()), *lists]
        flags = ["-B"] if sys.dont_write_bytecode else []
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, *flags, "-c", _START, *arguments,
            stdin=asyncio.subprocess.DEVNULL, pass_fds=descriptors,
        )  # fmt: skip
        for _, theirs in pairs:
            theirs.close()
        try:
            return await self._process.wait()
        finally:
            self._kill()
            for stream in self._streams:
                stream.transport.abort()
            await self._process.wait()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._process:
                self._process.kill()
