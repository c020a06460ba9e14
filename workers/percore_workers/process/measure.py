"""The `measure` job: load, warm up, check, wait at the barrier, then work when given a turn."""

from __future__ import annotations

import fcntl
import importlib
import resource
import time
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Sequence

from percore_workers.process import pinning
from percore_workers.process.nvtx import NvtxRanges
from percore_workers.process.usage import CpuUsage, MemoryMeter, RestingCpu
from percore_workers.process.worker_models import OnEachStream, WorkerModel, WorkerStreams
from percore_workers.protocol import Channel
from percore_workers.runtimes import backend_at
from percore_workers.runtimes.base import Backend, Runner, Task, Worker
from percore_workers.timing.batching import Rules
from percore_workers.timing.histogram import Histogram
from percore_workers.timing.queue import Queue
from percore_workers.timing.stream import Stream
from percore_workers.timing.window_sync import Pace, Turn, WindowSync

if TYPE_CHECKING:
    from percore_workers import messages

# These stay loaded from job to job, in a worker of one model that is told to keep it.
_kept: list[Runner] = []
_preloads_s: list[float] = []


def preload(request: messages.PreloadRequest) -> dict[str, object]:
    """Import the slow libraries while the model is being prepared, which others are doing now."""
    began = time.process_time()
    backend_at(request["backend"]).probe()
    if request["model"].startswith("hf:"):
        importlib.import_module("transformers.modeling_utils")
    _preloads_s.append(time.process_time() - began)
    return {}


def measure(request: messages.MeasureRequest, channel: Channel) -> messages.MeasureReply:
    """Act as one worker of a trial, from loading the model until told to finish.

    Whatever belongs to a stream is done on that stream's own thread, since runtimes keep device
    contexts and modes for each thread.
    """
    worker, task = Worker(**request["worker"]), Task(**request["task"])
    setups = [request, *request["more"]]
    sync = WindowSync(request["window_sync"])
    on_each_stream = _in_parallel(task.streams, channel)
    queues = []
    if queue_file := request["queue"]:
        queues = [Queue(queue_file, worker.index) for _ in range(task.streams)]

    if not request["keeps_model"]:
        _kept.clear()

    spawned = time.monotonic()
    backends = [backend_at(setup["backend"]) for setup in setups]
    for backend in backends:
        backend.probe()
    device_bytes = partial(_device_bytes, backends)
    ranges = NvtxRanges(request["nvtx"], worker.core)
    import_s = time.monotonic() - spawned + sum(_preloads_s)
    loading = MemoryMeter(0.02, device_bytes)
    with loading.watching(), ranges.phase("load"):
        models = [
            WorkerModel(backend, setup, on_each_stream, ranges, _kept)
            for backend, setup in zip(backends, setups)
        ]
        server, load_s = WorkerStreams(models, sync, request), sum(model.load_s for model in models)
        channel.send({"event": "loaded", "import_s": import_s, "load_s": load_s})
        for model in models:
            model.first_calls(server.streams)
    load_memory = loading.summary()

    with ranges.phase("warm up"):
        slowest = max(server.warm_up(on_each_stream), key=lambda warmup: warmup.call_s)
    reports = [model.report() for model in models]
    runners = [runner for model in models for runner in model.loaded.runners]
    outputs = None
    if request["samples_outputs"]:
        outputs = on_each_stream(lambda i: models[0].sample_outputs() if i == 0 else None)[0]
    for runner in runners:
        runner.warmed()
    # The parts of a call are of one model and shape, and would not add up to a call of a mix.
    is_one_call = len(runners) == 1 and not task.sizes
    parts = on_each_stream(lambda i: _profile(runners[0]) if i == 0 and is_one_call else {})[0]
    threads = pinning.verify(worker.cpus)
    ready: messages.ReadyReply = {
        "event": "ready",
        "warmup": vars(slowest),
        "threads": threads,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "models": reports,
        "outputs": outputs,
        "parts": parts,
    }
    with open(request["barrier"]) as barrier:
        channel.send(ready)
        fcntl.flock(barrier, fcntl.LOCK_SH)

    steady = MemoryMeter(1.0, device_bytes)
    resting = _take_turns(channel, server, queues, on_each_stream, steady, ranges)
    pinning.verify(worker.cpus)
    for queue in queues:
        queue.close()
    for runner in reversed(runners):
        on_each_stream(runner.release)
    if request["keeps_model"]:
        _kept[:] = _kept or runners
    else:
        for runner in reversed(runners):
            runner.close()
    return {**resting, "memory": {"load": load_memory, "steady": steady.summary()}}


def _device_bytes(backends: list[Backend]) -> int | None:
    """Add up the backends' device memory. torch's is per process, so it is counted once."""
    held = [(type(backend).device_bytes, backend.device_bytes()) for backend in backends]
    known = [amount for _, amount in set(held) if amount is not None]
    return sum(known) if known else None


