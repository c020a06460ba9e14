"""Lays samples out at even steps. Their times may be typed ones, such as `Mon 9am-5pm`."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore.errors import UsageError
from percore.readers.columns import TIME_OF_DAY, Column, Numbers
from percore.readers.timestamps import DAY_S
from percore.readers.units import COUNT, COUNTER, Unit

# In a gap there were no requests, or nothing is known, or the sample before it still held.
ZERO, SKIP, HOLD = GAPS = ("zero", "skip", "hold")
MOST_STEPS = 10_000_000
WEEK_S = 7 * DAY_S
_MOST_TYPED_TIMES = 2016  # This is a week at steps of five minutes.
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@dataclass(frozen=True)
class RepeatingTimes:
    """Times within a day or a week, which then repeats."""

    starts_s: Numbers
    length_s: int
    has_ranges: bool  # If so, the file itself says how long each value lasts.


@dataclass(frozen=True)
class Grid:
    """The distinct times of some samples, as whole numbers of steps."""

    moments: Numbers
    step_s: float
    lengths: NDArray[np.int64]  # They are the steps from each sample to the next.


def cycle(column: Column) -> RepeatingTimes | None:
    """Return the day or the week that some times describe, unless they are of another kind."""
    times = list(filter(None, map(TIME_OF_DAY.fullmatch, column.cells[:_MOST_TYPED_TIMES])))
    starts = np.array([_since_midnight(time["start"]) for time in times], float)
    if len(times) < len(column.cells) or starts.max() > DAY_S:
        return None
    days = [_DAYS.index(time["day"][:3].lower()) for time in times if time["day"]]
    if days and (len(days) < len(times) or len(set(days)) < len(_DAYS)):
        raise UsageError(f"{column.where(0)}: only some days are named; give all seven")
    steps = np.diff(starts, prepend=starts[0])
    is_morning = starts.min() >= 3600 and starts.max() < 13 * 3600 and (steps > 0).any()
    if is_morning and not days and not re.search(r"[ap]\.?m", "".join(column.cells), re.I):
        column.refuse(steps < 0, "could be am or pm; say which, or count to 24 hours")
    length_s = DAY_S * (len(_DAYS) if days else 1)
    starts = (starts + DAY_S * np.array(days or 0)) % length_s
    next_starts = np.sort(starts)[np.searchsorted(np.sort(starts), starts, "right") % len(starts)]
    for index, end in enumerate(time["end"] or "" for time in times):
        # A range may name its last hour, minute or second, as 0-15 and 00:00-15:59 do.
        allowed_s = (0, 1, 60) if ":" in end else (0, 3600)
        if end and (next_starts[index] - _since_midnight(end)) % DAY_S not in allowed_s:
            where = f"{column.where(index)}: no time begins where {column.cells[index]!r} ends"
            raise UsageError(f"{where}; give a rate for each part of the day, even if it is 0")
    return RepeatingTimes(starts, length_s, all(time["end"] for time in times))


def _since_midnight(clock: str) -> int:
    clock = {"noon": "12pm", "midnight": "12am"}.get(clock.lower(), clock.lower())
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", clock)), 0, 0]
    if half := re.search(r"([ap])\.?m", clock):
        hour = hour % 12 + (12 if half[1] == "p" else 0)
    return 3600 * hour + 60 * minute + second


def grid(moments: Numbers, path: str, cycle_s: int | None = None, stated_s: int = 0) -> Grid:
    """Return the stated step, or the longest on which the times lie, allowing for jitter."""
    moments = np.unique(moments)
    between = np.diff(moments, append=[moments[0] + cycle_s] if cycle_s else [])
    if not len(between):
        raise UsageError(f"{path} has only one time; for a flat rate, give --target")
    step_s = float(stated_s or np.median(between[between < 1.5 * between.min()]))
    step_s = max(0.001, round(step_s, 0 if step_s > 5 else 3))
    jitter = np.abs(between / step_s - np.round(between / step_s))[between < 50 * step_s].max()
    if jitter > (0 if cycle_s or resolution_s(moments) == 60 else 0.2):
        step_s = float(max(1, np.gcd.reduce(np.round(between).astype(np.int64))))
    if between.sum() / step_s > MOST_STEPS or between.min() < step_s / 2:
        raise UsageError(f"{path} has samples at uneven steps; export it with one step")
    return Grid(moments, step_s, np.round(between / step_s).astype(np.int64))


def rates(on: Grid, moments: Numbers, values: Numbers, unit: Unit, hold: bool) -> Numbers:
    """Return the requests a second in each step, with NaN where the file gives none."""
    placed = np.full(len(on.moments), np.nan)
    np.fmax.at(placed, np.searchsorted(on.moments, moments), values)
    if unit.kind == COUNTER:
        gains = np.where(np.diff(placed) < 0, placed[1:], np.diff(placed))  # It began again.
        return np.repeat(gains / np.diff(on.moments), on.lengths[: len(gains)])
    lengths = on.lengths
    if len(lengths) < len(placed):  # The last sample has no next one.
        lengths = np.append(lengths, lengths[-1] if hold else 1)
    periods_s = on.step_s * (lengths if hold else 1) if unit.kind == COUNT else unit.period_s
    held = np.repeat(placed / periods_s, lengths)
    is_sampled = np.isin(np.arange(len(held)), np.cumsum(lengths) - lengths)
    return np.where(hold | is_sampled, held, np.nan)


def whole_days(step_rates: Numbers, step_s: float) -> Numbers:
    """Return rates that cover whole days, so that no hour counts more than another in the cost."""
    per_day = max(1, round(DAY_S / step_s))
    if len(step_rates) % per_day == 1 < len(step_rates):  # Both ends have the same time of day.
        return np.append(np.fmax(step_rates[0], step_rates[-1]), step_rates[1:-1])
    return _completed(step_rates, per_day)


def whole_weeks(days: Numbers, step_s: float, start_s: float) -> Numbers:
    """Return whole days with their last weekend, if they are working weeks that stop before it."""
    lacking_s = -len(days) * step_s % WEEK_S
    since_sunday_s = (start_s + 4 * DAY_S) % WEEK_S  # 1970 began on a Thursday.
    stops_short = 0 < lacking_s <= 2 * DAY_S and since_sunday_s < 2 * DAY_S and step_s <= DAY_S
    return _completed(days, round(WEEK_S / step_s)) if stops_short else days


def _completed(step_rates: Numbers, steps: int) -> Numbers:
    """Complete a last period of some `steps` from the one before it, and an only one with NaN."""
    earlier = step_rates[-steps:] if len(step_rates) > steps else np.full(steps, np.nan)
    return np.append(step_rates, earlier[: -len(step_rates) % steps])


def may_be_counter(values: Numbers, least_rises: int = 2) -> bool:
    """Return whether a series rises, and falls as seldom as a process starts again."""
    gains = np.diff(values[~np.isnan(values)])
    return bool((gains > 0).sum() >= max(least_rises, 4 * (gains < 0).sum()))


def is_periodic(moments: Numbers) -> bool:
    """Return whether the rows come at steps of a second or more, and not at random."""
    distinct, repeats = np.unique(moments, return_counts=True)
    if len(distinct) < 2 or resolution_s(moments) >= 60:
        return True
    shortest, usual = np.quantile(np.diff(distinct), [0.1, 0.5])
    return bool(shortest > max(usual / 2, 0.9) and np.mean(repeats == np.median(repeats)) > 0.9)


def resolution_s(moments: Numbers) -> float:
    """Return the tick of the clock that wrote some times, or 0 if it is finer than 10 ms."""
    ticks = (60, 1, 0.1, 0.01) if moments.min() > 1e8 else (1, 0.1, 0.01)
    errors = {tick: np.abs(moments - np.round(moments / tick) * tick).max() for tick in ticks}
    return next((tick for tick in ticks if errors[tick] < 1e-6), 0)
