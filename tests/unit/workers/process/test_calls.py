"""Warming up more shapes than there is time for, with no real clock."""

from types import SimpleNamespace

import pytest

from percore_workers.process import calls
from percore_workers.timing.warmup import WarmupResult

SHAPES = 400


def timed_shapes(monkeypatch, first_ms):
    """Return the shapes that are called in warm-up, and then those that would be timed."""
    called = set()

    def call_of(shape):
        return lambda: shape

    def time_one(call):
        length_ms = 20 if call() in called else first_ms
        called.add(call())
        return 0, int(length_ms * 1e6)

    runner = SimpleNamespace(
        compiles_each_shape=True,
        call=lambda stream: None,
        wait=lambda stream: None,
        call_on=lambda stream, feed: call_of(feed),
    )
    mix = {"shapes": [[n + 1] for n in range(SHAPES)], "shares": [1 / SHAPES] * SHAPES}
    model = SimpleNamespace(
        setup={**mix, "bands": [0] * SHAPES, "covers_all": False, "serves": False},
        task=SimpleNamespace(batch=1),
        runners=[runner],
        feeds=[[shape] for shape in range(SHAPES)],
        least_calls=[0] * SHAPES,
    )
    stream = SimpleNamespace(time_one=time_one, repeat=time_one, follow=lambda cycle: None)
    monkeypatch.setattr(calls, "warm_up", lambda *_, **limit: WarmupResult(0, 0.02, 9, 1, True))
    stream_calls = calls.StreamCalls(model, 0, lambda call: call)
    stream_calls.warm_up(stream, 1, {"calls": None, "seconds": None}, 0, "full")
    return called, sorted(stream_calls.cycle.call() for _ in range(5000))


def test_warm_up_stops_early_where_first_calls_are_no_slower(monkeypatch):
    warm, timed = timed_shapes(monkeypatch, first_ms=21)
    assert len(warm) < SHAPES / 2 and len(set(timed)) == SHAPES


@pytest.mark.parametrize(("first_ms", "has_time_for_all"), [(30, True), (300, False)])
def test_a_first_call_that_is_slower_is_never_timed(monkeypatch, first_ms, has_time_for_all):
    warm, timed = timed_shapes(monkeypatch, first_ms)
    assert set(timed) <= warm and (len(set(timed)) == SHAPES) == has_time_for_all


def test_the_warm_shapes_that_are_timed_have_the_percentiles_of_the_mix(monkeypatch):
    _, timed = timed_shapes(monkeypatch, first_ms=300)
    assert max(abs(shape / SHAPES - rank / len(timed)) for rank, shape in enumerate(timed)) < 0.025
