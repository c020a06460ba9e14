"""What is only a floor, what gives no count at all, and the commands that lead to an order."""

import csv
import json
import shlex
from pathlib import Path

import pytest

import percore
from percore.results.files import save_result
from percore.results.models import (
    Capacity,
    Deployed,
    Finding,
    Part,
    Search,
    Setup,
    TrialWorker,
    Warmup,
)
from support import reporting
from support.results import case, result


def last_step(measured):
    return reporting.with_next_step({"r.json": measured})[-1].text


def within(rate, **more):
    target = {"target": "p99 200 ms", "percentile": 99, "limit_ms": 200}
    return [Capacity(**target, rate=rate, confirmed=bool(rate), **more)]


def served(rate, **host):
    verified = result("t", case(100, id="served", server="litserve", capacity=within(rate)), **host)
    verified.kind = "deploy"
    verified.deployed = Deployed(result="r.json", case="a", target="litserve", folder="served")
    return verified


def test_a_rate_without_a_server_is_a_floor_in_every_form():
    save_result(result("t", case(200, capacity=within(160))), "r.json")
    order = percore.plan("r.json", target=500, p99="200ms", price="t=1")
    command = "percore deploy r.json --case a --p99 200ms --out served --verify --save served.json"
    [option] = json.loads(order.model_dump_json())["options"]
    assert (option["instances"], option["is_floor"]) == (4, True)
    assert option["command_to_order"] == reporting.with_next_step(order)[-1].text == command
    percore.report(order, "o.md", "o.html", "o.csv")
    for page in (Path("o.md").read_text(), Path("o.html").read_text()):
        assert "You need at least 4 x t" in page and command in page and "Order 4" not in page
    [row] = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert row["command_to_order"] == command
    chart = reporting.headline(order)
    assert chart.title.startswith("A floor of 4 x t") and "deploy --verify" in chart.note
    assert (chart.bars[0].label, chart.bars[0].high) == ("4 x t (floor)", None)


def test_a_floor_is_at_the_predicted_limit_and_types_are_ranked_by_it():
    brief = result("brief", case(200, capacity=within(50, predicted=180)))
    order = percore.plan(served(110), brief, target=500, p99="200ms", price={"t": 1, "brief": 1})
    first, second = json.loads(order.model_dump_json())["options"]
    assert (first["rate"]["mean"], first["instances"], first["cost_per_hour"]) == (50, 10, 10)
    assert (first["floor"]["instances"], first["floor"]["cost_per_hour"]) == (4, 4)
    assert (second["instances"], second["floor"]) == (6, None)
    verdict = reporting.describe(order)[0].text
    assert verdict.startswith("You need at least 4 x brief.\n") and "cheapest" not in verdict
    assert "That costs at least $4.00 an hour, or at least $2,920 a month." in verdict
    assert "could be cheaper" not in verdict
    assert reporting.headline(order).title.startswith("A floor of 4 x brief")


def test_a_floor_is_at_the_lowest_limit_of_a_types_machines():
    brief = result("t", case(200, capacity=within(50, predicted=180)), cpu="A")
    slower = result("t", case(120, capacity=within(90, predicted=100)), cpu="B")
    [option] = percore.plan(brief, slower, target=500, p99="200ms").options
    assert (option.rate.mean, option.floor.rate.mean) == (50, 100)


def test_a_served_rate_is_an_order():
    bare = result("t", case(200, capacity=within(160)))
    order = percore.plan(bare, served(45), target=500, p99="200ms")
    assert not order.options[0].is_floor and not order.options[0].command_to_order
    assert reporting.describe(order)[0].text.startswith("Order 14 x t")


def test_a_setup_that_missed_through_its_server_gives_no_floor():
    bare = result("t", case(200, capacity=within(160)))
    assert not percore.plan(bare, served(None), target=500, p99="200ms").options


