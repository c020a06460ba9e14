"""A workload whose rate is set by a quota that refills, and not by the host."""

import contextlib
import os
import threading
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


def prefetches(worker):
    """Each call takes an item that `producing` has put into the folder `queue`."""

    def work():
        while not (items := os.listdir("queue")):
            time.sleep(0.001)
        os.remove(f"queue/{items[0]}")
        time.sleep(0.001)

    return work


@contextlib.contextmanager
def producing():
    """Fill the queue from this process, since a resting worker's own threads are frozen."""
    os.mkdir("queue")
    is_done = threading.Event()

    def fill():
        while not is_done.wait(1 / RATE):
            if len(os.listdir("queue")) < BURST:
                os.close(os.open(f"queue/{time.monotonic_ns()}", os.O_CREAT))

    (producer := threading.Thread(target=fill)).start()
    try:
        yield
    finally:
        is_done.set()
        producer.join()
