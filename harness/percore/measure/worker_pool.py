"""The worker processes of one trial: start them, gather them, give them turns, end them."""

from __future__ import annotations

import math
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from random import Random
from statistics import harmonic_mean
from typing import cast

from filelock import FileLock

from percore.artifacts.prepared import PreparedCase, PreparedWorker
from percore.errors import UsageError
from percore.host.process import Arrival, Child, gather, stop
from percore.measure import pacing, pretest
from percore.measure.sampler import SensorSampler, SensorWindow
from percore.progress import Progress
from percore.results.models import ClientUse
from percore.results.tokens import TokenCounts
from percore.settings.table import MOST_SAMPLES, Settings
from percore_workers.messages import (
    CountedReply,
    LoadedReply,
    MeasureReply,
    MeasureRequest,
    ReadyReply,
    SampledReply,
)
from percore_workers.timing.batching import Lanes, Rules
from percore_workers.timing.queue import Queue
from percore_workers.timing.window_sync import ALIVE, BEGAN, Pace, Turn, WindowSync

_TIMELINE_POINTS = 64
# In their first turn, a worker's threads often run at half speed for about this long.
_SPREAD_NS = 80_000_000
_SAMPLE_S = 0.4  # This gives about 200 samples of a worker's stack.
_LEAD_NS = 50_000_000  # For every worker to have read its request before the first arrival.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Steps of this size spread any number of trials evenly.


@dataclass(frozen=True)
class CountedWindow:
    """One window. Moments are nanoseconds of the monotonic clock."""

    kind: str  # It is `together`, one worker `solo`, one part `alone`, or `uncounted`.
    solo: int | None
    part: int | None  # Only this part ran.
    opened: int
    closed: int
    counts: dict[int, CountedReply]  # By the index of each worker whose work counts.
    worked: dict[str, bool]
    sensed: SensorWindow
    # A server was sent so many requests inside it, and these failed.
    requests: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    client: ClientUse | None = None
    tokens: dict[int, TokenCounts] = field(
        default_factory=dict
    )  # With `--api`, each copy has them.

    @property
    def seconds(self) -> float:
        """The window's length."""
        return (self.closed - self.opened) / 1e9


@dataclass(frozen=True)
class StartReport:
    """A worker's replies as it started, with their times on the monotonic clock."""

    loaded: LoadedReply
    loaded_at: float
    ready: ReadyReply
    ready_at: float


