"""The window arithmetic for servers: from the client's log to the work done, and the replies."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from percore.capacity.costs import Times
from percore_workers.http.log import COLUMNS, OK, outcome_name
from percore_workers.messages import CountedReply
from percore_workers.timing.histogram import Histogram
from percore_workers.timing.tally import MOST_BINS


@dataclass(frozen=True)
class RequestLog:
    """Requests in the order in which they were due. The fields are those of `log.COLUMNS`."""

    copy: Times
    due: Times
    sent: Times
    ended: Times
    outcome: Times

    @classmethod
    def of(cls, rows: bytes) -> RequestLog:
        """Read the rows that the client's processes wrote."""
        table = np.frombuffer(rows, np.int64).reshape(-1, len(COLUMNS))
        return cls(*table[np.argsort(table[:, COLUMNS.index("due")], kind="stable")].T)

    def __len__(self) -> int:
        return len(self.due)

    def only(self, kept: NDArray[np.bool_]) -> RequestLog:
        """Return some of the requests."""
        return RequestLog(*(getattr(self, column.name)[kept] for column in fields(self)))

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
        inside = np.clip(good.ended, opened, closed) - np.clip(good.sent, opened, closed)
        return float((inside / np.maximum(1, good.ended - good.sent)).sum())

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
