"""How the cache makes its entries, and which it removes first."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from percore.artifacts.cache import Cache
from support.caches import filled


def test_what_was_used_longest_ago_goes_first_and_nothing_goes_during_a_run(empty_cache):
    cache = Cache()
    for age, entry in enumerate(filled(cache, "c", "b", "a"), 10):
        os.utime(entry.folder, (time.time() - age,) * 2)
    filled(cache, "a")
    with cache.in_use():
        assert cache.trim(0, time.time() + 1) == 0
    cache.trim(25_000, time.time() + 1)
    assert [entry.title for entry in cache.entries()] == ["a", "c"]


def test_an_entry_is_made_once_and_never_by_half(tmp_path):
    cache, attempts = Cache(tmp_path), []

    def make(folder):
        attempts.append((folder / "file").write_text("x"))
        if len(attempts) == 1:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        cache.get_or_make("a" * 24, "", make)
    assert cache.get("a" * 24) is None
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: cache.get_or_make("a" * 24, "", make), range(4)))
    assert len(attempts) == 2 and sum(not entry.cached for entry in entries) == 1
