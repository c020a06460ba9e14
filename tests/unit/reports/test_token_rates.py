"""The chart of an instance's tokens against one user's."""

import pytest

from percore.reports.charts.token_rates import instance_against_user
from percore.results.models import Point
from support import served_results
from support.token_results import case, limit


def load(rate, tpot_ms, **fields):
    tokens = case(rate, tpot_ms=tpot_ms).tokens
    return Point(rate=rate, measured=True, requests=100, tokens=tokens, **fields)


def test_each_set_up_has_a_curve_beside_the_target_and_the_best_limit():
    curve = [
        load(8, 40, failures={"500": 25}, late={limit(7)[0].target: 25}),
        load(2, 20),
        load(30, 90, overloaded=True),
    ]
    few = case(10, tpot_ms=50, label="few", capacity=limit(7), curve=curve)
    few.effective = {"lone_tpot_ms": 10, "lone_request_ms": 2500}
    many = case(20, tpot_ms=200, label="many", capacity=limit(3))
    [plot] = instance_against_user([many, few, case(1, label="failed", error="out of memory")])
    first, second, missed, level, target = plot.series
    assert missed.segments == [[first.segments[0][2]]]
    assert (first.name, second.name) == ("few", "many")
    trues = [(100, 80), (50, 400), (25, 1200), (20, 2000)]
    for point, true in zip(first.segments[0], trues, strict=True):
        assert point == pytest.approx(true, rel=0.01)
    assert {y for _, y in level.segments[0]} == {1400}
    assert {x for x, _ in target.segments[0]} == {10}


def test_a_slow_period_leaves_a_dot_beside_the_line():
    [plot] = instance_against_user([case(10, tpot_ms=50, curve=[load(2, 20), load(4, 100)])])
    line, stray = ([round(y) for _, y in series.segments[0]] for series in plot.series[:2])
    assert (line, stray) == ([400, 2000], [800])


def test_other_servers_have_no_such_chart():
    assert not instance_against_user([served_results.case(10), case(10, api="embeddings")])
