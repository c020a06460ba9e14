"""The client's log, which has a row of 64-bit numbers for each request."""

# Moments are nanoseconds of the monotonic clock. An outcome is one of those below, or a status.
COLUMNS = ("copy", "due", "sent", "ended", "outcome")
OK, TIMED_OUT, CUT, NOT_CONNECTED = 0, -1, -2, -3
_FAULTS = {TIMED_OUT: "timed out", CUT: "cut off", NOT_CONNECTED: "not connected"}


def outcome_name(outcome: int) -> str:
    """Return a failure's name in the result file: its status, or its cause."""
    return _FAULTS.get(outcome, str(outcome))
