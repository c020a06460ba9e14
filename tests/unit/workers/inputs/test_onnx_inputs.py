"""The shapes and values that an ONNX file's inputs get."""

import numpy as np
import pytest
from onnx import TensorProto

from percore_workers.inputs import feeds, shapes
from percore_workers.inputs.request import Request
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from support import graphs


def prepared(path, **request):
    facts = vars(source_for(path).prepare(Request(**request), "."))
    return facts, feeds.load(facts["inputs"])


@pytest.mark.parametrize(
    ("dims", "batch", "shape", "items"),
    [
        (["batch", "sequence"], 4, [4, 128], 4),
        ([None, 3, "height", "width"], None, [1, 3, 224, 224], 1),
        ([8, 3, 32, 32], None, [8, 3, 32, 32], 8),
        (["seq_len", "batch", 16], 4, [128, 4, 16], 4),
        ([3, 224, 224], None, [3, 224, 224], 1),
        ([1000], None, [1000], 1),
        (["num_samples"], None, [128], 1),
        ([], None, [], 1),
    ],
)
def test_the_batch_counted_is_the_batch_that_runs(dims, batch, shape, items):
    resolved = shapes.resolve([shapes.Input("x", "float32", dims)], batch, {}, shapes.Guess())
    assert (resolved.shapes["x"], resolved.batch) == (shape, items)


@pytest.mark.parametrize(
    ("dims", "asked", "cause"),
    [
        ([8, 4], {"batch": 2}, "fixed at 8"),
        ([1000], {"batch": 2}, "no batch axis"),
        (["batch", 4], {"batch": 2, "shapes": {"x": [3, 4]}}, "--shape gives a batch of 3"),
        (["batch", 4], {"shapes": {"x": [1, 5]}}, "does not fit"),
        (["batch", "seq"], {"shapes": {"seq": [0]}}, "0 elements"),
        (["batch", 4], {"batch_axis": "x:2"}, "not an axis of its inputs"),
        (["batch", 4], {"shapes": {"z": [1]}}, "no input or dimension 'z'"),
    ],
)
def test_a_batch_or_shape_that_cannot_run_is_refused(dims, asked, cause):
    with pytest.raises(Refusal, match=cause):
        prepared(graphs.relu(shape=dims), **asked)


def test_a_shape_without_the_stated_batch_axis_is_refused():
    path = graphs.save("m.onnx", [("Relu", "x", "y", {})], {"x": None})
    assert prepared(path, shapes={"x": [2, 5, 3]}, batch_axis="x:1")[0]["batch"] == 5
    assert prepared(path, shapes={"x": [2, 5, 3]}, batch_axis="x:2")[0]["batch"] == 3
    with pytest.raises(Refusal, match="--batch-axis x:1 is not an axis of the shape 5 that 'x'"):
        prepared(path, shapes={"x": [5]}, batch_axis="x:1")


def test_several_inputs_that_disagree_on_the_batch():
    add = [("Add", "a b", "y", {})]
    assert prepared(graphs.save("m.onnx", add, {"a": [100, 4], "b": [1, 4]}))[0]["batch"] == 1
    towers = graphs.save("m.onnx", add, {"a": ["text_batch", 4], "b": ["image_batch", 4]})
    facts, _ = prepared(towers, shapes={"text_batch": [10]}, batch_axis="b:0")
    assert (facts["batch"], facts["shapes"]) == (1, {"a": [10, 4], "b": [1, 4]})


def test_the_unnamed_batch_axis_of_a_recurrent_state_follows_the_batch():
    def resolved(batch=None, **given):
        declared = {"input": [None, None], "state": [2, None, 128]}
        inputs = [shapes.Input(name, "float32", dims) for name, dims in declared.items()]
        return shapes.resolve(inputs, batch, given, shapes.Guess())

    assert resolved().shapes == {"input": [1, 128], "state": [2, 1, 128]}
    assert (resolved(8).shapes["state"], resolved(8).batch) == ([2, 8, 128], 8)
    assert resolved().doubtful == {"state[1]": "the batch"}
    told = resolved(**{"state[1]": [5], "input[1]": [576]})
    assert (told.shapes, told.doubtful) == ({"input": [1, 576], "state": [2, 5, 128]}, {})


@pytest.mark.parametrize(
    ("dims", "doubtful"),
    [
        (["batch", "sequence"], []),
        ([1, "samples"], []),
        (["unk__1", "unk__2"], []),
        ([None, 80, None], []),
        ([None, 3, None, None], []),
        ([None, None, None, 3], []),
        (["batch", "num_boxes", 4], ["num_boxes"]),
        (["batch", "seq", "features"], ["features"]),
        ([None, None, None], ["x[1]", "x[2]"]),
        ([None, 12, None, 64], ["x[2]"]),
        (["batch", 3, "depth", "height", "width"], ["depth"]),
    ],
)
def test_a_guess_that_is_no_batch_length_or_side_is_doubtful(dims, doubtful):
    resolved = shapes.resolve([shapes.Input("x", "float32", dims)], None, {}, shapes.Guess())
    assert list(resolved.doubtful) == doubtful


