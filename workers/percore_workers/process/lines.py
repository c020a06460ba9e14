"""Finds the lines of Python at which a worker spends its time. It is never run while timing."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
import threading
import time
from collections import Counter
from types import FrameType

from percore_workers.timing.stream import Stream

_PERIOD_S = 0.002
_MOST_LINES = 8
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def sample(stream: Stream, seconds: float) -> dict[str, float]:
    """Make calls for some seconds, and return the share of that time spent at the busiest lines."""
    caller, done = threading.get_ident(), threading.Event()
    spent: dict[str, float] = {}

    def watch() -> None:
        before = time.monotonic()
        while not done.wait(_PERIOD_S):
            # A call that holds the GIL delays the next sample, so each is weighed by its wait.
            now = time.monotonic()
            if line := _line_of(sys._current_frames().get(caller)):
                spent[line] = spent.get(line, 0) + now - before
            before = now

    watcher, began = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        while time.monotonic() < began + seconds:
            stream.time_calls(1)
    finally:
        done.set()
        watcher.join()
    total = time.monotonic() - began
    busiest = Counter(spent).most_common(_MOST_LINES)
    return {line: round(line_s / total, 3) for line, line_s in busiest}


def _line_of(frame: FrameType | None) -> str | None:
    """Describe the innermost line of a call that is not the standard library's, or percore's."""
    while frame and not frame.f_code.co_filename.startswith(_OURS):
        path = frame.f_code.co_filename
        is_standard = path.startswith((_STANDARD, "<frozen")) and "-packages" not in path
        if not is_standard:
            place = f"{os.path.basename(path)}:{frame.f_lineno}"
            source = linecache.getline(path, frame.f_lineno or 0).strip()[:80]
            return f"{place}, `{source}`" if source else place
        frame = frame.f_back
    return None
