"""A rate that changes while it is timed, with real workers."""

import pytest

import percore
from support.running import brief, call


@pytest.mark.slow
def test_the_figure_of_a_rate_that_falls_and_settles_is_the_settled_rate():
    settings = {"duration": None, "warmup": "auto", "trials": 2}
    [case] = brief(call("slows_then_settles"), **settings).cases
    assert [trial.round for trial in case.trials] == [2, 3]
    assert 35 < case.throughput.mean <= 50


@pytest.mark.slow
def test_load_gives_no_peak_from_a_rate_that_fell_in_every_trial():
    [case] = percore.load(call("slows_then_settles"), p99="1s", layout="1x1", budget=120).cases
    assert "had not settled" in case.error and not (case.throughput or case.capacity)
