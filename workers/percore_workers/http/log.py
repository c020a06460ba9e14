"""The client's log, which has a row of 64-bit numbers for each request."""

# Moments are nanoseconds of the monotonic clock. An outcome is one of those below, or a status.
COLUMNS = ("copy", "due", "sent", "ended", "outcome")
# With `--api` these follow: the request's place in the traffic, the moments of its first and last
# tokens, its longest gap between chunks, the server's counts (-1 if it gave none of those cached),
# and the tokens that came after its first chunk.
TOKEN_COLUMNS = (
    "index", "first", "last", "gap", "prompt_tokens", "output_tokens", "cached_tokens", "later",
)  # fmt: skip
TYPICAL = -1  # This is the place of a request that has the traffic's mean lengths.
OK, TIMED_OUT, CUT, NOT_CONNECTED, ERROR_IN_STREAM, STALLED, NO_USAGE = range(0, -7, -1)
BUSY = (429, 503)  # A server that answers with these is full or still loading, and not broken.
_FAULTS = {
    TIMED_OUT: "timed out",
    CUT: "cut off",
    NOT_CONNECTED: "not connected",
    ERROR_IN_STREAM: "error in the stream",
    STALLED: "stalled",
    NO_USAGE: "no usage counts",
}


def outcome_name(outcome: int) -> str:
    """Return a failure's name in the result file: its status, or its cause."""
    return _FAULTS.get(outcome, str(outcome))
