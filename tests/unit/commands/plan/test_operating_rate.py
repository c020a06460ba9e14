"""The rate that each instance is sent, from its limit, its proof and the headroom."""

import pytest

import percore
from percore.results.figures import Latency
from percore.results.models import Capacity, Point
from support.results import case, result

TARGET = "p99 200 ms"


def point(rate, requests, late=0, evidence=0.0, p99=120):
    return Point(
        rate=rate,
        measured=True,
        requests=requests,
        latency_ms=Latency(p99=p99),
        late={TARGET: late},
        outcomes={TARGET: "passed" if evidence > 3 else "undecided"},
        evidence={TARGET: evidence},
    )


def served(proven, limit, *curve, server="local"):
    capacity = Capacity(
        target=TARGET,
        percentile=99,
        limit_ms=200,
        rate=proven or 0.8 * limit,
        confirmed=bool(proven),
        at_least=proven,
        predicted=limit,
        predicted_low=0.9 * limit,
        predicted_high=1.25 * limit,
    )
    return result("t", case(150, server=server, capacity=[capacity], curve=list(curve)), boot="a")


def planned(*results, **settings):
    [option] = percore.plan(*results, target=800, p99="200ms", **settings).options
    return option


@pytest.mark.parametrize(
    ("proven", "headroom", "operating", "instances"),
    [(90, "20%", 80, 10), (82, "20%", 80, 10), (50, "20%", 50, 16), (92, "5%", 92, 9)],
)
def test_headroom_comes_off_the_limit_once_and_never_passes_the_proof(
    proven, headroom, operating, instances
):
    option = planned(served(proven, 100), headroom=headroom)
    assert (option.operating_rate, option.instances) == (operating, instances)
    assert (option.limit.mean, option.autoscaler_target) == (100, operating)
    assert bool(option.command_to_prove) == (proven == 50)


def test_the_range_of_the_order_follows_that_of_the_limit():
    option = planned(served(82, 100))
    assert (option.instances_low, option.instances_high) == (8, 12)


@pytest.mark.parametrize("unproven", [served(None, 100), served(82, 100, server=None)])
def test_only_real_load_through_a_server_gives_an_operating_rate(unproven):
    assert planned(unproven).operating_rate is None


def test_the_latency_is_that_of_the_proof_at_the_operating_rate_or_above():
    curve = [point(70, 9000, evidence=4), point(81, 50), point(82, 3000, evidence=4, p99=140)]
    curve += [point(80, 300, evidence=4, p99=50), point(95, 9000, evidence=4, p99=190)]
    assert planned(served(82, 100, *curve)).operating_point.latency_ms.p99 == 140


def test_no_latency_is_quoted_from_load_that_was_too_brief():
    brief = point(82, 300, evidence=4, p99=50).model_copy(update={"settle_s": 60})
    assert planned(served(82, 100, brief)).operating_point is None


def test_reruns_are_pooled_and_the_worst_does_not_decide():
    option = planned(served(40, 90), served(88, 110), served(None, 100))
    assert (option.operating_rate, option.limit.mean) == (80, 100)


def test_a_rerun_with_a_far_lower_limit_bounds_what_another_proved():
    assert planned(served(40, 50), served(90, 110)).operating_rate < 50


def test_files_that_do_not_name_their_machines_keep_the_headroom_of_the_slowest():
    slow, fast = served(82, 100), served(130, 160)
    slow.host.boot = fast.host.boot = None
    option = planned(slow, fast)
    assert (option.operating_rate, option.limit.mean) == (80, 100)


@pytest.mark.parametrize(("evidence", "operating"), [(2, 78), (0.5, None), (-2, None)])
def test_the_evidence_of_brief_runs_adds_up(evidence, operating):
    first = served(None, 100, point(78, 900, evidence=2))
    second = served(None, 100, point(83, 900, evidence=evidence))
    assert planned(first, second).operating_rate == operating
