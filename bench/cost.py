"""What percore itself takes: CPU, memory and time."""

from __future__ import annotations

import contextlib
import os
import pty
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

import percore
from bench import bare, models
from bench.judging import judge, judge_one, rates


def _start(*arguments: str, stderr: Any = subprocess.DEVNULL) -> psutil.Popen:
    command = [sys.executable, "-m", "percore", "run", *arguments, "--out=r.json", "--overwrite"]
    environment = {**os.environ, "TERM": "xterm"}
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, env=environment)


def _cpu_s(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def coordinator() -> None:
    """Check the CPU that the coordinator and resting workers use during timing."""
    ours, terminal = pty.openpty()
    flags = ["--layout=2x1", "--slice=off", "--no-solo", "--trials=1", "--duration=15"]
    process = _start("resnet50", *flags, stderr=terminal)
    while b"measuring" not in os.read(ours, 4096):
        pass
    before = _cpu_s(process.pid)
    time.sleep(12)
    judge_one("coordinator's share of a core", (_cpu_s(process.pid) - before) / 12, most=0.01)
    assert process.wait() == 0

    cases = percore.run("resnet50", layout="2x1,1x2", trials=1).cases
    resting = [worker.resting_cpu for case in cases for worker in case.trials[0].workers]
    judge_one("busiest resting worker's share", max(filter(None, resting)), most=0.001)


def _cost(*arguments: str) -> tuple[float, int]:
    """Return a run's seconds, and the peak memory of all its processes."""
    began, process, most = time.monotonic(), _start(*arguments), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            most = max(most, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.monotonic() - began, most


def memory() -> None:
    """Check that memory does not grow with a run's length."""

    def peak(model: str, seconds: int) -> int:
        flags = ["--layout=2x1", "--slice=off", "--no-solo", "--trials=1"]
        return _cost(model, *flags, f"--duration={seconds}")[1]

    for title, model in (("no-op", models.call("noop")), ("one Relu", models.relu())):
        judge_one(
            f"{title}: memory for 30 s / for 3 s", peak(model, 30) / peak(model, 3), most=1.15
        )


def scale() -> None:
    """Check the time and the total of a run with 128 workers."""
    began = time.monotonic()
    assert _start(models.call("sleeper"), "--layout=128x1", "--oversubscribe").wait() == 0
    judge_one("128 sleeping workers: minutes", (time.monotonic() - began) / 60, most=1)
    [case] = percore.load_result("r.json").cases
    worst = max((rate / (128 * 20) for rate in rates(case)), key=lambda ratio: abs(ratio - 1))
    judge_one("128 sleeping workers: worst trial / true", worst, 0.98, 1.02)


def growth() -> None:
    """Check the memory of all the processes, and the wall time, for ten times the job."""
    sleeper, brief = models.call("sleeper"), ["--trials=1", "--no-solo", "--oversubscribe"]
    for name, small, large in [
        ("workers", ["--layout=12x1"], ["--layout=120x1"]),
        (
            "cases",
            *(["--layout=1x1", f"--batch={','.join(map(str, range(1, n + 1)))}"] for n in (4, 40)),
        ),
        ("duration", ["--layout=2x1", "--duration=2"], ["--layout=2x1", "--duration=20"]),
    ]:
        before, after = (
            _cost(sleeper, *brief, "--duration=0.4", *flags) for flags in (small, large)
        )
        for what, small_cost, large_cost in zip(("time", "memory"), before, after, strict=True):
            judge_one(f"ten times the {name}: {what}", large_cost / small_cost, most=10)


def between_windows(rounds: int = 6) -> None:
    """Check how much of a trial is spent outside its timed windows."""
    model, ratios = models.resnet50(), []
    percore.run(model, layout="2x1", quick=True)
    for _ in range(rounds):
        began = time.monotonic()
        loops = bare.start("onnxruntime", model, "2x1")
        for loop in loops:
            loop.stdin.close()
        assert {loop.wait() for loop in loops} == {0}
        load_s = time.monotonic() - began
        result = percore.run(model, layout="2x1", trials=1)
        [trial] = result.cases[0].trials
        windows_s = sum(window.seconds for window in trial.windows)
        warm_s = max(worker.warmup.seconds for worker in trial.workers if worker.warmup)
        ratios.append((result.measuring_s - load_s - warm_s) / windows_s)
    judge("a cached ResNet-50 trial, less load and warm-up / its windows", ratios, most=1.25)


def help_time(rounds: int = 30) -> None:
    """Check the time of `percore --help` against that of importing typer."""

    def seconds(*arguments: str) -> float:
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        return time.monotonic() - began

    ratios = [
        seconds("-m", "percore", "--help") / seconds("-c", "import typer") for _ in range(rounds)
    ]
    judge("percore --help / import typer", ratios, most=3)


def big_report() -> None:
    """Check the time to write a report of 100 cases in every format."""
    batches = ",".join(map(str, range(1, 51)))
    flags = [
        f"--batch={batches}",
        "--layout=2x1,1x1",
        "--trials=2",
        "--duration=0.05",
        "--warmup=2",
    ]
    assert _start(models.call("takes_10_ms"), *flags, "--no-solo", "--keep-samples").wait() == 0
    outs = [f"--out=r.{end}" for end in ("html", "png", "md", "csv", "xlsx", "trace.json")]
    began = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "percore", "report", "r.json", *outs],
        capture_output=True,
        check=True,
    )
    judge_one(
        "a report of 100 cases, in all six formats: seconds", time.monotonic() - began, most=10
    )


def first_answer() -> None:
    """Check the time of a first run, with an empty cache."""
    for title, arguments in (("no arguments", []), ("MiniLM's ONNX file", [models.minilm()])):
        shutil.rmtree(os.environ["PERCORE_CACHE_DIR"], ignore_errors=True)
        began = time.monotonic()
        assert _start(*arguments).wait() == 0
        judge_one(f"{title}, empty cache: minutes", (time.monotonic() - began) / 60, most=1)


def operators() -> None:
    """Check the time of `percore ops` with its defaults."""
    began = time.monotonic()
    command = [sys.executable, "-m", "percore", "ops", "--out=r.json", "--overwrite"]
    subprocess.run(command, capture_output=True, check=True)
    judge_one("percore ops, 20 cases: minutes", (time.monotonic() - began) / 60, most=1)
