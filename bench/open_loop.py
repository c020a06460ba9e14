"""An open-loop client that shares no code with percore's, to check its latencies against."""

from __future__ import annotations

import http.client
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

_THREADS = 256


def latencies_s(
    url: str,
    bodies: Sequence[bytes],
    arrivals_s: Sequence[float],
    media_type: str = "application/json",
) -> list[float]:
    """Post the bodies in turn at these times. A request that fails has an infinite latency."""
    address, local = urlsplit(url), threading.local()

    def send(body: bytes, due: float) -> float:
        if time.monotonic() > getattr(local, "used", 0) + 1.5:
            local.connection = http.client.HTTPConnection(address.netloc, timeout=30)
        try:
            local.connection.request("POST", address.path, body, {"Content-Type": media_type})
            response = local.connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            local.used = 0
            return float("inf")
        local.used = time.monotonic()
        return time.monotonic() - due if response.status == 200 else float("inf")

    start, sent = time.monotonic() + 0.05, []
    with ThreadPoolExecutor(_THREADS) as threads:
        for index, arrival in enumerate(arrivals_s):
            time.sleep(max(0, start + arrival - time.monotonic()))
            sent.append(threads.submit(send, bodies[index % len(bodies)], start + arrival))
    return [request.result() for request in sent]


def peak(url: str, bodies: Sequence[bytes], media_type: str, seconds: float) -> float:
    """Return the answers a second with six requests in flight, after a second of warm-up."""
    address, opens = urlsplit(url), time.monotonic() + 1

    def answers(seed: int) -> int:
        count, source = 0, random.Random(seed)
        with closing(http.client.HTTPConnection(address.netloc, timeout=30)) as connection:
            while time.monotonic() < opens + seconds:
                body = source.choice(bodies)
                connection.request("POST", address.path, body, {"Content-Type": media_type})
                response = connection.getresponse()
                said = response.read()
                assert response.status in (200, 429, 503), said
                count += response.status == 200 and opens < time.monotonic() < opens + seconds
        return count

    with ThreadPoolExecutor(6) as threads:
        return sum(threads.map(answers, range(6))) / seconds
