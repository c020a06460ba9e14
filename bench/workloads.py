"""Workloads whose rate is known. They sleep until deadlines, so late wake-ups do not add up."""

from __future__ import annotations

import fcntl
import hashlib
import itertools
import math
import os
import struct
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], None]


def _paced(period: float) -> Work:
    due = 0.0

    def work() -> None:
        nonlocal due
        now = time.monotonic()
        due = (due if now - due < period / 2 else now) + period
        time.sleep(max(0, due - now))

    return work


def _exactly(seconds: float) -> Work:
    """Shorten each sleep by what the last ones overran, so that calls average `seconds`."""
    overrun = 0.0

    def work() -> None:
        nonlocal overrun
        began = time.monotonic()
        time.sleep(seconds - min(overrun, seconds / 2))
        overrun = min(max(0, overrun + time.monotonic() - began - seconds), seconds)

    return work


def _served(seconds: float) -> Work:
    """One server for all the workers, which takes them in order of arrival."""
    file = os.open("server", os.O_RDWR | os.O_CREAT)

    def work() -> None:
        fcntl.flock(file, fcntl.LOCK_EX)
        [free] = struct.unpack("d", os.pread(file, 8, 0) or bytes(8))
        done = max(free, time.monotonic()) + seconds
        os.pwrite(file, struct.pack("d", done), 0)
        fcntl.flock(file, fcntl.LOCK_UN)
        time.sleep(max(0, done - time.monotonic()))

    return work


def independent(worker: Any) -> Work:
    """Take 20 ms a call, sharing nothing."""
    return _paced(0.02)


def sleeper(worker: Any) -> Work:
    """Take 50 ms a call, sharing nothing."""
    return _paced(0.05)


def takes_10_ms(worker: Any) -> Work:
    """Take 10 ms from each call's start, spinning for the last of them to be exact."""
    work = costs_its_size(worker)
    return lambda: work(10)


def costs_its_size(worker: Any) -> Callable[[int], None]:
    """Take n ms at size n, however many items the call has."""

    def work(n: int) -> None:
        until = time.monotonic() + n / 1000
        time.sleep((n - 1) / 1000)
        while time.monotonic() < until:
            pass

    return work


def every_10_ms(worker: Any) -> Work:
    """Take 10 ms a call, sharing nothing."""
    return _exactly(0.01)


def every_5_ms(worker: Any) -> Work:
    """Take 5 ms a call, sharing nothing."""
    return _exactly(0.005)


def shares_a_server(worker: Any) -> Work:
    """Share a server that takes 10 ms."""
    return _served(0.01)


def _drifting(seconds: float) -> Work:
    """Have the speed swing by 25% either way every 23 s, as a host's might."""
    return lambda: time.sleep(seconds / (1 + 0.25 * math.sin(time.monotonic() * math.tau / 23)))


def drifts(worker: Any) -> Work:
    """Take about 10 ms a call."""
    return _drifting(0.01)


def drifts_and_loses(worker: Any) -> Work:
    """Give 10% less throughput than `drifts`."""
    return _drifting(0.01 / 0.9)


def staggered(worker: Any) -> Work:
    """Load 2 s after the previous worker, then share a server that takes 10 ms."""
    time.sleep(2 * worker.index)
    return _served(0.01)


def shared_and_slow(worker: Any) -> Work:
    """Share a server that takes 110 ms."""
    return _served(0.11)


def longer_than_the_window(worker: Any) -> Work:
    """Take 1.3 s a call, sharing nothing."""
    return _paced(1.3)


def shared_and_longer(worker: Any) -> Work:
    """Share a server that takes 700 ms."""
    return _served(0.7)


def unequal(worker: Any) -> Work:
    """Share a server, on which each worker's calls take 20 ms more than the previous one's."""
    return _served(0.01 + 0.02 * worker.index)


def noop(worker: Any) -> Work:
    """Do nothing."""
    return lambda: None


def _compute(rounds: int) -> None:
    hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)


def computes(worker: Any) -> Work:
    """Do a fixed amount of arithmetic."""
    return lambda: _compute(20_000)


def behind_a_lock(worker: Any) -> Work:
    """Compute while holding a lock that all the workers share."""
    file = os.open("lock", os.O_RDWR | os.O_CREAT)

    def work() -> None:
        fcntl.flock(file, fcntl.LOCK_EX)
        _compute(20_000)
        fcntl.flock(file, fcntl.LOCK_UN)

    return work


def one_is_slow(worker: Any) -> Work:
    """Compute more, the higher the worker's index."""
    return lambda: _compute(20_000 * (1 + worker.index))


def slows_with_time(worker: Any) -> Work:
    """Compute 2% more in each call, as if each left something for later ones to go through."""
    calls = itertools.count()
    return lambda: _compute(int(10_000 * 1.02 ** next(calls)))


def streams_memory(worker: Any) -> Work:
    """Copy 128 MiB, which is more than a cache holds."""
    source, target = (memoryview(bytearray(b"x") * 2**27) for _ in range(2))

    def work() -> None:
        target[:] = source

    return work


def relu(batch: int) -> tuple[Any, ...]:
    """Return a torch ReLU and its inputs."""
    import torch

    return torch.nn.ReLU(), (torch.rand(batch, 4),)
