"""Runs a child process: it secures the channel, pins itself, and does the jobs it is given."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import signal
import sys
from typing import TYPE_CHECKING, Callable, Mapping

from percore_workers.process import pinning, reaper
from percore_workers.protocol import Channel, Fallback, Refusal

if TYPE_CHECKING:
    from percore_workers.http.messages import ClientRequest
    from percore_workers.messages import ErrorKind, JobRequest


def main(import_by_location: Callable[[str], None]) -> None:
    """Run jobs until one ends without `stay`, one fails, or the coordinator goes.

    This forks. It returns only in the worker, and the original process stays as its reaper.
    """
    channel = Channel()
    reaper.fork(channel)
    channel.claim()
    # A crash, or the coordinator's SIGUSR1 on a hang, leaves the Python stack in the log.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    channel.send({"event": "hello", "pid": os.getpid()})
    try:
        request: JobRequest | ClientRequest = channel.receive()
        pinning.pin(request["cpus"])
        if plugin := request.get("plugin"):
            import_by_location(plugin)
        while True:
            channel.send_done(_run_job(request, channel))
            if not request.get("stay"):
                break
            request = channel.receive()
    except EOFError as error:
        if not channel.closed:
            _fail(channel, error)
    except BaseException as error:
        _fail(channel, error)


def _run_job(request: JobRequest | ClientRequest, channel: Channel) -> Mapping[str, object]:
    """Do one job. Its module is imported only now, so that a worker loads none of the others."""
    if request["job"] == "measure":
        from percore_workers.process.measure import measure

        return measure(request, channel)
    if request["job"] == "client":
        from percore_workers.http.client import client

        client(request, channel)
    if request["job"] == "preload":
        from percore_workers.process.measure import preload

        return preload(request)
    from percore_workers.process import jobs

    if request["job"] not in ("compile", "costs", "bare_loop"):  # Those are measured as they are.
        # Importing torch makes so many objects that searching them for cycles slows it down.
        gc.set_threshold(50_000)
    reply: Mapping[str, object] = getattr(jobs, request["job"])(request)
    return reply


def _fail(channel: Channel, error: BaseException) -> None:
    """Report an error to the coordinator, and exit at once."""
    channel.leave_if_forked(error)
    kind: ErrorKind = "exception"
    if isinstance(error, Refusal):
        message = str(error)
        kind = "fallback" if isinstance(error, Fallback) else "refusal"
    elif isinstance(error, SystemExit):
        message = f"it exited early, with status {error.code or 0}"
    else:
        import traceback

        message = f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError, ValueError):
            traceback.print_exception(type(error), error, error.__traceback__)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    channel.send({"event": "error", "message": message[:2000], "kind": kind})
    # Other streams may still be inside a call, and a normal exit would wait for them.
    os._exit(1)
