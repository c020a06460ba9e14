"""The jobs that come before any timing. Their children have exited before it starts.

`child` finds each function by the name in the request's `job`.
"""

from __future__ import annotations

import contextlib
import os
import platform
import signal
import time
from functools import partial
from typing import TYPE_CHECKING, Iterator, NoReturn

from percore_workers.inputs.request import Request
from percore_workers.process.usage import MemoryMeter
from percore_workers.protocol import Refusal
from percore_workers.runtimes import backend_at
from percore_workers.runtimes.base import Task, Worker
from percore_workers.sources import source_for
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers import messages


def probe(request: messages.ProbeRequest) -> messages.ProbeReply:
    """Report what this interpreter has for a backend, or why it cannot use it."""
    reply: messages.ProbeReply = {"versions": {"python": platform.python_version()}}
    try:
        backend = backend_at(request["backend"])
        runtime, reply["lacking_dtypes"] = backend.probe(), backend.lacking_dtypes()
        reply["versions"].update(runtime.get("versions", {}))
        reply["choices"] = runtime.get("choices", {})
        reply["cores"] = backend.cores(request["family"]) if request["family"] else None
    except (ImportError, OSError, Refusal) as error:
        reply["missing"] = str(error)
    return reply


def identify(request: messages.IdentifyRequest) -> messages.IdentifyReply:
    """Hash the model's files and weights, for the cache key."""
    with _source(request["model"]) as source:
        return source.identify(Request(**request["request"]))


def locate(request: messages.LocateRequest) -> messages.LocateReply:
    """Fetch the ONNX file that a model's name stands for, if it does."""
    return source_for(request["model"]).locate()


def vet(request: messages.VetRequest) -> messages.VetReply:
    """Check the user's shapes and inputs against the model, without running it."""
    source_for(request["model"]).vet(Request(**request["request"]))
    return {}


def rows(request: messages.RowsRequest) -> messages.RowsReply:
    """Read the user's inputs as rows, tokenizing any texts, and save them with their sizes."""
    from percore_workers.inputs import row_files

    with _source(request["model"]) as source:
        return row_files.read(source, request)


def feeds(request: messages.FeedsRequest) -> messages.FeedsReply:
    """Write the inputs of all the calls that a worker will cycle through."""
    from percore_workers.inputs import feed_builder

    with _source(request["model"]) as source:
        return feed_builder.write(source, request)


def prepare(request: messages.PrepareRequest) -> messages.Fields:
    """Resolve a model's shapes at one batch size, save its inputs and reference, count FLOPs."""
    with _source(request["model"]) as source:
        return vars(source.prepare(Request(**request["request"]), request["folder"]))


def reference(request: messages.ReferenceRequest) -> messages.ReferenceReply:
    """Write a model's outputs on the inputs that another was prepared with, for `--reference`."""
    from percore_workers.checking.reference import write
    from percore_workers.inputs import feeds

    with _source(request["model"]) as source:
        feed = feeds.load(request["inputs"])
        run = source.as_reference(feed)
        try:
            return write(run, feed, request["batch_axes"], request["batch"], request["folder"])
        except OSError:
            raise
        except Exception as error:
            raise Refusal(f"it does not run on inputs {feeds.describe(feed)}: {error}") from error


def isolation(request: messages.IsolationRequest) -> messages.IsolationReply:
    """Test whether batching and padding leave each item's outputs as they are alone."""
    from percore_workers.checking import requests

    return requests.isolation(source_for(request["model"]), request)


def serving(request: messages.ServingRequest) -> messages.ServingReply:
    """Find which request shapes a model accepts, and write test requests for its server."""
    from percore_workers.checking import requests

    return requests.serving(source_for(request["model"]), request)


def list_files(request: messages.ListFilesRequest) -> messages.ListFilesReply:
    """List the files of a repository on the hub, or of a local copy of one."""
    from percore_workers.sources import hub

    return {"files": hub.list_files(request["repository"])}


def answers(request: messages.AnswersRequest) -> messages.AnswersReply:
    """Save what a model, as it is written, answers to the user's rows."""
    from percore_workers.checking.answers import reference

    with _source(request["model"]) as source:
        return reference(source, request)


