"""Child processes, from the coordinator's side: starting them, awaiting replies, ending them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import percore_workers
from percore import text
from percore.errors import UsageError
from percore.host.tools import tool_environment
from percore_workers.http.messages import ClientCommand, ClientRequest
from percore_workers.messages import AnyRequest, JobRequest
from percore_workers.process.usage import descendants

_BOOTSTRAP = Path(percore_workers.__file__).with_name("bootstrap.py")
# Beyond this, printing is what is being measured.
FLOOD_BYTES = 64 * 2**20
_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMEXPR")
_NO_TELEMETRY = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY")
_TICK_S = 0.5


class ChildFailed(Exception):
    """A child refused its job, raised an exception, hung or died."""

    def __init__(self, child: Child, cause: str, kind: str) -> None:
        self.cause = child.scrub(cause)
        self.kind = kind  # refusal (the user can put it right), fallback, exception or death
        self.phase = child.phase
        self.started = child.pid is not None
        self.log, self.long_log = child.log_tail(), child.log_text(2**20)
        self.heading = f"{child.name} failed while {child.phase}"
        self.kept: Path | None = None  # Where the whole log is.

    def __str__(self) -> str:
        return self.told(None)

    def told(self, explanation: str | None) -> str:
        """Return the error's text, with a backend's explanation before the cause if it has one."""
        lines = [f"{self.heading}: {explanation or self.cause}"]
        if explanation and self.cause:
            lines.append(self.cause)
        if self.log:
            lines.append(f"The end of its log:\n{self.log}")
        if self.kept:
            lines.append(f"The whole log: {self.kept}")
        return "\n".join(lines)


class Child:
    """A child process, with its pipes and its log. Always end it with `stop`."""

    def __init__(
        self,
        name: str,
        phase: str,
        python: str,
        request: JobRequest | ClientRequest,
        threads: int,
        environment: Mapping[str, str | None],
        scrub: Callable[[str], str] = str,
    ) -> None:
        """`scrub` takes any secrets out of what it says."""
        self.name, self.phase, self.scrub = name, phase, scrub
        self.pid: int | None = None  # Of the worker; `_reaper` is its parent.
        self.inbox: list[dict[str, Any]] = []
        self.failure: ChildFailed | None = None
        self._unread = b""
        try:
            # A file rather than a pipe: nothing has to wake up to drain it.
            self.log = tempfile.TemporaryFile()  # noqa: SIM115
            self._reaper = subprocess.Popen(
                [python, _BOOTSTRAP],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env=_environment(python, threads, environment),
                start_new_session=True,  # Ctrl-C is for the coordinator, which then stops these.
            )
        except OSError as error:
            raise UsageError(f"cannot start {python}: {error.strerror}") from error
        assert self._reaper.stdin and self._reaper.stdout
        self._requests, self._replies = self._reaper.stdin, self._reaper.stdout
        self.send(request)

    def assign(self, name: str, phase: str, request: JobRequest) -> None:
        """Give another job to a child that has finished its last one."""
        self.name, self.phase = name, phase
        self.log.seek(0)
        self.log.truncate()
        self.send(request)

    @property
    def reaper_pid(self) -> int:
        """The id of the process that all of its others descend from."""
        return self._reaper.pid

    def shorten_log(self, most: int) -> None:
        """Drop all but the end of its log, if that has grown beyond so many bytes."""
        if os.fstat(self.log.fileno()).st_size > most:
            end = self.log_text(2**16)
            os.ftruncate(self.log.fileno(), 0)
            os.lseek(self.log.fileno(), 0, os.SEEK_SET)
            os.write(self.log.fileno(), end.encode())

    def fileno(self) -> int:
        """Return the descriptor that its replies arrive on, for polling."""
        return self._replies.fileno()

    def send(self, request: AnyRequest | ClientRequest | ClientCommand) -> None:
        """Write a request to it."""
        with contextlib.suppress(BrokenPipeError):  # Reading will say how it ended.
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()

    def read(self) -> None:
        """Read its messages into `inbox`. This blocks unless its pipe is readable or closed."""
        data = os.read(self.fileno(), 1 << 16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in filter(None, lines):
            self._handle_line(line)
        if len(self._unread) > FLOOD_BYTES // 16:
            self.fail("it flooded its output")
        if not data:
            self._wait(time.monotonic() + 1)
            self.fail(_exit_cause(self._reaper.returncode))

    def inspect(self) -> None:
        """Check for failures that send no message: a flooded log, or a dead reaper."""
        most = FLOOD_BYTES * (16 if self.phase == "compiling" else 1)  # A verbose build's log.
        if os.fstat(self.log.fileno()).st_size > most:
            self.inbox.clear()
            self.fail(f"it flooded its output with over {text.size(most)}; print less")
        elif self._reaper.poll():
            self.fail(_exit_cause(self._reaper.returncode))

    def fail(self, cause: str, kind: str = "death") -> ChildFailed:
        """Record a failure, unless it has one already, and return the first."""
        self.failure = self.failure or ChildFailed(self, cause, kind)
        return self.failure

    def hung(self, seconds: float) -> ChildFailed:
        """Have it log its stack, and then record and return the failure of a timeout."""
        self.signal(signal.SIGUSR1)  # It answers by logging its stack.
        time.sleep(0.2)
        return self.fail(
            f"it hung, and timed out after {text.duration(seconds)}; "
            "if it is only slow, raise --timeout"
        )

    def signal(self, number: int) -> None:
        """Send a signal to the worker, if it has started and is still there."""
        if self.pid and self._reaper.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def signal_descendants(self, number: int) -> None:
        """Send a signal to every process that the worker started, even one that has left it."""
        if self.pid and self._reaper.poll() is None:
            for pid in descendants(self._reaper.pid):
                # If the interpreter is a wrapper script, the reaper is among these too.
                if self.pid not in (pid, *descendants(pid)):
                    with contextlib.suppress(OSError):
                        os.kill(pid, number)

    def pause(self) -> None:
        """Stop the worker and its descendants, so that they use no CPU."""
        self.signal(signal.SIGSTOP)
        self.signal_descendants(signal.SIGSTOP)

    def resume(self) -> None:
        """Let the worker and its descendants go on."""
        self.signal_descendants(signal.SIGCONT)
        self.signal(signal.SIGCONT)

    def log_text(self, most: int) -> str:
        """Return the end of its log, up to `most` bytes."""
        end = os.fstat(self.log.fileno()).st_size
        tail = os.pread(self.log.fileno(), most, max(0, end - most))
        return self.scrub(tail.decode(errors="replace"))

    def log_tail(self) -> str:
        """Return the last few lines of its log, without colours or percore's own frames."""
        tail = self.log_text(16_000)
        # Frames of our own loop say nothing about a crash or a hang in the workload.
        ours = rf'^  File "{re.escape(str(_BOOTSTRAP.parent))}.*\n(    .*\n)*'
        # From 3.14, Python follows a crash's stack with one of C, which would fill the tail.
        c_stack = r"^Current thread's C stack trace.*\n(  .*\n)*"
        tail = re.sub(rf"{ours}|{c_stack}|\x1b\[[\d;]*m", "", tail, flags=re.MULTILINE)
        lines = list(filter(str.strip, tail.splitlines()))
        return "\n".join(line[:300] for line in lines[-12:])

    def _handle_line(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            event = message["event"]
        except (ValueError, KeyError, TypeError):
            if self.pid:
                self.fail("it wrote into the pipe that carries its results")
            else:
                self.log.write(line + b"\n")  # A wrapper script, or a noisy sitecustomize.
                self.log.flush()
            return
        if event == "hello":
            self.pid = message["pid"]
        elif event == "error":
            self.fail(message["message"], message["kind"])
        elif event == "ended":
            self.fail(_exit_cause(message["code"]))
        else:
            self.inbox.append(message)

    def _wait(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._reaper.wait(max(0, deadline - time.monotonic()))


def stop(children: Iterable[Child], grace_s: float = 0) -> None:
    """Stop children, and return once they and their descendants have gone.

    `grace_s` lets them exit by themselves.
    """
    children = [child for child in children if not child.log.closed]
    try:
        deadline = time.monotonic() + grace_s
        for child in children:
            child._wait(deadline)
    finally:
        for child in children:
            with contextlib.suppress(OSError):
                child._requests.close()  # The reaper's cue.
    # Freeing tens of GiB, or a device, takes seconds.
    deadline = time.monotonic() + 30
    for child in children:
        if child.pid not in (None, child._reaper.pid):
            child._wait(deadline)
        if child._reaper.poll() != 0:
            with contextlib.suppress(OSError):
                os.killpg(child._reaper.pid, signal.SIGKILL)
            child._wait(deadline + 5)
        child._replies.close()
        child.log.close()


def usual_variables(threads: int) -> dict[str, str]:
    """Return the variables of every child: its libraries' threads, and no telemetry."""
    counts = {f"{library}_NUM_THREADS": str(threads) for library in _THREAD_VARIABLES}
    return counts | dict.fromkeys(_NO_TELEMETRY, "1")


def _environment(python: str, threads: int, changes: Mapping[str, str | None]) -> dict[str, str]:
    # A vendor's compiler lies beside its interpreter.
    path = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)])
    return tool_environment({"PATH": path, **usual_variables(threads), **changes})


