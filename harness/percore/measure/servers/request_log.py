"""The window arithmetic for servers: from the client's log to the work done, and the replies."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from percore.capacity.costs import Floats, Times
from percore.capacity.steps import histogram_of
from percore.results import figures
from percore.results.tokens import TokenCounts
from percore_workers.http.log import COLUMNS, OK, TOKEN_COLUMNS, outcome_name
from percore_workers.messages import CountedReply
from percore_workers.timing.histogram import Histogram
from percore_workers.timing.tally import MOST_BINS


@dataclass(frozen=True)
class TokenLog:
    """What `--api` adds to the log. The fields are those of `log.TOKEN_COLUMNS`."""

    index: Times
    first: Times
    last: Times
    gap: Times
    prompt_tokens: Times
    output_tokens: Times
    cached_tokens: Times
    later: Times

    def only(self, kept: NDArray[np.bool_]) -> TokenLog:
        """Return some of the requests."""
        return TokenLog(*(getattr(self, column)[kept] for column in TOKEN_COLUMNS))


@dataclass(frozen=True)
class Mix:
    """The lengths of each request of a language model's traffic, over those of the mean one."""

    prompt: Floats
    output: Floats
    prefill_share: float  # A full server spends this share of its time on the prompts.

    def work(self, index: Times) -> Floats:
        """Return how many mean requests would take as long as each of some requests."""
        prompts, outputs = self.prompt[index] - 1, self.output[index] - 1
        work: Floats = 1 + self.prefill_share * prompts + (1 - self.prefill_share) * outputs
        return work


@dataclass(frozen=True)
class RequestLog:
    """Requests in the order in which they were due. The fields are those of `log.COLUMNS`."""

    copy: Times
    due: Times
    sent: Times
    ended: Times
    outcome: Times
    tokens: TokenLog | None = None
    mix: Mix | None = None  # With this, a window is counted as if it had had the whole mix.

    @classmethod
    def of(cls, rows: bytes, has_tokens: bool = False) -> RequestLog:
        """Read the rows that the client's processes wrote."""
        width = len(COLUMNS) + has_tokens * len(TOKEN_COLUMNS)
        table = np.frombuffer(rows, np.int64).reshape(-1, width)
        columns = table[np.argsort(table[:, COLUMNS.index("due")], kind="stable")].T
        tokens = TokenLog(*columns[len(COLUMNS) :]) if has_tokens else None
        return replace(cls(*columns[: len(COLUMNS)]), tokens=tokens)

    def __len__(self) -> int:
        return len(self.due)

    def only(self, kept: NDArray[np.bool_]) -> RequestLog:
        """Return some of the requests."""
        log = RequestLog(*(getattr(self, column)[kept] for column in COLUMNS))
        return replace(log, tokens=self.tokens.only(kept), mix=self.mix) if self.tokens else log

    def sent_within(self, opened: int, closed: int) -> RequestLog:
        """Return the requests that began inside a window."""
        return self.only((self.sent >= opened) & (self.sent < closed))

    @property
    def successes(self) -> RequestLog:
        """The requests that were answered whole, with a status of success."""
        return self.only(self.outcome == OK)

    @property
    def failures(self) -> dict[str, int]:
        """The number of the other requests, by status or by cause, the commonest first."""
        counts = Counter(self.outcome[self.outcome != OK].tolist())
        return {outcome_name(outcome): count for outcome, count in counts.most_common()}

    def work_between(self, opened: int, closed: int) -> float:
        """Return the successes inside a window. One that straddles an edge counts by its share."""
        good = self.successes
        shares = _share_inside(good.sent, good.ended, opened, closed)
        if good.mix and good.tokens:
            shares *= good.mix.work(good.tokens.index)
        return float(shares.sum())

    @property
    def token_times(self) -> dict[str, Times]:
        """Each request's `ttft`, from when it was due, and its `tpot`, which one token makes 0."""
        tokens = self.tokens
        assert tokens
        tpot = (tokens.last - tokens.first) // np.maximum(1, tokens.later)
        return {"ttft": tokens.first - self.due, "tpot": tpot * (tokens.output_tokens > 1)}

    def token_counts(
        self, opened: int, closed: int, by_arrival: bool = False
    ) -> TokenCounts | None:
        """Count the tokens of the successes in a window, if the log has any counts.

        They count as their requests do, since the streams of a closed loop move in step, and so an
        edge may fall in any phase. In an open loop, a queue may grow, so count `by_arrival`.
        """
        good = self.successes
        timed = good.only((good.due >= opened) & (good.due < closed))
        if not (good.tokens and (tokens := timed.tokens)):
            return None
        inputs = outputs = _share_inside(good.sent, good.ended, opened, closed)
        if by_arrival:
            first, last = (
                np.where(good.tokens.first, at, good.ended)
                for at in (good.tokens.first, good.tokens.last)
            )
            inputs = ((first >= opened) & (first < closed)).astype(np.float64)
            outputs = _share_inside(first, last + 1, opened, closed)
        elif self.mix and (work := self.work_between(opened, closed)):
            inputs, outputs = (
                inputs * work / (inputs @ lengths[good.tokens.index])
                for lengths in (self.mix.prompt, self.mix.output)
            )
        times = timed.token_times
        cached, has_gaps = tokens.cached_tokens[tokens.cached_tokens >= 0], tokens.output_tokens > 1
        return TokenCounts(
            seconds=(closed - opened) / 1e9,
            input_inside=float(inputs @ good.tokens.prompt_tokens),
            output_inside=float(outputs @ good.tokens.output_tokens),
            requests=len(timed),
            prompt_tokens=int(tokens.prompt_tokens.sum()),
            output_tokens=int(tokens.output_tokens.sum()),
            cached_tokens=int(cached.sum()) if len(cached) else None,
            ttft=_saved(times["ttft"][tokens.output_tokens > 0]),
            tpot=_saved(times["tpot"][has_gaps]),
            longest_gap=_saved(tokens.gap[has_gaps]),
        )

    def counted(self, opened: int, closed: int, bin_ns: int, quota: int, keep: int) -> CountedReply:
        """Count one copy's requests as a worker counts its calls.

        Latency takes the first `quota` successes that start inside, or with 0 all of them.
        """
        while closed - opened > bin_ns * MOST_BINS:
            bin_ns *= 2
        timed = self.sent_within(opened, closed).successes
        lengths = (timed.ended - timed.sent)[: quota or None].tolist()
        kept = list(zip(timed.sent[:keep].tolist(), lengths, strict=False))
        latency = Histogram()
        latency.record(lengths, 1)
        starts = range(opened, closed, bin_ns)
        return {
            "event": "counted",
            "bins": [self.work_between(start, min(closed, start + bin_ns)) for start in starts],
            "bin_ns": bin_ns,
            "held_ns": 0,
            "latency": vars(latency),
            "kept": kept,
            "kept_shapes": [],
            "latency_by_band": [],
            "compiles_ns": [],
        }


def _share_inside(began: Times, ended: Times, opened: int, closed: int) -> Floats:
    inside = np.clip(ended, opened, closed) - np.clip(began, opened, closed)
    shares: Floats = inside / np.maximum(1, ended - began)
    return shares


def _saved(times: Times) -> figures.Histogram:
    return figures.Histogram(**vars(histogram_of(times)))
