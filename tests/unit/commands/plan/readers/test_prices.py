"""Prices, as people type and save them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.commands.plan.order import TERMS
from percore.commands.plan.readers import prices
from support.traffic import PRICES


@pytest.mark.parametrize(
    "content",
    [
        "instance_type,price_per_hour (cents)\na,18",
        "instance_type,price_per_hour (EUR)\na,$1",
        "instance_type,price_per_hour,currency\na,1.5,USD\nb,150,JPY",
        "instance_type,price_per_hour,region\na,1,25",
    ],
)
def test_other_columns_can_put_a_price_in_doubt(content):
    Path("p.csv").write_text(content)
    with pytest.raises(percore.UsageError):
        prices.read("p.csv", [])


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfinstance_type,price_per_hour\r\nc7i.large,0.5\r\ninf2.xlarge,1.006\r\n",
        "May\n\n Instance Type ;Price per hour €\nC7I.Large;0,5 €\n;\ninf2.xlarge;1,006 €".encode(
            "cp1252"
        ),
        "z\tPRICE_PER_HOUR\tinstance type\nx\t$0.50\tc7i. large\ny\tUSD 1.006\tinf2.xlarge".encode(
            "utf-16"
        ),
        b'sep=,\ninstance_type,price_per_hour,\n"c7i.large","0,50",\ninf2.xlarge,"1,006",\nunpriced,n/a,',
    ],
)
def test_prices_as_people_save_them(content):
    Path("p.csv").write_bytes(content)
    assert prices.read("p.csv", []).on_demand == {"c7i.large": 0.5, "inf2.xlarge": 1.006}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('a,0.5\nb,"1,006"', "cell B3.*could be 1006 or 1.006"),
        ("a,0,5", "cell B2.*decimal comma"),
        ("a,$1\nb,2 €", "cell B3.*one currency"),
        ("a,1\nA,2", "cell B3.*another price"),
        ("a,free", "cell B2"),
        ("a,18¢", "cell B2"),
        ("a,-1", "cell B2"),
        ("a,0", "cell B2"),
        ("a,5/month", "cell B2"),
        ("a,1.2.3", "cell B2"),
    ],
)
def test_a_doubtful_price_is_refused_by_its_cell(rows, cause):
    Path("p.csv").write_text(f"instance_type,price_per_hour\n{rows}")
    with pytest.raises(percore.UsageError, match=cause):
        prices.read("p.csv", [])


@given(st.text("0123456789.,' $€eE-+/h", max_size=10))
def test_any_price_is_read_or_refused(cell):
    try:
        assert 0 < prices.read(None, [("on_demand", "a", cell)]).on_demand["a"] < 1e200
    except percore.UsageError as error:
        assert "--price a" in str(error)


@given(st.integers(1, 10**9), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_price_with_two_decimals_is_read_in_any_convention(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert prices.read(None, [("on_demand", "a", cell)]).on_demand == {"a": cents / 100}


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