def _take_turns(
    channel: Channel,
    server: WorkerStreams,
    queues: list[Queue],
    on_each_stream: OnEachStream,
    meter: MemoryMeter,
    ranges: NvtxRanges,
) -> messages.TurnsReport:
    """Wait for the coordinator's commands and carry each out, until told to finish."""
    streams = server.streams
    rest = RestingCpu()
    usage: dict[str, CpuUsage] = {}
    while True:
        request: messages.WorkerCommand = channel.receive()
        rest.end()
        if request["do"] == "finish":
            used = {kind: totals.per_second() for kind, totals in usage.items()}
            return {"resting_cpu_s": rest.cpu_s, "resting_s": rest.seconds, "usage": used}
        if request["do"] == "serve":
            if not queues:
                raise ValueError("this worker was asked to serve, and was given no queue")
            rules = Rules(**request["rules"])
            with meter.watching(), ranges.phase("serve"):
                on_each_stream(
                    lambda i, rules=rules: queues[i].serve(partial(server.timed_batch, i), rules)
                )
            rest.begin()
            channel.send({"event": "served"})
            continue
        if request["do"] == "sample":
            channel.send(_sample(server, on_each_stream, request["seconds"]))
            continue
        paces = [Pace(**pace) for pace in request["turn"]["paces"]]
        turn = Turn(**{**request["turn"], "paces": paces})
        server.choose(request["model"])
        counting = usage.setdefault(request["kind"], CpuUsage()).counting()
        with meter.watching(), counting, ranges.phase("window"):
            on_each_stream(lambda i, turn=turn: streams[i].run(turn))
        channel.send({"event": "drained"})
        window: messages.CountRequest = channel.receive()
        counted = _count(streams, window["opened"], window["closed"])
        rest.begin()  # The reply may have this process frozen at once.
        channel.send(counted)


def _sample(
    server: WorkerStreams, on_each_stream: OnEachStream, seconds: float
) -> messages.SampledReply:
    from percore_workers.process import lines  # Only `diagnose` needs what this imports.

    server.choose(None)
    first, *_ = on_each_stream(lambda i: lines.sample(server.streams[i], seconds))
    return {"event": "sampled", "lines": first}


def _profile(runner: Runner) -> dict[str, float]:
    """Return the median time of each part of a call, over a few calls.

    They are made outside any window, since recording events slows a call.
    """
    samples, until = [runner.profile(0)], time.monotonic() + 1
    while samples[0] and len(samples) < 9 and time.monotonic() < until:
        samples.append(runner.profile(0))
    return {
        part: sorted(sample[part] for sample in samples)[len(samples) // 2] for part in samples[0]
    }


def _in_parallel(count: int, channel: Channel) -> OnEachStream:
    """Return a function that runs `work(i)` for each stream, on that stream's own thread."""
    if count == 1:
        return lambda work: [work(0)]
    from concurrent.futures import ThreadPoolExecutor, as_completed

    threads = [ThreadPoolExecutor(1) for _ in range(count)]

    def guarded(work: Callable[..., Any], stream: int) -> Any:
        try:
            return work(stream)
        except BaseException as error:
            channel.leave_if_forked(error)  # A fork has only this thread, so no other would see it.
            raise

    def on_each_stream(work: Callable[..., Any]) -> list[Any]:
        futures = [thread.submit(guarded, work, i) for i, thread in enumerate(threads)]
        for future in as_completed(futures):
            future.result()  # Raise the first failure now: the others would wait for it for ever.
        return [future.result() for future in futures]

    return on_each_stream


def _count(streams: list[Stream], opened: int, closed: int) -> messages.CountedReply:
    """Add up the work of all the streams inside one window."""
    tallies = [stream.count(opened, closed) for stream in streams]
    kept = [(start, (end - start) / tally.group) for tally in tallies for start, end in tally.kept]
    by_shape = [tally.by_shape for tally in tallies if tally.by_shape]
    shapes = [shape for tally in by_shape for shape in tally.kept]
    order = sorted(range(len(kept)), key=kept.__getitem__)
    return {
        "event": "counted",
        "bins": [sum(calls) for calls in zip(*(tally.bins for tally in tallies))],
        "bin_ns": tallies[0].bin_ns,
        "held_ns": sum(stream.pacer.held_ns(opened, closed) for stream in streams) / len(streams),
        "latency": _merged([tally.latency for tally in tallies]),
        "kept": [kept[index] for index in order],
        "kept_shapes": [shapes[index] for index in order] if len(shapes) == len(kept) else [],
        "latency_by_band": list(map(_merged, zip(*(tally.latencies for tally in by_shape)))),
        "compiles_ns": [length for tally in by_shape for length in tally.compiles],
    }


def _merged(histograms: Sequence[Histogram]) -> dict[str, Any]:
    total = Histogram()
    for histogram in histograms:
        total.merge(histogram)
    return vars(total)
