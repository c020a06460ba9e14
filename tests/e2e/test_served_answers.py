"""A served answer is the model's answer to that request alone."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import percore
from percore.commands.deploy.server import ServerFailed
from percore.results.models import Capacity
from percore_workers.checking import requests
from percore_workers.deployed import endpoints, manifest, models, wire
from percore_workers.deployed.padding import BadRequest
from percore_workers.inputs import padding
from percore_workers.inputs.request import Request
from percore_workers.runtimes.onnx_runtime import OnnxRuntime
from percore_workers.runtimes.open_vino import OpenVino
from percore_workers.sources import source_for
from support import graphs
from support.in_process import task_for, worker_for
from support.padded_models import LIMIT, alone, build, item
from support.running import BRIEF, CPUS, brief, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def isolation(name, length="length", shortest=3, longest=16):
    """Test a model whose items vary in length, as a run does, but in this process."""
    source = source_for(build(name, length))
    smallest = {} if isinstance(length, int) else {"length": shortest}
    request = Request(sizes=dict.fromkeys(smallest, longest))
    prepared = vars(source.prepare(request, "."))
    job = {"request": asdict(request), "smallest": smallest, "precision": "fp32", "skip": []}
    return requests.isolation(source, {**prepared, **job})


def deployed(**settings):
    brief("model.onnx", **settings, out="r.json")
    percore.deploy("r.json", "local", "out")
    deployment = manifest.read("out")
    model = models.load(deployment["models"][0], deployment["workers"][0], CPUS)
    model.attach(0)
    return model


def ask(model, *feeds):
    return [got["y"] for got in model.answer(0, [model.items_of({"inputs": f}) for f in feeds])]


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["mean", "last token", "inverted mask", "additive mask", "pad id", "each token"]
)
def test_a_way_of_padding_is_found_that_leaves_other_items_as_they_are(name):
    way = isolation(name)["padding"]["way"]
    for length in (1, 5, 30):
        short, sizes = item(name, length), dict.fromkeys(way["axes"], 30)
        outputs = {"y": alone(padding.padded(short, sizes, way))}
        assert_same(padding.unpadded(outputs, short, sizes, way)["y"], alone(short))


@pytest.mark.parametrize("name", ["audio", "loudest", "ignored mask", "strided", "pairs"])
def test_padding_that_changes_an_answer_is_found_out(name):
    report = isolation(name)["padding"]
    assert (report["way"], report["changes_outputs"]) == (None, True)


def test_padding_is_also_tested_on_requests_shorter_than_any_that_was_measured():
    assert isolation("masked maximum", shortest=32, longest=128)["padding"]["changes_outputs"]


@pytest.mark.parametrize(
    ("name", "fill"),
    [("mean", {"attention_mask": 0}), ("inverted mask", {"mask": 1}), ("last token", None)],
)
def test_a_fixed_length_is_padded_only_if_the_mask_hides_the_padding(name, fill):
    way = isolation(name, length=16)["padding"]["way"]
    assert (way and way["fill"]) == fill


def test_items_that_affect_each_other_or_share_an_output_cannot_be_batched():
    assert isolation("mean")["batching"] == {"axes": {"y": 0}, "fault": None}
    assert (
        "depends on the other items" in isolation("normalised over the batch")["batching"]["fault"]
    )
    assert "depends on" in isolation("scaled by the batch's peak")["batching"]["fault"]
    assert "no row for each item" in isolation("detector")["batching"]["fault"]


def test_a_set_up_whose_padding_changes_answers_fails_its_check_and_is_never_deployed():
    settings = {"sizes": "length=3,16", "batch": "1,2"}
    single, batched = brief(build("audio"), **settings).cases
    assert (single.status, batched.status, batched.check.status) == ("ok", "failed", "failed")
    unchecked = brief("model.onnx", **settings | {"batch": 2}, check=False)
    with pytest.raises(percore.UsageError, match="padding changes its answers"):
        percore.deploy(unchecked, "local", "out")


@pytest.mark.parametrize("name", ["last token", "pad id", "inverted mask", "additive mask"])
def test_a_batch_is_padded_as_the_model_needs_and_beyond_its_buckets_runs_as_it_is(name):
    build(name)
    served = deployed(sizes="length=3,16", buckets="8/16", batch=2)
    feeds = [item(name, length, length) for length in (2, 7, 5, 100)]
    for answer, feed in zip(ask(served, *feeds), feeds, strict=True):
        assert_same(answer, alone(feed))


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_dynamic_length_is_served_as_it_is_up_to_the_models_limit(backend):
    build("each token")
    served = deployed(shape="length=16", backend=backend, batch=2)
    feeds = [item("each token", length) for length in (3, 16, 17, LIMIT)]
    for answer, feed in zip(ask(served, *feeds), feeds, strict=True):
        assert_same(answer, alone(feed))
    # OpenVINO would read zeros beyond either table.
    with pytest.raises(BadRequest, match=f"length must be at most {LIMIT}, and is {LIMIT + 1}"):
        ask(served, item("each token", LIMIT + 1))
    with pytest.raises(BadRequest, match="'input_ids' must be from -50 to 49"):
        ask(served, {**feeds[0], "input_ids": [[1, 2, 50]]})


def test_openvino_fails_on_an_index_that_the_graph_itself_takes_beyond_a_table():
    build("shifted ids")
    served, good = (
        deployed(shape="length=2", backend="openvino"),
        {"input_ids": np.array([[-8, 42]])},
    )
    assert_same(ask(served, good)[0], alone(good))
    with pytest.raises(IndexError):
        ask(served, {"input_ids": [[1, 43]]})
    with pytest.raises(BadRequest, match="must be from -16777216 to 16777216"):
        ask(served, {"input_ids": [[1, 2**32]]})


def test_dynamic_int8_is_never_served_in_batches():
    result = brief(graphs.dense(), dtype="int8", batch=2)
    with pytest.raises(percore.UsageError, match="one scale for a batch"):
        percore.deploy(result, "local", "out")


def test_int8_with_made_up_scales_is_only_ever_timed():
    result = brief(graphs.conv(), dtype="int8")
    assert "timing only" in result.cases[0].warnings[0]
    with pytest.raises(percore.UsageError, match="scales are made up"):
        percore.deploy(result, "local", "out")
    search = {"backend": "onnxruntime", "layout": "1x1", "batch": 1, "duration": 0.05, "trials": 1}
    tuned = percore.tune("conv.onnx", dtype="fp32,int8", **search)
    assert [case.dtype for case in tuned.cases if "made up" in (case.error or "")] == ["int8"]
    np.savez("real.npz", x=np.random.default_rng(0).random((1, 3, 4, 5), np.float32))
    percore.deploy(brief("conv.onnx", dtype="int8", inputs="real.npz"), "local", "out")


@pytest.mark.parametrize("backend", [OpenVino(), OnnxRuntime()], ids=["openvino", "onnxruntime"])
def test_a_backend_on_one_thread_never_returns_the_outputs_of_the_call_before(backend):
    short, long = item("sliced positions", 3), item("sliced positions", 41)
    task = task_for(backend, build("sliced positions"), short, dynamic_axes=[("input_ids", 1)])
    backend.compile(task)
    runner = backend.load(task, worker_for(task))
    first = runner.outputs_on(0, short)["y"]
    runner.outputs_on(0, item("sliced positions", 3, seed=1))
    assert_same(first, alone(short))
    for call in (lambda: runner.outputs_on(0, long), runner.call_on(0, long)):
        with pytest.raises(Exception, match=r"shape infer|broadcast"):
            call()


def test_one_long_text_among_numbers_does_not_multiply_a_requests_memory():
    assert wire.unpacked(["x" * 1000, *[1] * 1000]).nbytes < 10_000


def test_only_the_request_whose_outputs_or_answer_are_too_large_is_refused(monkeypatch):
    graphs.relu("model.onnx", shape=("batch", 4))
    handler = dict.fromkeys(("preprocess", "postprocess"))
    endpoint = endpoints.Endpoint(deployed(), handler, 0)

    def statuses(*inputs):
        bodies = [json.dumps({"inputs": {"x": rows}}).encode() for rows in inputs]
        parsed = [endpoint.parse("/predict", body) for body in bodies]
        return [status for status, _ in endpoint.answer(0, parsed, [])]

    assert statuses([["NaN", 1, 2, 3]], [["NaN", None, 2, 3]], [["a", 1, 2, 3]]) == [200, 400, 400]
    row = [1, 2, 3, 4]
    monkeypatch.setattr(models, "_MOST_OUTPUT_BYTES", 32)
    assert statuses([row] * 2, [row] * 3, [row]) == [200, 413, 200]
    monkeypatch.setattr(endpoints, "_MOST_ANSWER_BYTES", 1)
    assert statuses([row] * 2, [row]) == [413, 200]


def test_numbers_that_are_not_finite_are_json():
    array = np.array([[1, np.nan], [np.inf, -np.inf]], np.float32)
    text = json.dumps(wire.listed(array), allow_nan=False)
    np.testing.assert_array_equal(wire.unpacked(json.loads(text)).astype(np.float32), array)


@pytest.mark.long
def test_verify_fails_on_a_server_that_pads_wrongly_or_answers_beyond_the_limit():
    brief(build("each token"), sizes="length=3,16", batch=2, out="r.json")
    percore.deploy("r.json", "local", "out")
    file = Path("out", manifest.FILE)
    right = file.read_text()
    source = Path("out/percore_workers/deployed/wire.py")
    unedited = source.read_text()
    source.write_text(unedited.replace("np.asarray(value)", f"np.asarray(value)[:, :{LIMIT}]"))
    [served, _] = percore.deploy("r.json", "local", "out", verify=True).verification.cases
    assert "though the model itself fails on it" in served.error
    source.write_text(unedited)
    # Only an item that shares a call with a longer one is padded, and so shows this fault.
    deployment = json.loads(right)
    deployment["models"][0]["requests"]["padding"]["outputs"] = {}
    file.write_text(json.dumps(deployment))
    [served, _] = percore.deploy("r.json", "local", "out", verify=True).verification.cases
    assert "sent beside others" in served.error


@pytest.mark.long
def test_verify_fails_on_a_server_that_cuts_long_items_or_sends_a_bare_nan():
    brief(build("mean"), sizes="length=3,16", out="r.json")
    percore.deploy("r.json", "local", "out")

    def error_with(name, right, wrong):
        source = Path("out/percore_workers/deployed", name)
        unedited = source.read_text()
        source.write_text(unedited.replace(right, wrong))
        [served, _] = percore.deploy("r.json", "local", "out", verify=True).verification.cases
        source.write_text(unedited)
        return served.error

    cut = "wire.unpacked(value)[:, :16] for"
    assert "failed the output check" in error_with("endpoints.py", "wire.unpacked(value) for", cut)
    bare = """return 200, body[:-1] + b',"score":NaN}'"""
    assert "a bare NaN" in error_with("endpoints.py", "return 200, body", bare)


def test_a_set_up_that_missed_its_target_is_not_shipped():
    result = brief(graphs.linear())
    result.settings["p99"] = [0.005]
    result.cases[0].capacity = [Capacity(target="p99 5 ms", percentile=99, limit_ms=5, rate=None)]
    with pytest.raises(percore.UsageError, match="missed p99 5 ms"):
        percore.deploy(result.model_copy(update={"kind": "load"}), "local", "out")
    assert not Path("out").exists()


def test_a_long_probe_beyond_the_limit_on_bodies_is_no_fault_of_the_server(monkeypatch):
    def stop(*_):
        raise ServerFailed("its answers passed")

    monkeypatch.setattr("percore.commands.deploy.limits._LEAST_BODY_BYTES", 2000)
    monkeypatch.setattr("percore.commands.deploy.verifier.Verifier._measure_peak", stop)
    result = brief(graphs.relu(shape=("batch", "n")), shape="n=8")
    assert percore.deploy(result, verify=True).verification.cases[0].error == "its answers passed"


def test_a_folder_holds_none_of_the_users_inputs_nor_the_outputs_for_them():
    secret = np.random.default_rng(0).random((3, 64), np.float32)
    np.savez("rows.npz", x=secret)
    brief(graphs.relu(shape=("batch", 64)), inputs="rows.npz", batch=2, out="r.json")
    percore.deploy("r.json", "compose", "out")
    shipped = [file.read_bytes() for file in Path("out").rglob("*") if file.is_file()]
    assert not any(row[:4].tobytes() in content for row in secret for content in shipped)
    [example] = json.loads(Path("out/request-relu.json").read_text())["inputs"].values()
    assert not np.isin(wire.unpacked(example), secret).any()


def test_a_folder_is_verified_only_for_the_flags_that_it_was_written_with():
    brief(graphs.linear(), out="r.json")
    percore.deploy("r.json", "systemd", "out", port=9000)
    for target, flags, cause in (
        ("local", {}, "written with --for systemd"),
        ("systemd", {"port": 9001}, "written with --port 9000"),
        ("systemd", {"host": "0.0.0.0"}, "written with --host 127.0.0.1"),
    ):
        with pytest.raises(percore.UsageError, match=cause):
            percore.deploy("r.json", target, "out", verify=True, **flags)


def test_an_interrupted_verification_leaves_no_file_to_block_the_next():
    class Interrupting(percore.Progress):
        def status(self, doing, *_):
            if doing == "starting the server":
                raise KeyboardInterrupt

    brief(graphs.linear(), out="r.json")
    with pytest.raises(KeyboardInterrupt):
        percore.deploy(
            "r.json", "local", "out", verify=True, save="v.json", progress=Interrupting()
        )
    assert not Path("v.json").exists()


def test_triton_is_never_told_that_a_detectors_first_axis_is_the_batch():
    brief(build("detector"), shape="length=4", out="r.json")
    percore.deploy("r.json", "triton", "out")
    assert "max_batch_size" not in Path("out/repository/model/config.pbtxt").read_text()


@pytest.mark.parametrize(("name", "real"), [("inverted mask", False), ("mean", True)])
def test_rows_lose_their_padding_by_the_value_that_the_model_ignores(name, real):
    is_real = np.arange(8) < np.array([[2], [3], [8]])
    ids, mask = item(name, 8).items()
    np.savez("rows.npz", **{ids[0]: ids[1] * is_real, mask[0]: is_real == real})
    [case] = brief(build(name), inputs="rows.npz", dry_run=True).cases
    assert case.sizes.values == [[2], [3], [8]]


def test_rows_stay_whole_if_the_model_reads_what_their_mask_hides():
    mask = np.arange(8) < np.array([[2], [3], [8]])
    np.savez("rows.npz", input_ids=np.full((3, 8), 9) + mask, attention_mask=mask)
    [case] = brief(build("ignored mask"), inputs="rows.npz", dry_run=True).cases
    assert (case.sizes, case.shapes["input_ids"][1]) == (None, 8)


def test_a_file_of_many_rows_of_one_size_is_not_one_batch():
    np.savez("rows.npz", x=np.ones((1000, 4), np.float32))
    assert brief(graphs.relu(), inputs="rows.npz", dry_run=True).cases[0].batch == 1


def test_tune_picks_only_what_can_be_deployed():
    settings = {**BRIEF, "backend": "onnxruntime", "layout": "1x1", "dry_run": True}
    for name, sizes, count in (
        ("detector", "length=8", 1),
        ("audio", "length=3,16", 1),
        ("mean", "length=3,16", 2),
    ):
        search = percore.tune(build(name), sizes=sizes, batch="1,8", **settings).search
        assert search.space == count
        assert any("cannot be deployed" in what for what in search.left_out) == (count == 1)


def test_tune_offers_no_server_for_a_pick_that_has_none():
    flags = ["--backend=onnxruntime", "--layout=1x1", "--batch=2", "--shape=length=4", "--trials=1"]
    shown = invoke("tune", build("detector"), *flags, "--duration=50ms", "--budget=1s").stdout
    assert "It cannot be deployed: its output 'y'" in shown and "percore deploy" not in shown


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_export_tells_the_lengths_that_it_holds_for():
    import torch

    from percore_workers.sources.torch_model import TorchModel, export_onnx

    class KeepsTheEnd(torch.nn.Module):
        def forward(self, x):
            return (x[:, -48:] if x.shape[1] > 48 else x).mean(1)

    model = TorchModel(KeepsTheEnd(), (torch.ones(1, 16),))
    assert export_onnx(model, ".", [("x", 1)]) == [(("x", 1), 1, 48)]
