"""The load client with `--api`: it writes the requests itself, and counts their tokens."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from percore.artifacts.token_traffic import TokenTraffic
from percore.capacity import lead_in
from percore.capacity.costs import Times
from percore.capacity.replies import Replies
from percore.host.process import Child
from percore.measure.servers import length_mix
from percore.measure.servers.delivery import Delivery
from percore.measure.servers.load_client import ClosedWindow, LoadClient, Schedule
from percore.measure.servers.passes import Passes
from percore.measure.servers.probes import ask_for_stream
from percore.measure.servers.request_log import Mix, RequestLog
from percore.measure.servers.traffic import Post
from percore_workers.http import messages, openai
from percore_workers.http.log import OK, TYPICAL, outcome_name
from percore_workers.http.openai import Dialect, Prompt
from percore_workers.timing.window_sync import Turn

# A window of the closed loop has so many requests for each unit of the relative deviation of
# their sizes, up to the second number. In an even order, their mean is then within a few percent.
_FOR_A_MIX, _MOST_FOR_A_MIX = 60, 200
_EMPTY_REQUESTS = 3  # The quickest of these gives the time that does not depend on the prompt.
_STAGGER_NS = 200_000  # The requests of a burst start this far apart, so that each is accepted.


class TokenClient(LoadClient):
    """A client of a language model. It can only `ask` until it has been given its prompts.

    Any method that sends those may also raise UnlikeWork.
    """

    _command: messages.PromptsCommand | None = None
    _mix: Mix | None = None
    _keep_alive = False  # Its probes may be streams, after which some servers close.
    _stall_s = 10.0

    def give_prompts(
        self, traffic: TokenTraffic, dialect: Dialect, scrub: Callable[[str], str]
    ) -> None:
        """Have it send this traffic from now on."""
        self.generates, self.lengths = dialect.api != "embeddings", traffic.lengths
        self._dialect, self._scrub, prompts = dialect, scrub, traffic.prompts
        relative = length_mix.relative_lengths(prompts)
        costs, self._spread = relative.mean(axis=1), float(relative.max())
        self._least_requests = min(_MOST_FOR_A_MIX, _FOR_A_MIX * float(costs.std()))
        # Whether a cache still holds a shared prefix depends on the order of the trace.
        self._is_ordered = any(prompt.blocks for prompt in prompts)
        order = np.arange(len(prompts)) if self._is_ordered else length_mix.sending_order(prompts)
        self._places = np.argsort(order)  # This has the place of each row of the traffic.
        self._prompts = [*(prompts[row] for row in order), traffic.typical()]
        self._relative = np.vstack([relative[order], (1, 1)])
        self._delivery = Delivery(self._prompts, dialect)
        self._place = int(self._random.integers(len(prompts)))
        self._passes = Passes(len(prompts))
        self._pace: lead_in.Pace | None = None
        self.lone_ms: dict[str, float] = {}  # These are the `ttft` and `tpot` of a lone request.
        self._command = messages.PromptsCommand(
            do="prompts",
            dialect=dialect,
            prompts=self._prompts[:-1],
            typical=self._prompts[-1],
            nonce=secrets.token_hex(8),
        )
        self._prepare(self.children)

    @property
    def patience_s(self) -> float:
        return super().patience_s * (self._spread if self._command else 1)

    def least_calls(self, streams: int) -> int:
        return max(self.generates, math.ceil(self._least_requests / streams))

    def closed_loop(self, copies: Sequence[int], in_flight: int, turn: Turn) -> ClosedWindow:
        window = super().closed_loop(copies, in_flight, turn)
        self._check(window.log)
        return window

    def burst(self, size: int, copies: int | None = None) -> ClosedWindow:
        """Send so many typical requests at once to each copy, or to only the first `copies`."""
        count = size * (copies or len(self._origins))
        while True:
            kinds = self._passes.kinds(np.full(count, TYPICAL))
            schedule = Schedule(np.arange(count) * _STAGGER_NS, kinds, in_turn=True)
            log, _, use = self._send(schedule, count, 2 * size * self.lone_s)
            self._check(log)
            if count <= len(self.children) or not self._grow_if_busy(use):
                break
        good = log.successes
        self._longest_ns[size] = round(self._spread * (good.ended - good.sent).max(initial=0))
        return ClosedWindow(int(log.sent.min()), int(log.ended.max()), log, use)

    def time_alone(self, count: int) -> None:
        """Send so many typical requests one at a time, and keep the times of the quickest."""
        logs = [self.burst(1, copies=1).log.successes for _ in range(count)]
        if good := [log for log in logs if len(log)]:
            log = min(good, key=lambda log: int(log.ended[0] - log.due[0]))
            self.lone_s = int(log.ended[0] - log.due[0]) / 1e9
            times = log.token_times if self.generates else {}
            self.lone_ms = {name: round(int(ns[0]) / 1e6, 3) for name, ns in times.items()}

    def note_pace(self, full: ClosedWindow) -> None:
        """Take the server's pace from a burst that filled it, for the load around each window."""
        good = full.log.successes
        if good.tokens and len(good):
            prefill_s = self.lone_ms.get("ttft", 0) / 1e3
            full_s = prefill_s + float(np.median(good.ended - good.tokens.first)) / 1e9
            # The last of a burst may run with few others, and so lower its rate.
            rates = np.arange(1, len(good) + 1) / (np.sort(good.ended) - full.opened)
            self._pace = lead_in.Pace(self.lone_s, full_s, 1e9 * float(rates.max()))

    def note_mix(self) -> None:
        """Find how far a request's work follows its prompt, and how far its answer.

        Prompts are read one after another, each in about the time that a lone one takes.
        """
        if not np.ptp(self._relative):
            return
        empty = (self.ask([(0, self._post(Prompt(1, 1)))])[0] for _ in range(_EMPTY_REQUESTS))
        fixed_s = min((answer.seconds for answer in empty if answer.is_success), default=0)
        share = 1 - fixed_s / self.lone_s
        if self._pace:
            share = (self.lone_ms.get("ttft", 0) / 1e3 - fixed_s) * self._pace.peak / self.copies
        self._mix = Mix(self._relative[:, 0], self._relative[:, 1], min(1, max(0, share)))

    def _schedule(self, arrivals: Times, in_turn: bool, rows: Times | None) -> Schedule:
        count = len(arrivals)
        times, repeated = arrivals, np.arange(count)
        if self._pace and count > 1 and arrivals[-1] > _STAGGER_NS * count:
            after_s = min(max(self.patience_s, 4 * self._pace.full_s), self._timeout_s)
            times, repeated = lead_in.surrounded(arrivals, self._pace, after_s)
        if rows is None:
            places = self._next_places(count)
        else:
            places = np.where(rows == TYPICAL, TYPICAL, self._places[rows])
        order, judged = times.argsort(kind="stable"), (int(times[0]), int(times[count - 1]))
        return Schedule(times[order], self._passes.kinds(places[repeated])[order], in_turn, judged)

    def _next_places(self, count: int) -> Times:
        places = (self._place + np.arange(count)) % len(self._places)
        self._place += count
        # Real traffic comes in no helpful order, and an even mix would shorten the queue.
        return places if self._is_ordered else self._random.permutation(places)

    def _with_tokens(self, replies: Replies, log: RequestLog, judged: RequestLog) -> Replies:
        self._check(log)
        replies = replace(replies, token_times=judged.token_times if self.generates else {})
        if not len(judged):
            return replies
        return replace(
            replies, tokens=log.token_counts(int(judged.due[0]), int(judged.due[-1]) + 1, True)
        )

    def _log_of(self, outputs: list[bytes]) -> RequestLog:
        return replace(RequestLog.of(b"".join(outputs), has_tokens=True), mix=self._mix)

    def _prepare(self, children: list[Child]) -> None:
        if self._command and children:
            self._carry_out([self._command] * len(children), children)

    def _idle_post(self) -> messages.PostFields:
        return self._post(Prompt(1, 1)).fields

    def _check(self, log: RequestLog) -> None:
        self._delivery.check(log, lambda index: self._why_it_fails(self._prompts[index]))

    def _why_it_fails(self, prompt: Prompt) -> str:
        """Return the server's answer if a prompt fails alone, again and again, or else nothing."""
        if not all(failures := [self._failure(prompt) for _ in range(2)]):
            return ""
        if not prompt.body:
            return failures[0]
        # The answer may quote the user's text, and is saved. So ask with as many other words.
        return self._failure(Prompt(2 * prompt.size, 1)) or failures[0].partition(":")[0]

    def _failure(self, prompt: Prompt) -> str:
        answer, stream, outcome = ask_for_stream(self, self._post(prompt), self._dialect.api)
        if answer.is_success and outcome != OK:
            return self._scrub(f"{outcome_name(outcome)}: {stream.error}".strip(": "))[:400]
        return "" if answer.is_success else self._scrub(str(answer))[:400]

    def _post(self, prompt: Prompt) -> Post:
        body = openai.body_of(prompt, self._dialect, secrets.token_hex(8), 0)
        return Post(self._dialect.path, body, self._dialect.headers)
