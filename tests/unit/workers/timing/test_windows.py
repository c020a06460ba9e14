"""The counting, with fake clocks."""

import itertools
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore_workers.timing import stream as stream_module
from percore_workers.timing.histogram import Histogram
from percore_workers.timing.stream import Stream
from percore_workers.timing.tally import MOST_BINS, Tally
from percore_workers.timing.warmup import AUTO_CAP_NS, choose_group, warm_up
from percore_workers.timing.window_sync import BEGAN, DONE, PASSED, Turn, WindowSync

MS = 10**6
lengths = st.lists(st.integers(1, 10**10), min_size=1, max_size=200)


@given(lengths, st.floats(0, 1), st.floats(0, 1), st.integers(1, 50), st.integers(1, 9))
def test_work_is_the_fraction_of_each_call_inside(spans, first_edge, second_edge, part, group):
    ends = list(itertools.accumulate(spans))
    starts = [0, *ends[:-1]]
    opened, closed = sorted(int(edge * ends[-1]) for edge in (first_edge, second_edge))
    tally = Tally(group, bin_ns=MS)
    for first in range(0, len(spans), part):
        tally.absorb(starts[first : first + part], ends[first : first + part], opened, closed)
    calls = list(zip(starts, ends, strict=True))
    inside = sum(max(0, min(e, closed) - max(s, opened)) / (e - s) for s, e in calls)
    assert sum(tally.bins) == pytest.approx(inside * group, abs=1e-6)
    assert tally.latency.samples == sum(opened <= s < closed for s in starts)
    assert len(tally.bins) <= MOST_BINS


@given(lengths, lengths)
def test_latency_is_within_one_percent_however_it_is_merged(first, second):
    total, other = Histogram(), Histogram()
    total.record(list(first), 1)
    other.record(list(second), 1)
    total.merge(other)
    exact = sorted(first + second)
    for percent in (10, 50, 90, 99):
        wanted = exact[math.ceil(len(exact) * percent / 100 - 1e-9) - 1]
        assert total.percentile(percent) == pytest.approx(wanted, rel=0.01)
    assert (total.least, total.most) == (exact[0], exact[-1])
    assert total.mean() == pytest.approx(statistics.fmean(exact))
    assert total.deviation() == pytest.approx(statistics.stdev(exact), abs=exact[-1] * 1e-7)


class Workload:
    """A clock that moves only when called, with an optional peer that marks the board on cue."""

    def __init__(self, call_ns, peer=()):
        self.now, self.calls, self.call_ns, self.peer = 1, 0, call_ns, dict(peer)
        self.sync = WindowSync.create("board", 2)
        self.stream = Stream(self.call, self.sync, 0, lambda: self.now)

    def call(self):
        self.now += self.call_ns(self.calls)
        self.calls += 1
        for column, moment in self.peer.items():
            if self.now >= moment:
                self.sync.mark(column, 1, moment)

    def warm_up(self, calls=None):
        return warm_up(self.stream, self.stream.time_calls(1), calls, None)

    def turn(self, **settings):
        turn = Turn(0, 2 if self.peer else 1, **settings)
        self.stream.run(turn)
        self.opened = self.sync.when_all(BEGAN, turn)
        self.closed = self.sync.closed(turn, self.opened, self.now)
        return self.stream.count(self.opened, self.closed)


def test_the_first_call_is_not_counted():
    tally = Workload(lambda n: 900 * MS if n == 0 else 10 * MS).turn(length_ns=1000 * MS)
    assert sum(tally.bins) == pytest.approx(100)
    assert tally.latency.most == 10 * MS


def test_a_call_longer_than_the_window_gives_the_right_rate():
    assert sum(Workload(lambda n: 4000 * MS).turn(length_ns=1000 * MS).bins) == pytest.approx(0.25)


def test_the_window_waits_for_a_late_peer_and_the_load_stays_on_for_its_last_call():
    work = Workload(lambda n: 7 * MS, {BEGAN: 500 * MS, PASSED: 1900 * MS})
    tally = work.turn(length_ns=1000 * MS)
    assert (work.opened, work.closed) == (500 * MS, 1500 * MS)
    assert sum(tally.bins) == pytest.approx(1000 / 7)
    assert work.now >= 1900 * MS


def test_iterations_count_all_work_and_time_only_the_first():
    peer = {BEGAN: 1, DONE: 1010 * MS + 1, PASSED: 1010 * MS + 1}
    tally = Workload(lambda n: 10 * MS if n <= 20 else 20 * MS, peer).turn(calls=20)
    assert sum(tally.bins) == pytest.approx(20 + 40)
    assert (tally.latency.samples, tally.latency.most) == (20, 10 * MS)


def test_a_stretched_slice_ends_with_a_whole_call():
    work = Workload(lambda n: 30 * MS)
    assert sum(work.turn(length_ns=200 * MS, stretch=True).bins) == pytest.approx(7)
    assert work.closed - work.opened == 210 * MS


@pytest.mark.parametrize("settings", [{"length_ns": 5000 * MS}, {"calls": 5000}])
def test_a_long_window_keeps_few_calls_and_loses_none(monkeypatch, settings):
    monkeypatch.setattr(stream_module, "BUFFER", 64)
    work = Workload(lambda n: MS)
    tally = work.turn(**settings)
    assert (sum(tally.bins), tally.latency.samples) == (pytest.approx(5000), 5000)
    assert len(work.stream._ends) <= 64


def test_short_calls_are_timed_in_groups():
    work = Workload(lambda n: 1000)
    group = choose_group(work.stream, work.warm_up(1), quota=0)
    work.stream.set_group(group)
    tally = work.turn(length_ns=100 * MS)
    assert group == tally.latency.group == 200
    assert (sum(tally.bins), tally.latency.mean()) == (pytest.approx(100_000), 1000)


def test_warm_up_goes_on_while_the_rate_rises():
    flat = Workload(lambda n: MS).warm_up()
    climbing = Workload(lambda n: max(MS, 4 * MS - n * 7500)).warm_up()
    endless = Workload(lambda n: int(1e8 / (1 + n) ** 0.5)).warm_up()
    assert flat.steady and flat.seconds < 0.5
    assert climbing.steady and climbing.calls > 400
    assert endless.steady is False and endless.seconds < 1.1 * AUTO_CAP_NS / 1e9
    assert Workload(lambda n: MS).warm_up(37).calls == 37
