"""`percore plan` for traffic that rises and falls, and the files of traffic and prices."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.commands.plan import fleets
from percore.commands.plan.order import TERMS
from percore.commands.plan.readers import price_columns, prices, traffic
from percore.results.files import save_result
from percore.results.models import Capacity, Part, TrialPart
from support import results
from support.cases import analysed, case_of_workers
from support.running import invoke
from support.traffic import DAY, MOMENTS, PRICES, lines


def planned(**settings):
    Path("day.csv").write_text(lines("hour,rate", lambda at, rate: f"{at.hour},{rate}"))
    measured = results.result("t", results.case(100))
    return percore.plan(measured, **{"traffic": "day.csv", "headroom": 0, **settings})


def test_a_day_of_two_rates():
    [option] = planned(prices=PRICES).options
    assert (option.min_instances, option.instances, option.instance_hours_per_day) == (2, 10, 112)
    assert (option.cost_per_day, option.reserved_instances) == (92.8, 2)
    assert option.fixed_cost_per_day == pytest.approx(144)
    assert option.cost_per_million == pytest.approx(92.8e6 / (3600 * sum(DAY)))
    [option] = planned(zones=3).options
    assert (option.min_instances, option.instances) == (3, 15)
    assert option.autoscaler_target == pytest.approx(100 * 2 / 3)


def test_spot_is_used_only_up_to_its_share():
    [option] = planned(prices=PRICES, spot_share="30%").options
    assert (option.spot_hours_per_day, option.reserved_instances) == (24, 2)
    assert option.cost_per_day == pytest.approx(2 * 24 * 0.6 + 8 * (3 * 0.3 + 5))


def test_instances_start_before_they_are_needed_and_a_steep_rise_is_said():
    [option] = planned(start_time="90m").options
    assert option.instance_hours_per_day == 112 + 8 * 1.5
    assert any("rises from 190 to 950/s sooner" in warning for warning in option.warnings)
    assert not any("sooner" in warning for warning in planned().options[0].warnings)


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=24),
    st.lists(st.integers(1, 20), min_size=3, max_size=3),
    st.integers(0, 10),
)
def test_the_cheapest_mix_is_that_of_brute_force(sizes, amounts, tenths):
    on_demand, reserved, spot = amounts

    def cost(held):
        return sum(
            held * reserved
            + min(
                n * spot + max(0, size - held - n) * on_demand
                for n in range(size * tenths // 10 + 1)
            )
            for size in sizes
        )

    fleet = fleets.fleet(np.array(sizes, float), 3600, 0)
    bill = fleets.cheapest(fleet, dict(zip(TERMS, amounts, strict=True)), tenths / 10)
    assert bill.cost == pytest.approx(min(map(cost, range(14))) * 24 / len(sizes))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(0, 40))
def test_the_hours_with_a_start_time_are_those_counted_step_by_step(sizes, start_s):
    each_second = np.repeat(sizes, 4)
    running = np.max([np.roll(each_second, -ahead) for ahead in range(start_s + 1)], axis=0)
    fleet = fleets.fleet(np.array(sizes, float), 4, start_s)
    assert fleet.hours_per_day == pytest.approx(24 * running.mean())


CLOUDWATCH = (
    "Id,m1\nStatusCode,Complete\nMessages,\nFull label,AWS/ELB RequestCount Sum 3600\nLabel,web"
)
SUMS = [
    {"Timestamp": at.isoformat(), "Sum": 3600 * rate} for at, rate in zip(MOMENTS, DAY, strict=True)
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
    assert np.repeat(read.rates, round(read.step_s / 3600)).tolist() == pytest.approx(DAY)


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


def offer_file():
    usual = {
        "TermType": "OnDemand", "Unit": "Hrs", "PricePerUnit": "9", "Currency": "USD",
        "LeaseContractLength": "", "PurchaseOption": "", "OfferingClass": "", "Instance Type": "t",
        "Tenancy": "Shared", "Operating System": "Linux", "CapacityStatus": "Used",
        "Pre Installed S/W": "NA", "Region Code": "us-east-1",
    }  # fmt: skip
    reserved = {
        "TermType": "Reserved",
        "LeaseContractLength": "1yr",
        "PurchaseOption": "No Upfront",
    }
    reserved["OfferingClass"] = "standard"
    changes = [
        {"Operating System": "Windows"}, {"Tenancy": "Dedicated"}, {"Pre Installed S/W": "SQL Web"},
        {"CapacityStatus": "UnusedCapacityReservation"}, {"Region Code": "eu-west-1"},
        reserved | {"LeaseContractLength": "3yr"}, reserved | {"OfferingClass": "convertible"},
        reserved | {"PurchaseOption": "All Upfront", "Unit": "Quantity"},
        {"PricePerUnit": "1.0000000000"}, reserved | {"PricePerUnit": "0.6000000000"},
    ]  # fmt: skip
    top = [[name, "x"] for name in ("FormatVersion", "Disclaimer", "Date", "Version", "OfferCode")]
    with open("p.csv", "w") as file:
        rows = [*top, usual, *((usual | change).values() for change in changes)]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)


@pytest.mark.parametrize("large_bytes", [1, 10**6])
def test_awss_offer_file(monkeypatch, large_bytes):
    monkeypatch.setattr(price_columns, "_LARGE_BYTES", large_bytes)
    offer_file()
    order = planned(prices="p.csv", region="us-east-1")
    assert (order.options[0].cost_per_day, order.currency) == (92.8, "$")
    with pytest.raises(percore.UsageError, match="eu-west-1 and us-east-1; choose with --region"):
        planned(prices="p.csv")


@pytest.mark.parametrize(
    "content",
    [
        "instance_type,price_per_hour,reserved,spot\nt,1,0.6,0.3",
        "Instance Type;On-Demand €;Reserved 1yr €;Spot price €\nT;1,00;0,60;0,30",
        "Name,API Name,On Demand,Linux Reserved cost,Linux Spot Minimum cost,"
        "Linux Spot Average cost,Windows On Demand cost\n"
        "T Large,t,$730.00 monthly,$438.00 monthly,$1 monthly,$219.00 monthly,"
        "$9 monthly\nU Large,u,unavailable,unavailable,unavailable,unavailable,unavailable",
        "type,on_demand,reserved_3yr,reserved 1yr (no upfront),spot\nt,1,0.4,0.6,0.3",
    ],
    ids=range(4),
)
def test_prices_of_each_term(content):
    Path("p.csv").write_text(content)
    assert prices.read("p.csv", [], TERMS).of("t") == pytest.approx(PRICES["t"])


@pytest.mark.parametrize("heading", ["reserved (upfront)", "spot (% off)", "reserved (annual)"])
def test_a_column_that_is_not_for_an_hour_is_refused(heading):
    Path("p.csv").write_text(f"type,on_demand,{heading}\nt,1,70")
    with pytest.raises(
        percore.UsageError, match=r"is not a currency, or a period|far from the price"
    ):
        prices.read("p.csv", [], TERMS)


def test_odd_prices_are_pointed_out():
    Path("p.csv").write_text("type,region,on_demand (CAD),reserved\nt,a,1,1.5\nu,b,2,1")
    order = planned(prices="p.csv")
    assert order.currency == "CAD" and "mixes the regions a and b" in order.notes[0]
    assert "reserved price, 1.5, is above" in order.options[0].warnings[-1]


def test_a_flat_plan_stays_on_demand_and_names_what_it_left_out():
    Path("p.csv").write_text("instance_type,price_per_hour,reserved,spot\nt,1,0.6,ask\nu,2,1,1")
    order = planned(traffic=None, target=950, prices="p.csv")
    assert (order.options[0].cost_per_hour, order.options[0].cost_per_day) == (10, 240)
    assert "Not used: 'reserved' and 'spot'" in order.notes[0] and "left out: u." in order.notes[1]


def test_a_target_that_was_not_measured_is_predicted_beside_the_proven_order():
    [case] = analysed(case_of_workers([100, 100], whole_instance=True))
    for worker in (worker for trial in case.trials for worker in trial.workers):
        worker.kept = [(index / 100, 10) for index in range(200)]
    proven = {"rate": 80, "at_least": 80, "predicted": 95, "confirmed": True}
    case.capacity = [Capacity(target="p99 28 ms", percentile=99, limit_ms=28, **proven)]
    measured = results.result("t", case)
    [option] = percore.plan(measured, target=800, p99="500ms", headroom=0).options
    assert (option.instances, option.basis, option.predicted_instances) == (10, "confirmed", 5)
    assert "--p99 500ms" in option.command_to_prove and option.busy_share == pytest.approx(0.4)
    [option] = percore.plan(measured, target=800, p99="20ms", headroom=0).options
    assert option.basis == "predicted" and option.instances > 10


def test_the_headline_the_page_and_the_table_can_be_audited():
    planned()
    save_result(results.result("t", results.case(100, server="litserve")), "r.json")
    Path("p.csv").write_text("instance_type,on_demand_usd,reserved_usd\nt,1,0.6")
    flags = ["r.json", "--traffic=day.csv", "--headroom=0%", "--prices=p.csv"]
    shown = " ".join(
        invoke("plan", *flags, "--out=o.md", "--out=o.csv", "--out=o.png").stdout.split()
    )
    assert "24 samples, every 60 min, over 24 h, with no gaps" in shown
    assert shown.partition(" Next, ")[0].endswith(
        "Order 2 to 10 x t as the traffic varies, at $92.80 a day, or $2,823 a month, with 2 "
        "reserved. "
        "Each runs b, 2x1, batch 1, through litserve. "
        "That is for a peak of 950 items/s, no latency target, 0% headroom; the rate is a "
        "measured peak."
    )
    assert (
        "percore plan r.json --prices p.csv --headroom 0% --traffic day.csv"
        in Path("o.md").read_text()
    )
    [row] = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert (row["cost_per_day"], row["currency"], row["reserved_instances"]) == ("92.8", "$", "2")
    assert [float(row[n]) for n in ("items_per_request", "spares", "spot_share_percent")] == [
        1,
        0,
        0,
    ]


def test_models_that_ran_together_are_planned_in_requests():
    parts = [
        Part(model=m, name=m, model_digest=m, per_request=n, backend="b", layout="1x1", batch=1)
        for m, n in (("a", 1), ("b", 6))
    ]
    both = results.case(100, model="a + b", model_digest="both", unit="requests/s", parts=parts)
    for trial in both.trials:
        trial.parts = [TrialPart(throughput=100), TrialPart(throughput=600)]
    alone = [results.case(rate, model=m, model_digest=m) for m, rate in (("a", 400), ("b", 800))]
    Path("day.csv").write_text("hour,rate\n0,190\n16,950")
    measured = [results.result("t", case) for case in (both, *alone)]
    order = percore.plan(measured, traffic="day.csv", headroom=0, prices=PRICES)
    hours = [
        fleet_order.options[0].instance_hours_per_day for fleet_order in (order, *order.separate)
    ]
    assert hours == [112, 16 * 1 + 8 * 3, 16 * 2 + 8 * 8]


@pytest.mark.parametrize(("start_s", "rise"), [(120, (40, 250)), (2, None)])
def test_a_steep_rise_is_only_claimed_if_the_samples_could_show_it(start_s, rise):
    from percore.commands.plan.fleets import LoadProfile, steepest_rise

    hourly = LoadProfile(np.array([40.0, 250.0]), 3600)
    assert steepest_rise(hourly, np.array([100.0, 300.0]), start_s) == rise
