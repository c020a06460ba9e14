"""What real runs keep in the cache, and take from it."""

import os
from pathlib import Path

import numpy as np
import pytest

import percore
from percore.artifacts import keys, model_jobs
from percore.artifacts.cache import Cache
from support import graphs
from support.caches import filled
from support.running import briefest, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def test_a_run_keeps_what_it_used_and_an_upgrade_keeps_the_artifact(empty_cache, monkeypatch):
    monkeypatch.setenv("PERCORE_CACHE_LIMIT", "1kB")
    [old] = filled(Cache(), "a")
    os.utime(old.folder, (0, 0))
    assert not briefest(graphs.relu()).cases[0].artifact.cached
    assert not old.folder.exists()
    for module in (keys, model_jobs):
        monkeypatch.setattr(module, "code_digest", lambda: "another release")
    assert briefest("relu.onnx").cases[0].artifact.cached


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("PERCORE_CACHE_LIMIT", "lots")
    with pytest.raises(percore.UsageError, match="write it as 50GB"):
        briefest(graphs.relu())


def test_the_cache_follows_content_and_mends_itself(empty_cache):
    def cached(model="linear.onnx", **settings):
        [case] = briefest(model, **settings).cases
        assert case.error is None and case.artifact.bytes > 0
        return case.artifact.cached

    external = {"save_as_external_data": True, "location": "weights.bin"}
    graphs.linear(**external)
    assert not cached()
    os.rename("linear.onnx", "renamed.onnx")
    assert cached("renamed.onnx", option="onnxruntime.spin=off", seed=3, layout="1x2")
    os.rename("renamed.onnx", "linear.onnx")
    assert not cached(batch=2)
    assert not cached(option="onnxruntime.optimize=off")
    Path("weights.bin").write_bytes(np.full((64, 64), 2, np.float32).tobytes())
    assert not cached()
    for path in empty_cache.glob("*/model.onnx"):
        path.write_bytes(bytes(path.stat().st_size))
    assert not cached()

    (empty_cache / "notes.txt").write_text("not ours")
    assert "linear.onnx for onnxruntime" in invoke("cache").stdout
    invoke("cache", "clear")
    assert {path.name for path in empty_cache.iterdir()} == {"notes.txt", "in-use.lock"}
