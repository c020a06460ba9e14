"""Sizes, real rows, buckets and batching, through real workers."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import percore
from support import graphs, reporting
from support.language_models import ragged
from support.machines import recorded
from support.running import BRIEF, ROOT, brief, call, invoke

pytestmark = pytest.mark.usefixtures("forked_children")

MIX = "n=5:70,20:25,80:5"
LENGTHS = "sequence_length=2:2,3:1,6:1"


def report_text(result):
    return "\n".join(str(vars(block)) for block in reporting.describe(result))


@pytest.fixture
def fed(plug_in):
    """Runs a model on a backend that records its feeds, and returns the case and those."""

    def run(model, backend="Recording", **settings):
        plug_in(backend.lower(), ROOT / "tests/support/recorder.py", backend)
        [case] = brief(model, backend=backend.lower(), **settings).cases
        lines = {line for log in Path().glob("feeds-*") for line in log.read_text().splitlines()}
        return case, [json.loads(line) for line in lines]

    return run


def test_each_case_meets_the_mix_and_is_counted_by_it():
    result = brief(call("costs_its_size"), sizes=MIX, buckets="none,auto:2", duration=0.7)
    unpadded, automatic = result.cases
    assert (unpadded.buckets, unpadded.padding, automatic.buckets) == ([], 0, [20, 80])
    assert automatic.bucket_choice.with_one_more == [[5], [20], [80]]
    assert "One more bucket (5/20/80) would gain about" in report_text(result)
    assert [band.share for band in unpadded.latency_by_size] == [0.7, 0.25, 0.05]
    for case in result.cases:
        assert case.positions_per_s.mean == pytest.approx(12.5 * case.throughput.mean)
        # A sleep is never short, so these hold however busy the host is.
        timed = [band for band in case.latency_by_size if band.latency_ms]
        assert timed and all(band.latency_ms.min >= band.low[0] for band in timed)
    assert 40 < unpadded.throughput.mean < 84 and 22 < automatic.throughput.mean < 45


def test_masks_match_the_sizes_of_a_padded_batch(fed):
    _, feeds = fed(graphs.embedding(), sizes=LENGTHS, buckets="4/8", batch=8, batching="by-size")
    masks = {len(feed["input_ids"][0]): np.array(feed["attention_mask"]) for feed in feeds}
    assert {width: set(mask.sum(axis=1)) for width, mask in masks.items()} == {4: {2, 3}, 8: {6}}
    assert all((np.diff(mask) <= 0).all() for mask in masks.values())


def test_a_bucket_is_timed_with_each_padding_that_its_items_have(fed):
    _, feeds = fed(graphs.embedding(), sizes="sequence_length=4,8", buckets="8", batch=1)
    assert {np.sum(feed["attention_mask"]) for feed in feeds} == {4, 8}


@pytest.mark.parametrize("saved_as", ["file", "folder", "padded on the left"])
def test_every_real_row_has_its_turn_at_its_own_length(fed, saved_as):
    lengths, path = [2, 5, 3, 2, 7, 2], "rows.npz"
    arrays = ragged(lengths)
    if saved_as == "folder":
        Path(path := "rows").mkdir()
        for row, length in enumerate(lengths):
            np.savez(f"rows/{row}.npz", input_ids=arrays["input_ids"][row, :length])
    else:
        np.savez(path, **{n: a if saved_as == "file" else a[:, ::-1] for n, a in arrays.items()})
    case, feeds = fed(graphs.embedding(), inputs=path)
    assert sorted(feed["input_ids"] for feed in feeds) == [
        [[row + 1] * length] for row, length in enumerate(lengths)
    ]
    assert all(feed["attention_mask"] == [[1] * len(feed["input_ids"][0])] for feed in feeds)
    assert (case.batch, case.sizes.values, case.sizes.shares[0]) == (1, [[2], [3], [5], [7]], 0.5)


@pytest.mark.parametrize("lengths", [[2], [2, 2, 2]])
def test_padding_that_all_the_rows_share_gives_no_limit_until_it_is_confirmed(lengths):
    np.savez("rows.npz", **ragged(lengths))
    model, settings = graphs.embedding(), {"inputs": "rows.npz", "p99": "1s", "dry_run": True}
    with pytest.raises(percore.UsageError, match="--shape sequence_length=8 if requests come pad"):
        percore.load(model, **settings)
    [case] = percore.load(model, shape="sequence_length=8", layout="1x1", **settings).cases
    assert case.shapes["input_ids"] == [len(lengths), 8] and not case.missing_flags


def test_rows_keep_their_padding_if_requests_are_said_to_come_padded(fed):
    np.savez("rows.npz", **ragged([2, 5, 3]))
    model = graphs.embedding()
    [case] = brief(model, inputs="rows.npz", dry_run=True).cases
    assert "To keep their padding, add --shape sequence_length=8." in case.caveats[-1]
    case, feeds = fed(model, inputs="rows.npz", shape="sequence_length=8", batch=1)
    masks = [mask for feed in feeds for mask in feed["attention_mask"]]
    assert sorted((sum(mask), len(mask)) for mask in masks) == [(2, 8), (3, 8), (5, 8)]
    assert not case.missing_flags


def test_rows_of_one_length_lose_padding_that_differs_between_their_files(fed):
    Path("rows").mkdir()
    for width in (4, 8):
        np.savez(f"rows/{width}.npz", **ragged([2], width))
    _, feeds = fed(graphs.embedding(), inputs="rows")
    assert [feed["attention_mask"] for feed in feeds] == [[[1, 1]]]


@pytest.mark.parametrize("dimension", ["sequence_length", "input_ids[1]"])
def test_a_size_that_contradicts_the_real_inputs_is_refused(dimension):
    np.savez("rows.npz", **ragged([8, 8]))
    with pytest.raises(percore.UsageError, match="another size; leave it out of --shape"):
        brief(graphs.embedding(), inputs="rows.npz", shape=f"{dimension}=4")


@pytest.mark.parametrize("widths", [[2, 5, 3], [4, 4, 4]])
def test_every_file_has_its_turn_though_the_model_has_no_batch_axis(fed, widths):
    Path("images").mkdir()
    images = [np.full((3, 2, width), index + 1.0) for index, width in enumerate(widths)]
    for index, image in enumerate(images):
        np.savez(f"images/{index}.npz", x=image)
    _, feeds = fed(graphs.relu(shape=(3, "height", "width")), inputs="images")
    assert sorted(feed["x"] for feed in feeds) == [image.tolist() for image in images]


def test_rows_of_one_size_take_turns_unless_they_are_the_one_batch(fed):
    np.savez("x.npz", x=np.arange(20, dtype=np.float32).reshape(5, 4))
    case, feeds = fed(graphs.relu(), inputs="x.npz", batch=2)
    assert {row[0] for feed in feeds for row in feed["x"]} == {0, 4, 8, 12, 16}
    assert case.sizes is None and {len(feed["x"]) for feed in feeds} == {2}
    assert brief(graphs.relu(), inputs="x.npz", dry_run=True).cases[0].batch == 5
    assert brief(graphs.relu("one.onnx", (1, 4)), inputs="x.npz").cases[0].status == "ok"


def test_a_plug_in_of_the_released_interface_is_loaded_for_each_bucket(fed):
    model = graphs.embedding()
    case, feeds = fed(model, "Plain", sizes="sequence_length=4,8", buckets="4/8")
    assert sorted(len(feed["input_ids"][0]) for feed in feeds) == [4, 8] and case.status == "ok"
    [padded] = brief(model, backend="plain", sizes="sequence_length=3,8", buckets="4/8").cases
    assert "the batches differ in attention_mask," in padded.error and not padded.throughput


def test_a_plug_in_that_repeats_one_batch_is_refused_where_the_users_batches_differ(fed):
    model = graphs.relu()
    np.savez("differing.npz", x=np.tri(3, 4, dtype=np.float32))
    np.savez("equal.npz", x=np.ones((3, 4), np.float32))
    case, feeds = fed(model, "Plain", inputs="differing.npz", batch=1)
    assert "the batches differ in x" in case.error and "call_on" in case.error
    assert not feeds and not case.throughput
    for inputs, batch in (("equal.npz", 1), ("differing.npz", 3)):
        assert brief(model, backend="plain", inputs=inputs, batch=batch).cases[0].status == "ok"
    assert fed(model, inputs="differing.npz", batch=1)[0].status == "ok"


def test_static_and_dynamic_backends_are_checked_at_their_shapes(empty_cache):
    model = graphs.relu(shape=("batch", "length"))
    settings = {"sizes": "LENGTH=2,3,6", "backend": "onnxruntime,openvino", "buckets": "none,3/6"}
    planned = brief(model, dry_run=True, **settings).cases
    assert [case.artifact.planned_compiles for case in planned] == [1, 0, 1, 2]
    for case in brief(model, **settings).cases:
        assert (case.status, case.check.status, case.complexity) == ("ok", "passed", None), (
            case.error
        )


@pytest.mark.parametrize("version", ["8.6.1", "10.3.0"])
def test_tensorrt_has_a_profile_for_each_bucket_from_version_10_on_a_gpu_and_else_an_engine(
    machine, empty_cache, version
):
    machine(dlas=1, version=version, gpu_ms=1, dla_ms=1)
    model, settings = graphs.relu(shape=("batch", "n")), {"sizes": "n=2,3,6", "buckets": "3/6"}
    cases = brief(
        model, cores=["cuda:0", "dla:0"], layout=None, streams=2, backend="tensorrt", **settings
    ).cases
    assert [(case.status, case.check.status) for case in cases] == [("ok", "passed")] * 2
    builds = Counter((build["dla"], build["profiles"]) for build in recorded("builds"))
    on_the_gpu = {(False, 0): 2} if version == "8.6.1" else {(False, 2): 1}
    assert builds == {**on_the_gpu, (True, 0): 2}


def test_a_compile_inside_the_window_of_the_users_own_timing_is_reported():
    sizes = {"n": list(range(1, 41))}
    [case] = brief(call("compiles_each_size"), sizes=sizes, duration=0.8).cases
    assert "compiled new shapes while it was timed" in case.warnings[-1]


@pytest.mark.usefixtures("queues_settle_at_once")
@pytest.mark.parametrize("batching", ["arrival", "by-size"])
def test_under_load_a_batch_that_is_not_full_runs_at_its_real_size(batching):
    settings = {**BRIEF, "layout": "1x1", "duration": 0.6, "batch": 8, "rate": 100}
    result = percore.load(call("logs_sizes"), sizes="n=5,50", batching=batching, **settings)
    *_, serving = sorted(Path().glob("sizes-*"), key=lambda log: log.stat().st_mtime)
    calls = [tuple(map(int, line.split())) for line in serving.read_text().splitlines()][-20:]
    assert {n for n, _ in calls} == {5, 50} and min(items for _, items in calls) == 1
    [point] = [point for point in result.cases[0].curve if point.measured]
    assert sum(band.samples for band in point.band_latency_ms) == point.requests
    assert point.band_latency_ms[1].min >= 5 and point.service_ms.min < 4
    assert "runs at its real size if not full" in report_text(result)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": LENGTHS, "buckets": "2/4"}, "25% of the items are larger, up to 6.*2/4/6"),
        ({"sizes": "tokens=4,5"}, "no dynamic dimension 'tokens'.*--sizes sequence_length="),
        ({"sizes": "batch_size=4,5"}, "is the batch"),
        ({"sizes": LENGTHS, "shape": "input_ids=1x4"}, "both --shape input_ids and --sizes"),
        ({"sizes": LENGTHS, "inputs": "t.txt"}, "the sizes come from the data"),
        ({"inputs": "t.txt"}, "only an hf: model comes with its tokenizer"),
        ({"buckets": "auto"}, "needs items of several sizes"),
    ],
)
def test_what_is_refused_before_anything_is_compiled(settings, message, empty_cache):
    Path("t.txt").write_text("a text")
    with pytest.raises(percore.UsageError, match=message):
        brief(graphs.embedding(), **settings)
    assert not list(empty_cache.glob("*.work"))


def test_other_sizes_are_other_work_and_one_length_is_warned_of():
    model = graphs.embedding()
    fixed, mixed = brief(model, shape="sequence_length=6"), brief(model, sizes=LENGTHS, buckets=8)
    Path("same.txt").write_text("2\n6\n3\n2\n")
    same = brief(model, sizes="sequence_length=same.txt", buckets="none")
    other = brief(model, sizes="sequence_length=2:1,3:1,6:1", buckets=8)

    def warnings(*results):
        return " ".join(percore.plan(*results, target=1, partial=True).options[0].warnings)

    assert "measured only at sequence_length=6" in warnings(fixed)
    assert "measured only at" not in warnings(mixed, same)
    for unlike in (fixed, other):
        with pytest.raises(percore.UsageError, match=r"different.*2 to 6 \(mean 3.2\)"):
            warnings(mixed, unlike)
        with pytest.raises(percore.UsageError, match=r"no set-up is in both.*2 to 6 \(mean 3.2\)"):
            percore.compare(mixed, unlike)


@pytest.mark.slow
def test_tune_searches_buckets_and_batching_and_its_command_repeats_them():
    flags = ["--layout=1x1", "--batch=4", "--budget=30s", "--duration=0.2", "--trials=2"]
    flags += ["--batching=arrival,by-size", "--compile-budget=5m"]  # A busy host prepares slowly.
    printed = invoke("tune", call("costs_its_size"), "--sizes=n=2:80,20:20", *flags, "-v").stdout
    assert "--sizes n=2:80,20:20 --buckets 2/20 --batching by-size" in " ".join(printed.split())


def test_diagnose_pads_its_experiments_as_it_does_the_case():
    settings = {**BRIEF, "layout": "2x1", "solo": True, "sizes": "n=1:7,2:2,8:1"}
    cases = percore.diagnose(call("costs_its_size"), buckets="auto:2", **settings).cases
    assert len(cases) > 2 and {(case.status, *case.buckets) for case in cases} == {("ok", 2, 8)}


def test_a_size_beyond_the_models_limit_is_named():
    weights = {"positions": np.ones(4, np.float32)}
    model = graphs.save("m.onnx", [("Add", "x positions", "y", {})], {"x": ["batch", "n"]}, weights)
    [case] = brief(model, sizes="n=4,6").cases
    assert "If n=6 is beyond its limit" in case.error


def test_a_size_that_no_timed_call_had_is_named():
    [case] = brief(
        call("costs_its_size"), sizes="n=1:49,2:49,20:2", iterations=3, duration=None
    ).cases
    assert [warning for warning in case.warnings if "No timed call had the size 20" in warning]
    assert case.latency_ms.p50 and case.latency_ms.max is None
