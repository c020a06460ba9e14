"""The models of one worker: usually one, or several that it serves in turn."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Sequence

from percore_workers.process.calls import LoadedModel, StreamCalls
from percore_workers.process.nvtx import NvtxRanges
from percore_workers.process.usage import MemoryMeter
from percore_workers.runtimes.base import Backend, Runner
from percore_workers.timing.cycle import Cycle
from percore_workers.timing.stream import Stream
from percore_workers.timing.warmup import WarmupResult, choose_group
from percore_workers.timing.window_sync import WindowSync

if TYPE_CHECKING:
    from percore_workers import messages

OnEachStream = Callable[[Callable[..., Any]], "list[Any]"]


class WorkerModel:
    """One model, with its calls on each stream. Making it loads the model."""

    def __init__(
        self,
        backend: Backend,
        setup: messages.WorkerSetup,
        on_each_stream: OnEachStream,
        ranges: NvtxRanges,
        kept: Sequence[Runner] = (),
    ) -> None:
        self._on_each_stream = on_each_stream
        self._meter, began = MemoryMeter(0.02, backend.device_bytes), time.monotonic()
        with self._meter.watching():
            self.loaded = LoadedModel(backend, setup, kept)
            self.calls: list[StreamCalls] = on_each_stream(
                lambda i: StreamCalls(self.loaded, i, ranges.around)
            )
        self.load_s = time.monotonic() - began
        self._first_ns: list[int] = []
        self._report: messages.CallsReport | None = None

    def first_calls(self, streams: list[Stream]) -> None:
        """Make each stream's first call."""
        for stream, calls in zip(streams, self.calls):
            stream.repeat(calls.typical)
        self._first_ns = self._on_each_stream(lambda i: streams[i].first_call())

    def warm_up(
        self, streams: list[Stream], request: messages.MeasureRequest
    ) -> list[WarmupResult]:
        """Warm each stream up, and leave it making this model's calls."""
        limit, starts, effort = request["warmup"], request["starts"], request["shapes_effort"]
        outcomes = self._on_each_stream(
            lambda i: self.calls[i].warm_up(streams[i], self._first_ns[i], limit, starts[i], effort)
        )
        self._report = outcomes[0][1]
        return [warmed for warmed, _ in outcomes]

    def report(self) -> messages.ModelReport:
        """Check the outputs of every stream, and report the runtime's effective settings."""
        effective = self.loaded.describe()
        checks = self._on_each_stream(lambda i: _checks(self.loaded, i, effective))
        return {
            "effective": effective,
            "checks": [check for stream_checks in checks for check in stream_checks],
            "calls": self._report,
            "loading": self._meter.summary(),
        }

    def sample_outputs(self) -> dict[str, Any] | None:
        """Return some values of the first stream's outputs."""
        from percore_workers.checking import output_samples

        return output_samples.sample(self.loaded.runners[-1].outputs(0), self.loaded.task.inputs)


class WorkerStreams:
    """A worker's streams, and the models whose calls they make."""

    def __init__(
        self, models: list[WorkerModel], sync: WindowSync, request: messages.MeasureRequest
    ) -> None:
        self.models, self._request = models, request
        self.streams = [
            Stream(calls.typical, sync, request["first_slot"] + index)
            for index, calls in enumerate(models[0].calls)
        ]
        self._mixed: list[Cycle] = []

    def warm_up(self, on_each_stream: OnEachStream) -> list[WarmupResult]:
        """Warm up every model, and return how that went for each stream."""
        request, streams = self._request, self.streams
        warmed, *others = (model.warm_up(streams, request) for model in self.models)
        if others:
            counts = request["calls_per_request"]
            self._mixed = [
                Cycle.interleaved([model.calls[i].cycle for model in self.models], counts, start)
                for i, start in enumerate(request["starts"])
            ]
            warmed = [_combined(by_model, counts) for by_model in zip(warmed, *others)]
            self.choose(None)
        on_each_stream(
            lambda i: streams[i].set_group(choose_group(streams[i], warmed[i], request["quota"]))
        )
        return warmed

    def choose(self, model: int | None) -> None:
        """Have a worker of several models call only one of them from now on, or with None, all."""
        for index, (stream, mixed) in enumerate(zip(self.streams, self._mixed)):
            stream.follow(mixed if model is None else self.models[model].calls[index].cycle)

    def timed_batch(
        self, stream: int, model: int, items: Sequence[int]
    ) -> Callable[[], tuple[int, int]]:
        """Return the function that runs and times a batch whose items have these shapes."""
        call = self.models[model].calls[stream].batch_of(items)
        return partial(self.streams[stream].time_one, call)


def _combined(warmups: Sequence[WarmupResult], counts: Sequence[float]) -> WarmupResult:
    """Merge the warm-ups of several models, weighting each call time by its number of calls."""
    return WarmupResult(
        first_call_s=sum(warmup.first_call_s for warmup in warmups),
        call_s=sum(warmup.call_s * count for warmup, count in zip(warmups, counts)) / sum(counts),
        calls=sum(warmup.calls for warmup in warmups),
        seconds=sum(warmup.seconds for warmup in warmups),
        steady=False if any(warmup.steady is False for warmup in warmups) else warmups[0].steady,
    )


def _checks(
    model: LoadedModel, stream: int, effective: dict[str, Any]
) -> list[messages.CheckReport]:
    """Compare one stream's outputs with the reference, at each shape that has one."""
    if (against := model.check) is None:
        return []
    from percore_workers.checking import compare
    from percore_workers.counts.formulas import coarsest
    from percore_workers.inputs import feeds

    task = model.task
    used = [task.dtype, task.details.get("precision"), task.details.get("dtype")]
    precision = coarsest(*used, effective.get("precision"), effective.get("rounding"))

    def judged(
        outputs: dict[str, Any] | str, against: messages.CheckAgainst
    ) -> messages.CheckReport:
        if isinstance(outputs, str):
            return {"status": "skipped", "reason": outputs}
        return compare.check(outputs, against, precision)

    reports = []
    for index, other in enumerate(model.setup["others"]):
        if other["check"] is None:
            continue
        if model.setup["loads_each"]:
            outputs = model.runners[index].outputs(stream)
        else:
            outputs = model.runners[0].outputs_on(stream, feeds.load(other["task"]["inputs"]))
        reports.append(judged(outputs, other["check"]))
    return [*reports, judged(model.runners[-1].outputs(stream), against)]
