"""Running percore for real, briefly."""

import gc
import io
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import psutil
import pytest

import percore
import percore.cli

ROOT = Path(__file__).parents[2]
WORKLOADS = ROOT / "tests/support/workloads.py"
TORCH_MODELS = ROOT / "tests/support/torch_models.py"
TORCH_LINEAR = f"torch:{TORCH_MODELS}:linear"
DATA = ROOT / "tests/data"
CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="each worker needs a CPU of its own")
BRIEF = {"duration": 0.2, "trials": 1, "warmup": 1, "solo": False, "oversubscribe": True}
BRIEF_FLAGS = ["--duration=0.2", "--trials=1", "--warmup=1", "--no-solo", "--oversubscribe"]


def call(function):
    return f"call:{WORKLOADS}:{function}"


def brief(*models, **settings):
    if not {"layout", "cores"} & set(settings):  # Tests run side by side, so spread them out.
        lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
        settings["cores"] = f"cpu:{CPUS[lane % len(CPUS)]}"
    return percore.run(*models, **{**BRIEF, "layout": "1x1", **settings})


def briefest(*models, **settings):
    """Make a run whose rate does not matter. A real model keeps a CPU busy while it is timed."""
    return brief(*models, **{"duration": 0.02, **settings})


def start(*arguments, **popen):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-m", "percore", *map(str, arguments)], **pipes | popen
    )


def cli(*arguments, status=0):
    process = start(*arguments)
    out, err = process.communicate()
    assert process.returncode == status, out + err
    return subprocess.CompletedProcess(arguments, status, out, err)


def invoke(*arguments, status=0):
    """Do as `cli` does, but in this process, which has imported percore already."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["percore", *map(str, arguments)])
        patch.setattr(gc, "freeze", lambda: None)  # It is meant for a process that then exits.
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        with pytest.raises(SystemExit) as ended:
            percore.cli.main()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    printed = [stream.buffer.getvalue().decode() for stream in (out, err)]
    assert ended.value.code == status, "".join(printed)
    return subprocess.CompletedProcess(arguments, status, *printed)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
