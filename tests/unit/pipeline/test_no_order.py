"""The report of a search that gave no order."""

from percore.commands.plan.order import Demand, Unranked
from percore.pipeline.measured_order import MeasuredOrder
from support import reporting
from support.token_results import case


def test_a_language_models_page_still_shows_what_was_measured():
    order = MeasuredOrder(demand=Demand(target=5, tpot_ms=10), model="m")
    order.unranked = [Unranked(instance_type="t", reason="no set-up met the target")]
    assert reporting.headline(order) is None
    order.cases = [case(10, tpot_ms=50)]
    chart = reporting.headline(order)
    assert chart.points and reporting.report_of(order).page().body[0] == chart
