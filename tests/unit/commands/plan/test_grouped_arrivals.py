"""Under a latency target, a request of several items is late if its last item is."""

import heapq

import numpy as np
import pytest

import percore
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.commands.plan.predictions import GroupedQueue
from percore.results.models import Capacity, CaseWorker, Deployed, Part, TrialPart, TrialWorker
from support.results import case, result


def proven(rate, limit_ms, **more):
    target = {"target": f"p99 {limit_ms} ms", "percentile": 99, "limit_ms": limit_ms}
    return [Capacity(**target, rate=rate, confirmed=True, **more)]


def two_workers(batch=1, **fields):
    """Each of their calls takes 10 ms."""
    measured = case(200 * batch, batch=batch, **fields)
    measured.workers = [
        CaseWorker(index=n, core=f"cpu:{n}", kind="cpu", cpus=[n]) for n in range(2)
    ]
    calls = {"calls": 100, "throughput": 100 * batch, "kept": [(n / 100, 10) for n in range(100)]}
    for trial in measured.trials:
        trial.workers = [TrialWorker(index=n, core="", pid=1, cpus=[n], **calls) for n in range(2)]
    return measured


def verified(peak, capacity):
    served = case(peak, id="served", server="litserve", capacity=capacity)
    verification = result("t", served, two_workers(role="experiment", of="served"))
    verification.kind = "deploy"
    verification.deployed = Deployed(result="r.json", case="a", target="litserve", folder="served")
    return verification


def p99_ms(requests_per_s, jobs_ms):
    """An independent queue of two workers. Each request brings these jobs."""
    free, latencies = [0.0, 0.0], []
    for arrival in np.cumsum(np.random.default_rng(1).exponential(1e3 / requests_per_s, 20_000)):
        for job in jobs_ms:
            end = max(free[0], arrival) + job
            heapq.heapreplace(free, end)
        latencies.append(end - arrival)
    return np.percentile(latencies, 99)


def test_a_request_that_takes_100_ms_alone_never_meets_60():
    measured = result("t", two_workers(capacity=proven(170, 60)))
    order = percore.plan(measured, target=50, items_per_request=20, p99="60ms")
    assert not order.options
    assert order.unranked[0].reason.endswith("a request of 20 items alone takes 100 ms")


def test_the_rate_is_predicted_and_agrees_with_an_independent_queue():
    measured = result("t", two_workers(capacity=proven(190, 300)))
    [option] = percore.plan(measured, target=50, items_per_request=20, p99="300ms").options
    assert (option.basis, option.command_to_prove) == ("predicted", None)
    requests_per_s = option.rate.mean / 20
    assert p99_ms(requests_per_s, [10] * 20) <= 300 < p99_ms(1.25 * requests_per_s, [10] * 20)


def test_the_server_gives_a_whole_request_to_one_worker():
    measured = verified(100, proven(90, 400, floor_ms=25))  # Calls take 20 ms, and HTTP 5 more.
    [option] = percore.plan(measured, target=50, items_per_request=10, p99="400ms").options
    assert (option.basis, option.server) == ("predicted", "litserve")
    requests_per_s = option.rate.mean / 10
    assert p99_ms(requests_per_s, [200]) <= 395 < p99_ms(1.25 * requests_per_s, [200])
    [unranked] = percore.plan(measured, target=50, items_per_request=10, p99="150ms").unranked
    assert unranked.reason.endswith("alone takes 205 ms")


@pytest.mark.parametrize(
    ("fields", "is_served", "alone_ms"),
    [
        ({"batch": 4}, False, 20),
        ({"batch": 4}, True, 30),
        ({"queue": "per-worker"}, False, 100),
    ],
)
def test_ten_items_alone(fields, is_served, alone_ms):
    single = QueueModel.of(two_workers(**fields), 0, Arrivals(0))
    floor_s = GroupedQueue.around(single, 10, is_served).floor_s(99)
    assert floor_s == pytest.approx(alone_ms / 1e3, rel=1e-3)


def test_larger_requests_never_need_fewer_instances_than_a_brief_proof():
    measured = result("t", two_workers(capacity=proven(50, 300)))
    [option] = percore.plan(measured, target=50, items_per_request=2, p99="300ms").options
    assert option.rate.mean == 50


@pytest.mark.parametrize("proof", [50, 120])
def test_larger_requests_do_not_take_the_headroom_off_a_proof_that_has_left_it(proof):
    measured = result("t", two_workers(capacity=proven(proof, 300, predicted=190)))
    demand = {"target": 600, "items_per_request": 2, "p99": "300ms"}
    [option] = percore.plan(measured, **demand).options
    assert option.instances == 1200 / proof


def test_what_cannot_be_simulated_is_not_ranked():
    demand = {"target": 50, "items_per_request": 2, "p99": "60ms"}
    with pytest.raises(percore.UsageError, match="first run"):
        percore.plan(result("t", case(200, capacity=proven(170, 60))), **demand)
    replayed = result("t", two_workers(capacity=proven(170, 60)))
    replayed.kind, replayed.settings = "load", {"arrivals": "trace.csv"}
    order = percore.plan(replayed, **demand)
    assert not order.options and "without --arrivals" in order.unranked[0].remedy
    for size in (2.5, 10**6):
        with pytest.raises(percore.UsageError, match="whole items"):
            percore.plan(replayed, **demand | {"items_per_request": size})


def test_a_model_on_separate_instances_gets_its_items_together():
    parts = [
        Part(model=m, name=m, model_digest=m, per_request=n, backend="b", layout="1x1", batch=1)
        for m, n in (("a", 1), ("b", 20))
    ]
    both = case(9, model="a + b", model_digest="both", parts=parts, capacity=proven(5, 60))
    for trial in both.trials:
        trial.parts = [TrialPart(throughput=9), TrialPart(throughput=180)]
    alone = [two_workers(model=m, model_digest=m, capacity=proven(170, 60)) for m in "ab"]
    results = [result("t", measured) for measured in (both, *alone)]
    with pytest.raises(percore.UsageError, match="add --side-by-side"):
        percore.plan(results, target=9, p99="60ms")
    order = percore.plan(results, target=9, p99="60ms", side_by_side=True)
    assert "--side-by-side" in order.options[0].command_to_order
    first, second = order.separate
    assert first.options[0].basis == "confirmed"
    assert not second.options and "20 items alone takes 100 ms" in second.unranked[0].reason