def test_it_stays_a_floor_until_each_kind_of_hardware_was_served():
    bare = [result("t", case(200, capacity=within(160)), cpu=cpu) for cpu in "AB"]
    [option] = percore.plan(*bare, served(45, cpu="A"), target=500, p99="200ms").options
    assert (option.rate.mean, option.is_floor, option.order_on) == (45, True, "B")
    assert "'result 2'" in option.command_to_order
    both = served(45, cpu="A"), served(40, cpu="B")
    [option] = percore.plan(*bare, *both, target=500, p99="200ms").options
    assert (option.rate.mean, option.is_floor) == (40, False)


def test_a_target_that_deploy_has_no_flag_for_is_first_measured_by_load():
    def loaded(percentile, rate, is_proven):
        target = {"target": f"p{percentile} 200 ms", "percentile": percentile, "limit_ms": 200}
        measured = result(
            "t", case(200, capacity=[Capacity(**target, rate=rate, confirmed=is_proven)])
        )
        measured.kind, measured.settings = "load", {"models": ["m"], f"p{percentile}": [0.2]}
        return measured

    def command(*results):
        return percore.plan(*results, target=1, p95="200ms").options[0].command_to_order

    first = loaded(99, 150, False)
    assert command(first).startswith("percore load m") and command(first).endswith("--p95 200ms")
    assert command(first, loaded(95, 160, True)).startswith("percore deploy 'result 2'")


def test_a_setup_that_no_server_can_run_is_first_measured_again():
    measured = result("t", case(200, random_weights=True))
    measured.settings = {"models": ["hf:m"], "random_weights": True}
    assert percore.plan(measured, target=1).options[0].command_to_order == "percore run hf:m"


@pytest.mark.parametrize(
    ("chosen", "flags"),
    [
        ({"sequence_length": 128}, "--shape sequence_length=N"),
        ({"channels": 3, "x[2]": 224, "x[3]": 224}, "--shape 'x[2]=N' --shape 'x[3]=N'"),
    ],
)
def test_a_size_that_percore_made_up_gives_no_order(chosen, flags):
    measured = result("t", case(100, chosen_dimensions=chosen))
    measured.settings = {"models": ["m.onnx"]}
    with pytest.raises(percore.UsageError, match="percore made up") as refusal:
        percore.plan(measured, target=1, same_model=True)
    assert str(refusal.value).endswith(f"\n  percore run m.onnx {flags}")
    assert last_step(measured) == f"percore run m.onnx {flags}"


@pytest.mark.parametrize(
    "fields",
    [
        {"fixed_lengths": {"sequence_length": 128}},
        {"chosen_dimensions": {"channels": 3}},
        {"chosen_dimensions": {"x[1]": 768}, "made_up_sizes": {}},
    ],
)
def test_a_size_that_the_user_or_the_model_settles_gives_a_count(fields):
    measured = result("t", case(100, **fields))
    assert percore.plan(measured, target=1).options
    assert last_step(measured).startswith("percore plan")


def test_only_the_part_with_a_made_up_size_is_given_one():
    parts = [
        Part(model=name, name=name, backend="b", layout="1x1", batch=1, chosen_dimensions=chosen)
        for name, chosen in (("a", {}), ("b", {"length": 128}))
    ]
    measured = result("t", case(100, parts=parts))
    measured.settings = {"models": ["a", "b"], "together": True}
    with pytest.raises(percore.UsageError) as refusal:
        percore.plan(measured, target=1)
    assert shlex.split(str(refusal.value).splitlines()[-1])[-2:] == ["--shape", "+length=N"]


@pytest.mark.parametrize(
    "fields", [{"generative": True}, {"chosen_dimensions": {"past_sequence_length": 0}}]
)
def test_one_pass_of_a_generative_model_gives_no_order(fields):
    measured = result("t", case(100, **fields), case(100, id="b", model="other"))
    with pytest.raises(percore.UsageError, match="only one forward pass"):
        percore.plan(measured, target=1, model="m")
    assert last_step(measured).startswith("This gives no order: m generates tokens")
    assert percore.plan(measured, target=1, model="other").options


