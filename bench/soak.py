"""Runs with faults at random moments: `make soak`, or `make soak ARGS="RUNS FIRST_SEED"`.

None may hang, end in a traceback, or leave an orphan, an unreadable file or a wrong total. What was
cut short must then resume to its end.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import psutil

import percore
from bench import models

_TRUE_RATE = 40  # There are two workers, each paced at 50 ms.
_TIMEOUT_S = 90
_FLAGS = "--layout=2x1 --oversubscribe --trials=2 --duration=0.4 --warmup=2 --no-solo --timeout=3s"


class Run:
    """One seeded attempt to break percore, in a folder of its own."""

    def __init__(self, seed: int, folder: Path) -> None:
        from support import http_servers

        self.random, self.folder = Random(seed), folder
        self.processes: list[subprocess.Popen[str]] = []
        self.stderr = ""
        # The server ignores SIGTERM, and has a child in another session that does so too.
        server = http_servers.command("--ms=50", "--ignore-term", "--daemon")
        self.is_server = self.random.random() < 1 / 3
        self.models = [server if self.is_server else models.call("sleeper")]
        self.command = self.random.choice([["run"], ["run"], ["load", "--rate=20"]])

    def start(self, out: str = "r.json", *more: str) -> subprocess.Popen[str]:
        """Start percore, with its result in `out`."""
        variables = {name: str(self.folder) for name in ("TMPDIR", "SOAK")}
        variables |= {f"PERCORE_{name}_DIR": str(self.folder / name) for name in ("CACHE", "LOCK")}
        words = [*self.command, *self.models, *_FLAGS.split(), f"--out={out}", *more]
        if self.models[0].startswith("server:"):
            words.append("--streams=3")
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-m", "percore", *words],
                cwd=self.folder,
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return self.processes[-1]

    def pause(self) -> None:
        """Sleep until a random moment of the run."""
        time.sleep(self.random.uniform(0.1, 6 if self.is_server else 2.6))

    def settle(self) -> list[int]:
        """Wait for the processes, check what they left, and return their exit statuses."""
        statuses = []
        while self.processes:
            process = self.processes.pop()
            stderr = process.communicate(timeout=_TIMEOUT_S)[1]
            assert "this is a bug" not in stderr, stderr
            self.stderr = stderr
            statuses.append(process.returncode)
        left = psutil.wait_procs(list(self.family()), timeout=10)[1]
        assert not [process for process in left if process.status() != psutil.STATUS_ZOMBIE], (
            "an orphan"
        )
        for path in self.folder.glob("*.json"):
            for case in percore.load_result(path).cases:
                assert (case.status == "ok") == bool(case.throughput), "a failed case has a total"
                for trial in case.trials:
                    assert len(trial.workers) == 2, "a partial set"
                    right = abs(trial.throughput / _TRUE_RATE - 1) < 0.1
                    assert right or case.backend not in ("call", "server"), (
                        f"a total of {trial.throughput}"
                    )
        return statuses

    def family(self) -> Iterator[psutil.Process]:
        """Yield every live process that this run started."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("SOAK") == str(self.folder):
                    yield process


def _signal_a_child(number: int) -> Callable[[Run], None]:
    def fault(run: Run) -> None:
        process = run.start()
        # Jobs before the first save get 90 s whatever --timeout says, too long to wait out here.
        while number == signal.SIGSTOP and not (run.folder / "r.json").exists():
            time.sleep(0.02)
        run.pause()
        while process.poll() is None:  # Wait for a worker, since some moments have none.
            with contextlib.suppress(psutil.Error, IndexError):
                reapers = psutil.Process(process.pid).children()
                workers = [worker for reaper in reapers for worker in reaper.children()]
                return run.random.choice(workers).send_signal(number)
            time.sleep(0.02)

    return fault


def _kill_the_coordinator(run: Run) -> None:
    process = run.start()
    run.pause()
    process.send_signal(run.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))


def _fill_the_disk(run: Run) -> None:
    relu = models.relu(run.folder)
    if run.random.randint(0, 1) and not run.is_server:
        run.models.append(relu)
    process = run.start()
    run.pause()
    with open(run.folder / "filler", "wb", buffering=0) as filler:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                while filler.write(bytes(1 << 16)):
                    pass
            time.sleep(0.02)
            assert time.time() - run.folder.stat().st_mtime < _TIMEOUT_S, "a hang"
    (run.folder / "filler").unlink()


def _cut_a_cache_entry(run: Run) -> None:
    run.command, run.models = ["run"], [models.relu(run.folder)]
    run.start("first.json", "--trials=1").wait(_TIMEOUT_S)
    files = sorted(run.folder.glob("CACHE/percore-" + "?" * 24 + "/*"))
    if run.random.random() < 0.5:
        run.start()
        run.pause()
    with contextlib.suppress(FileNotFoundError):
        path = run.random.choice(files)
        os.truncate(path, run.random.randrange(max(1, path.stat().st_size)))


def _two_at_once(run: Run) -> None:
    run.start()
    time.sleep(run.random.uniform(0, 1))
    run.start(run.random.choice(["r.json", "other.json"]))


FAULTS = {
    "a worker killed": _signal_a_child(signal.SIGKILL),
    "a worker stopped": _signal_a_child(signal.SIGSTOP),
    "the coordinator killed": _kill_the_coordinator,
    "a cache entry cut short": _cut_a_cache_entry,
    "two runs at once": _two_at_once,
    "the disk full": _fill_the_disk,
}


def one_run(seed: int, may_mount: bool) -> tuple[str, str]:
    """Run with one fault and then resume. Return the fault's name and the outcome."""
    names = [name for name in FAULTS if may_mount or name != "the disk full"]
    name = names[seed % len(names)]
    folder = Path(tempfile.mkdtemp(prefix="percore-soak-"))
    run = Run(seed, folder)
    title = f"{name}, of a server" if run.is_server and "cache" not in name else name
    if may_mount:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "soak", folder], check=True)
    try:
        FAULTS[name](run)
        statuses = run.settle()
        run.start("r.json", "--resume")
        assert run.settle()[0] in (0, 1), f"it could not be resumed: {run.stderr}"
        assert percore.load_result(folder / "r.json").status == "complete"
        return title, f"exit {'+'.join(map(str, sorted(statuses[:2])))}"
    except (AssertionError, percore.UsageError, subprocess.TimeoutExpired) as error:
        print(f"seed {seed}, {title}: {error}", flush=True)
        for process in run.family():
            process.kill()
        return title, "FAILED"
    finally:
        if may_mount:
            subprocess.run(["umount", "--lazy", folder], check=True)
        shutil.rmtree(folder)


def main(runs: int = 204, first: int = 0) -> int:
    """Run the seeds, print a count of each outcome, and return the exit status."""
    isolate = ["unshare", "--mount", "--map-root-user"]
    may_mount = "PERCORE_SOAK_MOUNTS" in os.environ
    if not may_mount and subprocess.run([*isolate, "true"]).returncode == 0:
        command = [*isolate, sys.executable, "-m", "bench.soak", str(runs), str(first)]
        os.execvpe(command[0], command, os.environ | {"PERCORE_SOAK_MOUNTS": "1"})
    if not may_mount:
        print("the disk full: left out, since no mount namespace can be made here")
    with ThreadPoolExecutor(2) as lanes:
        seeds = range(first, first + runs)
        outcomes = Counter(lanes.map(lambda seed: one_run(seed, may_mount), seeds))
    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{name:36} {outcome:12} {count:4}")
    return any(outcome == "FAILED" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
