"""Figures that instances are bought by are of the user's own work, and a missed target fails."""

import json
from pathlib import Path

import pytest
import transformers

import percore
from percore.commands.deploy.command import Deploy
from percore.commands.deploy.model_files import repository_files
from percore.commands.load.command import Load
from percore.commands.tune.command import Tune
from percore.instance_types.conditions import work_conditions
from percore.results.models import Capacity, Search
from percore_workers.inputs.request import Request
from percore_workers.inputs.texts import usable_positions
from percore_workers.sources import source_for
from support import graphs, results
from support.language_models import SMALL_GPT2
from support.running import BRIEF, brief, call, invoke


def capacity(limit_ms, rate):
    return Capacity(target=f"p99 {limit_ms} ms", percentile=99, limit_ms=limit_ms, rate=rate)


@pytest.mark.parametrize("command", [percore.load, percore.tune])
def test_a_length_is_never_made_up_for_a_capacity(command):
    settings = {"p99": "1s", "dry_run": True, "backend": "onnxruntime", "layout": "1x1"}
    with pytest.raises(percore.UsageError, match="--shape sequence_length=N"):
        command(graphs.embedding(), **settings)
    assert command("embedding.onnx", shape="sequence_length=8", **settings).cases


def test_one_pass_of_a_generative_model_is_never_presented_as_a_service():
    flags = [graphs.language_model(is_causal=True), "--shape=length=8", "--layout=1x1"]
    shown = invoke("run", *flags, "--duration=50ms", "--quick", "--out=r.json").stdout
    assert "No text was generated" in shown and "percore plan" not in shown
    with pytest.raises(percore.UsageError, match="generates tokens"):
        percore.load("lm.onnx", shape="length=8", p99="1s", dry_run=True)
    with pytest.raises(percore.UsageError, match="generates tokens"):
        percore.deploy("r.json", "litserve", "out")


def test_a_model_that_sees_later_tokens_or_is_pooled_is_not_generative():
    def is_generative(model):
        return source_for(model).prepare(Request(), ".")["generative"]

    assert not is_generative(graphs.language_model(is_causal=False))
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**SMALL_GPT2)).save_pretrained("gpt2")
    assert is_generative("hf:gpt2")
    Path("gpt2/modules.json").write_text("[]")
    assert not is_generative("hf:gpt2")


@pytest.mark.parametrize("command", [Load, Deploy])
def test_a_target_that_no_case_meets_is_exit_status_1(command):
    slow, fast = (results.case(9, capacity=[capacity(5, rate)]) for rate in (None, 3))
    assert command.exit_status(results.result("t", slow)) == 1
    assert command.exit_status(results.result("t", slow, fast)) == 0


def test_a_search_whose_pick_misses_its_target_is_exit_status_1():
    result = results.result("t", results.case(9))
    result.search, result.settings = Search(space=1, default="a", pick="a"), {"p99": [0.005]}
    assert Tune.exit_status(result) == 1
    with pytest.raises(percore.UsageError, match="missed p99 5 ms"):
        result.cases[0].capacity = [capacity(5, None)]
        percore.deploy(
            result.model_copy(update={"kind": "load", "search": None}), "litserve", "out"
        )


def test_the_order_of_the_sizes_flags_does_not_change_a_case_id():
    model = graphs.relu(shape=("batch", "height", "width"))
    ids = {
        brief(model, sizes=sizes, buckets=buckets, dry_run=True).cases[0].id
        for sizes, buckets in (
            (["height=2:1,4:3", "width=3,9"], "2x3/4x9"),
            (["width=3,9", "height=2:1,4:3"], "3x2/9x4"),
        )
    }
    assert len(ids) == 1


def test_files_of_arrivals_are_told_apart_by_their_content():
    def conditions(name, gap_s):
        Path(name).write_text("\n".join(str(n * gap_s + 0.001 * (n % 3)) for n in range(200)))
        result = percore.load(call("noop"), arrivals=name, **BRIEF, layout="1x1", dry_run=True)
        return work_conditions(result, under_load=True)

    assert conditions("a.txt", 0.1) == conditions("b.txt", 0.1) != conditions("b.txt", 0.2)


def test_robertas_first_two_positions_hold_no_token():
    assert usable_positions(transformers.XLMRobertaConfig(max_position_embeddings=514)) == 512
    assert usable_positions(transformers.BertConfig(max_position_embeddings=512)) == 512


def test_only_a_saved_folders_model_is_shipped():
    names = ["config.json", "model-00001-of-00002.safetensors", "model.safetensors.index.json"]
    Path("tuned").mkdir()
    for name in (*names, "train.csv", "optimizer.pt", "training_args.bin"):
        Path("tuned", name).touch()
    assert [file.name for file in repository_files("tuned")] == names


@pytest.mark.slow
def test_a_saved_folder_is_deployed_with_its_weights_and_nothing_else():
    config = transformers.GPT2Config(**SMALL_GPT2, n_positions=32)
    transformers.GPT2ForSequenceClassification(config).save_pretrained("tuned")
    Path("tuned/train.csv").write_text("private")
    percore.deploy(brief("hf:tuned"), "litserve", "out")
    [model] = json.loads(Path("out/deployment.json").read_text())["models"]
    [[task]] = model["tasks"].values()
    copy = Path(task["source"].replace("hf:${FOLDER}", "out"))
    assert sorted(file.name for file in copy.iterdir()) == ["config.json", "model.safetensors"]
    assert model["requests"]["lengths"][0]["most"] == 32


def test_a_guessed_batch_or_a_value_that_sets_the_work_gives_no_capacity_and_no_order():
    inputs = {"x": [8, 20], "k": (7, [1])}
    model = graphs.save("tile.onnx", [("Expand", "x k", "y", {})], inputs)
    with pytest.raises(percore.UsageError, match=r"--value k=N and --batch-axis x:0 \(or none\)"):
        percore.load(model, p99="1s", dry_run=True)
    assert percore.load(model, p99="1s", dry_run=True, value="k=1", batch_axis="x:0").cases
    guessed = results.result("t", results.case(9, missing_flags=["--value k=N"]))
    with pytest.raises(percore.UsageError, match="Measure again with --value k=N"):
        percore.plan(guessed, target=10)
