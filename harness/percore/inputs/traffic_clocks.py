"""The times of a day or a week that a person typed, such as `9am`, `09:00-17:00` or `Mon 9`."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore.errors import UsageError

DAY_S = 86_400
_MOST_TIMES = 2016  # This is a week at steps of five minutes.
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK = r"\d\d?(?::\d\d){0,2}\s*(?:[ap]\.?m\.?|h)?|noon|midnight"
WEEKDAY = re.compile(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day|\.)?", re.I)
TIME = re.compile(
    rf"(?:(?P<day>{WEEKDAY.pattern}),?\s+)?(?P<start>{_CLOCK})"
    rf"(?:\s*(?:-|\u2013|to)\s*(?P<end>{_CLOCK}))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cycle:
    """Times within a day or a week, which then repeats."""

    starts_s: NDArray[np.float64]
    length_s: int
    has_ranges: bool  # If so, the file itself says how long each value lasts.


def read(cells: list[str], path: str) -> Cycle | None:
    """Return the cycle that the cells describe, or None if they are some other kind of time."""
    if len(cells) > _MOST_TIMES:
        return None
    times = [match for cell in cells if (match := TIME.fullmatch(cell))]
    starts = np.array([_seconds(time["start"]) for time in times], float)
    if len(times) < len(cells) or starts.max() > DAY_S:
        return None
    days = [_DAYS.index(time["day"][:3].lower()) for time in times if time["day"]]
    if days and (len(days) < len(times) or len(set(days)) < len(_DAYS)):
        raise UsageError(f"{path} names only some days; give each time its day, for all seven")
    if not days:
        _refuse_a_twelve_hour_clock(cells, starts, path)
    length_s = DAY_S * (len(_DAYS) if days else 1)
    starts = (starts + DAY_S * np.array(days or 0)) % length_s
    _refuse_ranges_that_do_not_meet(times, starts, path)
    return Cycle(starts, length_s, all(time["end"] for time in times))


def _seconds(clock: str) -> int:
    """Return the seconds since midnight."""
    clock = {"noon": "12pm", "midnight": "12am"}.get(clock.lower(), clock.lower())
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", clock)), 0, 0]
    if half := re.search(r"([ap])\.?m", clock):
        hour = hour % 12 + (12 if half[1] == "p" else 0)
    return 3600 * hour + 60 * minute + second


def _refuse_a_twelve_hour_clock(cells: list[str], starts: NDArray[np.float64], path: str) -> None:
    """Refuse times such as 9:00, 11:00, 1:00, of which the last is probably after noon."""
    steps = np.diff(starts)
    could_be = starts.min() >= 3600 and starts.max() < 13 * 3600
    says_the_half = re.search(r"[ap]\.?m", " ".join(cells), re.IGNORECASE)
    if could_be and not says_the_half and (steps < 0).any() and (steps > 0).any():
        cell = cells[int(np.argmax(steps < 0)) + 1]
        raise UsageError(f"{path}: {cell!r} could be am or pm; say which, or count to 24 hours")


def _refuse_ranges_that_do_not_meet(
    times: list[re.Match[str]], starts: NDArray[np.float64], path: str
) -> None:
    order = np.argsort(starts, kind="stable")
    for index, following in zip(order, np.roll(order, -1), strict=True):
        if not (end := times[index]["end"]):
            continue
        # A range may name its last hour, minute or second, as 0-15 and 00:00-15:59 do.
        allowed_s = (0, 1, 60) if ":" in end else (0, 3600)
        if (starts[following] - _seconds(end)) % DAY_S not in allowed_s:
            raise UsageError(
                f"{path}: no time begins where {times[index][0]!r} ends; "
                "give one rate for each part of the day, with 0 for no traffic"
            )
