"""An order holds for the slowest machine that carries a type's label."""

import pytest

import percore
from percore.results.models import Capacity, Deployed, Node
from support import reporting
from support.results import case, result


def planned(*results, **settings):
    [option] = percore.plan(*results, target=10_000, headroom=0, **settings).options
    return option


def within(rate, predicted=None):
    known = {"rate": rate, "predicted": predicted, "confirmed": bool(rate)}
    return [Capacity(target="p99 200 ms", percentile=99, limit_ms=200, **known)]


@pytest.mark.parametrize(
    ("field", "slow", "fast"),
    [
        ("cpu", "Xeon 8124M", "Xeon 8275CL"),
        ("online_cpus", 2, 4),
        ("power_mode", "15W", "MAXN"),
        ("devices", ["cuda A100 40GB"], ["cuda A100 80GB"]),
        ("versions", {"torch": "2.1", "onnx": "1"}, {"torch": "2.8"}),
    ],
)
def test_unlike_machines_are_not_averaged_however_near_their_rates(field, slow, fast):
    option = planned(
        result("t", case(104, cores=["cuda:0"]), **{field: fast}),
        result("t", case(100, cores=["cuda:0"]), **{field: slow}),
    )
    assert (option.rate.mean, option.instances, option.file) == (100, 100, "result 2")
    assert "so the slowest counts: 100/s" in option.warnings[0]
    assert not any("Not pooled" in warning for warning in option.warnings)


def test_the_setup_is_the_one_whose_slowest_machine_is_fastest():
    first = result("t", case(100), case(50, id="b"), case(70, id="c"), cpu="A")
    second = result("t", case(60), case(90, id="b"), case(75, id="c"), cpu="B")
    option = planned(first, second)
    assert (option.case_id, option.rate.mean) == ("c", 70)


def test_slower_hardware_counts_even_if_it_ran_another_setup():
    fast = result("t", case(200, id="4x1", timing="sustained"), cpu="A")
    assert planned(fast, result("t", case(100), cpu="B")).rate.mean == 100


def test_a_run_on_the_cpus_of_a_gpu_machine_is_only_an_alternative():
    on_gpu = result("t", case(900, id="gpu", cores=["cuda:0"]), devices=["cuda L4"])
    assert planned(on_gpu, result("t", case(10, cores=["cpu:0"]))).rate.mean == 900


def test_a_longer_proof_on_other_hardware_does_not_replace_a_brief_one():
    longer = result("t", case(200, capacity=within(90, 115)), cpu="A")
    brief = result("t", case(200, capacity=within(50, 120)), cpu="B")
    assert planned(longer, brief, p99="200ms").rate.mean == 50


def test_a_type_is_not_ranked_while_some_of_its_hardware_has_no_rate():
    loaded = result("t", case(200, capacity=within(90)), cpu="A")
    too_slow = result("t", case(20, capacity=within(None)), cpu="B")
    [unranked] = percore.plan(loaded, too_slow, target=1, p99="200ms").unranked
    assert unranked.reason.startswith("on its machines with B, no rate meets")
    peak_only = result("t", case(20), cpu="B")
    with pytest.raises(percore.UsageError, match="first run:\n  on t with B: percore load"):
        planned(loaded, peak_only, p99="200ms")
    assert "does not meet" not in reporting.describe({"a": loaded, "b": peak_only})[-1].text


def test_reruns_on_one_machine_count_once():
    reruns = [result("t", case(rate), boot="first") for rate in (103, 104, 105)]
    option = planned(*reruns, result("t", case(96), boot="second"))
    assert (option.machines, option.files, option.rate.mean) == (2, 4, 100)


def test_files_that_name_no_machine_count_as_one_unless_ray_told_them_apart():
    old = [result("t", case(rate), boot=None) for rate in (100, 102)]
    assert planned(*old).machines == planned(*old, result("t", case(101))).machines == 1
    for number, older in enumerate(old):
        older.node = Node(id=str(number), experiment="e")
    assert planned(*old).machines == 2


@pytest.mark.parametrize("fields", [{"status": "failed"}, {"whole_instance": False}])
def test_a_type_is_not_ranked_if_one_kind_of_cpu_gave_no_whole_rate(fields):
    measured = result("t", case(100), cpu="A"), result("t", case(10, **fields), cpu="B")
    order = percore.plan(*measured, target=1)
    assert not order.options and "with B have no rate" in order.unranked[0].reason


def served(**host):
    """Its server takes 80 items a second, and the workers alone have a peak of 200."""
    through_server = case(100, id="served", server="litserve", capacity=within(80, 85))
    verified = result("t", through_server, case(200, role="experiment", of="served"), **host)
    verified.kind = "deploy"
    verified.deployed = Deployed(result="r.json", case="a", target="litserve", folder="served")
    return verified


@pytest.mark.parametrize(
    ("peak", "capacity", "rate", "is_floor"),
    [(60, 45, 45, True), (200, 45, 45, True), (140, 110, 80, True), (195, 160, 80, False)],
    ids=["slower", "slower only under load", "slower than the server's workers", "as fast"],
)
def test_a_slower_machine_counts_though_it_had_no_server(peak, capacity, rate, is_floor):
    other = result("t", case(peak, capacity=within(capacity, 1.1 * capacity)))
    option = planned(served(), other, p99="200ms")
    assert (option.rate.mean, option.is_floor) == (rate, is_floor)
    assert ("as slow as in result 2" in (option.order_on or "")) == is_floor


def test_a_machine_that_misses_the_target_without_a_server_leaves_its_type_unranked():
    missed = result("t", case(200, capacity=within(None)))
    [unranked] = percore.plan(served(), missed, target=1, p99="200ms").unranked
    assert unranked.reason.endswith("were late even at the lowest rate, in result 2")


def test_a_served_rate_replaces_an_earlier_one_of_the_same_machine():
    earlier = result("t", case(140, capacity=within(110, 120)), boot="same")
    assert not planned(served(boot="same"), earlier, p99="200ms").is_floor


@pytest.mark.parametrize("host", [{}, {"boot": None}])
def test_a_slower_machine_counts_though_it_was_timed_in_slices(host):
    loaded = result("t", case(200, timing="sustained", capacity=within(160)), **host)
    slower = result("t", case(100), **host)
    assert planned(loaded, slower).rate.mean == 100
    assert planned(loaded, result("t", case(195), **host)).rate.mean == 200
    with pytest.raises(percore.UsageError, match="as slow as in result 2: percore load"):
        planned(loaded, slower, p99="200ms")
