"""One queue that all the workers serve, while the coordinator sleeps.

The arrivals are written down beforehand, so no process has to wake up to make them, and a slow
worker cannot delay them. A free worker claims the next batch, and sleeps until that is due.
The file is all 64-bit numbers: the length of each field of `Lanes`, those fields, and then a log
with a row for each call.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import time
from array import array
from dataclasses import fields
from itertools import accumulate
from typing import Any, Callable, Sequence

from percore_workers.timing.batching import Lanes, Rules

_HEADER = len(fields(Lanes))

# Given a batch's model and the shape of each of its items, this returns the function that runs
# the batch and tells when it began and ended.
Batcher = Callable[[int, Sequence[int]], Callable[[], "tuple[int, int]"]]


class Queue:
    """One process's or stream's handle on the queue's file.

    A lock belongs to an open file, so each stream has a Queue of its own.
    """

    def __init__(self, path: str, worker: int = -1) -> None:
        self._file = open(path, "a+b")  # noqa: SIM115
        self._worker = worker

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def fill(self, requests: Lanes) -> None:
        """Start a new run with these requests. It drops the last log."""
        columns = [getattr(requests, field.name) for field in fields(Lanes)]
        self._file.truncate(0)
        for column in (list(map(len, columns)), *columns):
            self._file.write(array("q", column).tobytes())
        self._file.flush()

    def log(self) -> bytes:
        """Return the log of calls, as rows of `batching.COLUMNS`, once every worker has stopped."""
        self._file.seek(8 * self._edges()[-1])
        return self._file.read()

    def serve(self, batcher: Batcher, rules: Rules) -> None:
        """Claim and run batches until none is left or the rules end the run; then log them."""
        edges, lock, log = self._edges(), self._file.fileno(), array("q")
        cells: Any = memoryview(mmap.mmap(lock, 8 * edges[-1])).cast("q")
        requests = Lanes(*(cells[low:high] for low, high in zip(edges, edges[1:])))
        opens, clock = rules.opens, time.monotonic_ns
        while True:
            fcntl.flock(lock, fcntl.LOCK_EX)
            since, now = requests.waiting_since(), clock() - opens
            if since is None or now > min(rules.last_start, since + rules.longest_wait):
                break
            due, model, first, after = requests.take(now, rules.max_wait)
            fcntl.flock(lock, fcntl.LOCK_UN)
            run = batcher(model, requests.shapes[first:after])
            while (early := opens + due - clock()) > 0:
                time.sleep(early / 1e9)
            began, ended = run()
            log.extend((first, after, model, self._worker, due, began - opens, ended - opens))
        self._file.write(log.tobytes())
        self._file.flush()
        fcntl.flock(lock, fcntl.LOCK_UN)

    def _edges(self) -> list[int]:
        """Return where each field begins, and where the last one ends."""
        lengths = array("q", os.pread(self._file.fileno(), 8 * _HEADER, 0))
        return list(accumulate([_HEADER, *lengths]))