def agreement(request: messages.AgreementRequest) -> messages.AgreementReply:
    """Load a model as a worker would, and compare its answers with the original's."""
    from percore_workers.checking.answers import compared
    from percore_workers.process.calls import LoadedModel

    backend = backend_at(request["backend"])
    backend.probe()
    model = LoadedModel(backend, request)
    for runner in model.runners:
        runner.call(0)
    reply = compared(partial(model.outputs_for_rows, request["rows"]), model.task.batch, request)
    model.close()
    return reply


def export(request: messages.ExportRequest) -> messages.ExportReply:
    """Write a model as ONNX."""
    task, began = Task(**request["task"]), time.monotonic()
    if general := request["general"]:
        from percore_workers.sources import onnx_axes

        onnx_axes.fix(general, task)
        return {"export_s": time.monotonic() - began, "bounds": []}
    with _source(task.source) as source:
        bounds = source.export(task, task.artifact or "")
    return {"export_s": time.monotonic() - began, "bounds": bounds}


def compile(request: messages.CompileRequest) -> messages.CompileReply:
    """Have a backend build its artifact, and report the time and the memory that took."""
    backend = backend_at(request["backend"])
    backend.probe()  # Importing the runtime is no part of the compile time.
    meter = MemoryMeter(0.05, backend.device_bytes, children=True)
    with meter.watching():
        backend.stopwatch.restart()
        backend.compile(Task(**request["task"]))
        seconds = backend.stopwatch.seconds()
    return {"compile_s": seconds, "memory": meter.summary()}


def costs(request: messages.CostsRequest) -> messages.CostsReply:
    """Time a call of each shape, on one stream of a worker that runs alone."""
    from percore_workers.process.calls import LoadedModel, StreamCalls
    from percore_workers.timing import shapes

    backend = backend_at(request["backend"])
    backend.probe()
    model = LoadedModel(backend, request)
    calls = StreamCalls(model, 0, lambda call: call)

    def timed(items: int, shape: int) -> int:
        call, began = calls.call_of(items, shape), time.monotonic_ns()
        call()
        return time.monotonic_ns() - began

    probes = [(model.task.batch, shape) for shape in range(len(model.feeds))]
    # The first pass warms up, and a choice that will be compiled and deployed deserves a few more.
    times = shapes.least_times(timed, probes, range(3, 10), limit_ns=3e9)
    model.close()
    return {"seconds": [nanoseconds / 1e9 for _, _, nanoseconds in times]}


def bare_loop(request: messages.BareLoopRequest) -> messages.BareLoopReply:
    """Time a backend in a plain loop, with none of the timing code, for `check-hardware`."""
    backend = backend_at(request["backend"])
    backend.probe()
    runner = backend.load(Task(**request["task"]), Worker(**request["worker"]))
    call, wait = runner.call(0), runner.wait(0)

    def loop(seconds: float) -> float:
        calls, began = 0, time.perf_counter()
        while time.perf_counter() < began + seconds:
            call()
            if wait:
                wait()
            calls += 1
        return calls / (time.perf_counter() - began)

    def fetch() -> float:
        began = time.perf_counter()
        runner.outputs(0)
        return time.perf_counter() - began

    fetch()
    idle = [fetch() for _ in range(3)]
    loop(0.3)
    return {"calls_per_s": loop(1), "fetch_after_s": fetch(), "fetch_idle_s": idle}


@contextlib.contextmanager
def _source(model: str) -> Iterator[Source]:
    """Yield the model's source. If one of its libraries is missing, say how to install it."""
    source = source_for(model)
    try:
        yield source
    except ModuleNotFoundError as error:
        if not source.install or (error.name or "").partition(".")[0] not in source.libraries:
            raise
        raise Refusal(f"{error}; install it with: {source.install}") from error


def server(request: messages.ServerRequest) -> NoReturn:
    """Become a server. It keeps this child's pinning, and the reaper ends all its processes."""
    program = request["command"][0]
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # A program would inherit Python's choice.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(program, request["command"])
    except OSError as error:
        raise Refusal(f"cannot run {program}: {error.strerror}; check the command") from None
