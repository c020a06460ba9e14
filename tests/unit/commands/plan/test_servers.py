"""Orders from the results of users' servers and of URLs."""

import pytest

import percore
from percore.commands.plan.order_answer import answer
from percore.commands.plan.order_report import OrderReport
from percore.results.models import Deployed, Finding, Point
from support.served_results import case, limit, result

URL = "http://10.0.0.1/embed"


def plan(*results, **settings):
    return percore.plan(*results, target=800, **settings)


def test_a_servers_result_gives_an_order_in_requests():
    order = plan(
        result(case(125, options={"slots": "4"}, capacity=limit(125, proven=0.95))), p99="200ms"
    )
    [option] = order.options
    assert (option.instances, option.is_floor, order.unit) == (8, False, "requests/s")
    assert option.setup == "2 copies of 1 thread, slots=4"
    assert OrderReport(order).next_step()[-1].text.startswith("percore deploy")
    with pytest.raises(percore.UsageError, match="in requests already"):
        plan(result(case(100)), items_per_request=8)


def sharing_its_cpus(rate, client_cpus, name="t", **fields):
    measured = case(rate, **fields)
    for trial in measured.trials:
        trial.client.cpu, trial.client.shared_cpus = client_cpus, 2
    return result(measured, name=name, usable_cpus=[0, 1])


@pytest.mark.parametrize("fields", [{}, {"server": "local", "workers": []}])
def test_the_range_holds_the_limit_with_the_client_on_another_machine(fields):
    shared = sharing_its_cpus(100, 0.4, capacity=limit(100), **fields)
    [option] = (order := plan(shared, p99="200ms")).options
    assert (option.limit.mean, option.limit.high) == (100, pytest.approx(101 / 0.8))
    assert (option.instances, option.instances_low) == (10, 8)
    assert answer(order).startswith("Order at most 10 x t.")
    assert "as few as 8 instances may do" in answer(order)
    apart = sharing_its_cpus(100, 0.04, capacity=limit(100), **fields)
    assert answer(plan(apart, p99="200ms")).startswith("Order 10 x t.")


@pytest.mark.parametrize("client_cpus, is_unsure", [(0.01, False), (0.3, True)])
def test_a_type_does_not_lose_by_the_cpu_time_that_the_client_took(client_cpus, is_unsure):
    results = sharing_its_cpus(10, client_cpus, "small"), result(case(22), name="large")
    order = plan(*results, price={"small": 1, "large": 2})
    assert order.options[0].instance_type == "large"
    assert ("small could be cheaper" in answer(order)) == is_unsure


def halved_by_others(**fields):
    found = Finding(code="foreign_load", message="Other processes took 50%.", loss=0.5)
    return result(case(50, findings=[found], **fields))


def test_a_count_from_a_busy_machine_is_only_a_bound_and_loses_to_no_slower_type():
    said = answer(plan(halved_by_others()))
    assert said.startswith("Order at most 20 x t.") and "as few as 10 instances may do" in said
    order = plan(halved_by_others(), result(case(70), name="u"), price={"t": 1, "u": 1})
    assert answer(order).startswith("Order 15 x u") and "t could be cheaper" in answer(order)


def test_a_busy_machines_limit_is_bounded_by_its_idle_peak():
    order = plan(halved_by_others(capacity=limit(20)), p99="200ms")
    [option] = order.options
    assert (option.instances, option.instances_if_idle, option.limit.high) == (50, 10, 100)
    assert OrderReport(order).next_step()[0].text.startswith("Next, measure an idle t")


def test_a_floor_from_a_busy_machine_holds_for_an_idle_one():
    assert answer(plan(halved_by_others(server=None))).startswith("You need at least 10 x t.")


def test_a_run_on_an_idle_machine_replaces_one_on_a_busy_machine():
    order = plan(result(case(100)), halved_by_others())
    assert answer(order).startswith("Order 10 x t.")
    assert order.options[0].warnings == ["Not pooled, as other processes slowed it: result 2."]


def test_a_url_is_not_told_apart_by_its_clients_machine():
    clients = [{"cpu": cpu, "versions": {"python": cpu}} for cpu in "ab"]
    results = [result(case(100 + n, URL), **client) for n, client in enumerate(clients)]
    [option] = plan(*results).options
    assert (option.rate.mean, option.machines, option.start_s) == (pytest.approx(100.5), 1, 0)
    assert (option.setup, option.warnings) == (f"the server at {URL}", [])


def test_the_slowest_url_of_a_type_counts():
    results = result(case(100, URL)), result(case(200, "http://10.0.0.2/embed"))
    assert plan(*results, same_model=True).options[0].rate.mean == pytest.approx(100)


@pytest.mark.parametrize(
    "fields, settings, words",
    [
        ({"requests_digest": "other"}, {}, "different requests"),
        ({"model_digest": "other"}, {}, "other files, variables or headers"),
        ({}, {"path": "/health"}, "different path"),
        ({}, {"header": ["X-Model: ${X_MODEL}"]}, "different header"),
    ],
)
def test_other_work_is_never_pooled(fields, settings, words):
    with pytest.raises(percore.UsageError, match=words):
        plan(result(case(100)), result(case(900, **fields), settings=settings))


def test_a_set_up_that_fails_requests_gives_no_order():
    failing = case(900, id="b", label="fast", failures={"500": 100})
    [option] = plan(result(case(100), failing)).options
    assert option.rate.mean == pytest.approx(100) and "fast failed 10%" in option.warnings[0]
    assert "failed 10% of its requests" in plan(result(failing)).unranked[0].reason
    assert plan(result(case(100, failures={"429": 500}))).options


def test_a_rate_that_may_be_the_clients_gives_no_order():
    assert "client could send only" in plan(result(case(100, saturated=True))).unranked[0].reason
    for at_most, ranked in ((None, 0), (60, 1)):
        bound = case(100, saturated=True, capacity=limit(50, at_most=at_most))
        assert len(plan(result(bound), p99="200ms").options) == ranked


def test_copies_behind_their_balancer_are_preferred():
    served = result(case(90, id="served", server="nginx"))
    served.deployed = Deployed(case="a", target="local", folder="served")
    [option] = plan(result(case(100)), served).options
    assert option.setup == "2 copies of 1 thread, through nginx"


def test_a_server_whose_batches_wait_must_have_passed_at_the_rate_that_it_will_get():
    def passed_at(rate, capacity):
        point = Point(rate=rate, measured=True, requests=999, outcomes={"p99 200 ms": "passed"})
        return result(case(200, capacity=capacity, curve=[point]))

    searched = passed_at(110, limit(125, floor_ms=300))
    assert "as little as 100/s" in plan(searched, p99="200ms").unranked[0].reason
    lower = passed_at(79, limit(125, proven=79 / 125, searched=False))
    assert plan(searched, lower, p99="200ms").options[0].instances == 8
