"""A workload whose rate is set by a quota that refills, and not by the host."""

import time

RATE, BURST = 50, 25


def refills(worker):
    tokens, counted_at = BURST, time.monotonic()

    def work():
        nonlocal tokens, counted_at
        now = time.monotonic()
        tokens, counted_at = min(BURST, tokens + (now - counted_at) * RATE) - 1, now
        time.sleep(max(0.001, -tokens / RATE))

    return work
