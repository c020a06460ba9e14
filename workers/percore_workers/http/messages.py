"""What the coordinator and a process of the load client say to each other.

The client answers its job's request, and then each command, with the event `done`. That says that
its output file is written, and gives the share of the time for which it ran as `cpu`.
"""

from __future__ import annotations

from typing import Any, Literal, Sequence, TypedDict, Union

from percore_workers.messages import JobOptions


class PostFields(TypedDict):
    """One HTTP request. With no body it is a GET."""

    path: str
    body: str | None  # It is in base 64.
    headers: dict[str, str]


class AnswerFields(TypedDict):
    """One whole answer. The status is negative if none came, and the body then says why."""

    status: int
    body: str  # It is in base 64.
    headers: dict[str, str]
    seconds: float


class ClientRequest(JobOptions):
    """Asks a child to be one process of the load client."""

    job: Literal["client"]
    origins: list[str]  # Each copy of the server has one, such as http://127.0.0.1:8000.
    traffic: list[list[PostFields]]  # Each request is one or more posts, which are sent at once.
    start: float  # A closed loop begins at this fraction of the traffic.
    timeout_s: float
    keep_alive: bool  # Otherwise each request has a connection of its own.
    slot: int  # This is its place among the processes, in both shared files.
    window_sync: str
    open_counts: str
    output: str  # It writes its log, or its answers, to this file.


class AskCommand(TypedDict):
    """Asks for posts to be sent side by side, and for their answers as JSON."""

    do: Literal["ask"]
    posts: list[tuple[int, PostFields]]  # Each goes to that copy.
    timeout_s: float
    stall_s: float  # If above 0, an answer whose tokens have begun is given up after this silence.


class ClosedLoopCommand(TypedDict):
    """Asks for one request to be kept in flight for each stream, through one window."""

    do: Literal["closed loop"]
    streams: list[int]  # This has the copy of each.
    turn: dict[str, Any]  # This is a `timing.window_sync.Turn`.
    longest_ns: int  # A request has been seen to take this long.


class OpenLoopCommand(TypedDict):
    """Asks for requests to be sent at given moments, whether or not others have been answered."""

    do: Literal["open loop"]
    due: list[int]
    kinds: list[int]  # Each request is this one of the traffic.
    copies: list[int] | None  # With None, each goes to the copy with the fewest requests open.
    most_open: int  # With this many open, the server is overloaded, and no more are sent.
    timeout_s: float
    # Requests that are due later only keep the load on, until those before have ended in all of
    # so many processes.
    judged_until: int
    processes: int


class PromptsCommand(TypedDict):
    """Replaces the traffic with the prompts for a language model."""

    do: Literal["prompts"]
    dialect: Sequence[Any]  # This is an `openai.Dialect`.
    prompts: Sequence[Sequence[Any]]  # Each is an `openai.Prompt`, as is the next.
    typical: Sequence[Any]
    nonce: str  # No other client has it, so none has sent the same words.


ClientCommand = Union[AskCommand, ClosedLoopCommand, OpenLoopCommand, PromptsCommand]
