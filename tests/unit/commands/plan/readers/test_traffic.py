"""Traffic files, as people save them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.commands.plan.readers import traffic
from support.traffic import DAY, MOMENTS, lines

CLOUDWATCH = (
    "Id,m1\nStatusCode,Complete\nMessages,\nFull label,AWS/ELB RequestCount Sum 3600\nLabel,web"
)
SUMS = [
    {"Timestamp": at.replace(minute=minute).isoformat(), "Sum": 60 * rate}
    for at, rate in zip(MOMENTS, DAY, strict=True)
    for minute in range(60)
]
RECORDED = {"__name__": "job:requests:rate5m", "path": "/count"}
SAMPLES = [[at.timestamp(), str(rate)] for at, rate in zip(MOMENTS, DAY, strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(str, DAY)),
        "Monday\n\nTime;Requests per second\n00:00;190,0\n16:00;950,0\n",
        "0-16 190\n16-24 950",
        lines("when\trpm", lambda at, rate: f"{at:%I %p}\t{60 * rate:,.1f}"),
        lines(CLOUDWATCH, lambda at, rate: f"{at:%Y/%m/%d %H:%M:%S},{3600 * rate}"),
        lines('sep=,\n"Time","api"', lambda at, rate: f"{at:%F %T},{rate / 1000} K req/s"),
        lines(
            "Time,p99,sum(rate(x_total[5m]))",
            lambda at, rate: f"{at.timestamp() * 1e3:.0f},7,{rate}",
        ),
        lines("date,time,count", lambda at, rate: f"{at:%d.%m.%Y,%H:%M},{3600 * rate}"),
        json.dumps({"Label": "RequestCount", "Datapoints": SUMS[::-1]}),
        json.dumps({"data": {"result": [{"metric": RECORDED, "values": SAMPLES}]}}),
        "time,rps\nmidnight,190\n4 p.m.,950\nTotal,1140",
        "time,rps\n00:00:00,190\n08:00:00,190\n16:00:00,950\n23:00:00,950",
        "time,rps,note\n00:00,190,quiet\n16:00,950,busy\n24:00,190,quiet",
        "hours,count\n0-15,10944000\n16-23,27360000",
        lines("Requests per minute\nhour,value", lambda at, rate: f"{at.hour},{60 * rate}"),
        lines("A usual day in May\nhour,rps", lambda at, rate: f"{at.hour},{rate}"),
        lines("| hour | rpm |\n|---|--:|", lambda at, rate: f"| {at.hour} | {60 * rate} |"),
        lines("date,hour,requests per 5 min", lambda at, rate: f"{at:%F},{at.hour},{300 * rate}"),
        lines("Series;Time;Value", lambda at, rate: f"api rpm;{at:%FT%TZ};{60 * rate}"),
        lines("Time,app/web/5d3f RequestCount", lambda at, rate: f"{at:%F %T},{3600 * rate}"),
        lines("Time,web", lambda at, rate: f"{at:%F %T},{60 * rate} c/m"),
        lines("when,count", lambda at, rate: f"{46_035 + at.hour / 24},{3600 * rate}"),
    ],
    ids=range(22),
)
def test_traffic_as_people_save_it(content):
    Path("t").write_text(content)
    read = traffic.read("t")
    assert np.repeat(read.rates, read.step_s // 60) == pytest.approx(np.repeat(DAY, 60))


@pytest.mark.parametrize("between", [",", " "])
def test_a_week_by_the_names_of_its_days(between):
    days = ["Mon", "Tuesday", "Wed", "Thu", "Fri", "Sat", "Sun"]
    rows = [f"{day}{between}{h},{n + h}" for n, day in enumerate(days, 1) for h in (0, 12)]
    Path("t").write_text("\n".join([f"day{between}hour,rps", *rows]))
    read = traffic.read("t")
    assert (read.step_s, read.rates[:4].tolist(), len(read.rates)) == (43_200, [1, 13, 2, 14], 14)


def test_being_told_of_a_rate_keeps_the_period_in_the_heading():
    Path("t").write_text("hour,rpm\n0,60\n12,120")
    assert traffic.read("t", {"--traffic-unit": "rate"}).rates.tolist() == [1, 2]


def test_a_counter_spans_its_gaps_and_may_start_again():
    totals = [100 * n for n in range(40)] + [100 * n for n in range(1, 21)]
    rows = [f"{1_767_225_600 + 10 * n},{total}" for n, total in enumerate(totals) if not 9 < n < 16]
    Path("t").write_text("\n".join(["timestamp,http_requests_total", *rows]))
    read = traffic.read("t", {"--traffic-gaps": "skip"})
    assert read.rates.tolist() == [10] * 59 and "a running total" in read.reading


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hour,requests\n0,5\n1,6", "--traffic-unit count"),
        ("hour,web,api\n0,5,1\n1,6,2", "--traffic-column web"),
        ("hour,rate\n0,1,250\n1,6", "split a number in two"),
        ("hour,rate\n0,5\n1,lots\n2,7", "line 3: 'lots' is not a rate"),
        ("hour,rate\n0,5\n1,-6", "not a number of requests"),
        ("hour,rate\n0,5\n0,6\n1,5\n1,7", "the series '#1 rate' and '#2 rate'"),
        ("hour,count\n9,5\n10,7\n11,6", "lacks 21 h of its 24 h"),
        ("hour,rate\n0-6,5\n9-24,6", "no time begins where '0-6' ends"),
        ("time,rate\n9:00,5\n11:00,6\n1:00,7", "'1:00' could be am or pm"),
        ("time,rate\nMon 9:00,5\nTue 9:00,6", "only some days"),
        ("hour;rate\n0;950\n12;1,250", "could be 1250 or 1.250"),
        ("hour,rps (thousands)\n0,5\n12,6", "scaled"),
        ("hour,RequestCountPerTarget\n0,5\n12,6", "one instance's share"),
        (lines("hour,Total", lambda at, rate: f"{at.hour},{rate}"), "--traffic-unit count"),
        (
            lines("hour,seconds_count", lambda at, _: f"{at.hour},{at.hour}"),
            "--traffic-unit counter",
        ),
        ("StatusCode,Complete\nLabel,web\n2026-01-01 00:00,5\n2026-01-01 00:05,6", "traffic-unit"),
        ('{"MetricDataResults": [], "NextToken": "x"}', "only one page"),
        ("time,rate\n00:00,about 5\n08:00,6\n16:00,7", "line 2: 'about 5' is not a rate"),
        ("time,count\n9.00,5\n10.00,6", "with no unit"),
        ("5\n6\n7", "needs a time and a rate"),
        ('{"Datapoints": [{"Timestamp": "2026-01-01T00:00", "Average": 1}]}', "statistic Sum"),
    ],
)
def test_doubtful_traffic_is_refused(content, cause):
    Path("t").write_text(content)
    with pytest.raises(percore.UsageError, match=cause):
        traffic.read("t")


@given(st.text("0123456789:,;.-\n apmk/", max_size=40))
def test_any_traffic_is_read_or_refused(content):
    Path("t").write_text(content)
    try:
        assert traffic.read("t").rates.max() > 0
    except percore.UsageError as error:
        assert "t" in str(error)
