"""Runs vendors' command-line tools, either once or as monitors beside the workers."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence

from percore.host import capture
from percore.host.capture import ToolOutput


def find_tool(name: str, folders: Sequence[str] = ()) -> str | None:
    """Return the path of a vendor's tool, from PATH or else from its usual folders."""
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))


def tool_environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return this process's environment with some changes. None removes a variable."""
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def run_tool(
    command: Sequence[str], folders: Sequence[str] = (), **variables: str | None
) -> subprocess.CompletedProcess[str] | None:
    """Run a vendor's tool to its end. Return None if it is absent, or does not answer."""
    path = find_tool(command[0], folders)
    if path is None:
        return None
    output = ToolOutput(command=list(command), variables=variables)
    try:
        answer = subprocess.run(
            [path, *command[1:]],
            env=tool_environment(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=30,
        )
        output.status = answer.returncode
        output.stdout, output.stderr = answer.stdout, answer.stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        answer, output.stderr = None, str(error)
    if recording := capture.current():
        recording.note_tool(output)
    return answer


def tool_stdout(command: Sequence[str], folders: Sequence[str] = ()) -> str:
    """Return what a vendor's tool prints, or "" if it is absent or does not answer."""
    answer = run_tool(command, folders)
    return answer.stdout if answer else ""


class Monitor:
    """A tool that prints a line at intervals. If percore is killed, the closed pipe ends it.

    A thread takes each line as it comes. Otherwise a line that is longer than the pipe would hold
    the tool up, and arrive long after the time that it describes.
    """

    def __init__(
        self, command: Sequence[str], folders: Sequence[str] = (), **variables: str | None
    ) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._begun = 0  # How many lines the tool has begun to print.
        self._latest = (0, b"")  # The last whole line, with its number.
        self._first_wanted = 1
        self._recorded = ToolOutput(command=list(command), variables=variables)
        if path := find_tool(command[0], folders):
            if recording := capture.current():
                recording.monitors.append(self._recorded)
            self._process = subprocess.Popen(
                [path, *command[1:]],
                env=tool_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()

    def discard(self, upcoming: int = 0) -> None:
        """Forget every line that has been begun so far, and that many more."""
        self._first_wanted = self._begun + upcoming + 1

    def newest(self) -> str | None:
        """Return the last whole line, unless it has been returned or discarded before."""
        number, line = self._latest
        if number < self._first_wanted:
            return None
        self._first_wanted = number + 1
        self._recorded.stdout = line.decode(errors="replace").rstrip("\n")
        return self._recorded.stdout

    def close(self) -> None:
        """End the tool, if it is running."""
        if self._process:
            self._process.kill()  # A tool's own way to stop may end everyone's copies of it.
            self._process.wait()
            self._process = None

    def _read(self, output: io.BufferedReader) -> None:
        with output:
            while self._process and output.peek(1):
                self._begun += 1
                if (line := output.readline()).endswith(b"\n"):
                    self._latest = (self._begun, line)