@pytest.mark.parametrize(
    ("nodes", "inputs"),
    [
        ([("ConstantOfShape", "n", "y", {})], {"n": (TensorProto.INT64, [2])}),
        ([("Range", "zero n step", "y", {})], {"n": (TensorProto.INT64, [1])}),
        ([("Add", "n step", "end", {}), ("Range", "zero end step", "y", {})], {"n": []}),
        ([("Mul", "x n", "y", {})], {"x": ["batch", 64], "n": [1, 1, 1]}),
    ],
)
def test_a_steering_input_is_named_whatever_its_rank_and_its_neighbours(nodes, inputs):
    dtype = np.int64 if isinstance(inputs["n"], tuple) else np.float32
    constants = {"zero": np.array(0, dtype), "step": np.array(1, dtype)}
    assert list(prepared(graphs.save("m.onnx", nodes, inputs, constants))[0]["steering"]) == ["n"]


def test_token_ids_are_data_however_few():
    assert prepared(graphs.embedding(), shapes={"sequence_length": [4]})[0]["steering"] == {}
    ids, mask = (TensorProto.INT64, ["batch", 1]), (TensorProto.INT64, ["batch", 129])
    inputs = {"input_ids": ids, "attention_mask": mask}
    step = graphs.save("m.onnx", [("Mul", "input_ids attention_mask", "y", {})], inputs)
    assert prepared(step)[0]["steering"] == {}


def test_a_value_takes_its_inputs_type_and_fills_each_item():
    inputs = {"x": ["batch", 16], "size": (TensorProto.INT32, ["batch", 2])}
    inputs["on"] = (TensorProto.BOOL, [])
    path = graphs.save("m.onnx", [("Relu", "x", "y", {})], inputs)
    facts, feed = prepared(path, batch=3, values={"size": ["480", "480"], "on": ["True"]})
    assert (feed["size"].dtype, feed["size"].tolist()) == (np.int32, [[480, 480]] * 3)
    assert (feed["on"].tolist(), facts["steering"]) == (True, {})
    assert prepared(path, batch=3)[0]["steering"] == {"size": "1", "on": "False"}
    assert prepared(graphs.relu())[0]["steering"] == {}
    audio = {"x": ["batch", 512], "sr": (TensorProto.INT64, [])}
    assert prepared(graphs.save("m.onnx", [("Relu", "x", "y", {})], audio))[1]["sr"] == 16_000


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"sped": ["1"]}, r"no input 'sped'.*speed \(1\)"),
        ({"speed": ["1", "5"]}, "has 2 values.*write decimals as 1.5"),
        ({"k": ["1.5"]}, "does not fit that input's type, int64"),
        ({"speed": ["1", "5"]}, "takes only 1"),
        ({"k": ["1", "2", "3"]}, "takes 1 for all its elements, or 2"),
        *(({"k": [word]}, "give a whole number") for word in ("1.5", "nan", "inf", "1e999", "x")),
        ({"k": ["9" * 30]}, "does not fit"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(values, cause):
    with pytest.raises(Refusal, match=cause):
        prepared(graphs.steered(), values=values)


def test_a_whole_number_may_be_written_as_a_decimal():
    assert prepared(graphs.steered(), values={"k": ["2e1", "1.0"]})[1]["k"].tolist() == [20, 1]


@pytest.mark.parametrize("asked", [{"values": {"k": ["5"]}}, {"shapes": {"k": [1]}}])
def test_an_input_with_a_default_is_said_to_be_a_constant(asked):
    inputs, default = {"x": ["batch", 4], "k": [1]}, {"k": np.ones(1, np.float32)}
    with pytest.raises(Refusal, match="default for the input 'k', so percore treats it as a const"):
        prepared(graphs.save("m.onnx", [("Mul", "x k", "y", {})], inputs, default), **asked)


def test_the_lengths_of_parts_add_up_to_the_whole():
    inputs = {"x": ["batch", 10], "parts": (TensorProto.INT64, [3])}
    nodes = [("SplitToSequence", "x parts", "s", {"axis": 1}), ("SequenceLength", "s", "y", {})]
    facts, feed = prepared(graphs.save("m.onnx", nodes, inputs))
    assert feed["parts"].tolist() == [4, 3, 3] and facts["reference"]


def test_seeded_inputs_suit_embeddings_and_masks():
    facts, feed = prepared(graphs.embedding(rows=30), batch=2)
    assert facts["chosen"] == {"sequence_length": 128}
    assert set(feed["input_ids"].flat) == set(range(30))
    assert feed["attention_mask"].all()
    assert np.array_equal(prepared("embedding.onnx", batch=2)[1]["input_ids"], feed["input_ids"])
    assert (prepared("embedding.onnx", batch=2, seed=1)[1]["input_ids"] != feed["input_ids"]).any()


def test_a_dimension_that_the_model_cannot_take_is_guessed_again():
    table = {"positions": np.ones((1, 77), np.float32)}
    path = graphs.save("m.onnx", [("Add", "x positions", "y", {})], {"x": ["n", "seq"]}, table)
    assert prepared(path)[0]["shapes"] == {"x": [1, 77]}


def test_real_inputs_set_the_batch_or_are_repeated_to_fill_it():
    rows = np.arange(12.0).reshape(3, 4)
    np.savez("in.npz", x=rows)
    assert prepared(graphs.relu(), inputs="in.npz")[0]["batch"] == 3
    assert np.array_equal(
        prepared("relu.onnx", inputs="in.npz", batch=4)[1]["x"], rows[[0, 1, 2, 0]]
    )
