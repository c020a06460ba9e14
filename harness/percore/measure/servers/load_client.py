"""The one HTTP load client, from the coordinator's side. Its processes do the sending."""

from __future__ import annotations

import base64
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import IO

import numpy as np

from percore.capacity.costs import Times
from percore.capacity.replies import Replies
from percore.host.cpu import Topology
from percore.host.process import Child, gather, stop
from percore.measure.servers.request_log import RequestLog
from percore.measure.servers.traffic import Post
from percore.results.models import ClientUse
from percore_workers.http import messages
from percore_workers.http.log import OK, TIMED_OUT, outcome_name
from percore_workers.timing.window_sync import BEGAN, Turn, WindowSync

_COPIES_FOR_A_PROCESS = 4  # It starts with a process for so many, and doubles them when busy.
_BUSY, _SATURATED = 0.5, 0.85  # These are shares of the time for which a process ran.
_LEAD_NS = 50_000_000  # Every process has read its schedule this long before the first arrival.
# A window is void if over 1% of its requests were sent later than both of these: a time, and a
# share of the latency target. Less lateness is simply counted as latency.
_LEAST_VOID_S, _VOID_SHARE = 0.01, 0.2
_LEAST_BACKLOG = 32
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Answer:
    """One whole answer. The status is negative if none came, and the body then says why."""

    status: int
    body: bytes
    headers: dict[str, str]
    seconds: float

    @property
    def is_success(self) -> bool:
        """Whether its status is one of success."""
        return 200 <= self.status < 300

    def __str__(self) -> str:
        said = " ".join(self.body.decode(errors="replace").split())
        name = outcome_name(self.status)
        if location := self.headers.get("location"):
            name += f", a redirect to {location}"
        return f"{name}: {said}" if said else name


@dataclass(frozen=True)
class ClosedWindow:
    """A window of the closed loop, with all the requests of its turn."""

    opened: int
    closed: int
    log: RequestLog
    client: ClientUse
    lost_to_others: float | None = None  # This is as in `Trial`.

    @property
    def rate(self) -> float:
        """The successful requests per second."""
        return self.rates(1)[0]

    def rates(self, pieces: int) -> list[float]:
        """Return the rate in each of so many equal pieces of it."""
        length = (self.closed - self.opened) // pieces
        starts = (self.opened + piece * length for piece in range(pieces))
        return [self.log.work_between(start, start + length) * 1e9 / length for start in starts]

    @property
    def inside(self) -> RequestLog:
        """The requests that began inside it."""
        return self.log.sent_within(self.opened, self.closed)


@dataclass(frozen=True)
class Schedule:
    """The requests of one window of the open loop, in order."""

    times: Times
    kinds: Times
    in_turn: bool
    # Only the requests from the first of these times to the second are judged, if it has them.
    judged: tuple[int, int] | None = None

    @property
    def judged_span(self) -> tuple[int, int]:
        """The times of the first and the last request that are judged."""
        return self.judged or (int(self.times[0]), int(self.times[-1]))


