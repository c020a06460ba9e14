"""The picture of one instance's latency against its rate."""

import percore
from percore.pipeline import charts
from percore.pipeline.measured_order import Measured, MeasuredOrder
from percore.results.figures import Latency
from percore.results.models import Point
from support.served_results import case, limit, result


def test_a_discarded_repeat_of_a_rate_leaves_its_real_load_on_the_chart():
    real = Point(rate=80, measured=True, requests=900, latency_ms=Latency(p50=20, p99=90))
    curve = [real, Point(rate=80, measured=True, requests=0)]
    order = percore.plan(result(case(125, capacity=limit(100))), target=800, p99="200ms")
    measured = Measured.model_construct(curve=curve, lone_ms=None)
    chart = charts.latency(MeasuredOrder(**dict(order), measured=measured))
    assert chart.series[0].segments == [[(80, 90)]]
