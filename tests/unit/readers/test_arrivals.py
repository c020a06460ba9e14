"""The file of `--arrivals`, as people save it."""

import json
from datetime import datetime, timezone
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore import UsageError
from percore.measure.open_loop import arrival_gaps
from percore.readers import arrivals
from percore.settings import toml_file
from percore.settings.load import LoadSettings


def gaps(text):
    return arrivals.read(text, "f").gaps


@pytest.mark.parametrize(
    "text",
    [
        "time\n10\n\n10.5\n12\n",
        "1767225600000\n1767225602000\n1767225600500",
        '"2026-01-01T00:00:00Z"\n2026-01-01 01:00:00.5+01:00\n2026-01-01T00:00:02,000000001',
        "0,000\n0,500\n2,000",
        "Arrivals, May\n\ntimestamp\n10\n10,5\n12,0",
        '"0,000"\n"0,500"\n"2,000"',
        ",timestamp\n0,10.0\n1,10.5\n2,12.0",
        ",0\n0,10.0\n1,10.5\n2,12.0",
        "0,10.0\n1,10.5\n2,12.0",
        "1,1767225600000\n2,1767225600500\n3,1767225602000",
        "id\twhen\n1\t10,0\n2\t10,5\n3\t12,0",
        "Log\n#;Time (s);status\n1;10,000;200\n;;\n2;10,500;200\n3;12,000;500",
        "path,response_time,Timestamp\n/a,9,10\n/b,1,10.5\n/c,5,12",
        "time_ms\n0\n500\n2000",
        "date,time\n2026-01-31,23:59:59.5\n2026-02-01,00:00:00\n2026-02-01,00:00:01.5",
        "31/01/2026 23:59:59,5\n01/02/2026 00:00:00\n01/02/2026 00:00:01,5",
        "1/31/2026 11:59:59.5 PM\n2/1/2026 12:00:00 AM\n2/1/2026 12:00:01.5 AM",
        "01.02.2026 23:59:59.5\n02.02.2026 00:00:00\n02.02.2026 00:00:01.5",
        "31/Jan/2026:09:30:00 +0100\n31/Jan/2026:08:30:00.5 +0000\n31/Jan/2026:08:30:02 +0000",
        "9:30:00\n9:30:00.5\n9:30:02",
        "time,status\n2026-01-01T00:00:00Z,200\n2026-01-01T00:00:00.5Z,200\n2026-01-01T00:00:02Z,404",
        "999.5\n1,000.0\n1,001.5",
        "sent,time_ms\n2026-01-01T00:00:00,70\n2026-01-01T00:00:00.5,84\n2026-01-01T00:00:02,3",
        "request_time,when\n7,1767225600\n9,1767225600.5\n3,1767225602",
        "day,sent,time\n2026-01-31,23:59:59.5,7\n2026-02-01,00:00:00,9\n2026-02-01,00:00:01.5,3",
        "timestamp\n1767225600,200\n1767225600,700\n1767225602,200",
        "sent,time_ms\n10:00:00,1\n10:00:00.5,2\n10:00:02,3",
    ],
)
def test_timestamps(text):
    assert gaps(text) == pytest.approx([0.5, 1.5])


@given(st.text('0123456789.,;/:-+eTZ \t\n#"t', max_size=40))
def test_any_timestamps_are_read_or_refused(text):
    try:
        assert min(gaps(text)) >= 0
    except UsageError as error:
        assert str(error).startswith("f")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,250\n1,500", "could be 1250 or 1.250"),
        ("0,5\n1,7\n2,12", "decimal comma, or a row's number"),
        ("0.5,7.5\n1.5,9.5", "several columns"),
        ("time,status\n0,5,200\n1,5,200", "line 2 has more cells than the header"),
        ("t,time\n1,2\n3,4", "'t' and 'time'"),
        ("01/02/2026 10:00:00\n02/02/2026 10:00:00", "the day or the month"),
        ("sent,done,time\n9:00,9:07,7\n9:01,9:10,9\n9:02,9:05,3", "'sent' and 'done' and 'time'"),
        ("1767225600,200\n1767225600,404\n1767225601,200", "a time and another column"),
        ("0.5,0.32534565487\n1.5,0.87162150742", "several columns"),
        ("23:59:59\n00:00:01", "pass midnight"),
        ("time\n1\n2\nsoon", "line 4: 'soon' is not a timestamp"),
        ("0,25\n0.500", "line 2: '0.500' is not"),
        ("n,time\n1,5\n2,\n3,7", "line 3: '' is not"),
    ],
)
def test_a_file_that_could_mean_two_things_gets_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        gaps(text)