def _exit_cause(code: int | None) -> str:
    if code is None:
        return "it closed the pipe that carries its results"
    if code >= 0:
        return f"it exited early, with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    if name == "SIGKILL":
        return (
            "it was killed by SIGKILL, which usually means that memory ran out; try a smaller "
            "--batch, fewer workers, or --slice off to load one set-up at a time"
        )
    return f"it was killed by {name}"


class Arrival(NamedTuple):
    """A child's message, and when it arrived by the monotonic clock."""

    message: dict[str, Any]
    at: float


def gather(
    children: Sequence[Child],
    event: str,
    on_tick: Callable[[list[Child]], None],
    then: str | None = None,
    first_tick_s: float = _TICK_S,
) -> list[Arrival]:
    """Return each child's next message, or raise ChildFailed as soon as one has failed.

    `on_tick` gets those still awaited, twice a second. `then` is the phase that the event begins.
    """
    answers: dict[Child, Arrival] = {}
    by_descriptor = {child.fileno(): child for child in children}
    poll = select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    fresh, next_tick = list(children), time.monotonic() + min(first_tick_s, _TICK_S)
    while True:
        for child in fresh:
            if child.inbox and child not in answers:
                answers[child] = Arrival(child.inbox.pop(0), time.monotonic())
                if answers[child].message["event"] != event:
                    raise child.fail(
                        "it sent a reply that percore had not asked for; check whether the "
                        "workload forks"
                    )
                child.phase = then or child.phase
            if child.failure and event == "done" and child in answers:
                poll.unregister(child)  # Its work is whole, and how it exits is no matter.
            elif child.failure and not child.inbox:
                raise child.failure
        if len(answers) == len(children):
            return [answers[child] for child in children]
        if time.monotonic() >= next_tick:
            next_tick = time.monotonic() + _TICK_S
            awaited = [child for child in children if child not in answers]
            on_tick(awaited)
            for child in awaited:
                child.inspect()
            fresh = awaited
            continue
        ready = poll.poll(max(0, next_tick - time.monotonic()) * 1000)
        fresh = [by_descriptor[descriptor] for descriptor, _ in ready]
        for child in fresh:
            child.read()
