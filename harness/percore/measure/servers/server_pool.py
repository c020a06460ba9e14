"""The workers of one trial when they are copies of a server, or one server at a URL."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from percore.artifacts.prepared import PreparedWorker
from percore.capacity.costs import Times
from percore.capacity.replies import Replies
from percore.errors import UsageError
from percore.host import cpu
from percore.host.process import ChildFailed
from percore.measure import pretest
from percore.measure.servers import answer_cache, clients, command, traffic, warmup
from percore.measure.servers.copies import (
    Copy,
    free_ports,
    ready_statuses,
    stop_copies,
    wait_until_ready,
)
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.token_client import TokenClient
from percore.measure.servers.traffic import Post
from percore.measure.worker_pool import CountedWindow, StartReport, WorkerPool
from percore_workers.http.log import NOT_CONNECTED
from percore_workers.messages import MeasureReply, ModelReport
from percore_workers.sources.base import Source
from percore_workers.sources.servers import PORTS, ServerCommand, ServerUrl
from percore_workers.timing.warmup import WarmupResult
from percore_workers.timing.window_sync import Turn

_ACCELERATOR_GRACE_S = 30  # A server may take this long to release its devices.


class ServerPool(WorkerPool):
    """A pool whose calls are requests. The client counts them, and the coordinator the rest."""

    @property
    def call_s(self) -> float:
        """The latency of a request at the peak rate."""
        return self._latency_s

    def start(self, queues: Sequence[Sequence[int]] = ()) -> None:
        """Start the copies, and return when all are ready and warm."""
        case, settings = self.prepared.case, self._settings
        source = self.prepared.parts[0].spec.source
        self._copies: list[Copy] = []
        self._used: list[dict[str, Counter[str]]] = [{} for _ in self._workers]
        self._is_timing = False
        answer_cache.refuse_untestable(self.prepared, settings)
        self._sampler.prepare(self.prepared.spec.places)
        if isinstance(source, ServerCommand):
            self._start_copies(source)
        origins, topology = [copy.origin for copy in self._copies], cpu.discover()
        server_cpus = {number for copy in self._copies for number in copy.cpus}
        if isinstance(source, ServerUrl):
            origins, server_cpus = [source.origin], set(topology.numbers if source.is_local else [])
        self._client = self._cleanup.enter_context(
            closing(
                clients.new_client(
                    source,
                    settings,
                    origins,
                    topology,
                    server_cpus,
                    self._watch,
                    [settings.seed, len(case.trials)],
                )
            )
        )
        if isinstance(source, ServerUrl):
            self.children = self._client.children[:1]
            self.children[0].name = source.origin
        with self._checking_work():
            first_s = self._first_answers(source)
            warmed = clients.warm_up(self._client, self.timing, case.in_flight, self._listeners())
        if isinstance(self._client, TokenClient):
            case.lengths = self._client.lengths
        case.in_flight, self._latency_s = warmed.in_flight, warmup.mean_latency_s(warmed.last)
        cpus = sum(len(copy.cpus) for copy in self._copies) or 1
        self._busy_s = cpus / warmed.last.rate if warmed.last.rate else self._latency_s
        for copy in self._copies:
            copy.check_pinning()
        self._memory = [copy.tree.memory() for copy in self._copies]
        self.starts = [self._start_report(n, seconds, warmed) for n, seconds in enumerate(first_s)]
        self._pause(range(len(self._copies)))

    def offer(self, arrivals: Times, limit_s: float, rows: Times | None = None) -> Replies:
        """Send requests at these times, and return once the server is idle again."""
        if gain := self.prepared.case.rest_gain:
            pretest.drain(self, gain)
        self._resume(range(len(self._copies)), "serving")
        with self._checking_work():
            replies = self._client.offer(arrivals, limit_s, bool(self.prepared.case.queue), rows)
        for copy in self._copies:
            copy.check_pinning()
        return replies

    def sample_lines(self) -> None:
        """Do nothing, since a server need not be written in Python."""

    def report(self) -> None:
        """Check the copies once more, and report on them. They go on running."""
        self._resume(range(1), "being tested for a cache")
        with self._checking_work():
            answer_cache.check(self._client, self.prepared, self._settings, self._busy_s)
        for copy in self._copies:
            copy.child.phase = "finishing"
            copy.check_pinning()
        self.finishes = list(map(self._finish_report, range(len(self._workers))))

    def finish(self) -> None:
        """Report on the copies, and stop them."""
        self.report()
        self.close()

    def close(self) -> None:
        """End the client, and then the copies, since open connections can keep those running."""
        self._cleanup.close()

    def _start_copies(self, source: ServerCommand) -> None:
        settings = self._settings
        grace_s = _ACCELERATOR_GRACE_S if self.prepared.case.accelerated else 2
        self._cleanup.callback(stop_copies, self._copies, grace_s)
        ports = free_ports(len(PORTS) * len(self._workers))
        for worker in self._workers:
            self._copies.append(
                self._new_copy(source, worker, ports[worker.index :: len(self._workers)])
            )
        self.children = [copy.child for copy in self._copies]
        # A server with no such route is ready once it answers a real request.
        accepted = ready_statuses(settings.ready)
        ready = settings.secrets.revealed(settings.ready or traffic.USUAL_READY)
        headers = traffic.headers_of(settings)
        wait_until_ready(
            self._copies, ready, settings.timeout, self._progress.tick, headers, accepted
        )

    def _new_copy(self, source: ServerCommand, worker: PreparedWorker, ports: list[int]) -> Copy:
        place, spec, revealed = worker.place, worker.part.spec, self._settings.secrets.revealed
        variables, words = command.filled(source, worker.index, place, ports, spec.options)
        for name, value in variables.items():
            if place.environment.get(name, value) != value:
                raise UsageError(
                    f"percore sets {name} to pin each copy; take it out of the command"
                )
        environment = {
            "PATH": command.search_path((spec.settings or self._settings).python),
            **worker.environment,
            **{name: revealed(value) for name, value in variables.items()},
        }
        name, words = (
            f"copy {worker.index} on {place.core}",
            [revealed(word, True) for word in words],
        )
        return Copy(name, words, ports, place.cpus, place.threads, environment, self._scrubbed)

    def _scrubbed(self, text: str) -> str:
        settings = self._settings
        return settings.secrets.scrubbed(text, [*settings.models, *settings.header])

    def _listeners(self) -> int | None:
        """Return how many processes of a copy accept its connections. At a URL that is unknown."""
        return max((copy.tree.listeners(copy.port) or 1 for copy in self._copies), default=None)

    def _first_answers(self, source: Source) -> list[float]:
        client, settings = self._client, self._settings
        until, count = time.monotonic() + settings.timeout, len(self._workers)
        try:
            if settings.ready and not self._copies:
                ready = Post(
                    settings.secrets.revealed(settings.ready), None, traffic.headers_of(settings)
                )
                warmup.first_answers(client, [ready], count, until, self._scrubbed)
            return clients.first_answers(client, source, settings, self._scrubbed)
        except warmup.NeverAnswered as never:
            said = self._scrubbed(str(never.answer))[:600]
            if never.answer.status == NOT_CONNECTED and not self._copies:
                raise UsageError(f"{said}; check the URL, and that the server is running") from None
            raise self._failure(
                never.copy, f"no request succeeded, and the last got {said}"
            ) from None

    @contextmanager
    def _checking_work(self) -> Iterator[None]:
        """Make a server's other work than was asked for into the failure of its first copy."""
        try:
            yield
        except UnlikeWork as unlike:
            raise self._failure(0, str(unlike)) from None

    def _failure(self, index: int, cause: str) -> ChildFailed:
        """Return a copy's failure. If a copy has ended, that is the real cause, and is raised."""
        time.sleep(0.1)
        for copy in self._copies:
            copy.check_alive()
        return self.children[index].fail(cause)

    def _watch(self) -> None:
        self._progress.tick()
        if self._is_timing:
            self._sampler.sample()
        for copy in self._copies:
            copy.check_alive()

    def _turn(self, indices: range, together: bool, seconds: float, stretch: bool) -> Turn:
        turn = super()._turn(indices, together, seconds, stretch)
        in_flight = self.prepared.case.in_flight or 1
        calls = -(-self.timing.iterations // in_flight) if together else 0
        return replace(
            turn,
            calls=calls or self._client.least_calls(in_flight * len(indices)),
            keep=turn.keep * self.prepared.case.streams,
        )

    def _run(
        self,
        turn: Turn,
        indices: range,
        kind: str,
        solo: int | None = None,
        part: int | None = None,
    ) -> CountedWindow:
        case, copies = self.prepared.case, self._copies[indices.start : indices.stop]
        self._resume(indices, "measuring")
        before = [copy.tree.counters() for copy in copies]
        self._sampler.begin()
        self._is_timing = True
        with self._checking_work():
            window = self._client.closed_loop(indices, case.in_flight or 1, turn)
        self._is_timing = False
        sensed = self._sampler.end()
        for index, copy, counters in zip(indices, copies, before, strict=False):
            used = self._used[index].setdefault(kind, Counter())
            used.update(
                {name: max(0, now - counters[name]) for name, now in copy.tree.counters().items()}
            )
            copy.check_pinning()
        self._pause(indices)
        counts, tokens = {}, {}
        for index in indices:
            log = window.log.only(window.log.copy == index)
            if not log.work_between(window.opened, window.closed):
                failures = ", ".join(f"{count:,} {name}" for name, count in log.failures.items())
                raise self._failure(
                    index, f"every request failed during one timed period ({failures})"
                )
            quota = self.timing.iterations if turn.calls else 0
            counts[index] = log.counted(window.opened, window.closed, turn.bin_ns, quota, turn.keep)
            if counted := log.token_counts(window.opened, window.closed):
                tokens[index] = counted
        inside = window.inside
        return CountedWindow(
            kind, solo, part, window.opened, window.closed, counts,
            sensed.worked if case.accelerated else {}, sensed,
            len(inside), inside.failures, window.client, tokens,
        )  # fmt: skip

    def _pause(self, indices: range) -> None:
        """Stop resting copies. Those on a device are left alone, as no other case is loaded."""
        if not self.prepared.case.accelerated:
            for copy in self._copies[indices.start : indices.stop]:
                copy.tree.pause()

    def _resume(self, indices: range, phase: str) -> None:
        for child in self.children[indices.start : indices.stop]:
            child.phase = phase
        for copy in self._copies[indices.start : indices.stop]:
            copy.tree.resume()

    def _start_report(self, index: int, first_s: float, warmed: warmup.Warmed) -> StartReport:
        copy, last = self._copies[index] if self._copies else None, warmed.last
        log = last.log.only(last.log.copy == index)
        rate = log.work_between(last.opened, last.closed) * 1e9 / (last.closed - last.opened)
        call_s = self.prepared.case.streams / rate if rate else self._latency_s
        calls, seconds = round(rate * warmed.seconds), first_s + warmed.seconds
        effective = {"lone_request_ms": round(self._client.lone_s * 1e3, 3)}
        if isinstance(self._client, TokenClient):
            effective |= {f"lone_{name}_ms": ms for name, ms in self._client.lone_ms.items()}
        ready_at = copy.ready_at if copy and copy.ready_at else self.started
        return StartReport(
            {"event": "loaded", "import_s": 0, "load_s": ready_at - self.started},
            ready_at,
            {
                "event": "ready",
                "warmup": vars(WarmupResult(first_s, call_s, calls, seconds, warmed.steady)),
                "threads": len(copy.tree.threads()) if copy else 0,
                "peak_bytes": sum(self._memory[index].values()) if copy else 0,
                "models": [ModelReport(effective=effective, checks=[], calls=None, loading={})],
                "outputs": None,
                "parts": {},
            },
            time.monotonic(),
        )

    def _finish_report(self, index: int) -> MeasureReply:
        usage = {
            kind: {name: round(used[name] / used["wall"], 4) for name in ("cpu", "waiting")}
            for kind, used in self._used[index].items()
        }
        memory = {}
        if self._copies:
            warm, now = self._memory[index], self._copies[index].tree.memory()
            memory["steady"] = {
                kind: {
                    "begin": warm[kind],
                    "mean": (warm[kind] + now[kind]) // 2,
                    "peak": max(warm[kind], now[kind]),
                    "end": now[kind],
                }
                for kind in now
            }
        return {"resting_cpu_s": 0, "resting_s": 0, "usage": usage, "memory": memory}
