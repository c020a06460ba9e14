"""Running vendors' command-line tools."""

from __future__ import annotations

import os
import shutil
import subprocess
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
