"""`percore tune --min-agreement`, on a small classifier that has a quantised file beside it."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import percore
from percore.commands.tune import agreement_report
from percore.commands.tune.answer import answer, command_to_repeat
from support import graphs
from support.running import CPUS, invoke

BRIEF = {"duration": 0.15, "trials": 1, "warmup": 1, "budget": 1, "cores": f"cpu:{CPUS[0]}"}
GIVEN = {**BRIEF, "backend": "onnxruntime", "batch": 1, "inputs": "rows.npz"}
pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.fixture(autouse=True)
def classifier():
    """Reading its weights takes most of a call, so int8 is much faster."""
    random = np.random.default_rng(0)
    np.savez("rows.npz", x=random.normal(size=(400, 2048)).astype(np.float32))
    Path("org/name/onnx").mkdir(parents=True)
    weights = {"w": random.normal(size=(2048, 1024)).astype(np.float32)}
    nodes, path = [("MatMul", "x w", "logits", {})], "org/name/onnx/model.onnx"
    model = onnx.load(graphs.save(path, nodes, {"x": ["batch", 2048]}, weights))
    model.graph.output[0].name = "logits"
    onnx.save(model, path)


@pytest.mark.long
def test_int8_wins_only_where_it_agrees_and_is_then_repeated_and_deployed():
    Path("org/name/onnx/model_quantized.onnx").write_text("not a model")
    result = percore.tune("hf:org/name", **GIVEN, min_agreement="80%", out="t.json")
    pick = result.pick
    assert (pick.dtype, pick.agreement.measure, pick.agreement.samples) == (
        "int8",
        "top_label",
        300,
    )
    assert 0.9 < pick.agreement.value < 1
    assert re.search("(as much as|faster than) the best tried in fp32", answer(result))
    assert "top labels" in answer(result)
    assert "hf:org/name:onnx/model_quantized.onnx" in result.search.left_out
    assert len(agreement_report.chart(result).series) == 3
    percore.report(result, "t.html")
    assert "Speed against agreement" in Path("t.html").read_text()
    words = shlex.split(command_to_repeat(result, pick))[1:]
    invoke(*words, "--quick", "--duration=0.1", "--out=again.json")
    assert [case.id for case in percore.load_result("again.json").cases] == [pick.id]
    invoke("deploy", "t.json", "--out=served")
    assert "with the original model's" in Path("served/README.md").read_text().replace("\\", "")
    sizes = [file.stat().st_size for file in Path("served/models").rglob("*.onnx")]
    assert 2**21 < max(sizes) < 2**22

    result.search.obvious_untried = ["openvino"]
    with pytest.raises(percore.UsageError, match="named no winner"):
        percore.deploy(result, "local", "premature")
    for case in result.cases:  # It is as if only int8 had met a latency target.
        for trial in case.trials:
            trial.capacity = trial.throughput / 2 if case.agreement else 0
    assert "No set-up tried in fp32 meets the target" in agreement_report.sentence(result, pick)

    strict = percore.tune("hf:org/name", **GIVEN, min_agreement="100%")
    assert strict.pick.dtype == "fp32" and "No lower precision that agrees 100%" in answer(strict)


def test_without_the_flag_precision_stays_and_with_too_few_rows_it_is_refused():
    search = percore.tune("hf:org/name", **GIVEN, dry_run=True).search
    assert (search.space, search.lower_precisions[0]) == (1, "int8")
    np.savez("rows.npz", x=np.ones((50, 2048), np.float32))
    with pytest.raises(percore.UsageError, match=r"needs 15 different rows .* and there are 0"):
        percore.tune("hf:org/name", **GIVEN, min_agreement=0.99, dry_run=True)