TIMES = [n / 100 for n in range(300)]
SHUFFLED = Random(0).sample(TIMES, len(TIMES))


def table(header, values):
    return "\n".join([header, *(f"{n},{value}" for n, value in enumerate(values))])


@pytest.mark.parametrize(
    "header", ["id,time_ms", "id,request_time", "id,latency", "id,inter_arrival", ""]
)
def test_a_column_in_no_order_is_not_taken_for_times(header):
    with pytest.raises(UsageError, match="in no order, so they may be durations"):
        gaps(table(header, SHUFFLED))


def test_whole_seconds_and_durations_are_not_taken_for_decimal_commas():
    random = Random(0)
    lines = [f"{1767225600 + int(time)},{random.randrange(900)}" for time in TIMES]
    with pytest.raises(UsageError, match="a time and another column"):
        gaps("\n".join(lines))


@pytest.mark.parametrize(
    "text",
    [
        table("id,time", TIMES[::-1]),
        table("id,time", TIMES[::2] + TIMES[1::2]),
        table("id,time", sorted(TIMES, key=lambda time: time + Random(time).random() / 2)),
        table("id,timestamp", SHUFFLED),
        table("id,time", [1767225600 + time for time in SHUFFLED]),
        "\n".join(map(str, ["timestamp", *SHUFFLED])),
        "timestamp\n" + "\n".join(f"{time:.2f}".replace(".", ",") for time in SHUFFLED),
        "\n".join(f"{time:.2f}".replace(".", ",") for time in TIMES[::-1]),
    ],
    ids=["reversed", "joined", "completed", "named", "unix", "list", "commas", "reversed commas"],
)
def test_times_need_not_be_in_order(text):
    assert gaps(text) == pytest.approx([0.01] * 299, abs=1e-6)


def test_it_says_how_the_file_was_read():
    description = arrivals.read("id,time_ms\n1,0\n2,500\n3,4000", "f").description
    assert description.startswith("Read 3 arrivals from the column 'time_ms' of f: they span 4")
    assert "at 0.5" in description


def p99_ms(arrival_gaps, service_s=0.01):
    """The latency at two workers that serve one queue."""
    free, latencies = [0.0, 0.0], []
    for arrival in np.cumsum(arrival_gaps):
        free.sort()
        free[0] = max(free[0], arrival) + service_s
        latencies.append(free[0] - arrival)
    return 1000 * np.percentile(latencies, 99)


RANDOM = 1767225600 + np.cumsum(np.random.default_rng(0).exponential(1 / 80, 4000))


def clock(moment, spelling):
    return f"{datetime.fromtimestamp(moment, timezone.utc):{spelling}}"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", lambda at: f"{int(at)}"),
        ("timestamp", lambda at: f"{at // 1:.1f}"),
        ("time", lambda at: f"{at - RANDOM[0]:.1f}"),
        ("Timestamp,Model,Request tokens,Response tokens", lambda at: f"{at % 1e4:.0f},GPT-4,9,7"),
        ("", lambda at: f'::1 - - [{clock(at, "%d/%b/%Y:%T %z")}] "GET /a HTTP/1.1" 200 5 "-" "b"'),
        ("", lambda at: f'[{clock(at, "%FT%TZ")}] "POST /a HTTP/2" 204 - 154 0 226 100'),
        ("", lambda at: f'h2 {clock(at, "%FT%TZ")} app/a 0.1 200 "GET http://a/ HTTP/2.0" "b" -'),
        ("", lambda at: json.dumps({"request": {"time": clock(at, "%F %T"), "status": 200}})),
        (
            "metric_name,timestamp,metric_value",
            lambda at: f"http_reqs,{int(at)},1\nhttp_req_duration,{int(at)},9.5\nvus,{int(at)},5",
        ),
    ],
    ids=["list", "floats", "tenths", "BurstGPT", "nginx", "Envoy", "ALB", "JSON", "k6"],
)
def test_a_coarse_clock_makes_no_bursts(header, row):
    read = gaps("\n".join([header, *map(row, RANDOM)]))
    assert len(read) == 3999 and p99_ms(read) == pytest.approx(p99_ms(np.diff(RANDOM)), rel=0.25)


