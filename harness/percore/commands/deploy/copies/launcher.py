"""Starts the pinned copies that deployment.json describes, and HAProxy in front of them.

This file is the `server.py` of a deployed folder. It needs only Python 3.8 or later, on Linux.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import http.client
import json
import math
import os
import re
import resource
import shutil
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

NO_PROXY = "HAProxy is not installed; on Debian or Ubuntu, run: sudo apt-get install haproxy"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
# By then the proxy's checks have failed, so it sends nothing to a copy that is loading again.
_RESTART_S = 2.0
# The usual limit of 1,024 files would cap a copy's connections. HAProxy sizes its tables by the
# hard limit, which some systems set to a billion.
_SOFT_FILES, _HARD_FILES = 2**16, 2**20
_prctl = ctypes.CDLL(None).prctl


@dataclass
class Program:
    """A copy or the proxy. It runs under a reaper, which ends whatever processes it leaves."""

    name: str
    command: list[str]
    cpus: list[int]
    environment: dict[str, str]
    stop_signal: int = signal.SIGTERM
    reaper: int = 0
    restart_at: float = math.inf

    def start(self) -> None:
        """Start it, already pinned."""
        parent, self.restart_at = os.getpid(), math.inf
        self.reaper = os.fork()
        if not self.reaper:
            try:
                self._reap(parent)
            finally:
                _kill_descendants()
                os._exit(0)

    def is_running(self) -> bool:
        """Return whether it is still there."""
        if self.reaper and os.waitpid(self.reaper, os.WNOHANG)[0]:
            self.reaper = 0
        return bool(self.reaper)

    def _reap(self, parent: int) -> None:
        """Run the program until it ends, or until SIGHUP, which the parent's death sends too."""
        os.setsid()  # Ctrl-C is for the parent, which stops the proxy before the copies.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGHUP), 0, 0, 0)
        if os.getppid() != parent:
            return
        child, is_stopping = os.fork() or self._execute(), False
        while (number := signal.sigwait(_SIGNALS)) != signal.SIGHUP:
            if number != signal.SIGCHLD:
                is_stopping = True
                os.kill(child, self.stop_signal)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    if not is_stopping:
                        _say(f"{self.name} ended with {_cause(ended[1])}")
                    return

    def _execute(self) -> NoReturn:
        try:
            _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            os.sched_setaffinity(0, self.cpus)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for number in (*_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.execvpe(self.command[0], self.command, self.environment)
        except OSError as error:
            _say(f"cannot run {self.command[0]}: {error.strerror}")
        finally:
            os._exit(127)


def find_proxy() -> str | None:
    """Return the path of HAProxy. Its usual folders are not on an ordinary user's PATH."""
    folders = [os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin"]
    found = shutil.which("haproxy", path=os.pathsep.join(folders))
    return found and os.path.abspath(found)


def main(folder: Path) -> None:
    """Serve until a signal says to stop."""
    deployment = json.loads((folder / "deployment.json").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--host", default=deployment["host"], help="Default: %(default)s.")
    parser.add_argument(
        "--port", default=deployment["port"], type=int, help="Default: %(default)s."
    )
    flags = parser.parse_args()
    executable = find_proxy() or sys.exit(NO_PROXY)
    _check(deployment, flags.host, flags.port)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    hard = min(hard, _HARD_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, max(soft, _SOFT_FILES)), hard))
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    copies = [_copy(deployment, index) for index in range(len(deployment["copies"]))]
    command = [executable, "-db", "-f", str(folder / "haproxy.cfg")]
    variables = {"LISTEN": f"{flags.host}:{flags.port}"}
    proxy = Program("HAProxy", command, _proxy_cpus(deployment), variables, signal.SIGUSR1)
    try:
        for copy in copies:
            copy.start()
        variables.update(_wait_until_ready(deployment, copies))
        proxy.start()
        while not _is_listening(flags.host, flags.port):
            _wait(0.05)
            if not proxy.is_running():
                sys.exit("HAProxy did not start")
        _say(f"serving on {flags.host}, port {flags.port}")
        _keep_running([*copies, proxy])
    finally:
        for programs in ([proxy], copies):
            _stop(programs, deployment["limits"]["stop_s"])


def _check(deployment: dict[str, Any], host: str, port: int) -> None:
    """Exit if anything that the copies need is missing, and otherwise enter their folder."""
    if missing := [name for name in deployment["secrets"] if not os.environ.get(name)]:
        sys.exit(f"set {', '.join(missing)} in the environment; this folder holds no secret")
    cpus = {cpu for copy in deployment["copies"] for cpu in copy["cpus"]}
    if absent := sorted(cpus - os.sched_getaffinity(0)):
        sys.exit(f"the copies were measured on CPUs that this process may not use: {absent}")
    try:
        os.chdir(deployment["working_folder"])
    except OSError as error:
        sys.exit(
            f"{error}; put the server's files there, or edit working_folder in deployment.json"
        )
    addresses = [("", number) for copy in deployment["copies"] for number in copy["ports"]]
    with contextlib.ExitStack() as stack:
        for address in [(host, port), *addresses]:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            try:
                stack.enter_context(socket.create_server(address, family=family))
            except (OSError, OverflowError) as error:
                sys.exit(f"cannot use port {address[1]}: {error}. Is this running already?")


def _revealed(deployment: dict[str, Any], text: str) -> str:
    """Return text with the value of each secret. Any other `${NAME}` is a script's own."""
    secrets = {name: os.environ[name] for name in deployment["secrets"]}
    return re.sub(r"\$\{(\w+)\}", lambda found: secrets.get(found[1], found[0]), text)


def _copy(deployment: dict[str, Any], index: int) -> Program:
    entry, environment = deployment["copies"][index], dict(os.environ)
    environment["PATH"] = os.pathsep.join([deployment["path"], os.environ.get("PATH", os.defpath)])
    for name, value in entry["environment"].items():
        environment.pop(name, None)
        if value is not None:
            environment[name] = _revealed(deployment, value)
    command = [_revealed(deployment, word) for word in entry["command"]]
    return Program(f"copy {index}", command, entry["cpus"], environment)


def _proxy_cpus(deployment: dict[str, Any]) -> list[int]:
    """Return the CPUs that no copy uses; if possible, those on other physical cores."""
    given = os.sched_getaffinity(0)
    spare = given - {cpu for copy in deployment["copies"] for cpu in copy["cpus"]}
    return sorted(spare - set(deployment["siblings"]) or spare or given)


def _wait_until_ready(deployment: dict[str, Any], copies: list[Program]) -> dict[str, str]:
    """Wait for every copy, and return the variables that haproxy.cfg refers to."""
    ready, seconds = deployment["ready"], deployment["limits"]["start_s"]
    path = _revealed(deployment, ready["path"])
    headers = {
        name: _revealed(deployment, value).strip() for name, value in ready["headers"].items()
    }
    variables = {"READY_PATH": path}
    for index, value in enumerate(headers.values()):
        variables[f"READY_HEADER_{index}"] = value.replace("%", "%%")  # HAProxy reads a format.
    deadline, waiting = time.monotonic() + seconds, list(range(len(copies)))
    while waiting:
        _wait(0.1)
        if ended := [copy.name for copy in copies if not copy.is_running()]:
            sys.exit(f"{ended[0]} did not start")
        if time.monotonic() > deadline:
            sys.exit(
                f"copy {waiting[0]} was not ready in {seconds:g} s; to wait longer, raise start_s "
                "in deployment.json"
            )
        for index in list(waiting):
            port = deployment["copies"][index]["ports"][0]
            for host in ("127.0.0.1", "::1"):
                if index in waiting and _status(host, port, path, headers) in ready["statuses"]:
                    variables[f"COPY_{index}"] = f"{host}:{port}"
                    waiting.remove(index)
    return variables


def _status(host: str, port: int, path: str, headers: dict[str, str]) -> int | None:
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=5)) as connection:
        try:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return None


