"""What the values of a series of traffic are, as far as its file says."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore import text
from percore.errors import UsageError

RATE, COUNT, COUNTER = UNITS = ("rate", "count", "counter")
NEEDS_SUM = "export CloudWatch's statistic Sum; the others do not count requests"

# Each period has its seconds, its spellings after "per" or "/", and the words that imply it.
_PERIODS = {
    "a second": (1, "s|secs?|seconds?", "[rqt]ps|reqps"),
    "a minute": (60, "m|mins?|minutes?", "[rq]pm"),
    "an hour": (3600, "h|hrs?|hours?", "rph"),
    "a day": (86_400, "d|days?", "rpd"),
}
# A title such as "one row per hour", or a name such as app/web/5d3f, gives no unit.
_PER_IN_A_TITLE = (
    r"\b(?:req[a-z]*|queries|calls|items|hits|count|invocations|inferences|ops) ?(?:per |an? |/ ?)"
)
_PER_IN_A_HEADING = rf"{_PER_IN_A_TITLE}|\bper |^[^/]*/ ?(?=[a-z]+ ?$)|^[a-z]*/(?=[a-z]+ )"
_SCALED = re.compile(r"thousand|million|\bk ?([rq]ps|req)|\(k\)|\b000s|[*/]\s*\d+\s*$|\d\s*\*")
_OF_ONE_INSTANCE = re.compile(r"\bper (target|instance|pod|host|replica)\b")


@dataclass(frozen=True)
class Unit:
    """One of UNITS, and for a rate, the time that each value is for."""

    kind: str
    period_s: float = 1
    period: str = "a second"

    def __str__(self) -> str:
        names = {COUNT: "a count for each step", COUNTER: "a running total"}
        return names.get(self.kind, f"requests {self.period}")


def of(
    heading: str,
    title: str,
    values: NDArray[np.float64],
    path: str,
    told: str | None,
    from_cloudwatch: bool,
) -> Unit:
    """Return the unit of some values. `told` is that of `--traffic-unit`, which settles a doubt."""
    words = _words(heading)
    if told in (COUNT, COUNTER):
        return Unit(told)
    stated = _rate_in(words) or _rate_in(_words(title), _PER_IN_A_TITLE)
    if told:
        return stated or Unit(RATE)
    _refuse_other_figures(heading, words, path, from_cloudwatch)
    if rate := _rate_in(words):
        return rate
    if re.search(r"\bi?rate\b", words):
        return stated or Unit(RATE)
    if kind := _count_in(words, values, heading, path):
        return Unit(kind)
    if stated:
        return stated
    doubtful = r"\b(req|requests|queries|calls|total|sum|hourly|daily|volume|visits|views)\b"
    if from_cloudwatch or re.search(doubtful, words):
        raise UsageError(
            f"{path}: {heading.strip()!r} could be requests a second, or a count for each step; "
            "add --traffic-unit rate, or count"
        )
    if re.search(r"\b(latency|duration|ms|cpu|bytes|percent)\b", words):
        raise UsageError(f"{path}: {heading.strip()!r} is not traffic; export the rate of requests")
    return Unit(RATE)


def _words(heading: str) -> str:
    """Return a heading as lower-case words, so that RequestCount gives `request count`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])", " ", heading)
    # A quoted label, such as handler="/s", says nothing of the unit.
    unlabelled = re.sub(r'=~?"[^"]*"', " ", spaced.lower())
    return re.sub(r"[^a-z\d/]+", " ", unlabelled)


def _rate_in(words: str, per: str = _PER_IN_A_HEADING) -> Unit | None:
    """Return the rate that the words name, such as `rpm` or `per 5 min`."""
    for period, (period_s, spellings, abbreviations) in _PERIODS.items():
        pattern = rf"(?:{per})(?:([1-9]\d*) )?(?:{spellings})\b|\b(?:{abbreviations})\b"
        if not (match := re.search(pattern, words)):
            continue
        if not match[1]:
            return Unit(RATE, period_s, period)
        period_s *= int(match[1])
        return Unit(RATE, period_s, f"in {text.duration(period_s)}")
    return None


def _count_in(words: str, values: NDArray[np.float64], heading: str, path: str) -> str | None:
    """Return COUNT or COUNTER, if the words and the values agree on one."""
    gains = np.diff(values[~np.isnan(values)])
    # A counter falls only when its process starts again.
    if len(gains) >= 10 and (gains >= 0).mean() > 0.95 and (gains > 0).mean() > 0.5:
        if re.search(r"\b(total|counter|cumulative)\b", words):
            return COUNTER
        raise UsageError(
            f"{path}: {heading.strip() or 'the series'!r} only rises, so it could be a running "
            "total; add --traffic-unit counter, count or rate"
        )
    is_query = re.search(r"\bsum\s*(\(|by\b)", heading)  # PromQL's sum adds series, not requests.
    if re.search(r"\b(count|sum|invocations|hits|total requests)\b", words) and not is_query:
        return COUNT
    return None


def _refuse_other_figures(heading: str, words: str, path: str, from_cloudwatch: bool) -> None:
    """Refuse a figure that is made from the traffic, but is not all of it."""
    if re.search(r"\bincrease\b", words):
        raise UsageError(
            f"{path} holds an increase over a span that it does not give; export the rate"
        )
    if _SCALED.search(heading.lower()):
        raise UsageError(
            f"{path}: {heading.strip()!r} seems to be scaled; give whole requests, under a "
            "heading such as rps or rpm"
        )
    if _OF_ONE_INSTANCE.search(words):
        raise UsageError(
            f"{path}: {heading.strip()!r} is one instance's share; export the whole traffic, "
            "such as RequestCount or Invocations"
        )
    is_statistic = re.search(r"\b(average|avg|maximum|minimum)\b", words)
    if is_statistic and (from_cloudwatch or "count" in words) and not _rate_in(words):
        raise UsageError(f"{path}: {NEEDS_SUM}")
