"""One known day, in every form of file: `plan` gives its true peak and cost, or refuses."""

import csv
import io
import json
import re
import shlex
from datetime import datetime, timedelta, timezone
from pathlib import Path
from random import Random

import numpy as np
import pytest

import percore
from percore.commands.plan.readers import traffic
from percore.readers import arrivals, observed_sizes
from percore.results.files import save_result
from support import results
from support.running import invoke

MONDAY = datetime(2026, 3, 2, tzinfo=timezone.utc)
HOURLY = [0] * 7 + [50, 250, 500, 450, 350, 300, 350, 400, 250, 150, 50] + [0] * 6
# An instance serves 100 requests a second, at 1 an hour, and at least one always runs.
TRUTH = (500, sum(max(1, -(-rate // 100)) for rate in HOURLY))
MEASURED = results.result("t", results.case(100))


def day(step_s=300, days=1):
    """Each step's start and rate."""
    starts = range(0, 86_400 * days, step_s)
    return [(MONDAY + timedelta(seconds=at), HOURLY[at // 3600 % 24]) for at in starts]


def table(header, factor=1, samples=None):
    rows = (f"{at:%F %T},{rate * factor:.10g}" for at, rate in samples or day())
    return "\n".join([header, *rows])


def planned(content, **settings):
    Path("f").write_bytes(content.encode() if isinstance(content, str) else content)
    order = percore.plan(MEASURED, traffic="f", price="t=1", headroom=0, **settings)
    return round(order.demand.target, 6), round(order.options[0].cost_per_day, 6)


def refusal(content):
    with pytest.raises(percore.UsageError) as error:
        planned(content)
    return str(error.value)


def offers(message):
    """The settings that a refusal offers, each with the peak that it promises."""
    for flags, peak in re.findall(r"^  (--.*?) +peak ([\d,.]+)/s", message, re.MULTILINE):
        pairs = (shlex.split(part) for part in f" {flags}".split(" --")[1:])
        settings = {name.replace("-", "_"): next(iter(value), True) for name, *value in pairs}
        yield settings, float(peak.replace(",", ""))


def assert_one_step_from_the_truth(content, message):
    right = [settings for settings, peak in offers(message) if peak == TRUTH[0]]
    assert any(planned(content, **settings) == TRUTH for settings in right), message


def counter(step_s=300):
    totals = 52_000 + np.cumsum([0] + [rate * step_s for _, rate in day(step_s)])
    return [(MONDAY + timedelta(seconds=n * step_s), total) for n, total in enumerate(totals)]


def prometheus(name, *pods):
    result = [
        {
            "metric": {"pod": f"p{pod}"} | ({"__name__": name} if name else {}),
            "values": [[at.timestamp(), str(value)] for at, value in samples],
        }
        for pod, samples in enumerate(pods)
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def lines(header, row, samples=None):
    return "\n".join([header, *(row(at, rate) for at, rate in samples or day())])


def statistics(label, counts, unit="Count"):
    points = [{"Timestamp": at.isoformat(), "Sum": count, "Unit": unit} for at, count in counts]
    return json.dumps({"Label": label, "Datapoints": points})


def metric_data(label, counts, status="Complete"):
    times, values = [at.isoformat() for at, _ in counts], [count for _, count in counts]
    result = {"Label": label, "Timestamps": times, "Values": values, "StatusCode": status}
    return json.dumps({"MetricDataResults": [result]})


COUNTS = [(at, 300 * rate) for at, rate in day()]
BUSY = [(at, rate) for at, rate in day() if rate]
STATED = {
    "increase": table("Time,sum(increase(x_total[5m]))", 300),
    "labels": table('Time,sum by (job) (rate(x{path="/errors/s"}[1m]))'.replace('"', "'")),
    "reqpm": table("Time,reqpm", 60),
    "reqpm cells": table("Time,web", 60).replace("0\n", "0 reqpm\n"),
    "unit column": table("time,rate", 60).replace("\n", ",rpm\n").replace(",rpm", ",unit", 1)
    + ",rpm",
    "Triton": prometheus("nv_inference_request_success", counter()),
    "Triton's count": prometheus("nv_inference_count", counter()),
    "total": table("time,http_requests_total", samples=counter()),
    "resource": metric_data("EndpointName:click-through-rate Invocations Sum 300", COUNTS),
    "console": table(
        "Id,m1,m2\nStatusCode,Complete,Complete\n"
        "Full label,AWS/ApplicationELB RequestCount Sum 300,TargetResponseTime Average 300\n"
        "Label,a,b",
        300,
    ).replace("0\n2026", "0,0.1\n2026"),
    "CloudWatch's": statistics("RequestCount", [(at, 60 * n) for at, n in day(60, 7) if n]),
    "endpoint": metric_data("gpu-endpoint Invocations", [(at, 60 * n) for at, n in day(60)]),
    "a service's name": table("time,ms-marco rps"),
    "a harmless title": table("Export, March 2026\ntime,rps"),
    "a row of units": table("time,rate\nUTC,1/min", 60),
    "a comment": table("time,rate", 60) + "\n# These are requests per minute.",
    "start and end": lines(
        "start,end,count", lambda at, n: f"{at},{at + timedelta(minutes=5)},{300 * n}"
    ),
    "compact day": lines("day,hour,rps", lambda at, n: f"{at:%Y%m%d},{at.hour},{n}", day(3600, 2)),
    "day and hour": lines("day,hour,rps", lambda at, n: f"{at.day},{at.hour},{n}", day(3600, 2)),
    **{
        spelling: lines("time,rps", lambda at, n, s=spelling: f"{at:{s}},{n}", day(3600))
        for spelling in ("%F %H", "%FT%H", "%Y%m%dT%H%M%SZ", "%Y%m%d%H", "%Y%m%d%H%M")
    },
    "JSON lines": "\n".join(json.dumps({"ts": at.timestamp(), "rps": n}) for at, n in day()),
    "a day and a half": table("time,rps", samples=day(days=2)[:420]),
    "both ends": table("time,rps", samples=day(days=2)[:289]),
    "jitter": table("time,rps", 1, [(at + timedelta(seconds=n % 7), n) for at, n in day()]),
}


@pytest.mark.parametrize("name", STATED)
def test_what_a_file_states_is_taken(name):
    assert planned(STATED[name]) == TRUTH


def zones(names):
    rows = (f"{at:%F %T},{zone},{rate / 2}" for at, rate in day() for zone in names)
    return "\n".join(["time,zone,rps", *rows])


UNSTATED = {
    **{
        heading: table(f"time,{heading}", 60)
        for heading in ("cnt", "events", "Value", "Anfragen pro Minute", "Rate pro Minute", "")
    },
    "nameless increase": prometheus("", COUNTS),
    "nameless counter": prometheus("", counter()),
    "rising count": table("time,count", samples=counter()),
    **{
        metric: table(f"time,sum(rate({metric}[5m]))")
        for metric in ("request_size_sum", "nv_inference_exec_count", "requests{code='500'}")
    },
    "rising rate": table("time,rps", samples=counter()),
    "text output": "\n".join(
        ["RequestCount", *(f"DATAPOINTS\t{n}.0\t{at:%FT%TZ}\tCount" for at, n in COUNTS)]
    ),
    "empty steps": table("time,count", 300, BUSY),
    "office hours": table("time,rps", 1, [(at, n) for at, n in day(days=7) if n]),
    "counts by status": lines(
        "Time,status_code,count(id)", lambda at, n: f"{at},200,{30 * n}", day(30)
    ),
    "pools": lines("time,cpu,embed-gpu,4xx", lambda at, n: f"{at},{n / 2},{n / 4},{n / 4}"),
    "pods in turn": prometheus("", day()[:144], day()[144:]),
    "an idle pod": prometheus("http_requests_total", counter(), [(at, 3) for at, _ in counter()]),
    "a title": table("Hourly traffic\ntime,rate", 3600),
    "a title against the heading": table("Anfragen pro Minute\ntime,rps", 60),
    "a footer": table("time,rate", 60) + "\n# 1 min",
    "a unit column": lines("time,rate,unit", lambda at, n: f"{at},{60 * n},min"),
    "a window": table("time,1h request count", 3600),
    "an end": lines("start,end,count", lambda at, n: f"{at},{at + timedelta(minutes=1)},{60 * n}"),
    "a bare total": table("time,total", samples=counter()),
    "a percentile": table("time,RPS (p95)"),
    "thousands": lines("time\trpm", lambda at, n: f"{at:%I:%M %p}\t{60 * n:,}"),
    **{
        spelling: lines("time,rps", lambda at, n, s=spelling: f"{at:{s} %R},{n}", day(3600, 2))
        for spelling in ("%m.%d.%Y", "%y-%m-%d")
    },
    "typed hours": "\n".join(f"{hour}:00,{rate}" for hour, rate in enumerate(HOURLY) if rate),
    "two steps": table("time,count", 1, [*COUNTS[:120], *((t, 60 * n) for t, n in day(60)[600:])]),
    "services": "\n".join(
        ["time,account-service,search,ranking", *(f"{t},{n / 2},{n / 4},{n / 4}" for t, n in day())]
    ),
    "zones": zones("ab"),
    "numbered zones": zones("12"),
    "ten zones of counts": "\n".join(
        ["time,zone,Anzahl", *(f"{at},z{z},{90 * n}" for at, n in day(900) for z in range(10))]
    ),
    "dates": "\n".join(["time,rps", *(f"3/{t.day}/26 {t.hour}:00,{n}" for t, n in day(3600, 2))]),
}


@pytest.mark.parametrize("name", UNSTATED)
def test_what_it_leaves_open_is_refused_with_the_flags_that_settle_it(name):
    message = refusal(UNSTATED[name])
    assert (
        UNSTATED[name].split("\n")[0][:40].expandtabs() in message.expandtabs() or "\t" in message
    )
    assert_one_step_from_the_truth(UNSTATED[name], message)


WRONG = {
    "seems to be scaled": [
        table("In thousands\ntime,rps"),
        *(
            table(f"time,{heading}")
            for heading in ("rps (x1000)", "M requests per day", "lakh rpm")
        ),
    ],
    "may qualify it": [lines("Timestamp,Sum,Unit", lambda at, n: f"{at},{n},Milliseconds")],
    "with no unit": ["month,count\n" + "".join(f"{month + 1},5\n" for month in range(24))],
    "statistic Sum": [
        metric_data("RequestCount", [(at, 1.0) for at, _ in COUNTS]),
        metric_data("Invocations Average", COUNTS),
        table("Label,Invocations", 1, [(at, 1) for at, _ in COUNTS]),
    ],
    "is not traffic": [
        metric_data("ModelLatency Sum", COUNTS),
        statistics("ProcessedBytes", COUNTS, "None"),
        table("time,bytes/s"),
        table("ModelLatency\nTimestamp,Sum"),
        table("time,error rate"),
        table("Time,sum(rate(http_request_duration_seconds_sum[5m]))"),
    ],
    "is no count of requests": [statistics("Overhead", COUNTS, "Microseconds")],
    "one instance's share": [statistics("InvocationsPerCopy", COUNTS)],
    "is incomplete": [metric_data("Count", COUNTS, s) for s in ("PartialData", "InternalError")],
    "no restart": [
        table("time,requests_total", 1, [(t, n * (f"{t:%R}" != "15:00")) for t, n in counter()]),
        table("time,requests_total", 1, [(t, n * (1 - (t.hour == 15) / 2)) for t, n in counter()]),
    ],
    "rows as CSV": [json.dumps({"status": "ok", "series": [{"pointlist": [[0, 1]]}]})],
    "over 2,000,000 rows": ["1,1\n" * 2_100_000],
}


@pytest.mark.parametrize("cause", WRONG)
def test_what_is_not_the_whole_traffic_is_refused(cause):
    assert [content[:60] for content in WRONG[cause] if cause not in refusal(content)] == []


def test_series_that_are_no_parts_of_a_whole_are_not_added():
    staggered = [f"{at + timedelta(seconds=150 * z)},z{z},{n}" for at, n in day() for z in (0, 1)]
    for content in (
        "\n".join(["time,zone,rps", *staggered]),
        "\n".join(["time,a,b,Total", *(f"{at},{n},{n},{2 * n}" for at, n in day())]),
    ):
        with pytest.raises(percore.UsageError, match=r"different times|one whole"):
            planned(content, traffic_sum=True, traffic_unit="rate")


def test_cloudwatch_leaves_out_minutes_without_requests():
    counts = dict.fromkeys(range(0, 1440, 5), 1) | dict.fromkeys(range(120, 150), 60_000)
    content = statistics(
        "RequestCount", [(MONDAY + timedelta(minutes=m), counts[m]) for m in counts]
    )
    assert planned(content) == (1000, 23.5 + 0.5 * 10)


def test_rows_that_a_number_tells_apart_are_not_dropped():
    def rows(at, rate):
        return f"{at},200,{60 * rate}" + f"\n{at},429,24000" * (at.hour == 9 and at.minute < 40)

    content = lines("time,status,count", rows, day(60))
    assert 900 in {peak for _, peak in offers(refusal(content))}


@pytest.mark.parametrize("step_s", [15, 45])
def test_a_counter_that_is_exported_more_often_than_it_is_scraped_is_refused(step_s):
    scraped = counter(60)
    samples = [
        (MONDAY + timedelta(seconds=s), scraped[s // 60][1]) for s in range(0, 86_400, step_s)
    ]
    assert "export it at that step" in refusal(table("time,requests_total", samples=samples))


@pytest.mark.parametrize(("gaps", "peak"), [("zero", 500), ("skip", 510), ("hold", 510)])
def test_a_gap_in_one_series_does_not_hide_the_peak_of_another(gaps, peak):
    content = lines("time,a,b", lambda at, n: f"{at},{n},{10 if at.hour < 4 else ''}")
    told = {"traffic_sum": True, "traffic_unit": "per-second", "traffic_gaps": gaps}
    assert planned(content, **told)[0] == peak


def test_a_counter_of_traffic_that_comes_in_bursts_is_read():
    def peak(gains, **told):
        totals = zip((at for at, _ in day(60)), np.cumsum(gains), strict=True)
        return planned(table("time,requests_total", samples=list(totals)), **told)[0]

    assert peak(600 * (np.random.default_rng(0).random(1440) < 0.2)) == 10
    assert peak(600 * (np.arange(1440) % 5 == 0), traffic_gaps="zero") == 10


def test_cloudwatchs_label_gives_the_period():
    counts = [(at, 30_000) for at, _ in day(900)]
    assert planned(metric_data("Invocations Sum 60", counts)) == pytest.approx(
        (500, 30.4), rel=0.01
    )


def test_a_sparse_series_of_cloudwatch_does_not_show_its_period():
    minutes = [m for m in range(0, 1440, 15) if m % 105 in (0, 15, 45, 75)]
    content = statistics("RequestCount", [(MONDAY + timedelta(minutes=m), 30_000) for m in minutes])
    assert {peak for _, peak in offers(refusal(content))} == {500, 100, 33.3}
    assert planned(content, traffic_unit="per-minute", traffic_gaps="zero")[0] == 500


@pytest.mark.parametrize("export", [statistics, metric_data])
@pytest.mark.parametrize(
    ("minutes", "counts"),
    [
        (5, lambda at, random: 30_000),
        (60, lambda at, random: 30_000 - 10 * (at // 60)),
        (5, lambda at, random: random.randint(3_000, 30_000) if at else 30_000),
        (5, lambda at, random: 30_000 - 20 * at),
        (12, lambda at, random: 30_000 - 20 * at),
    ],
)
def test_evenly_spaced_bursts_are_not_taken_for_cloudwatchs_period(export, minutes, counts):
    random, starts = Random(0), range(0, 1440, minutes)
    bursts = [(MONDAY + timedelta(minutes=at), counts(at, random)) for at in starts]
    content = export("RequestCount", bursts)
    with pytest.raises(percore.UsageError, match="does not state the period"):
        planned(content, traffic_gaps="zero")
    offered = {peak: settings for settings, peak in offers(refusal(content))}
    assert pytest.approx(500 / minutes, rel=0.01) in list(offered)
    busy_hours = sum(-(-count // 6000) - 1 for _, count in bursts) / 60
    assert planned(content, **offered[500]) == pytest.approx((500, 24 + busy_hours))


@pytest.mark.parametrize("step_s", [60, 300, 3600])
def test_an_ordinary_export_of_cloudwatch_is_read_whatever_minute_it_starts_at(step_s):
    random, late = Random(0), timedelta(minutes=7)
    counts = [(at + late, step_s * (n + 20) * random.uniform(0.9, 1)) for at, n in day(step_s)]
    peak = max(count for _, count in counts) / step_s
    content = metric_data("RequestCount", counts[::-1])
    told = {} if step_s == 60 else next(offers(refusal(content)))[0]
    assert planned(content, **told)[0] == pytest.approx(peak)


@pytest.mark.parametrize(
    ("label", "value"), [("RequestCount", 1), ("ModelLatency", 900), ("TargetResponseTime", 0.2)]
)
def test_the_flag_for_cloudwatchs_period_makes_no_count_of_an_average_or_a_latency(label, value):
    content = metric_data(label, [(at, value) for at, _ in day()])
    with pytest.raises(percore.UsageError, match=r"like an average|not traffic"):
        planned(content, traffic_unit="count")


def test_a_file_from_monday_to_friday_lacks_its_weekend():
    for samples in (day(3600, 5), [(at, n) for at, n in day(3600, 5) if n]):
        assert "not a whole week" in refusal(table("time,rps", 1, samples))
        cost = planned(table("time,rps", 1, samples), traffic_gaps="zero")[1]
        assert cost == pytest.approx((5 * TRUTH[1] + 2 * 24) / 7)
    fortnight = [(at, n * (at.weekday() < 5)) for at, n in day(3600, 12)]
    assert planned(table("time,rps", 1, fortnight))[1] == pytest.approx(cost)


def test_the_hour_that_repeats_when_the_clocks_go_back_is_no_other_series():
    samples = day(days=2)
    assert planned(table("time,rps", 1, samples[:36] + samples[24:])) == TRUTH
    rows = (f"{at},{n},{row % 7}" for row, (at, n) in enumerate(samples[:36] + samples[24:]))
    assert planned("\n".join(["time,rps,latency_ms", *rows])) == TRUTH


def test_gaps_are_asked_about_only_if_they_change_the_order():
    assert planned(table("time,rps", 1, day()[:30] + day()[31:])) == pytest.approx(TRUTH, rel=0.005)
    assert planned(table("time,rps", 0.1, day()[108:120])) == (50, 24)
    one_hour = table("time,rps", 1, day()[108:120])
    assert "covers only 60 min" in refusal(one_hour)
    assert planned(one_hour, traffic_gaps="zero") == (500, 23 + 5)
    assert planned(one_hour, traffic_gaps="skip") == (500, 24 * 5)


def test_the_command_line_takes_the_flags_that_it_offers():
    save_result(MEASURED, "r.json")
    Path("f").write_text(zones("ab").replace("rps", "Wert"))
    said = invoke("plan", "r.json", "--traffic=f", status=2).stderr
    [flags] = re.findall(r"  (--.*per-second.*?) +peak 500/s", said)
    shown = " ".join(invoke("plan", "r.json", "--traffic=f", *shlex.split(flags)).stdout.split())
    assert "the sum of 'a Wert' and 'b Wert'" in shown and "a peak of 500 items/s" in shown


def requests(per_minute):
    """Random times, with so many in each minute."""
    random = Random(0)
    offsets = (60 * (m + random.random()) for m, n in enumerate(per_minute) for _ in range(n))
    return [MONDAY + timedelta(seconds=offset) for offset in sorted(offsets)]


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("TIMESTAMP,ContextTokens,GeneratedTokens", "{:%F %T.%f},{},900", "ContextTokens"),
        ("time,path,status,length", "{:%FT%TZ},/a,200,{}", "length"),
        ("", '::1 - - [{:%d/%b/%Y:%T %z}] "GET /\\"a HTTP/1.1" 200 {} "-" "b, c"', "bytes"),
        ("", '{{"ts": "{:%FT%T.%fZ}", "usage": {{"tokens": {}}}}}', "usage.tokens"),
    ],
    ids=["Azure", "statuses", "access log", "JSON lines"],
)
def test_one_log_gives_the_traffic_the_arrivals_and_the_sizes(header, row, column):
    per_minute = [1] * 600 + [120] * 5 + [1] * 835
    rows = [row.format(at, 16 << n % 5 // 4) for n, at in enumerate(requests(per_minute)[:2035])]
    Path("f").write_text("\n".join([header, *rows]))
    assert (traffic.read("f").rates * 60).tolist() == pytest.approx(per_minute)
    assert len(arrivals.read(Path("f").read_text(), "f").gaps) == 2034
    assert observed_sizes.read([f"n=f#{column}"]).shares == [0.8, 0.2]


def test_a_log_with_an_unknown_number_is_counted_if_the_user_says_so():
    content = "\n".join(["time,Anzahl", *(f"{at:%F %T},3" for at in requests([6] * 1440))])
    assert ({"traffic_unit": "requests"}, 0.1) in offers(refusal(content))


# Each heading has the seconds that its values are for. None is a step, and 0 a running total.
HEADINGS = {
    1: "rps|req/s|Requests per second|rate|Anfragen/s|requêtes par seconde|每秒请求数|Value|Wert",
    60: "rpm|Requests/min|Anfragen pro Minute|solicitudes por minuto|запросов в минуту|Rate/Min.",
    3600: "requests per hour|Anfragen je Stunde|richieste all'ora|hourly rate|1時間あたり",
    None: "count|RequestCount|cnt|Anzahl|nombre de requêtes|件数|events|requests|Summe|total",
    0: "requests_total|counter|Zähler|cumul|累計|count",
}
# These give the period where the heading does not, in words that percore may not know.
REMARKS = {
    1: "All values are requests per second|Anfragen pro Sekunde|Export, März 2026",
    60: "Requests per minute|Predictions per minute|min|Requêtes par minute|毎分|Minutenwerte",
    3600: "Hourly traffic|images/h|Rolling 1 hour window|uur|Richieste orarie",
}
SERIES = "web|gpu|embed-cpu|ms-marco|cache|4xx|errors|status-api|size-model|time-series|count(id)"
TIMES = "time|Time|timestamp|Zeit|heure|fecha|时间|Время"
SPELLINGS = "%F %T|%FT%TZ|%d.%m.%Y %H:%M|%m/%d/%Y %I:%M %p|%d/%m/%y %H:%M|%Y/%m/%d %T|%H:%M|s|ms"


def written(random):
    """The known day, as some person or tool might save it."""
    step_s, period_s = random.choice([300, 900, 3600]), random.choice(list(HEADINGS))
    samples = [(at, rate * (period_s or step_s)) for at, rate in day(step_s)]
    spelling = random.choice(SPELLINGS.split("|"))
    if period_s == 0:
        samples, spelling = counter(step_s), spelling.replace("%H:%M", "%F %R", spelling == "%H:%M")
    elif random.random() < 0.3:
        samples = [(at, value) for at, value in samples if value]
    header = [random.choice(names.split("|")) for names in (TIMES, HEADINGS[period_s])]
    unix = {"s": 1, "ms": 1000}.get(spelling)
    times = [int(at.timestamp() * unix) if unix else f"{at:{spelling}}" for at, _ in samples]
    rows = list(zip(times, (int(value) for _, value in samples), strict=True))
    rows, title, footer = rows[:: random.choice([1, 1, -1])], [], []
    if period_s in REMARKS and random.random() < 0.5:
        header[1] = random.choice(["rate", "count", "Sum", "total"])
        remark, place = random.choice(REMARKS[period_s].split("|")), random.randrange(3)
        title, footer = [[remark]] * (place == 0), [[f"# {remark}"]] * (place == 1)
        if place == 2:
            header, rows = [*header, "note"], [(*row, remark) for row in rows]
    elif random.random() < 0.2:
        header[1:] = random.sample(SERIES.split("|"), 2)
        rows = [(at, value // 5, value - value // 5) for at, value in rows]
    if random.random() < 0.15 and not title + footer:
        return "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows).encode()
    separator, form = random.choice(",;\t"), random.choice(["d", ".2f", ",.2f", ",d", ".3f"])
    marks = str.maketrans(",.", ".," if separator != "," and random.random() < 0.6 else ",.")

    def spelled(cell):
        return cell if isinstance(cell, str) else format(cell, form).translate(marks)

    file = io.StringIO()
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(
        [
            *(title or random.choice([[], [], [["Export, März 2026", ""], []]])),
            header,
            *([row[0], *map(spelled, row[1:])] for row in rows),
            *footer,
            *random.choice([[], [["", ""]]]),
        ]
    )
    return file.getvalue().encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))


@pytest.mark.heavy
def test_a_known_day_gives_its_peak_and_its_cost_or_a_refusal():
    read = settled = 0
    for seed in range(200):
        content = written(Random(seed))
        try:
            assert planned(content) == TRUTH, seed
            read += 1
        except percore.UsageError as error:
            assert_one_step_from_the_truth(content, str(error))
            settled += 1
    assert read > 20 and settled > 100


@pytest.mark.parametrize(
    ("top", "row", "end"),
    [
        (" ts | rps\n----+----", " {:%F %T}+00 | {}", "(288 rows)"),
        (
            "+--+--+\n| ts | rps |\n+--+--+",
            "| {:%F %T} | {} |",
            "+--+--+\n288 rows in set (0.1 sec)",
        ),
        ("time,rps", "{:%a %b %d %Y %T} GMT+0100 (Central European Standard Time),{}", ""),
    ],
)
def test_what_database_shells_and_browsers_write_is_read(top, row, end):
    assert planned("\n".join([top, *(row.format(*sample) for sample in day()), end])) == TRUTH
