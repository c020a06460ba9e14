"""Workloads of known behaviour. They leave their evidence in the working folder."""

import ctypes
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time


def _nap():
    time.sleep(0.005)


def sleeps(worker):
    return _nap


def noop(worker):
    return lambda: None


def logs_calls(worker):
    """Worker 1 loads late and is three times as slow."""
    time.sleep(0.5 * worker.index)
    log = os.open(f"calls-{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def work():
        began = time.monotonic()
        time.sleep(0.01 + 0.02 * worker.index)
        os.write(log, f"{began} {time.monotonic()}\n".encode())

    return work


def introspects(worker):
    seen = {
        **vars(worker),
        "affinity": sorted(os.sched_getaffinity(0)),
        "environment": dict(os.environ),
        "path": sys.path,
        "python": sys.executable,
        "modules": list(sys.modules),
    }
    with open(f"seen-{worker.index}.json", "w") as file:
        json.dump(seen, file)
    return _nap


def forges_results(worker):
    def work():
        print('{"event": "counted", "bins": [1e9]}')
        os.write(1, b'\xff{"event": "error"}\n')
        assert not sys.stdin.read()
        _nap()

    return work


def leaves_children(worker):
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open("pids", "a") as file:
        file.write(f"{os.getpid()} {os.getppid()} {daemon.pid}\n")
    while os.path.exists("hold") and _saved_rounds() >= 2:
        _nap()
    return _nap


def _saved_rounds():
    with open("r.json") as file:
        return json.load(file).get("rounds", 0)


def has_ticking_children(worker):
    """A child, and a process that has left its parent, each note the time every 10 ms."""
    script = "import time\nwhile True: print(time.monotonic(), flush=True); time.sleep(0.01)"
    for name, start in (("child", ""), ("orphan", "import os; os.fork() and os._exit(0)\n")):
        with open(f"ticks-{name}", "w") as file:
            subprocess.Popen([sys.executable, "-S", "-c", start + script], stdout=file)
        while not os.path.getsize(f"ticks-{name}"):
            _nap()
    return _nap


def never_rests(worker):
    import hashlib

    def spin():
        block = bytes(1 << 24)
        while True:
            hashlib.sha256(block)

    threading.Thread(target=spin, daemon=True).start()
    return _nap


def escapes(worker):
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    return _nap


def _on_second_worker(fault):
    """The fault comes inside the window: after the one warm-up call and the few of calibration."""

    def load(worker):
        calls = itertools.count()

        def work():
            time.sleep(0.01)
            if worker.index == 1 and next(calls) == 5:
                print("last words")
                fault()

        return work

    return load


def _flood():
    while True:
        os.write(1, b"x" * 65536 + b"\n")


raises = _on_second_worker(lambda: 1 / 0)
segfaults = _on_second_worker(lambda: ctypes.string_at(0))
exits = _on_second_worker(lambda: sys.exit(0))
vanishes = _on_second_worker(lambda: os._exit(0))
is_killed = _on_second_worker(lambda: os.kill(os.getpid(), signal.SIGKILL))
loses_reaper = _on_second_worker(lambda: os.kill(os.getppid(), signal.SIGKILL))
hangs = _on_second_worker(lambda: time.sleep(600))
is_stopped = _on_second_worker(lambda: os.kill(os.getpid(), signal.SIGSTOP))
floods = _on_second_worker(_flood)


def raises_loading(worker):
    if worker.index == 1:
        raise RuntimeError("no \x1b[31mweights [bold]")
    return _nap


def hangs_loading(worker):
    time.sleep(600 * worker.index)
    return _nap


def fails_second_round(worker):
    assert not os.path.exists("loaded once")
    open("loaded once", "w").close()
    return _nap


def returns_nothing(worker):
    pass


def returns_coroutine(worker):
    async def work(x):
        pass

    return lambda: work(1)


def warms_late(worker):
    calls = itertools.count()
    return lambda: time.sleep(0.03 if next(calls) < 24 else 0.003)


def holds_memory(worker):
    """100 MiB of its own, 200 MiB more for a moment, and 100 MiB of a file that all share."""
    import mmap

    private = b"x" * (100 << 20)
    with open("shared.bin", "rb") as file:
        shared = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    assert shared.find(b"absent") < 0
    assert b"y" * (200 << 20)
    return lambda: (private, shared, _nap())


def dies_in_the_second_load(worker):
    again = os.path.exists(f"loaded {worker.index}")
    open(f"loaded {worker.index}", "w").close()
    return raises(worker) if again else _nap


def _forks(in_child, status):
    def run_child():
        if (child := os.fork()) == 0:
            in_child()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status

    def load(worker):
        run_child()
        return run_child

    return load


forks_and_exits = _forks(lambda: sys.exit(0), 0)
forks_and_exits_with_3 = _forks(lambda: sys.exit(3), 3)
forks_and_raises = _forks(lambda: 1 / 0, 1)


def batches(worker):
    """A call takes 12 ms and 1 ms for each item, and memory ends beyond a batch of 8."""
    if worker.batch > 8:
        raise MemoryError
    return lambda: time.sleep(0.012 + 0.001 * worker.batch)


def slow_batches(worker):
    """A call takes 40 ms, and 10 ms for each item."""
    return lambda: time.sleep(0.04 + 0.01 * worker.batch)


def fails_in_the_finals(worker):
    """Like `batches`, but a batch of 8 runs out of memory once the file `finals` exists."""
    if worker.batch == 8 and os.path.exists("finals"):
        raise MemoryError
    return batches(worker)


def costs_its_size(worker):
    return lambda n: time.sleep(n / 1000)


def logs_sizes(worker):
    log = os.open(f"sizes-{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def work(n, items):
        os.write(log, f"{n} {items}\n".encode())
        time.sleep(n * items / 1e4)

    return work


def compiles_each_size(worker):
    """Each new size takes 0.3 s, so a brief warm-up cannot cover them all."""
    seen = set()

    def work(n):
        time.sleep(0.001 if n in seen else 0.3)
        seen.add(n)

    return work


def _logged(name, seconds):
    log = os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def work():
        began = time.monotonic()
        time.sleep(seconds)
        os.write(log, f"{os.getpid()} {began} {time.monotonic()}\n".encode())

    return work


def embeds(worker):
    return _logged("embeds", 0.01)


def reranks(worker):
    return _logged("reranks", 0.005)


def holds_a_lock(worker):
    import fcntl

    lock = os.open("lock", os.O_RDWR | os.O_CREAT)

    def work():
        fcntl.flock(lock, fcntl.LOCK_EX)
        time.sleep(0.01)
        fcntl.flock(lock, fcntl.LOCK_UN)
        time.sleep(0.001)  # The lock is not fair, so the other process needs time to take it.

    return work


def sleeps_twice_as_long(worker):
    return lambda: time.sleep(0.01)


def loads_slowly(worker):
    time.sleep(3)
    return _nap


def slows_then_settles(worker):
    """A call takes 5 ms at first, and 20 ms from the sixth second on."""
    began = time.monotonic()
    return lambda: time.sleep(min(0.02, 0.005 + 0.0025 * (time.monotonic() - began)))
