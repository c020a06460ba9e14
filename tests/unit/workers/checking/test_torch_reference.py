"""A torch model as the reference for another model's outputs."""

from pathlib import Path

import numpy as np

from percore_workers.checking import compare, reference
from percore_workers.sources import source_for


def test_a_torch_model_can_be_the_reference_under_other_names():
    Path("m.py").write_text(
        "import torch\n"
        "def double(batch):\n"
        "    layer = torch.nn.Linear(4, 4, bias=False)\n"
        "    layer.weight.data = 2 * torch.eye(4)\n"
        "    return layer, torch.zeros(batch, 4)\n"
    )
    feed = {"x": np.random.default_rng(0).normal(size=(8, 4)).astype(np.float16)}
    run = source_for("torch:m.py:double").as_reference(feed)
    facts = reference.write(run, feed, [("x", 0)], 8, ".")
    facts.update(file=reference.FILE, skip=[], model="m.py")
    assert compare.check({"y": 2 * feed["x"]}, facts, "fp16")["status"] == "passed"
    assert compare.check({"y": 3 * feed["x"]}, facts, "fp16")["status"] == "failed"
