"""A workload whose rate is set by a quota that refills, and not by the host."""

import time

RATE, BURST = 50, 25


def refills(worker, saved=BURST):
    tokens, counted_at = saved, time.monotonic()

    def work():
        nonlocal tokens, counted_at
        now = time.monotonic()
        tokens, counted_at = min(BURST, tokens + (now - counted_at) * RATE) - 1, now
        time.sleep(max(0.001, -tokens / RATE))

    return work


def spends_credit(worker):
    """It is unlimited in its first two processes, as if a credit that they share then ran out."""
    with open("starts", "a") as file:
        file.write(".")
        has_credit = file.tell() <= 2
    return (lambda: time.sleep(0.001)) if has_credit else refills(worker, saved=0)
