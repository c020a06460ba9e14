"""The messages between the front end and one stream of a worker, on a socket of their own.

A stream sends a `Report`, and waits for a list of `Job`s. Its next report either answers all the
jobs that it holds, or asks for more of them to fill its batch.
"""

from __future__ import annotations

import pickle
import struct
from typing import IO, Any, List, Optional, Tuple

# A request is its model's index, its route, its body and its arrival on the monotonic clock.
Job = Tuple[int, str, bytes, float]
Answer = Tuple[int, bytes]  # It is a status and a body.
# A report has the answers, the model and the items of each call made for them, the room in the
# stream's next batch, and the time when it wants none rather than wait any longer.
Report = Tuple[List[Answer], List[Tuple[int, int]], int, Optional[float]]

HEADER = struct.Struct("<Q")  # It holds the length of the message that follows.


def framed(message: Report | list[Job]) -> bytes:
    """Return a message as it is sent."""
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(content)) + content


def read(file: IO[bytes]) -> Any:
    """Wait for the next message, or raise EOFError if the other end has gone."""
    if not (header := file.read(HEADER.size)):
        raise EOFError
    return pickle.loads(file.read(*HEADER.unpack(header)))
