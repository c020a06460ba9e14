"""What a heading says of its numbers. It gives a unit only if the whole of it is understood."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from percore import text
from percore.errors import unknown
from percore.readers.columns import PERIOD, Column, Numbers, period_s, words

RATE, COUNT, COUNTER, REQUESTS = "rate", "count", "counter", "requests"
RATES = ("per-second", "per-minute", "per-hour")

_REQUEST = (
    "(?:req(?:uest)?s?|queries|calls|items|hits|invocations|inferences?|transactions|events|ops)"
)
_PER = rf"(?:per|an?) (?:(?P<many>[1-9]\d*) )?(?P<period>{PERIOD})\b"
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
    rf"(?!.*\b(avg|average|mean|max|maximum|minimum)\b)({_SUBJECT}(?:count|count sum|sum)|count \*"
    rf"|{_NAME}(?:hits|invocations)|(?:total|number of|num) {_REQUEST}|count of records)"
)
# A suffix of `_total` is Prometheus's convention, and the names with `nv_` are Triton's.
_COUNTER = re.compile(
    rf"(?i)(sum\()?([\w:]*{_REQUEST}\w*_total|nv_inference_(request_success|count))\)?"
    r"|(\w*requests?[ _])?(counter|cumulative)"
)
_QUERY = re.compile(
    r"(?:sum\s*(?:by\s*\([^)]*\)\s*)?\()?(?P<function>i?rate|increase)\((?P<metric>[\w:]+)"
    r"\[(?:(?P<many>[1-9]\d*)(?P<period>[smhd])|\$\w+)\]\)\)?(?:\s*by\s*\([^)]*\))?"
)
_OTHER_METRIC = re.compile(r"_(sum|bucket)$|(^|_)(size|cpu|memory|exec|batch(es)?)(_|$)")
_LABELS = re.compile(r"\{.*\}")  # Prometheus's labels say nothing of the unit.
NEEDS_SUM = "export CloudWatch's statistic Sum; the others do not count requests"
# These words only ever make percore ask. They never choose a unit, or leave a column out.
_OBJECTIONS = {
    r"\b(count|invocations) (average|maximum|minimum|sample count)\b": f"is no sum; {NEEDS_SUM}",
    r"\b(latency|duration|seconds|bytes|tokens|packets|errors?|fail\w*|[45] xx|cache|pending"
    r"|concurren\w+)\b": "suggests that this is not traffic, or only a part of it",
    r"\b([km](?! \d)|k(req|[rq]p[sm])|mm|[mb]l?n|x 10+|10+ x|100+|000|\d e \d|1 in \d+|sampled?"
    r"|tens|dozens?|hundreds?|thousands?|lakhs?|crores?|[mb]il+([ij][oa]\w+|es?|s)?|tausend|tsd"
    r"|mio|mrd|cents)\b|[%^\xd7¢]|\* \d|\d \*": "seems to be scaled; give whole requests",
    r"\b(per|pro|par|por|je)\b|[^\0-\u024f]": "may mean another period, or one instance's share",
}
# A heading is that of something other than requests if it has only such words, and a measure.
_MEASURE = (
    r"status|code|pid|port|level|latency|elapsed|ms|p \d\d+|length|len|height|width|memory|delay"
    r"|((num|total) )?(tokens|words|chars|frames|channels|bytes|size|time|duration)|token count"
    r"|utili[sz]ation|(grp |all )?threads|^connect|dns( dialup)?|request write"
    r"|(response|bytes) read|model latency|word count|((?!count|num|sum|total|n )[a-z]+ )?id"
)
_DETAIL = "request|response|target|http|upstream|remote|body|sent|received|idle|taken|[cg]pu"
_DETAIL += "|usage|input|output|prompt|completion|context|generated|seq(uence)?|batch|avg|average|s"
_OTHER_MEASURE = re.compile(rf"(?=.*\b({_MEASURE}) )(({_MEASURE}|{_DETAIL}) ){{1,8}}")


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
    heading = _LABELS.sub("", re.sub(r"\{.*(status|code)=~?\W[45].*", "errors", heading)).strip()
    plain, query = words(heading), _QUERY.fullmatch(heading)
    if objection(heading) or (query and query["function"] == "increase" and not query["period"]):
        return None
    if query and not _OTHER_METRIC.search(query["metric"]):
        return _rate(query) if query["function"] == "increase" else Unit(RATE)
    if match := _RATE.fullmatch(plain):
        return _rate(match)
    if query or re.search(rf"\b(?=\w\w)({PERIOD}|rolling|moving)\b|\d [smhd] (?!\d)", plain):
        return None
    if re.fullmatch(f"{_SUBJECT}rate", plain) or re.search(r":i?rate\d+[smh]$", heading):
        return Unit(RATE)
    if _COUNTER.fullmatch(heading):
        return Unit(COUNTER)
    return Unit(COUNT) if _COUNT.fullmatch(plain) else None


def rate_in(sentence: str) -> Unit | None:
    """Return the rate that a title mentions. `One row per hour` mentions none."""
    match = _RATE.fullmatch(words(sentence)) or _RATE_IN_A_SENTENCE.search(words(sentence))
    return _rate(match) if match else None


def is_other_measure(heading: str) -> bool:
    """Return whether the whole of a heading names something other than a number of requests."""
    return bool(_OTHER_MEASURE.fullmatch(f"{words(heading)} "))


def may_be_label(heading: str) -> bool:
    """Return whether a column's numbers may name things, as a status does, and not measure them."""
    is_code = re.search(r"\b(status|code|p?id|port|level)$", words(heading))
    return bool(is_code) or not (is_other_measure(heading) or stated(heading))


def possible_counts(columns: list[Column]) -> list[Column]:
    """Return the columns whose numbers could say how many requests a row stands for."""
    return [column for column in columns if not is_other_measure(column.name)]


def objection(phrase: str) -> str | None:
    """Return how a heading, a title or a note may change the meaning of the values, if it may."""
    # A histogram's `_count` is that of the requests, whatever it measured of them.
    plain = words(re.sub(r"\[\w+\]\)|\w*seconds_count\b|rate\d+m$", "", _LABELS.sub("", phrase)))
    plain = re.sub(_PER, "", plain, count=1) if rate_in(phrase) else plain
    causes = (cause for pattern, cause in _OBJECTIONS.items() if re.search(pattern, plain))
    return next((f"{phrase[:60]!r} {cause}" for cause in causes), None)


def _rate(match: re.Match[str]) -> Unit:
    period = match["period"] or match["short"][-1]
    return Unit(RATE, int(match["many"] or 1) * (period_s(period) or 1))


def may_be_counter(values: Numbers, least_rises: int) -> bool:
    """Return whether a series rises, and falls as seldom as a process starts again."""
    gains = np.diff(values[~np.isnan(values)])
    return bool((gains > 0).sum() >= max(least_rises, 4 * (gains < 0).sum()))
