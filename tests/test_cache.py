"""The cache's limit, and what its keys leave out."""

import os
import time

import pytest

import percore
from percore.artifacts import keys, model_jobs
from percore.artifacts.cache import Cache
from support import graphs
from support.caches import filled
from support.running import brief


def test_what_was_used_longest_ago_goes_first_and_nothing_goes_during_a_run(empty_cache):
    cache = Cache()
    for age, entry in enumerate(filled(cache, "c", "b", "a"), 10):
        os.utime(entry.folder, (time.time() - age,) * 2)
    filled(cache, "a")
    with cache.in_use():
        assert cache.trim(0, time.time() + 1) == 0
    cache.trim(25_000, time.time() + 1)
    assert [entry.title for entry in cache.entries()] == ["a", "c"]


def test_a_run_keeps_what_it_used_and_an_upgrade_keeps_the_artifact(empty_cache, monkeypatch):
    monkeypatch.setenv("PERCORE_CACHE_LIMIT", "1kB")
    [old] = filled(Cache(), "a")
    os.utime(old.folder, (0, 0))
    assert not brief(graphs.relu()).cases[0].artifact.cached
    assert not old.folder.exists()
    for module in (keys, model_jobs):
        monkeypatch.setattr(module, "code_digest", lambda: "another release")
    assert brief("relu.onnx").cases[0].artifact.cached


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("PERCORE_CACHE_LIMIT", "lots")
    with pytest.raises(percore.UsageError, match="write it as 50GB"):
        brief(graphs.relu())
