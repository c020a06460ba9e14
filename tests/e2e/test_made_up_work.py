"""Figures that instances are bought by are of the user's own work."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import percore
from percore.instance_types.conditions import work_conditions
from support import graphs, results
from support.running import BRIEF, brief, call, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.mark.parametrize("command", [percore.load, percore.tune])
def test_a_length_is_never_made_up_for_a_capacity(command):
    settings = {"p99": "1s", "dry_run": True, "backend": "onnxruntime", "layout": "1x1"}
    with pytest.raises(percore.UsageError, match="--shape sequence_length=N"):
        command(graphs.embedding(), **settings)
    assert command("embedding.onnx", shape="sequence_length=8", **settings).cases


def test_nor_is_a_number_of_channels_that_the_model_leaves_open():
    model, settings = graphs.relu(shape=("batch", "channels", 8, 8)), {"p99": "1s", "dry_run": True}
    with pytest.raises(percore.UsageError, match="--shape channels=N"):
        percore.load(model, **settings)
    assert not percore.load(model, shape="channels=64", **settings).cases[0].caveats


def test_one_pass_of_a_generative_model_is_never_presented_as_a_service():
    flags = [graphs.language_model(is_causal=True), "--shape=length=8", "--layout=1x1"]
    shown = invoke("run", *flags, "--duration=50ms", "--quick", "--out=r.json").stdout
    assert "No text was generated" in shown and "percore plan" not in shown
    with pytest.raises(percore.UsageError, match="generates tokens"):
        percore.load("lm.onnx", shape="length=8", p99="1s", dry_run=True)
    with pytest.raises(percore.UsageError, match="generates tokens"):
        percore.deploy("r.json", "local", "out")


def test_a_search_does_not_take_a_small_sample_for_the_batch():
    np.savez("rows.npz", x=np.random.default_rng(0).random((50, 64), np.float32))
    settings = {"inputs": "rows.npz", "backend": "onnxruntime", "layout": "1x1"}
    found = percore.tune(graphs.linear(), **settings, budget=4, duration=0.05, out="best.json")
    batches = {case.batch for case in found.cases}
    assert 1 in batches and 50 not in batches and "other batch sizes" not in found.search.left_out
    assert percore.deploy("best.json", out="served").case_id == found.pick.id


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


def test_a_guessed_batch_or_a_value_that_sets_the_work_gives_no_capacity_and_no_order():
    inputs = {"x": [8, 20], "k": (7, [1])}
    model = graphs.save("tile.onnx", [("Expand", "x k", "y", {})], inputs)
    with pytest.raises(percore.UsageError, match=r"--value k=N and --batch-axis x:0 \(or none\)"):
        percore.load(model, p99="1s", dry_run=True)
    assert percore.load(model, p99="1s", dry_run=True, value="k=1", batch_axis="x:0").cases
    guessed = results.result("t", results.case(9, missing_flags=["--value k=N"]))
    with pytest.raises(percore.UsageError, match="Measure again with --value k=N"):
        percore.plan(guessed, target=10)


def test_a_model_whose_work_depends_on_its_values_needs_real_inputs():
    nodes = [("Greater", "x least", "high", {}), ("NonZero", "high", "y", {})]
    model = graphs.save("m.onnx", nodes, {"x": ["batch", 64]}, {"least": np.float32([0.5])})
    settings = {"dry_run": True, "backend": "onnxruntime", "layout": "1x1"}
    for command in (percore.load, percore.tune):
        with pytest.raises(percore.UsageError, match=r"--inputs FILE \(with real x\)"):
            command(model, p99="1s", **settings)
    with pytest.raises(percore.UsageError, match=r"--inputs FILE \(with real x\)"):
        percore.compare(model, model, **settings)
    [explored] = percore.run(model, **settings).cases
    assert "for made-up ones only" in explored.caveats[0] and explored.missing_flags
    assert percore.tune(model, **settings).cases[0].missing_flags
    np.savez("real.npz", x=np.zeros((1, 64), np.float32))
    [real] = percore.load(model, p99="1s", inputs="real.npz", **settings).cases
    assert (real.caveats, real.missing_flags) == ([], [])


@pytest.mark.parametrize("lengths", [(5, 5, 5, 5), (5, 5, 5, 9)])
def test_rows_that_differ_in_an_input_with_no_batch_axis_get_no_gain_from_batching(lengths):
    graph = "g (float[batch,length] x, float scale) => (float[batch,length] y) {y = Mul(x, scale)}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, "scaled.onnx")
    Path("rows").mkdir()
    for index, length in enumerate(lengths):
        x = np.ones((1, length), np.float32)
        np.savez(f"rows/{index}.npz", x=x, scale=np.float32(1 + (index == 3)))
    alone, batched = brief("scaled.onnx", inputs="rows", batch=[1, 2], layout="1x1").cases
    assert alone.throughput and not batched.throughput
    assert "the rows differ in scale" in batched.error
    settings = {"backend": "onnxruntime", "layout": "1x1", "budget": 4, "duration": 0.05}
    found = percore.tune("scaled.onnx", inputs="rows", **settings)
    assert "the rows differ in scale" in found.search.left_out["other batch sizes"]


def test_nor_are_such_rows_taken_to_come_in_whole_batches_where_the_batch_is_fixed():
    graph = "g (float[2,5] x, float scale) => (float[2,5] y) {y = Mul(x, scale)}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, "fixed.onnx")
    Path("rows").mkdir()
    for index in range(2):
        np.savez(f"rows/{index}.npz", x=np.ones((2, 5), np.float32), scale=np.float32(1 + index))
    with pytest.raises(percore.UsageError, match="the rows differ in scale"):
        brief("fixed.onnx", inputs="rows", layout="1x1")
    assert brief("fixed.onnx", inputs="rows", layout="1x1", batch_axis="none").cases[0].throughput
