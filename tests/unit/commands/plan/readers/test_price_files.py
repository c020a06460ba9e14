"""A price is converted by the period that its file states, or else refused."""

import json
from pathlib import Path

import pytest

import percore
from percore.commands.plan.order import TERMS
from percore.commands.plan.readers import prices
from support import results


def hourly(content, **settings):
    Path("p.csv").write_text(content)
    return prices.read("p.csv", [], TERMS, **settings).of("t")


@pytest.mark.parametrize(
    "content",
    [
        "instance_type,price\nt,0.2",
        "instance_type,On demand ($/mo)\nt,146",
        "instance_type,on_demand (USD/yr)\nt,1752",
        'instance_type,Price per year\nt,"$1,752"',
        "instance_type,On demand ($/min)\nt,0.00333333333",
        "instance_type,monthly cost\nt,146",
        "instance_type,price_per_month,price_per_hour\nt,150,0.2",
        "Updated daily;\ninstance_type;EUR per day\nt;4,8",
        "EC2 prices for May 2026\ninstance_type,price_per_hour\nt,0.2",
        "instance_type,on_demand,unit\nu,1,Hrs\nt,146,USD/month",
        "instance_type,price,basis\nt,146,monthly",
        "instance_type,price\nt,$146/mo",
        "instance_type,price per month,vcpus\nt,146,4",
        "Machine type,Virtual CPUs,Price (USD)\nt,4,$0.2",
        "instance_type,price_per_hour\nt,ZAR 0.2",
        "type,on_demand,gpu\nt,0.2,none\nu,32.77,A100",
        json.dumps({"instance_type": "t", "price_per_hour": 0.2}),
    ],
)
def test_a_price_is_converted(content):
    assert hourly(content) == {"on_demand": pytest.approx(0.2)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("instance_type,price\nt,146", "--price-period month +from 0.200 an hour"),
        ("Monthly prices\n\ninstance_type,on_demand\nt,146", "--price-period month +from 0.200"),
        ("Monatspreise\ninstance_type,on_demand\nt,146", "--price-period month"),
        ("Preise pro Tag\ninstance_type,on_demand\nt,4.8", "--price-period day +from 0.200"),
        ("instance_type,on_demand,Einheit\nt,146,Monat", "--price-period month"),
        ("instance_type,on_demand ($/mo),reserved\nt,146,0.1", "reserved per hour"),
        ("instance_type,on_demand,reserved\nt,0.17,78.11", "far from the price on demand"),
        ("instance_type,on_demand\nt,146", "--price-period month +from 0.200"),
        ("instance_type,price_per_hour,reserved,upfront\nt,0.2,0.05,446", "an upfront cost"),
        ("instance_type,price ($/m)\nt,146", "a minute or a month"),
        ("instance_type,price\nt,$146/M", "a minute or a month"),
        ("instance_type,on_demand (pro Monat)\nt,146", "'pro monat' is not a currency"),
        ("instance_type,price per 1000 hours\nt,200", "needs a header"),
        ("instance_type,price per vCPU\nt,0.05", "needs a header"),
        ("instance_type,on_demand,unit\nt,146,Monat", "'Monat' is not a currency, or a period"),
        ("instance_type,on_demand,unit\nt,2.0,10 hours", "'10 hours'"),
        ("instance_type,price_per_hour,unit\nt,146,month", "for one period"),
        (json.dumps({"SpotPriceHistory": [{"InstanceType": "t"}]}, indent=4), "rows as CSV"),
        (json.dumps({"PriceList": ["{}"], "FormatVersion": "aws_v1"}), "rows as CSV"),
    ],
)
def test_a_price_for_an_unknown_period_is_refused(content, cause):
    with pytest.raises(percore.UsageError, match=cause):
        hourly(content)


def test_a_row_for_spot_is_not_taken_as_on_demand():
    with pytest.raises(percore.UsageError, match="'Spot' is not on demand"):
        hourly("instance_type,term,price_per_hour\nt,Spot,0.06")


def test_a_flag_gives_the_period_and_other_numbers_are_named():
    Path("p.csv").write_text("instance_type,price,discount\nt,146,0.1")
    measured = results.result("t", results.case(100))
    order = percore.plan(measured, target=1, prices="p.csv", price_period="month")
    assert order.options[0].cost_per_month == pytest.approx(146)
    assert "Not used: 'discount'" in order.notes[0]
    assert percore.plan(measured, target=1, price="t=146/month").options[0].price_per_hour == 0.2


def test_the_least_spot_price_is_not_taken_for_what_one_pays():
    content = "API Name,On Demand,Linux Spot Minimum cost\nt,$0.20 hourly,$0.01 hourly"
    assert hourly(content) == {"on_demand": 0.2}


@pytest.mark.parametrize("remark", ["Precios por día", "Per 24 hours", "US cents", "Цена за сутки"])
@pytest.mark.parametrize(
    "layout",
    [
        "{0}\ninstance_type,{1}\nt,4.8",
        "instance_type,{1}\nu.1,1.2\nv.1,2.4\nt,4.8\n{0}",
        "instance_type,{1}\nt,4.8\n# {0}",
        "instance_type,{1},notes\nu,2.4,\nt,4.8,{0}",
    ],
    ids=["title", "footer", "comment", "note"],
)
def test_no_text_that_could_qualify_a_price_is_ignored(layout, remark):
    for heading in ("on_demand", "price_per_hour"):
        with pytest.raises(percore.UsageError, match="may change what its prices are for"):
            hourly(layout.format(remark, heading))
    assert hourly(layout.format(remark, "price"), period="day")["on_demand"] == pytest.approx(0.2)


def test_the_flag_does_not_yield_to_a_heading_in_silence():
    with pytest.raises(percore.UsageError, match="--price-period"):
        hourly("instance_type,price_per_hour\nt,146", period="month")


def test_a_reserved_price_has_the_period_of_that_on_demand():
    content = "instance_type,on_demand ($/mo),reserved\nt,146,73"
    assert hourly(content) == pytest.approx({"on_demand": 0.2, "reserved": 0.1})


@pytest.mark.parametrize("cell", ["0.0x8", "abc"])
def test_a_damaged_first_price_is_named_and_is_not_the_header(cell):
    Path("f").write_text(f"instance_type,price\nc7i.large,{cell}\nc7i.xlarge,0.17\nm7i.large,0.1")
    with pytest.raises(percore.UsageError, match=f"cell B2: '{cell}' is not a price"):
        prices.read("f", [])
