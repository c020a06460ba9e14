"""What `load` and `plan` say of a server's limit, from searches on a fake clock."""

import pytest

from percore.capacity.queue_model import Arrivals
from percore.capacity.server_search import ServerSearch
from percore.commands.load import report
from percore.commands.plan import predictions
from percore.commands.plan.order import Demand
from percore.instance_types.pooling import MeasuredCase
from percore.reports.charts import curves
from percore.reports.sections.real_load import real_load_table
from percore.targets import Target
from support import results, served_results
from support.queues import fixed, with_spells
from support.simulated_servers import KINDS, ImaginedServer, in_parallel, search


def case_of(server_search):
    case = results.case(100, backend="server", server="command", unit="requests/s")
    server_search.record(case)
    return case


def searched(kind, target=None, **client):
    server, peak, usual, _ = KINDS[kind]
    return case_of(search(server, peak, target or usual, budget_s=70, **client)[1])


def said(case):
    blocks = report.describe(results.result("c7i.large", case))
    return " ".join(getattr(block, "text", "") for block in blocks)


def test_the_limit_has_a_range_and_nothing_is_simulated():
    case = searched("fixed")
    [found], [plot] = case.capacity, curves.latency_against_rate([case])
    limit = f"estimated at {found.predicted} ({found.predicted_low} to {found.predicted_high})"
    assert limit in said(case)
    assert f"the limit, {limit}" in [series.name for series in plot.series]
    assert "not simulated" in plot.note
    found.predicted_low = found.predicted / 3
    assert f"estimated only roughly, at {found.predicted}" in said(case)
    assert real_load_table([case]).header[-3:] == ["p99", "client CPUs", "client ms late"]


def test_failures_that_alone_miss_the_target_are_named_and_look_good_nowhere():
    case = searched("failing", Target(99, 0.1))
    assert "of its requests failed (500) even at the lowest rates" in said(case)
    [plot] = curves.latency_against_rate([case])
    [dots] = [series for series in plot.series if series.style == "dots" and series.segments[0]]
    assert "too many failures" in dots.name


def test_failures_condemn_no_server_until_low_rates_were_tried():
    case = searched("failing", Target(99, 0.1))
    assert "cannot be met" in said(case)
    case.capacity[0].searched = False
    assert "cannot be met" not in said(case) and "a longer --budget" in said(case)


def test_a_budget_that_left_no_time_for_load_is_named():
    assert "give a longer --budget" in said(served_results.case(100))


def test_a_client_that_fell_behind_is_named():
    case = searched("fixed", is_void=lambda rate, at: rate > 50)
    assert "client fell behind its schedule" in said(case)
    assert "Its limit" not in said(case)


def test_a_long_wait_for_a_batch_is_named():
    assert "so lower rates miss p99 130 ms" in said(searched("long wait"))


def test_a_slowdown_in_a_later_case_lowers_an_earlier_one():
    target = Target(99, 0.1)
    server = ImaginedServer(in_parallel(with_spells(fixed(0.01), 130, seconds=1000)))
    first, later = (ServerSearch(server, 100, [target], Arrivals(0), 0.01) for _ in range(2))
    first.narrow(target, 100)
    later.narrow(target, 220)
    assert first.capacity(target).confirmed
    assert first.adopt_slowdown(later)
    assert not later.adopt_slowdown(first)
    lowered = first.capacity(target)
    assert not lowered.confirmed
    assert lowered.predicted == pytest.approx(later.predicted(target), rel=0.2)


def test_plan_predicts_nothing_for_a_target_that_was_not_measured(monkeypatch):
    monkeypatch.setattr(predictions, "_has_samples", lambda case: pytest.fail("it simulated"))
    case = searched("fixed")
    measured = MeasuredCase("a.json", results.result("c7i.large", case), case)
    [planned] = predictions.with_predictions([measured], Demand(target=500, limits_ms={99: 50}))
    assert planned.case.capacity == case.capacity
