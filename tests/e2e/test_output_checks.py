"""Real workers' outputs are checked against the reference."""

from pathlib import Path

import numpy as np
import pytest

import percore
from support import graphs
from support.running import CPUS, ROOT, briefest

pytestmark = pytest.mark.usefixtures("forked_children")
WEIGHTS = {"w": np.ones((64, 32), np.float32)}


def test_a_planted_miscompile_fails_its_case(plug_in):
    plug_in("faulty", ROOT / "tests/support/miscompiler.py", "Miscompiler")
    model = graphs.linear()
    bad, good = briefest(model, backend="faulty,onnxruntime", layout="2x1", batch=512).cases
    assert (bad.status, bad.check.status, bad.throughput) == ("failed", "failed", None)
    assert "worker 1 on cpu:" in bad.error and "output 'y'" in bad.error
    assert bad.check.max_error > 1 and bad.check.cosine < 1
    assert (good.check.status, good.check.cosine) == ("passed", pytest.approx(1))
    for excuse in ({"check": False}, {"skip_output": "y"}):
        [case] = briefest(model, backend="faulty", **excuse).cases
        assert (case.status, case.check.status) == ("ok", "skipped") and case.check.reason
    with pytest.raises(percore.UsageError, match="choose from: y"):
        briefest(model, skip_output="z")


def test_a_quantised_file_is_checked_against_its_original_only_when_told():
    original, quantised = graphs.dense("fp32.onnx"), graphs.dense("int8.onnx", "dynamic")
    [alone] = briefest(quantised, report="alone.md").cases
    assert alone.check.relative_error < 1e-5 and alone.check.reference is None
    assert "does not show what quantising lost" in Path("alone.md").read_text()

    other = graphs.save("other.onnx", [("MatMul", "x w", "y", {})], {"x": ["batch", 64]}, WEIGHTS)
    told = {"reference": original, "report": "told.md", "batch": 8}
    good, bad = briefest(quantised, other, **told).cases
    assert (good.check.status, good.check.reference) == ("passed", original)
    assert 1e-3 < good.check.relative_error < 0.1 and bad.check.status == "failed"
    page = Path("told.md").read_text()
    assert "checked against fp32.onnx" in page and "quantising lost" not in page
    with pytest.raises(
        percore.UsageError, match=r"--reference embedding\.onnx: it takes input_ids"
    ):
        briefest(quantised, reference=graphs.embedding())


def test_a_conversion_that_cannot_be_checked_is_timed_but_neither_picked_nor_deployed(plug_in):
    plug_in("faulty", ROOT / "tests/support/miscompiler.py", "Miscompiler")
    nodes = [("MatMul", "x w", "h", {}), ("Add", "h b", "z", {}), ("Exp", "z", "y", {})]
    weights = {"w": np.full((64, 32), 0.1, np.float32), "b": np.float32([-25])}
    model = graphs.save("rare.onnx", nodes, {"x": ["batch", 64]}, weights)
    np.savez("rows.npz", x=np.ones((1, 64), np.float32))
    given = {"inputs": "rows.npz", "batch": 1, "cores": f"cpu:{CPUS[0]}"}

    timed = briefest(model, backend="faulty", **given)
    assert (timed.cases[0].status, timed.cases[0].check.status) == ("ok", "inconclusive")
    with pytest.raises(percore.UsageError, match=r"near zero.*--backend onnxruntime.*--no-check"):
        percore.deploy(timed, "local", "served")
    assert not Path("served").exists()

    search = {"duration": 0.05, "trials": 1, "warmup": 1, "budget": 1, **given}
    tuned = percore.tune(model, backend="faulty,onnxruntime", **search)
    [faulty] = (case for case in tuned.cases if case.backend == "faulty")
    assert tuned.pick.backend == "onnxruntime" and "could not be checked" in faulty.error
    assert percore.tune(model, backend="faulty", check=False, **search).pick.backend == "faulty"


def test_a_model_with_random_outputs_is_deployed_only_on_its_own_runtime():
    model = graphs.save("dice.onnx", [("RandomUniformLike", "x", "y", {})], {"x": [1, 4]})
    result = briefest(model, backend="onnxruntime,openvino", cores=f"cpu:{CPUS[0]}")
    own, converted = result.cases
    assert own.check.status == converted.check.status == "skipped"
    with pytest.raises(percore.UsageError, match="could not be checked"):
        percore.deploy(result, "local", "converted", case=converted.id)
    percore.deploy(result, "local", "own", case=own.id)
    assert Path("own/server.py").exists()
