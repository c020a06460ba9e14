"""The chart of an instance's tokens against one user's."""

from percore.reports.charts.token_rates import instance_against_user
from percore.results.models import Point
from support import served_results
from support.token_results import case, limit


def load(rate, tpot_ms, **fields):
    tokens = case(rate, tpot_ms=tpot_ms).tokens
    return Point(rate=rate, measured=True, requests=100, tokens=tokens, **fields)


def rounded(series):
    return [(round(x), round(y)) for x, y in series.segments[0]]


def test_each_set_up_has_a_curve_beside_the_target_and_its_limit():
    curve = [
        load(8, 40, failures={"500": 25}, late={limit(7)[0].target: 25}),
        load(2, 20),
        load(30, 90, overloaded=True),
    ]
    few = case(10, tpot_ms=50, label="few", capacity=limit(7), curve=curve)
    few.effective = {"lone_tpot_ms": 10, "lone_request_ms": 2500}
    many = case(20, tpot_ms=200, label="many", capacity=limit(3))
    many.effective = few.effective
    [plot] = instance_against_user([many, few, case(1, label="failed", error="out of memory")])
    first, second, target = plot.legend
    assert (first.name, second.name) == ("few", "many")
    within, beyond, at_limit = map(rounded, plot.series[:3])
    assert within == [(100, 0), (50, 400), (25, 1200), (24, 1400)]
    assert (beyond, at_limit) == ([(24, 1400), (20, 2000)], [(24, 1400)])
    assert rounded(target) == [(10, 0), (10, plot.axes[1].ticks[-1])]


def test_with_no_target_the_curve_reaches_the_peak_and_a_slow_period_makes_no_zigzag():
    [plot] = instance_against_user([case(10, tpot_ms=50, curve=[load(2, 20), load(4, 100)])])
    assert list(map(rounded, plot.legend)) == [[(50, 400), (15, 800), (15, 2000)]]


def test_a_set_up_with_no_limit_is_dashed_throughout():
    [plot] = instance_against_user([case(10, capacity=limit(None), curve=[load(2, 20)])])
    assert {series.style for series in plot.series} == {"dashed"}


def test_other_servers_have_no_such_chart():
    assert not instance_against_user([served_results.case(10), case(10, api="embeddings")])
