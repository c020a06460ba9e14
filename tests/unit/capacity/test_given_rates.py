"""A rate has a latency only if its load let the queue settle."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import percore
from percore.capacity.queue_model import Arrivals
from percore.capacity.rate_search import RateSearch
from percore.capacity.server_search import ServerSearch
from percore.commands.load import report
from percore.reports.sections.real_load import real_load_table
from percore.targets import Target
from support import results
from support.queues import ImaginedWorkers, fixed, model
from support.running import ROOT
from support.simulated_servers import ImaginedServer, in_parallel


def offered(rate, seconds, targets=(), seed=0, whole=True):
    """Return the case of a server that takes 100 ms, after load for so long or as it needs."""
    search = ServerSearch(ImaginedServer(in_parallel(fixed(0.1))), 10, targets, Arrivals(seed))
    search.try_rate(rate, seconds or search.needed_s(rate), whole)
    case = results.case(10, backend="server", server="command", unit="requests/s")
    search.record(case)
    return case


@pytest.mark.parametrize("seed", range(4))
def test_brief_load_gives_no_latency_but_the_duration_that_does(seed):
    case = offered(7, 5, seed=seed)
    [point] = case.curve
    assert (point.latency_ms, point.latency_intervals_ms) == (None, {})
    assert f"give --duration {point.settle_s:.0f}s" in report.verdicts([case], 1)[0]
    assert not report._too_brief([case]) and report._too_brief([case, offered(1, 100)])
    table = real_load_table([case])
    assert "p50 ms" not in table.header and "a latency needs" in table.rows[0][0]
    for seconds in (point.settle_s, None):
        assert offered(7, seconds, seed=seed).curve[0].latency_ms.mean > 150


def test_load_goes_on_after_its_target_is_decided_until_it_has_a_latency():
    [point] = offered(7, 170, [Target(50, 0.01)], whole=False).curve
    assert list(point.outcomes.values()) == ["failed"]
    assert point.latency_ms and point.seconds < 150


def test_a_p50_does_not_pass_on_load_that_was_too_brief_to_give_a_latency():
    points = [offered(7, seconds, [Target(50, 0.8)]).curve[0] for seconds in (10, 20, 40, 160)]
    passed = [point for point in points if "passed" in point.outcomes.values()]
    assert passed and all(point.latency_ms for point in passed)


def test_a_searchs_brief_window_gives_no_latency_and_no_warning():
    target, case = Target(50, 2), results.case(10)
    queue = replace(model(0.1, 1), calls=20_000)
    search = RateSearch(queue, ImaginedWorkers(lambda moment: 0.1, 1), 10, [target])
    search.spot_check(target, 20)
    case.curve, case.capacity = search.points(), [search.capacity(target)]
    [point] = case.curve
    assert point.settle_s > 20 and not point.latency_ms
    assert not report._too_brief([case])


@pytest.mark.parametrize("name", ["r.md", "r.html", "r.curve.csv"])
def test_a_report_of_an_earlier_file_leaves_out_such_a_latency(name):
    result = percore.load_result(ROOT / "tests/data/format-1-load.json")
    [point] = [point for case in result.cases for point in case.curve if point.settle_s]
    point.latency_ms.p95 = 987.0

    def is_shown():
        written = percore.report(result, name, overwrite=True)
        return any(re.search(r"[ >,]987(\.0)?[ <,]", Path(file).read_text()) for file in written)

    assert not is_shown()
    point.settle_s = None
    assert is_shown()