@pytest.mark.parametrize("times", [[0, 0, 0, 10, 10, 20], [0.1, 0.1, 0.2, 0.2, 0.3, 0.3]])
def test_the_items_of_one_request_stay_together(times):
    assert gaps("\n".join(map(str, times))) == pytest.approx(np.diff(times))


def minutes(heading, counts):
    rows = (f"1998-06-30 20:{minute:02}:00,{count}" for minute, count in enumerate(counts))
    return "\n".join([f"period,{heading}", *rows])


BURST = [60] * 5 + [900] + [60] * 5


@pytest.mark.parametrize(("heading", "unit"), [("count", None), ("Anzahl", "count")])
def test_counts_are_expanded(heading, unit):
    moments = np.cumsum([0, *arrivals.read(minutes(heading, BURST), "f", unit).gaps])
    assert np.histogram(moments, 11, (0, 660))[0] == pytest.approx(BURST, abs=20)
    assert len(moments) == sum(BURST)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (minutes("Anzahl", BURST), "--arrivals-unit count +1,500 arrivals"),
        (minutes("rps", BURST), "may stand for many requests"),
        (minutes("latency_ms", BURST), "may stand for many requests"),
        (minutes("count", range(0, 200, 10)), "running total"),
        (minutes("count", [10**6, 5]), "keep its busiest part"),
        (minutes("count", BURST) + "\n1998-06-30 20:30:00,5", "for every step"),
        ("Timestamp,User Count,Requests/s\n1767225600,5,9.5\n1767225601,5,7", "many requests"),
        ('{"timestamp": 0}\n{"timestamp": 250}', "no unit"),
        ('{"timestamp": 0}\n{"timestamp": 2', "line 2 is not one row"),
        ("timestamp\n1.76723E+12\n1.76724E+12", "rounded by a spreadsheet"),
        ("timestamp\n902601310930\n902601310931", "not a timestamp"),
        (minutes("status,COUNT(request_id)", [f"200,{n}" for n in BURST]), "count +1,500 arrivals"),
        ("time,msg\n" + "".join(f"{n}.1,started\n{n}.3,done\n" for n in range(9)), "several rows"),
        ("\n".join(map(str, SHUFFLED)), "in no order"),
    ],
    ids=range(14),
)
def test_what_is_no_row_for_each_request_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        gaps(text)


def test_mooncakes_trace_counts_milliseconds():
    rows = [{"timestamp": at, "input_length": 9, "hash_ids": [0, 1]} for at in (0, 500, 2000)]
    assert gaps("\n".join(map(json.dumps, rows))) == gaps(json.dumps(rows, indent=1)) == [0.5, 1.5]


@pytest.mark.parametrize(("order", "span"), [("mdy", "60 s"), ("dmy", "27 days")])
def test_a_setting_gives_the_order_of_day_and_month(order, span):
    Path("f").write_text("3/2/26 23:59\n3/3/26 0:00")
    Path("e.toml").write_text(
        f'models = ["resnet50"]\narrivals = "f"\ndate_order = "{order}"\np99 = "1s"'
    )
    notes = []
    settings = LoadSettings(**toml_file.read("e.toml", LoadSettings))
    arrival_gaps(settings, SimpleNamespace(note=notes.append))
    assert f"they span {span}" in notes[0]


@pytest.mark.parametrize("first", ['"-"', '""', '"\\x16\\x03"'])
def test_an_access_log_may_have_broken_requests_and_forwarded_addresses(first):
    lines = [
        f"10.0.0.1 - - [02/Mar/2026:09:00:00 +0000] {first} 400 0",
        '10.0.0.1, 10.0.0.2 - - [02/Mar/2026:09:00:03 +0000] "GET / HTTP/1.1" 200 5',
    ]
    assert gaps("\n".join(lines)) == [3]
