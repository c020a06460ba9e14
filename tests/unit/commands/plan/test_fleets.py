"""`percore plan` for traffic that rises and falls, and for models that ran together."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.commands.plan import fleets
from percore.commands.plan.order import TERMS
from percore.commands.plan.order_answer import answer
from percore.commands.plan.readers import price_columns
from percore.results.files import save_result
from percore.results.models import Capacity, Part, TrialPart
from support import results
from support.cases import analysed, case_of_workers
from support.running import invoke
from support.traffic import DAY, PRICES, lines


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


def test_with_no_start_time_a_cost_that_booting_would_raise_is_only_a_bound():
    rates = [950 if minute % 60 < 10 else 190 for minute in range(24 * 60)]
    rows = (f"{minute // 60:02}:{minute % 60:02},{rate}" for minute, rate in enumerate(rates))
    Path("bursts.csv").write_text("\n".join(["time,requests_per_second", *rows]))
    order = planned(traffic="bursts.csv", price=1)
    [option] = order.options
    assert (option.cost_per_day, option.cost_per_day_with_boot) == (48 + 8 * 4, 48 + 8 * 6)
    assert "at least $80.00 a day, or at least $2,433 a month, if machines boot at" in answer(order)
    assert "it costs at least $96.00 a day, or at least $2,920 a month" in answer(order)
    assert any("from 190 to 950/s sooner" in warning for warning in option.warnings)
    large = results.result("large", results.case(1000))
    both = percore.plan(
        results.result("t", results.case(100)), large, traffic="bursts.csv", headroom=0,
        prices={"t": 1, "large": 3.5},
    )  # fmt: skip
    assert "a month, if machines boot at once" in answer(both)
    assert "and large may be cheaper" in answer(both)
    for settings in ({"traffic": "bursts.csv", "start_time": "0s"}, {"traffic": None, "target": 9}):
        [option] = planned(price=1, **settings).options
        assert option.cost_per_day_with_boot is None
        assert not any("sooner" in warning for warning in option.warnings)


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


def test_a_region_is_refused_for_prices_that_name_none():
    Path("p.csv").write_text("type,on_demand\nt,1")
    with pytest.raises(percore.UsageError, match=r"no region column.*leave out --region"):
        planned(prices="p.csv", region="eu-west-1")


def test_prices_of_several_regions_need_a_choice():
    Path("p.csv").write_text("type,region,on_demand\nt,a,1\nu,b,2")
    with pytest.raises(percore.UsageError, match="regions a and b; choose with --region"):
        planned(prices="p.csv")
    assert planned(prices="p.csv", region="a").options[0].price_per_hour == 1


def test_odd_prices_are_pointed_out():
    Path("p.csv").write_text("type,region,on_demand (CAD),reserved\nt,a,1,1.5\nu,a,2,1")
    order = planned(prices="p.csv")
    assert order.currency == "CAD"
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
    assert shown.startswith(
        "Order 2 to 10 x t as the traffic varies. "
        "That costs $92.80 a day, or $2,823 a month, with 2 reserved. "
        "That is for a peak of 950 items/s, no latency target, 0% headroom; the rate is a "
        "measured peak. Each runs 2 workers of 1 thread, b, batch 1, through litserve. "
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
    from percore.commands.plan.fleets import steepest_rise
    from percore.commands.plan.readers.traffic import Traffic

    hourly = Traffic(np.array([40.0, 250.0]), 3600)
    assert steepest_rise(hourly, np.array([100.0, 300.0]), start_s) == rise


def test_a_plan_sets_sharing_beside_separate_instances():
    parts = [
        Part(
            model=name,
            name=name,
            model_digest=name,
            per_request=count,
            backend="b",
            layout="1x1",
            batch=1,
        )
        for name, count in (("a", 1), ("b", 6))
    ]
    shared = results.case(100, model="a + b", model_digest="both", unit="requests/s", parts=parts)
    for trial in shared.trials:
        trial.parts = [TrialPart(throughput=100), TrialPart(throughput=600)]
    alone = [results.case(rate, model=m, model_digest=m) for m, rate in (("a", 400), ("b", 800))]
    for name, case in zip(("both", "a", "b"), (shared, *alone), strict=True):
        Path(f"{name}.json").write_text(results.result("c7i", case).model_dump_json())
    order = percore.plan("both.json", "a.json", "b.json", target=900, headroom=0, price="c7i=1")
    assert order.options[0].instances == 9
    assert [model_order.options[0].instances for model_order in order.separate] == [3, 7]
    shown = invoke("plan", "both.json", "a.json", "b.json", "--target=900", "--headroom=0").stdout
    assert "separate instances" in shown.lower()
    percore.report(["both.json", "a.json"], "all.md")
    assert "gives 100.0 requests/s" in (page := Path("all.md").read_text())
    assert "gives 400.0 items/s" in page and "1+6 a request" in page
