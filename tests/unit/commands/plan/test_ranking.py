"""The counts, the costs and the ranking of `percore plan`."""

import json
from pathlib import Path

import pytest

import percore
from percore.commands.load.report import describe as describe_load
from percore.results.figures import Latency
from percore.results.files import save_result
from percore.results.models import Capacity, Point
from support.results import case, result
from support.running import invoke


def holding(rate, limit_ms=200, confirmed=True, **more):
    fields = {"confirmed": confirmed, "percentile": 99, "limit_ms": limit_ms, **more}
    return [Capacity(target="", rate=rate, **fields)]


def test_counts_and_costs_cheapest_first():
    save_result(result("big", case(400), case(500, id="b", layout="1x2")), "big.json")
    save_result(result("C7.small", case(125)), "small.json")
    Path("p.csv").write_text("instance_type,price_per_hour\nbig,2\nc7.small,0.5\n")
    flags = [".", "--target=250", "--items-per-request=2", "--prices=p.csv", "--spares=1"]
    small, big = json.loads(invoke("plan", *flags, "--json").stdout)["options"]
    assert (small["instances"], small["cost_per_hour"], small["cost_per_month"]) == (6, 3, 2190)
    assert small["cost_per_million"] == pytest.approx(3 / 1.8)
    assert (small["instances_low"], small["instances_high"]) == (6, 7)
    assert (big["instances"], big["layout"], big["utilisation"]) == (3, "1x2", pytest.approx(1 / 3))
    shown = invoke("plan", *flags).stdout
    assert shown.startswith("You need at least 6 x C7.small.\nThat costs at least")
    assert "Preprocessing" in shown


def test_sustained_figures_and_whole_instances_are_preferred_and_experiments_ignored():
    cases = [
        case(120),
        case(100, timing="sustained"),
        case(110, id="b"),
        case(900, id="c", role="experiment", timing="sustained"),
        case(900, id="d", whole_instance=False, timing="sustained"),
    ]
    [option] = percore.plan(result("t", *cases), target=80).options
    assert (option.rate.mean, option.instances, option.cost_per_hour) == (100, 1, None)


@pytest.mark.parametrize(
    ("other", "needed", "useless"),
    [
        ({"model": "n"}, "same_model", "partial"),
        ({"model_digest": "x"}, "same_model", "partial"),
        ({"shapes": {"x": [1, 9]}}, "same_model", "partial"),
        ({"whole_instance": False}, "partial", "same_model"),
    ],
)
def test_unlike_things_are_mixed_only_when_told(other, needed, useless):
    usual = {"shapes": {"x": [1, 3]}}
    results = result("a", case(1, **usual)), result("b", case(1, **usual | other))
    with pytest.raises(percore.UsageError, match=f"--{needed.replace('_', '-')}"):
        percore.plan(*results, target=1, **{useless: True})
    assert len(percore.plan(*results, target=1, **{needed: True}).options) == 2


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"value": {"k": ["1"]}}, {"value": {"k": ["900"]}}, "k=1 in .* m with --value k=900 in"),
        ({}, {"inputs": "a.npz"}, "no --inputs or --value in .* m with --inputs a.npz in"),
        ({"inputs": "a.npz"}, {"inputs": "a.npz"}, "of that name, or another a.npz, in"),
        ({}, {}, "another model of that name in"),
    ],
)
def test_cases_of_one_name_are_told_apart_by_their_settings(first, second, cause):
    results = [result(name, case(1, model_digest=name)) for name in "ab"]
    results[0].settings, results[1].settings = first, second
    with pytest.raises(percore.UsageError, match=cause):
        percore.plan(*results, target=1)


def test_another_batch_is_the_same_shape():
    cases = case(1, shapes={"x": [1, 3]}), case(2, id="b", batch=8, shapes={"x": [8, 3]})
    assert percore.plan(result("a", *cases), target=1).options[0].batch == 8


def test_a_peak_is_never_ranked_against_a_capacity():
    order = percore.plan(
        result(
            "loaded",
            case(100, capacity=holding(50)),
            case(90, id="b", capacity=holding(60, confirmed=False)),
        ),
        result("stricter", case(100, capacity=holding(25, 100))),
        result("looser", case(100, capacity=holding(90, 300))),
        result("too slow", case(100, capacity=holding(None))),
        result("peak", case(1000)),
        target=400,
        p99="200ms",
    )
    assert [(o.instance_type, o.instances) for o in order.options] == [
        ("loaded", 10),
        ("stricter", 20),
    ]
    commands = {unranked.instance_type: unranked.command for unranked in order.unranked}
    assert commands["too slow"] is None and "--p99 200ms" in commands["peak"] and commands["looser"]


def test_given_rates_and_other_arrivals_do_not_pass_for_a_search():
    searched, tried, steady = (result("t", case(100, capacity=holding(r))) for r in (50, None, 90))
    tried.cases[0].capacity[0].searched = False
    steady.kind, steady.settings["arrivals"] = "load", "constant"
    assert percore.plan(searched, tried, target=400, p99="200ms").options[0].instances == 10
    with pytest.raises(percore.UsageError, match="different arrivals"):
        percore.plan(searched, steady, target=400, p99="200ms")