class LoadClient:
    """Sends traffic to the copies of one server. Always call `close`.

    Any method may raise ChildFailed, or whatever `watch` raises.
    """

    _keep_alive = True
    _stall_s = 0.0  # This is as in `messages.AskCommand`.

    def __init__(
        self,
        origins: list[str],
        traffic: Sequence[Sequence[Post]],
        topology: Topology,
        server_cpus: Collection[int],
        timeout_s: float,
        watch: Callable[[], None],
        seed: Sequence[int] = (0,),
    ) -> None:
        """Each request of `traffic` is one or more posts. `watch` is called twice a second."""
        self.children: list[Child] = []
        self.lone_s = 0.0  # Set this to the latency of a request on its own.
        self._origins, self._timeout_s, self._watch = origins, timeout_s, watch
        sizes = [sum(len(post.body or b"") for post in posts) for posts in traffic]
        mixed = (traffic[int(row)] for row in even_order(sizes))
        self._traffic = [[post.fields for post in posts] for posts in mixed]
        self._random = np.random.default_rng(seed)
        self._cpus = _spare_cpus(topology, server_cpus) or topology.numbers
        self._shared_cpus = len(set(self._cpus).intersection(server_cpus))
        self._longest_ns: dict[int, int] = {}  # This is by the requests in flight on a copy.
        self._outputs: list[IO[bytes]] = []
        self._files = ExitStack()
        self._sync_path, self._counts_path = (_path(self._new_file()) for _ in range(2))
        self._sync = WindowSync.create(self._sync_path, len(self._cpus))
        os.truncate(self._counts_path, 8 * len(self._cpus) * len(origins))
        self._add_processes(math.ceil(len(origins) / _COPIES_FOR_A_PROCESS))

    @property
    def copies(self) -> int:
        """The number of copies that it sends to."""
        return len(self._origins)

    @property
    def patience_s(self) -> float:
        """The seconds after which a request that met no long queue is surely lost."""
        return 20 * self.lone_s

    def least_calls(self, streams: int) -> int:
        """Return how many requests each of so many streams must begin inside a window."""
        return 0

    def close(self) -> None:
        """End its processes, which closes every connection."""
        with self._files:
            stop(self.children)

    def ask(self, posts: Sequence[tuple[int, Post]], timeout_s: float = 0) -> list[Answer]:
        """Send posts side by side, each to its copy, and return their whole answers."""
        sent = [(copy, post.fields) for copy, post in posts]
        [output], _ = self._carry_out([self._asking(sent, timeout_s or self._timeout_s)])
        return [
            Answer(**answer | {"body": base64.b64decode(answer["body"])})
            for answer in json.loads(output)
        ]

    def closed_loop(self, copies: Sequence[int], in_flight: int, turn: Turn) -> ClosedWindow:
        """Keep so many requests in flight on each of some copies, through one window."""
        streams = [copy for copy in copies for _ in range(in_flight)]
        processes = min(len(self.children), len(streams))
        turn = replace(turn, first=0, last=processes)
        self._sync.clear()
        longest_ns = max(
            [
                round(self.lone_s * 1e9),
                *(ns for n, ns in self._longest_ns.items() if n <= in_flight),
            ]
        )
        outputs, busy = self._carry_out(
            [
                messages.ClosedLoopCommand(
                    do="closed loop",
                    streams=streams[slot::processes],
                    turn=asdict(turn),
                    longest_ns=longest_ns,
                )
                for slot in range(processes)
            ]
        )
        opened = self._sync.when_all(BEGAN, turn)
        assert opened
        closed = self._sync.closed(turn, opened, time.monotonic_ns())
        assert closed
        log = self._log_of(outputs)
        # A request that is answered only once the load has stopped was starved. To wait longer for
        # such requests would only starve them longer, and each turn would outlast the one before.
        good = log.only((log.outcome == OK) & (log.ended <= log.sent.max()))
        self._longest_ns[in_flight] = int((good.ended - good.sent).max(initial=longest_ns))
        return ClosedWindow(opened, closed, log, self._use(busy))

    def peak(self, in_flight: int, seconds: float) -> ClosedWindow:
        """Count a window of every copy. If the client was busy, do so again with more processes."""
        calls = self.least_calls(in_flight * self.copies)
        turn = Turn(0, 0, round(seconds * 1e9), calls, stretch=True)
        while True:
            window = self.closed_loop(range(len(self._origins)), in_flight, turn)
            can_use_more = len(self.children) < in_flight * len(self._origins)
            if not (can_use_more and self._grow_if_busy(window.client)):
                return window

    def offer(
        self, arrivals: Times, limit_s: float, in_turn: bool = False, rows: Times | None = None
    ) -> Replies:
        """Send requests at these times, and return once the server is idle again.

        Each goes to the copy with the fewest requests open, or else to the copies `in_turn`. With
        `--api`, `rows` may say which request of the traffic each is.
        """
        count, schedule = len(arrivals), self._schedule(arrivals, in_turn, rows)
        # A queue that keeps up never makes a request wait this long, nor does a host's usual stall.
        patience_s = max(1, 5 * limit_s, 20 * self.lone_s)
        backlog = patience_s * count / max(patience_s, float(arrivals[-1]) / 1e9)
        most_open = max(_LEAST_BACKLOG, math.ceil(2 * backlog / len(self.children)))
        log, opens, use = self._send(schedule, most_open, 2 * max(patience_s, self.patience_s))
        lateness_s = float(np.percentile(log.sent - log.due, 99)) / 1e9
        use = use.model_copy(update={"lateness_ms": round(lateness_s * 1e3, 3)})
        is_void = lateness_s > max(_LEAST_VOID_S, _VOID_SHARE * limit_s)
        self._grow_if_busy(use)
        if (log.outcome == TIMED_OUT).any():
            self._wait_until_idle(patience_s)
        first, last = (opens + moment for moment in schedule.judged_span)
        judged = log.only((log.due >= first) & (log.due <= last))
        replies = Replies(
            latency=judged.ended - judged.due,
            failed=judged.outcome != OK,
            failures=judged.failures,
            unsent=count - len(judged),
            seconds=float(log.ended.max() - opens) / 1e9,
            is_void=is_void,
            client=use,
        )
        return self._with_tokens(replies, log, judged)

    def _schedule(self, arrivals: Times, in_turn: bool, rows: Times | None) -> Schedule:
        # Real traffic comes in no helpful order, and an even mix would shorten the queue.
        cycles = range(math.ceil(len(arrivals) / len(self._traffic)))
        kinds = np.concatenate([self._random.permutation(len(self._traffic)) for _ in cycles])
        return Schedule(arrivals, kinds[: len(arrivals)], in_turn)

    def _send(
        self, schedule: Schedule, most_open: int, timeout_s: float
    ) -> tuple[RequestLog, int, ClientUse]:
        """Send a schedule. Return its log, the moment from which its times ran, and its cost."""
        count, processes = len(schedule.times), len(self.children)
        copies = np.arange(count) % len(self._origins)
        opens = time.monotonic_ns() + _LEAD_NS + 2000 * count
        self._sync.clear()
        outputs, busy = self._carry_out(
            [
                messages.OpenLoopCommand(
                    do="open loop",
                    due=(opens + schedule.times[slot::processes]).tolist(),
                    kinds=schedule.kinds[slot::processes].tolist(),
                    copies=copies[slot::processes].tolist() if schedule.in_turn else None,
                    most_open=most_open,
                    timeout_s=timeout_s,
                    judged_until=opens + schedule.judged_span[1],
                    processes=processes,
                )
                for slot in range(processes)
            ]
        )
        return self._log_of(outputs), opens, self._use(busy)

    def _with_tokens(self, replies: Replies, log: RequestLog, judged: RequestLog) -> Replies:
        return replies

    def _log_of(self, outputs: list[bytes]) -> RequestLog:
        return RequestLog.of(b"".join(outputs))

    def _prepare(self, children: list[Child]) -> None:
        """Tell some new processes whatever their first request did not."""

    def _idle_post(self) -> messages.PostFields:
        return self._traffic[0][0]

    def _wait_until_idle(self, patience_s: float) -> None:
        """Wait for the server to work off the requests that were given up.

        A request that is sent now is answered after those, unless it is itself lost.
        """
        posts = [(copy, self._idle_post()) for copy in range(len(self._origins))]
        for _ in range(math.ceil(self._timeout_s / patience_s / 4)):
            answers = json.loads(self._carry_out([self._asking(posts, 4 * patience_s)])[0][0])
            posts = [
                post for post, got in zip(posts, answers, strict=True) if got["status"] == TIMED_OUT
            ]
            if not posts:
                return

    def _asking(
        self, posts: list[tuple[int, messages.PostFields]], timeout_s: float
    ) -> messages.AskCommand:
        return {"do": "ask", "posts": posts, "timeout_s": timeout_s, "stall_s": self._stall_s}

    def _use(self, busy: list[float]) -> ClientUse:
        return ClientUse(
            processes=len(busy),
            cpu=round(sum(busy), 3),
            shared_cpus=self._shared_cpus,
            saturated=fmean(busy) > _SATURATED,
        )

    def _grow_if_busy(self, use: ClientUse) -> bool:
        before = len(self.children)
        if use.cpu > _BUSY * before:
            self._add_processes(2 * before)
        return len(self.children) > before

    def _add_processes(self, wanted: int) -> None:
        """Start processes until there are so many, or one for each of the client's CPUs."""
        new = []
        for slot in range(len(self.children), min(wanted, len(self._cpus))):
            self._outputs.append(self._new_file())
            request = messages.ClientRequest(
                job="client",
                cpus=self._cpus,
                origins=self._origins,
                traffic=self._traffic,
                start=self._random.random(),
                timeout_s=self._timeout_s,
                keep_alive=self._keep_alive,
                slot=slot,
                window_sync=self._sync_path,
                open_counts=self._counts_path,
                output=_path(self._outputs[-1]),
            )
            new.append(Child("percore's client", "starting", sys.executable, request, 1, {}))
            self.children.append(new[-1])
        try:
            gather(new, "done", lambda _: self._watch(), then="sending requests")
            self._prepare(new)
        except BaseException:
            self.close()
            raise

    def _carry_out(
        self, commands: Sequence[messages.ClientCommand], children: Sequence[Child] = ()
    ) -> tuple[list[bytes], list[float]]:
        """Give the first processes a command each. Return their output, and how busy each was.

        With `children`, those get the commands, and have no output.
        """
        working = list(children) or self.children[: len(commands)]
        for child, command in zip(working, commands, strict=True):
            child.send(command)
        replies = gather(working, "done", lambda _: self._watch())
        for file in self._outputs:
            file.seek(0)
        outputs = [file.read() for file in self._outputs[: len(working)]]
        return outputs, [reply.message["cpu"] for reply in replies]

    def _new_file(self) -> IO[bytes]:
        """Return a file with no name, so that nothing is left behind however percore ends."""
        # A write to a mapped page of a disk's file can wait for the disk.
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        return self._files.enter_context(tempfile.TemporaryFile(buffering=0, dir=memory))


def _path(file: IO[bytes]) -> str:
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


def even_order(sizes: Sequence[float]) -> Times:
    """Order requests so that even a short run of them has nearly the whole mix of sizes."""
    ranks = np.argsort(np.argsort(np.arange(len(sizes)) * _GOLDEN % 1))
    return np.argsort(sizes, kind="stable")[ranks]


def _spare_cpus(topology: Topology, server_cpus: Collection[int]) -> list[int]:
    """Return the CPUs that the server does not use; if possible, those on other physical cores."""
    spare = [cpu for cpu in topology.cpus if cpu.number not in server_cpus]
    apart = [cpu for cpu in spare if set(cpu.siblings).isdisjoint(server_cpus)]
    return [cpu.number for cpu in apart or spare]
