"""What a heading says of its numbers. It gives a unit only if the whole of it is understood."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from percore import text
from percore.errors import unknown
from percore.inputs.columns import PERIOD, Column, Numbers, period_s, words

RATE, COUNT, COUNTER, REQUESTS = "rate", "count", "counter", "requests"
RATES = ("per-second", "per-minute", "per-hour")

_REQUEST = (
    "(?:req(?:uest)?s?|queries|calls|items|hits|invocations|inferences?|transactions|events|ops)"
)
_PER = rf"(?:per|an?) (?:(?P<many>[1-9]\d*) )?(?P<period>{PERIOD})"
_ABBREVIATION = "(?P<short>(?:req|[rq])p[smhd]|[tc]ps|[co]pm)"  # Its last letter is its period.
_NAME = r"(?:(?!per )[a-z\d]+ ){0,20}"  # A service's name may come first.
_FILLER = "(?:total|all|avg|average|mean|peak|max)"
_SUBJECT = rf"(?:{_NAME}{_REQUEST} |{_FILLER} )?"
_RATE = re.compile(
    rf"(?:{_SUBJECT}(?:(?:count|c|rate|traffic|throughput) )?(?:1 )?{_PER}"
    rf"|{_NAME}{_ABBREVIATION})(?: {_FILLER}| all [a-z]+)?"
)
_RATE_IN_A_SENTENCE = re.compile(rf"\b(?:(?:{_REQUEST}|count) {_PER}|{_ABBREVIATION})\b")
_COUNT = re.compile(
    rf"{_SUBJECT}(?:count|count sum|sum)|{_NAME}(?:hits|invocations)|count \*"
    rf"|(?:total|number of|num) {_REQUEST}"
)
_COUNTER = re.compile(
    rf"(?:sum )?(?:{_NAME}{_REQUEST} {_NAME})?(?:total|counter|cumulative)"
    r"|(?:sum )?nv inference (?:request success|count)"  # These are Triton's.
)
_QUERY = re.compile(
    r"(?:sum\s*(?:by\s*\([^)]*\)\s*)?\()?(?P<function>i?rate|increase)\([\w:]+"
    r"\[(?:(?P<many>[1-9]\d*)(?P<period>[smhd])|\$\w+)\]\)\)?(?:\s*by\s*\([^)]*\))?"
)
_SCALED = re.compile(
    r"\b(?:thousands?|millions?|k(?! 8 s)|kreq|k[rq]p[sm]|x 10+|10+ x|1?000 ?s?"
    r"|tausend|tsd|mio|mil\w*s)\b|[%^\xd7]|\* \d|\d \*"
)
_LABELS = re.compile(r"\{.*\}")  # Prometheus's labels say nothing of the unit.
_OTHER_MEASURE = re.compile(
    r"\b(latency|duration|response time|(?<!per )seconds|ms|p \d\d+|bytes|[kmg]i?b|tokens|cpu|gpu"
    r"|memory|percent|utili[sz]ation|errors?|fail\w*|[45] xx|cache|concurren\w+|pending|status)\b"
)
# A log has such a column for each request, and none of them counts requests.
_OF_ONE_REQUEST = re.compile(
    r"\b(status|code|id|pid|port|level|latency|duration|elapsed|time|ms|bytes|size|length|len"
    r"|tokens|words|chars|height|width|frames)\b"
)


@dataclass(frozen=True)
class Unit:
    """What the values are, and for a rate, the time that each is for."""

    kind: str
    period_s: int = 1

    def __str__(self) -> str:
        periods = {1: "a second", 60: "a minute", 3600: "an hour", 86_400: "a day"}
        names = {COUNT: "a count for each step", COUNTER: "a running total"}
        period = periods.get(self.period_s, f"in {text.duration(self.period_s)}")
        return names.get(self.kind, f"requests {period}")


def parse(typed: str) -> Unit:
    """Return the unit that a flag gives."""
    if typed in (RATE, COUNT, COUNTER, REQUESTS):
        return Unit(typed)
    if not (match := _RATE.fullmatch(words(typed))):
        raise unknown("unit", typed, [*RATES, "per-5min", COUNT, COUNTER, REQUESTS])
    return _rate(match)


def stated(heading: str) -> Unit | None:
    """Return the unit that a heading states, or that its PromQL query gives."""
    heading = _LABELS.sub("", heading).strip()
    said, query = words(heading), _QUERY.fullmatch(heading)
    if objection(heading) or (query and query["function"] == "increase" and not query["period"]):
        return None
    if query:
        return _rate(query) if query["function"] == "increase" else Unit(RATE)
    if match := _RATE.fullmatch(said):
        return _rate(match)
    if re.search(rf"\b(?=\w\w)(per|{PERIOD})\b", said):
        return None
    if re.fullmatch(f"{_SUBJECT}rate", said) or re.search(r":i?rate\d+[smh]$", heading):
        return Unit(RATE)
    if _COUNTER.fullmatch(said):
        return Unit(COUNTER)
    is_statistic = re.search(r"\b(avg|average|mean|max|maximum|minimum|sample)\b", said)
    return Unit(COUNT) if _COUNT.fullmatch(said) and not is_statistic else None


def rate_in(sentence: str) -> Unit | None:
    """Return the rate that a title mentions. `One row per hour` mentions none."""
    match = _RATE.fullmatch(words(sentence)) or _RATE_IN_A_SENTENCE.search(words(sentence))
    return _rate(match) if match else None


def may_be_counter(values: Numbers, least_rises: int = 2) -> bool:
    """Return whether a series rises, and falls as seldom as a process starts again."""
    gains = np.diff(values[~np.isnan(values)])
    return bool((gains > 0).sum() >= max(least_rises, 4 * (gains < 0).sum()))


def is_other_measure(heading: str) -> bool:
    """Return whether a heading names something other than requests, such as their latency."""
    # A histogram's `_count` is that of the requests, whatever it measured of them.
    said = re.sub(r"\w*seconds_count\b|\d+ seconds", "", _LABELS.sub("", heading))
    return bool(_OTHER_MEASURE.search(words(said)))


def possible_counts(columns: Iterable[Column]) -> list[Column]:
    """Return the columns whose numbers could say how many requests a row stands for."""
    return [c for c in columns if stated(c.name) or not _OF_ONE_REQUEST.search(words(c.name))]


def objection(heading: str, context: Iterable[str] = ()) -> str | None:
    """Return why the values under a heading are not the whole traffic, if it shows that."""
    if is_other_measure(heading):
        return "is not traffic; export the rate or the count of requests"
    if any(_SCALED.search(words(said)) for said in (_LABELS.sub("", heading), *context)):
        return "seems to be scaled; give whole requests, under a heading such as rps or rpm"
    if re.search(r"\bper (target|instance|pod|host|replica|copy|node|worker)\b", words(heading)):
        return "is one instance's share; export the whole traffic, such as RequestCount"
    return None


def _rate(match: re.Match[str]) -> Unit:
    if match["period"]:
        return Unit(RATE, int(match["many"] or 1) * (period_s(match["period"]) or 1))
    return Unit(RATE, period_s(match["short"][-1]) or 1)