def test_an_older_file_shows_a_decoder_by_its_module():
    older = result("t", case(100, module="GPT2Model"))
    with pytest.raises(percore.UsageError, match="measure it again"):
        percore.plan(older, target=1)
    assert last_step(older).startswith("This gives no order: m is a decoder")
    embedder = case(100, module="Qwen3Model", made_up_sizes={})
    for measured in (embedder, case(100, module="BertModel")):
        assert percore.plan(result("t", measured), target=1).options


def test_plan_is_not_offered_for_a_burstable_type():
    assert last_step(result("t3.small", case(100))).endswith("type that is not burstable.")


def test_the_offered_plan_allows_for_a_type_that_was_measured_only_in_part():
    files = {"a": result("a", case(100)), "b": result("b", case(100, whole_instance=False))}
    *_, purpose, command = reporting.with_next_step(files)
    assert "--partial" in command.text and "if the rest of each stays idle" in purpose.text


def test_a_sliced_peak_needs_no_warning():
    [option] = percore.plan(result("t", case(200)), target=500).options
    assert (option.basis, option.is_floor, option.warnings) == ("sliced", True, [])


def test_a_servers_peak_is_not_called_sliced():
    [option] = percore.plan(result("t", case(200)), served(45), target=500).options
    assert option.basis == "sustained"
    assert option.warnings == ["Not pooled, as measured without a server: result 1."]


COLD = Warmup(first_call_s=0.01, call_s=0.01, calls=1000, seconds=10, steady=False)


@pytest.mark.parametrize(
    ("worker", "finding", "reason"),
    [
        ({"timeline": [130, 100, 70]}, "drift", "54% of the rate of the first"),
        ({"timeline": [110, 100, 90]}, "thermal", "82% of the rate of the first"),
        ({"timeline": [70, 100, 130], "warmup": COLD}, None, "186% of the rate of the first"),
        ({"compiles_ms": [400, 400]}, None, "compiled new shapes"),
        ({"timeline": [100, 100, 100], "warmup": COLD}, None, "still rising"),
        ({"timeline": [80, 100, 120]}, None, "150% of the rate of the first"),
        ({"timeline": [100, 100, 100], "compiles_ms": [50]}, "thermal", None),
    ],
)
def test_a_rate_that_had_not_settled_gives_no_count(worker, finding, reason):
    measured = case(100, findings=[Finding(code=finding, message="")] if finding else [])
    for trial in measured.trials:
        place = {"index": 0, "core": "cpu:0", "pid": 1, "cpus": [0]}
        trial.seconds, trial.workers = (
            3,
            [TrialWorker(**place, calls=300, throughput=100, **worker)],
        )
    order = percore.plan(result("t", measured), result("steady", case(50)), target=400)
    counts = {option.instance_type: option.instances for option in order.options}
    assert counts == ({"steady": 10} if reason else {"t": 5, "steady": 10})
    assert all(reason in left.reason and "--warmup" in left.remedy for left in order.unranked)


def test_made_up_int8_scales_give_no_order():
    with pytest.raises(percore.UsageError, match="calibrate its INT8 scales"):
        percore.plan(result("t", case(100, effective={"timing_only": True})), target=400)


def test_a_search_is_repeated_with_the_plans_target_and_without_its_empty_lists():
    searched = result("t", case(100, batch=4, batching="by-size", capacity=within(80)))
    searched.kind, searched.search = "tune", Search(space=1, default="a", pick="a")
    searched.search.setups = {"a": Setup(candidate=0, settings={})}
    searched.settings = {"models": ["m"], "arrivals": "poisson", "streams": [], "p99": [0.2]}
    [option] = percore.plan(searched, target=500, p99="300ms").options
    assert option.command_to_order == "percore tune m --batching arrival --p99 300ms"


@pytest.mark.parametrize("name", ["order.json", "order.xlsx"])
def test_an_order_offers_only_the_formats_that_it_has(name):
    with pytest.raises(percore.UsageError, match=r"in .html, .md, .png or .csv; or use --json"):
        percore.report(percore.plan(served(110), target=500, p99="200ms"), name)