def test_batches_that_would_wait_too_long_are_not_recommended():
    points = [(10, 300), (700, 100)]
    curve = [
        Point(rate=r, measured=False, requests=1, latency_ms=Latency(p99=p)) for r, p in points
    ]
    batched = result("t", case(1000, batch=8, capacity=holding(900), curve=curve))
    assert percore.plan(batched, target=710, p99="200ms").options
    assert "--max-wait" in percore.plan(batched, target=50, p99="200ms").unranked[0].reason


def test_a_case_that_failed_on_some_machines_is_passed_over():
    lucky = result("t", case(100), case(60, id="b"))
    unlucky = result("t", case(1, status="failed"), case(61, id="b"))
    [option] = percore.plan(lucky, unlucky, target=1).options
    assert (option.rate.mean, option.machines) == (60.5, 2) and "failed in" in option.warnings[0]


@pytest.mark.parametrize(
    ("proven", "predicted", "rate"),
    [(50, 120, 90), (50, 60, 50), (50, None, 50), (86, 120, 90)],
    ids=["brief load", "slower machine", "no prediction", "nearly as much"],
)
def test_a_brief_proof_gives_way_to_a_longer_one_and_a_slow_machine_does_not(
    proven, predicted, rate
):
    longer = result("t", case(200, capacity=holding(90, predicted=115)))
    other = result("t", case(200, capacity=holding(proven, predicted=predicted)))
    [option] = percore.plan(longer, other, target=500, p99="200ms").options
    assert (option.rate.mean, option.basis) == (rate, "confirmed")
    assert any("The slowest counts" in line for line in option.warnings) == (rate == 50)


def test_the_range_of_a_brief_proof_reaches_down_to_its_predicted_limit():
    brief = result("brief", case(200, capacity=holding(50, predicted=125)))
    long = result("long", case(200, capacity=holding(80, predicted=85)))
    order = percore.plan(brief, long, target=1000, p99="200ms", headroom=0)
    assert [(option.instances_low, option.instances) for option in order.options] == [
        (8, 20),
        (11, 13),
    ]


def test_machines_of_a_type_are_pooled_unless_one_is_odd():
    machines = [result("t", case(rate, spread=0.001)) for rate in (100, 101, 102, 77)]
    [option] = percore.plan(machines[:3], machines[0], target=1000).options
    assert (option.machines, option.rate.mean) == (3, 101) and option.rate.low < 100
    [option] = percore.plan(machines, target=1000).options
    assert (option.machines, option.rate.mean) == (4, 77)
    assert [warning[:22] for warning in option.warnings if "outlier" in warning] == [
        "result 4 is an outlier"
    ]


BURSTABLE = (
    "t2.micro T3.small t3a.large t4g.xlarge ml.t3.medium c7i-flex.large Standard_B2s B2ats_v2 "
    "Standard_B20ms e2-medium g1-small ecs.t6-c1m1.large aws-t3.large aws/t3.large gcp:e2-small"
)
STEADY = (
    "t2d-standard-4 t2a-standard-8 b200 B300 b200-8x p6-b200.48xlarge t4-gpu T4.host b2-7 "
    "e2-standard-4 trn2.3xlarge VM.Standard.E4.Flex Standard_D2s_v5 t3-baseline host1.large"
)


@pytest.mark.parametrize("file", ["t2.json", "b2s.json"])
def test_the_name_of_a_file_does_not_make_its_machine_burstable(file):
    Path(file).write_text(result(None, case(100)).model_dump_json())
    assert percore.plan(file, target=1).options[0].instances == 1


@pytest.mark.parametrize("name", [*BURSTABLE.split(), *STEADY.split()])
def test_a_burstable_type_cannot_win_at_its_burst_rate(name):
    measured = result(name, case(100)), result("c7i", case(100))
    order = percore.plan(*measured, target=1, price={name: 1, "c7i": 2})
    is_burstable = name in BURSTABLE.split()
    assert order.options[0].instance_type == ("c7i" if is_burstable else name)
    assert ["burstable" in unranked.reason for unranked in order.unranked] == [True] * is_burstable


@pytest.mark.parametrize("share", ["30%", "30", 30, "0.3", 0.3])
def test_a_share_is_a_percentage_or_a_fraction(share):
    measured = result("t", case(100))
    assert percore.plan(measured, target=1, headroom=share).demand.headroom == 0.3
    assert percore.compare(measured, measured, threshold=share).threshold == 0.3


def test_the_order_is_by_what_was_proven_and_shows_what_the_prediction_would_save():
    ends = {"rate": 80, "at_least": 80, "predicted": 100, "confirm_s": 300, "confirmed": True}
    capacity = Capacity(target="p99 200 ms", percentile=99, limit_ms=200, **ends)
    measured = result("t", case(140, capacity=[capacity]))
    order = percore.plan(measured, target=800, p99="200ms", headroom=0, price="t=1")
    [option] = order.options
    assert (option.instances, option.predicted_instances) == (10, 8)
    assert "percore load" in option.command_to_prove and "--budget 8m" in option.command_to_prove
    assert "give --budget 8m" in describe_load(measured)[-1].text
    measured.cases[0].capacity.append(capacity.model_copy(update={"target": "p50 9 ms"}))
    assert "give --budget 15m" in describe_load(measured)[-1].text  # Two targets share it.
    percore.report(order, "p.md")
    assert "1,460 a month" in Path("p.md").read_text()
