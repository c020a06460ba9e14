"""Gets a server from ready to warm: its first answers, its steady rate, and its streams."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from percore.errors import UsageError
from percore.measure.servers.load_client import Answer, ClosedWindow, LoadClient
from percore.measure.servers.traffic import Post
from percore.settings.timing import Timing
from percore_workers.http.log import BUSY, NOT_CONNECTED, STALLED
from percore_workers.timing.warmup import AUTO_CAP_NS, is_steady

_MOST_TRIES = 20  # A server that fails this many requests in a row is taken to fail them all.
_MOST_STALLS = 2
_RETRY_S = 0.25
_BLOCK_S, _PROBE_S, _CALLS_IN_A_PROBE = 0.1, 0.25, 4
_BLOCKS = 4  # So many rates can show that the server is steady.
RISING = 1.05  # A smaller gain from twice the streams is taken to be noise.
MOST_STREAMS = 2048
# A connection stays with the process that accepted it, by chance. With this many for each, hardly
# any process is left without. They are not added once a request takes longer than the seconds.
_STREAMS_FOR_A_LISTENER, _SLOW_S = 8, 1.0
_STREAMS_TO_TRY_AT_A_URL = 256  # Its processes cannot be counted, so only a gain reveals them.


class NeverAnswered(Exception):
    """A copy failed every request, through no fault of the requests."""

    def __init__(self, copy: int, answer: Answer) -> None:
        self.copy, self.answer = copy, answer


@dataclass(frozen=True)
class Warmed:
    """How warm-up went, for all the copies."""

    in_flight: int  # Each copy is to be sent this many requests at a time.
    last: ClosedWindow  # This window had that many.
    seconds: float
    steady: bool | None


def first_answers(
    client: LoadClient,
    posts: Sequence[Post],
    copies: int,
    until: float,
    scrub: Callable[[str], str],
    fix: str = "",
) -> list[float]:
    """Send each copy requests until one succeeds, and return the seconds that took for each.

    A copy that says it is busy is tried `until` that moment. Raises UsageError if the requests
    are at fault, with any `fix` as its advice, and otherwise NeverAnswered.
    """
    seconds: dict[int, float] = {}
    tries, stride = 0, max(1, len(posts) // _MOST_TRIES)
    while waiting := [copy for copy in range(copies) if copy not in seconds]:
        post = posts[tries * stride % len(posts)]
        answers = dict(zip(waiting, client.ask([(copy, post) for copy in waiting]), strict=True))
        seconds |= {copy: answer.seconds for copy, answer in answers.items() if answer.is_success}
        failed = {copy: answer for copy, answer in answers.items() if not answer.is_success}
        if any(answer.status in BUSY for answer in failed.values()):
            time.sleep(_RETRY_S)
        else:
            tries += 1
        for copy, answer in failed.items():
            most_tries = _MOST_STALLS if answer.status == STALLED else _MOST_TRIES
            is_last = tries >= most_tries or time.monotonic() > until
            is_misdirected = answer.status in (404, 405) or 300 <= answer.status < 400
            if is_misdirected or (is_last and 400 <= answer.status < 429):
                raise UsageError(_refusal(post, answer, scrub, fix))
            if is_last or answer.status == NOT_CONNECTED:
                raise NeverAnswered(copy, answer)
    return [seconds[copy] for copy in range(copies)]


def _refusal(post: Post, answer: Answer, scrub: Callable[[str], str], fix: str) -> str:
    if answer.status < 400:
        fix = "percore follows no redirect, so give the final address"
    elif answer.status in (404, 405) and not fix:
        fix = "check the path (--path)" + ("" if post.body else ", or give a body with --request")
    fix = fix or "check --request, --form and --header"
    request = f"{'GET' if post.body is None else 'POST'} {post.path}"
    return f"the server answered {scrub(request)} with {scrub(str(answer))[:600]}; {fix}"


def warm_up(
    client: LoadClient, timing: Timing, in_flight: int | None, listeners: int | None = 1
) -> Warmed:
    """Load the server until it is warm. With no `in_flight`, then find how many fill it."""
    began, steady, calls = time.monotonic(), None, 0
    rates: list[float] = []
    limit_s = AUTO_CAP_NS / 1e9 if timing.warmup_s is None else timing.warmup_s
    # Filling and draining the server can take far longer than a block, so a window has several.
    blocks = _BLOCKS if timing.warmup_s is None and timing.warmup_calls is None else 1
    seconds = blocks * max(_BLOCK_S, client.lone_s)
    while True:
        window = client.peak(in_flight or 1, seconds)
        rates += window.rates(blocks)
        calls += len(window.log) // len(set(window.log.copy.tolist()))
        if timing.warmup_calls is not None:
            if calls >= timing.warmup_calls:
                break
        else:
            steady = is_steady(rates) if timing.warmup_s is None else None
            if steady or time.monotonic() > began + limit_s:
                break
    seconds = time.monotonic() - began
    if not in_flight:
        in_flight, window = saturating_streams(client.peak, listeners)
    return Warmed(in_flight, window, seconds, steady)


def saturating_streams(
    peak: Callable[[int, float], ClosedWindow], listeners: int | None = 1
) -> tuple[int, ClosedWindow]:
    """Double the requests in flight until throughput stops rising, and return how many to keep.

    One stalled window must not end the search, so it takes two doublings without a gain. The
    answer is twice the number that last gained, which keeps a request waiting at all times.
    It is more if several processes are `listeners` on one port, or if their number is unknown.
    """
    least = 1 if listeners == 1 else _STREAMS_FOR_A_LISTENER * (listeners or 2)
    least_tried = least if listeners else _STREAMS_TO_TRY_AT_A_URL
    windows = {1: peak(1, _PROBE_S)}
    streams = last_gain = 1
    while streams < min(max(4 * last_gain, least_tried), MOST_STREAMS):
        best, latency_s = max(w.rate for w in windows.values()), mean_latency_s(windows[streams])
        if streams >= 4 * last_gain and (refuses(windows[streams]) or latency_s > _SLOW_S):
            break
        seconds = max(_PROBE_S, _CALLS_IN_A_PROBE * latency_s)
        streams *= 2
        windows[streams] = peak(streams, seconds)
        if windows[streams].rate > RISING * best:
            last_gain = streams
    enough, kept = windows[last_gain], last_gain
    for streams, more in windows.items():
        is_worse = RISING * more.rate < enough.rate or refuses(more) > refuses(enough)
        if last_gain < streams <= max(2 * last_gain, 2 * least - 1) and not is_worse:
            kept = streams
    return kept, windows[kept]


def mean_latency_s(window: ClosedWindow) -> float:
    """Return the mean latency of the successes in a window's turn, or 0 if there were none."""
    good = window.log.successes
    return float((good.ended - good.sent).sum()) / max(1, len(good)) / 1e9


def refuses(window: ClosedWindow) -> bool:
    """Return whether the server had no room for some of a window's requests."""
    return any(str(status) in window.inside.failures for status in BUSY)