def _is_listening(host: str, port: int) -> bool:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with contextlib.suppress(OSError), socket.create_connection((reachable, port), 1):
        return True
    return False


def _keep_running(programs: list[Program]) -> NoReturn:
    while True:
        for program in programs:
            if program.restart_at <= time.monotonic():
                _say(f"starting {program.name} again")
                program.start()
            elif not program.is_running():
                program.restart_at = min(program.restart_at, time.monotonic() + _RESTART_S)
        _wait(min(3600, *(program.restart_at - time.monotonic() for program in programs)))


def _wait(seconds: float) -> None:
    """Sleep until a child ends or the time is up. Exit if a signal says to stop."""
    received = signal.sigtimedwait(_SIGNALS, max(0, seconds))
    number = received.si_signo if received else signal.SIGCHLD
    if number != signal.SIGCHLD and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
        sys.exit(0)


def _stop(programs: list[Program], grace_s: float) -> None:
    """Ask programs to stop. Kill them once the time is up, or at another signal."""
    deadline = time.monotonic() + grace_s
    for program in filter(Program.is_running, programs):
        os.kill(program.reaper, signal.SIGTERM)
    with contextlib.suppress(SystemExit):
        while any(map(Program.is_running, programs)) and time.monotonic() < deadline:
            _wait(deadline - time.monotonic())
    for program in filter(Program.is_running, programs):
        os.kill(program.reaper, signal.SIGHUP)
        os.waitpid(program.reaper, 0)


def _kill_descendants() -> None:
    """Kill this reaper's children until it has none. It inherits the children of each."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for stat in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    fields = (stat / "stat").read_bytes().rpartition(b")")[2].split()
                    if fields[1:2] == [b"%d" % os.getpid()]:
                        os.kill(int(stat.name), signal.SIGKILL)
            os.wait()


def _cause(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"signal {os.WTERMSIG(status)}"
    return f"status {os.WEXITSTATUS(status)}"


def _say(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"server.py: {line}\n".encode(errors="replace"))


if __name__ == "__main__":
    main(Path(__file__).resolve().parent)
