"""`percore compare` on two models, with real workers."""

import json
import re
import sys
from pathlib import Path

import pytest

import percore
from support import graphs
from support.running import BRIEF_FLAGS, call, cli, invoke

pytestmark = pytest.mark.usefixtures("forked_children")

BRIEF = {"duration": 0.2, "warmup": 1, "layout": "1x1"}


def test_a_slower_model_fails_the_gate_as_soon_as_that_can_be_told():
    flags = ["--duration=0.2", "--warmup=1", "--layout=1x1", "--p50=100ms", "--budget=1h"]
    pair = call("sleeps"), call("sleeps_twice_as_long")
    done = cli("compare", *pair, *flags, "--json", "--out=c.json", "--out=c.md", status=1)
    [match] = json.loads(done.stdout)["cases"]
    assert match["throughput"]["ratio"]["high"] < 0.95 and match["verdict"] == "worse"
    assert match["capacity"]["p50 100 ms"]["ratio"]["mean"] < 1
    result = percore.load_result("c.json")
    assert (result.kind, result.stopped_by) == ("compare", "decision") and result.rounds >= 5
    assert re.match(r"\*\*Worse: .* lost more than the threshold of 5%", Path("c.md").read_text())


def test_it_says_how_far_the_outputs_differ():
    models = graphs.linear("old.onnx"), graphs.linear("new.onnx", scale=1.1)
    [match] = percore.compare(*models, **BRIEF, trials=1).cases
    assert match.outputs.relative_error == pytest.approx(0.1, rel=1e-3)
    assert match.outputs.cosine == pytest.approx(1) and match.verdict == "cannot tell"


@pytest.mark.parametrize(
    ("old", "new"),
    [([8, 32], ["batch", "length"]), (["batch", 32], [8, "length"]), (["n", "length"], [8, 32])],
)
def test_an_axis_that_one_model_leaves_open_gets_the_size_of_the_other(old, new):
    renamed = graphs.save("new.onnx", [("Relu", "input", "y", {})], {"input": new})
    invoke("compare", graphs.relu("old.onnx", old), renamed, *BRIEF_FLAGS, "--out=c.json", status=3)
    cases = percore.load_result("c.json").cases
    assert [case.shapes for case in cases] == [{"x": [8, 32]}, {"input": [8, 32]}]
    assert cases[0].batch == cases[1].batch


def test_a_change_of_a_fixed_batch_is_compared():
    models = graphs.relu("old.onnx", [8, 32]), graphs.relu("new.onnx", [2, 32])
    [match] = percore.compare(*models, **BRIEF, trials=1, batch_axis="x:0").cases
    assert "The batch was 8 and is 2" in match.notes[0]


def test_each_side_runs_in_its_own_interpreter():
    for side in ("old", "new"):
        script = f'#!/bin/sh\nexport SIDE={side}\nexec {sys.executable} "$@"\n'
        Path(side).write_text(script)
        Path(side).chmod(0o755)
    Path("w.py").write_text(
        "import os\ndef w(worker):\n    assert os.environ['SIDE'] == 'old'\n    return lambda: 0\n"
    )
    pythons = ["--old-python=./old", "--new-python=./new"]
    assert (
        "It now fails" in invoke("compare", "call:w.py:w", *pythons, *BRIEF_FLAGS, status=1).stdout
    )