class WorkerPool:
    """The worker processes of one trial.

    Any method may raise ChildFailed. Always call `close`.
    """

    _keeps_model = False  # Its spare workers do not release their model.

    def __init__(
        self,
        prepared: PreparedCase,
        settings: Settings,
        progress: Progress,
        sampler: SensorSampler,
        spare: dict[str, Child] | None = None,
    ) -> None:
        """With `spare`, workers are taken from it if possible, and left in it afterwards."""
        self.prepared, self.timing = prepared, prepared.timing
        self.children: list[Child] = []
        self.starts: list[StartReport] = []
        self.finishes: list[MeasureReply] = []
        self.windows: list[CountedWindow] = []
        self.lines: list[dict[str, dict[str, float]]] = [{} for _ in prepared.workers]
        self.started = time.monotonic()
        self._settings, self._progress, self._sampler = settings, progress, sampler
        self._workers, self._spare, self._handed_on = prepared.workers, spare, False
        self._cleanup = ExitStack()
        self._has_run, self._shapes_effort = False, prepared.shapes_effort

    @property
    def call_s(self) -> float:
        """The time of the slowest worker's calls at the end of warm-up."""
        return max(float(start.ready["warmup"]["call_s"]) for start in self.starts)

    @property
    def calls_per_s(self) -> float:
        """The rate of all the workers in the windows that they have run together."""
        together = [window for window in self.windows if window.kind == "together"]
        calls = sum(sum(count["bins"]) for window in together for count in window.counts.values())
        return calls / sum(window.seconds for window in together)

    def start(self, queues: Sequence[Sequence[int]] = ()) -> None:
        """Start the workers, and return when all have loaded and warmed up.

        To `serve`, it needs `queues`: for each, the workers that take from it.
        """
        self._sampler.prepare(self.prepared.spec.places)
        try:
            # In memory if possible: a write to a page of a disk's file can wait for the disk.
            memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
            scratch = tempfile.TemporaryDirectory(prefix="percore-", dir=memory)
            folder = self._cleanup.enter_context(scratch)
            self._sync = WindowSync.create(f"{folder}/window_sync", self._workers[-1].slots.stop)
            paths = [f"{folder}/queue{number}" for number in range(len(queues))]
            self._queues = [self._cleanup.enter_context(closing(Queue(path))) for path in paths]
        except OSError as error:
            raise UsageError(f"cannot make a temporary file: {error}; free some space") from error
        with FileLock(f"{folder}/barrier"):
            for index in range(len(self._workers)):
                queue_paths = (
                    path for path, workers in zip(paths, queues, strict=True) if index in workers
                )
                self.children.append(self._spawn(index, folder, next(queue_paths, None)))
            loads = self._gather(self.children, "loaded", then="warming up")
            readies = self._gather(self.children, "ready", then="waiting at the barrier")
        scratch.cleanup()  # Everyone has the files open, and now a kill leaves nothing behind.
        self.starts = [
            StartReport(cast(LoadedReply, loaded), loaded_at, cast(ReadyReply, ready), ready_at)
            for (loaded, loaded_at), (ready, ready_at) in zip(loads, readies, strict=True)
        ]
        self._freeze(self.children)

    def take_turn(
        self, solo: int | None, seconds: float, stretch: bool, part: int | None = None
    ) -> CountedWindow:
        """Count one window: of the `solo` worker, of one `part`, or else of all.

        With `stretch`, it closes only when the calls under way at its end have finished.
        """
        kind, indices = "together", range(len(self.children))
        if part is not None:
            workers = self.prepared.case.workers_of(part)
            kind, indices = "alone", range(workers[0].index, workers[-1].index + 1)
        elif solo is not None:
            kind, indices = "solo", range(solo, solo + 1)
        if gain := self.prepared.case.rest_gain:
            pretest.drain(self, gain)
        # A quota may come in lumps, and a window that ends between two would hold one too many.
        turn = self._turn(indices, kind == "together", seconds, stretch or bool(gain))
        self.windows.append(self._run(turn, indices, kind, solo, part))
        return self.windows[-1]

    def run_uncounted(self, seconds: float, pieces: int = 1) -> list[float]:
        """Run all the workers outside the trial's windows, and return their calls per second.

        There is a rate for each piece of the time. A single piece ends with the end of a call.
        """
        indices, piece_ns = range(len(self.children)), round(seconds / pieces * 1e9)
        turn = replace(
            self._turn(indices, True, seconds, stretch=pieces == 1),
            length_ns=piece_ns * pieces,
            bin_ns=piece_ns,
            calls=0,
            keep=0,
        )
        window = self._run(turn, indices, "uncounted")
        bins = zip(*(count["bins"] for count in window.counts.values()), strict=True)
        calls = [sum(of_workers) for of_workers in bins]
        if pieces == 1:
            return [sum(calls) / window.seconds]
        return [count / piece_ns * 1e9 for count in calls]

    def rest(self, seconds: float) -> None:
        """Leave the workers resting. Their child processes may work ahead, as at the barrier."""
        for child in self.children:
            child.signal_descendants(signal.SIGCONT)
        time.sleep(seconds)

    def _run(
        self,
        turn: Turn,
        indices: range,
        kind: str,
        solo: int | None = None,
        part: int | None = None,
    ) -> CountedWindow:
        working = [self.children[index] for index in indices]
        self._has_run = True
        self._sync.clear()
        self._sampler.begin()
        for child in working:
            child.phase = "measuring"
            child.resume()
            child.send({"do": "turn", "turn": asdict(turn), "kind": kind, "model": part})
        self._gather(working, "drained", turn.length_ns / 1e9)
        sensed = self._sampler.end()
        worked = sensed.worked if self.prepared.case.accelerated else {}
        opened = self._sync.when_all(BEGAN, turn)
        assert opened
        closed = self._sync.closed(turn, opened, time.monotonic_ns())
        assert closed
        for child in working:
            child.inspect()
            child.send({"opened": opened, "closed": closed})
        arrivals = self._gather(working, "counted")
        self._freeze(working)
        counts = {
            index: cast(CountedReply, arrival.message)
            for index, arrival in zip(indices, arrivals, strict=True)
            if not self._workers[index].place.neighbour
        }
        return CountedWindow(kind, solo, part, opened, closed, counts, worked, sensed)

    def sample_lines(self) -> None:
        """Find where the workers spend their time: all together, and one of each part alone."""
        case = self.prepared.case
        firsts = {case.workers_of(part)[0].index for part in range(len(case.models))}
        turns = [("together", list(range(len(self.children)))), *(("solo", [i]) for i in firsts)]
        for kind, indices in turns:
            working = [self.children[index] for index in indices]
            for child in working:
                child.phase = "being sampled"
                child.resume()
                child.send({"do": "sample", "seconds": _SAMPLE_S})
            arrivals = self._gather(working, "sampled", _SAMPLE_S)
            self._freeze(working)
            for index, arrival in zip(indices, arrivals, strict=True):
                self.lines[index][kind] = cast(SampledReply, arrival.message)["lines"]

    def serve(self, requests: Sequence[Lanes], seconds: float, rules: Rules) -> list[bytes]:
        """Have the workers serve each queue's requests for about `seconds`, and return the logs."""
        try:
            for queue, lanes in zip(self._queues, requests, strict=True):
                queue.fill(lanes)
        except OSError as error:
            raise UsageError(f"cannot write the queue: {error}; free some space") from error
        if gain := self.prepared.case.rest_gain:
            pretest.drain(self, gain)
        for child in self.children:
            child.phase = "serving"
            child.resume()
        opens = time.monotonic_ns() + _LEAD_NS + len(self.children) * _LEAD_NS // 100
        for child in self.children:
            child.send({"do": "serve", "rules": asdict(replace(rules, opens=opens))})
        self._gather(self.children, "served", seconds)
        return [queue.log() for queue in self._queues]

    def finish(self) -> None:
        """Have the workers release their models and report on themselves."""
        for child in self.children:
            child.phase = "finishing"
            child.resume()
            child.send({"do": "finish"})
        arrivals = self._gather(self.children, "done")
        self.finishes = [cast(MeasureReply, arrival.message) for arrival in arrivals]
        if self._spare is None:
            stop(self.children, grace_s=2)
        else:
            for index, child in enumerate(self.children):
                self._spare[self._reuse_key(index)] = child
            self._handed_on = True

    def close(self) -> None:
        """End any workers that are still this pool's, and remove its files."""
        with self._cleanup:
            stop([] if self._handed_on else self.children)

    def _turn(self, indices: range, together: bool, seconds: float, stretch: bool) -> Turn:
        first, last = self._workers[indices[0]].slots.start, self._workers[indices[-1]].slots.stop
        calls = self._quota if together else 0
        threaded = any(worker.place.threads > 1 for worker in self._workers)
        warmups = (model["calls"] for start in self.starts for model in start.ready["models"])
        longest_s = max([self.call_s, *(calls["longest_call_s"] for calls in warmups if calls)])
        return Turn(
            first,
            last,
            length_ns=0 if calls else round(seconds * 1e9),
            calls=calls,
            stretch=stretch,
            patience_ns=round(max(1, 4 * longest_s * (last - first)) * 1e9),
            bin_ns=round(max(0.25, self.timing.duration_s / _TIMELINE_POINTS) * 1e9),
            lead_ns=_SPREAD_NS if threaded and not self._has_run else 0,
            keep=self._room_for_samples() if together else 0,
            paces=self._paces(longest_s) if together else [],
        )

    def _paces(self, longest_call_s: float) -> list[Pace]:
        """Return the pace of each part that has workers of its own."""
        case = self.prepared.case
        if not case.divides_workers:
            return []
        parts = []
        for number, part in enumerate(case.parts):
            indices = [worker.index for worker in case.workers_of(number)]
            first, last = self._workers[indices[0]], self._workers[indices[-1]]
            call_s = harmonic_mean([self.starts[i].ready["warmup"]["call_s"] for i in indices])
            slots = range(first.slots.start, last.slots.stop)
            parts.append(pacing.PartStreams(slots, part.batch / part.per_request, call_s))
        phase = (Random(self._settings.seed).random() + _GOLDEN * len(case.trials)) % 1
        return pacing.paces(parts, longest_call_s, phase)

    @property
    def _quota(self) -> int:
        """The calls that each stream must make, so that every worker makes `--iterations`."""
        return -(-self.timing.iterations // min(len(worker.slots) for worker in self._workers))

    def _room_for_samples(self) -> int:
        """Return how many more calls each stream may keep the times of."""
        if not self._settings.keep_samples:
            return 0
        kept = sum(max(len(count["kept"]) for count in w.counts.values()) for w in self.windows)
        streams = max(len(worker.slots) for worker in self._workers)
        return max(0, MOST_SAMPLES // len(self.children) - kept) // streams

    def _spawn(self, index: int, folder: str, queue: str | None) -> Child:
        worker = self._workers[index]
        place = worker.place
        # Each trial begins elsewhere in the calls, so that its interval covers what that changes.
        random = Random(f"{self._settings.seed} {len(self.prepared.case.trials)} {index}")
        request: MeasureRequest = {
            **worker.setup,
            "job": "measure",
            "plugin": next(filter(None, (part.spec.backend.plugin for part in worker.parts)), None),
            "more": [worker.setup_of(part) for part in worker.parts[1:]],
            "calls_per_request": [part.spec.per_request / part.task.batch for part in worker.parts],
            "samples_outputs": self._settings.policy.samples_outputs and not index,
            "nvtx": self._settings.nvtx,
            "window_sync": f"{folder}/window_sync",
            "first_slot": worker.slots.start,
            "barrier": f"{folder}/barrier",
            "queue": queue,
            "warmup": {"calls": self.timing.warmup_calls, "seconds": self.timing.warmup_s},
            "starts": [random.random() for _ in worker.slots],
            "quota": self._quota,
            "stay": self._spare is not None,
            "shapes_effort": self._shapes_effort,
            "keeps_model": self._keeps_model,
        }
        name = f"{'neighbour' if place.neighbour else 'worker'} {index} on {place.core}"
        if part := self.prepared.case.part_name(index):
            name += f" ({part})"
        if child := (self._spare or {}).pop(self._reuse_key(index), None):
            child.assign(name, "loading", request)
            return child
        python = worker.part.runtime.python
        return Child(name, "loading", python, request, place.threads, self._environment(worker))

    def _environment(self, worker: PreparedWorker) -> dict[str, str | None]:
        profiled = "1" if self._settings.nvtx else None
        return worker.environment | {"PERCORE_PROFILED": profiled}

    def _reuse_key(self, index: int) -> str:
        """Return all that is fixed when a worker's process starts."""
        return f"{self.prepared.case.label} {index} {self._environment(self._workers[index])}"

    def _gather(
        self, children: list[Child], event: str, expected_s: float = 0, then: str | None = None
    ) -> list[Arrival]:
        due, timeout_s = time.monotonic() + expected_s, self._settings.timeout

        def on_tick(awaited: list[Child]) -> None:
            self._progress.tick()
            if event == "drained" and len(awaited) == len(children):
                self._sampler.sample()
            if time.monotonic() < due + timeout_s:
                return
            # Workers that wait for a hung one go on calling, so the silent one is at fault.
            heard = {
                child: min(self._sync.marks(ALIVE, worker.slots.start, worker.slots.stop)) / 1e9
                for child, worker in zip(self.children, self._workers, strict=True)
            }
            silent = min(awaited, key=heard.__getitem__)
            if time.monotonic() > heard[silent] + timeout_s:
                raise silent.hung(timeout_s)

        return gather(children, event, on_tick, then, expected_s / 2 or math.inf)

    def _freeze(self, children: list[Child]) -> None:
        """Stop resting workers, whose threads would spin on the CPUs of others, or work ahead.

        A device's worker is left alone: no vendor promises that its runtime can be stopped.
        """
        if not self.prepared.case.accelerated:
            for child in children:
                child.pause()
