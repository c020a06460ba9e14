"""Carries JSON lines between the coordinator and a child.

The protocol is private, since both ends ship together. `messages` lists what is said.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import TYPE_CHECKING, Any, Mapping

if TYPE_CHECKING:
    from percore_workers.messages import EventReply


class Refusal(Exception):
    """An error that the user can put right. Its text names the cause and the next step."""


class Fallback(Refusal):
    """A refusal to let a runtime run something other than what was asked for."""


class Channel:
    """The child's end of the pipes to the coordinator.

    It takes over the real stdin and stdout, so that no library can read a request or write into a
    reply. Whatever is printed afterwards goes to stderr.
    """

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb")
        self.closed = False
        self._owner = os.getpid()
        self._replies = os.dup(1)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)
        # A crash must not take the last lines printed with it.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def claim(self) -> None:
        """Make this process the only one that may use the channel."""
        self._owner = os.getpid()

    def leave_if_forked(self, error: BaseException | None = None) -> None:
        """End a process that a workload has forked, as Python would after `error`.

        Such a process inherits the worker's stack, and unwinds into it when it exits or fails.
        """
        if os.getpid() == self._owner:
            return
        status = error.code if isinstance(error, SystemExit) else error
        with contextlib.suppress(OSError, ValueError):
            if not isinstance(status, (int, type(None))):
                print(f"In a forked process: {status!r}", file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
        if isinstance(status, int):
            os._exit(status & 0xFF)
        os._exit(0 if status is None else 1)

    def send(self, reply: EventReply) -> None:
        """Send a reply to the coordinator."""
        self._write(reply)

    def send_done(self, reply: Mapping[str, object]) -> None:
        """Send a job's last reply, as the event `done`."""
        self._write({"event": "done", **reply})

    def receive(self) -> Any:
        """Wait for the next request, or raise EOFError if the coordinator has gone."""
        self.leave_if_forked()
        line = self.requests.readline()
        if not line:
            self.closed = True
            raise EOFError("the coordinator has gone")
        return json.loads(line)

    def _write(self, reply: Mapping[str, object]) -> None:
        self.leave_if_forked()
        # The first newline ends whatever was left half written, by a wrapper script for one.
        data = ("\n" + json.dumps(reply) + "\n").encode()
        while data:
            data = data[os.write(self._replies, data) :]
