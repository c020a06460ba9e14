"""Running percore for real, briefly."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import percore

ROOT = Path(__file__).parents[2]
WORKLOADS = ROOT / "tests/support/workloads.py"
TORCH_MODELS = ROOT / "tests/support/torch_models.py"
TORCH_LINEAR = f"torch:{TORCH_MODELS}:linear"
DATA = ROOT / "tests/data"
CPUS = sorted(os.sched_getaffinity(0))
BRIEF = {"duration": 0.2, "trials": 1, "warmup": 1, "solo": False, "oversubscribe": True}
BRIEF_FLAGS = ["--duration=0.2", "--trials=1", "--warmup=1", "--no-solo", "--oversubscribe"]


def call(function):
    return f"call:{WORKLOADS}:{function}"


def brief(*models, **settings):
    if not {"layout", "cores"} & set(settings):  # Tests run side by side, so spread them out.
        lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
        settings["cores"] = f"cpu:{CPUS[lane % len(CPUS)]}"
    return percore.run(*models, **{**BRIEF, "layout": "1x1", **settings})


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
