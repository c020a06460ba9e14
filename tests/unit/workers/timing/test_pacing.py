"""Parts that keep pace with each other, on a simulated clock."""

import heapq

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from percore.measure.pacing import PartStreams, paces
from percore_workers.timing.pacing import Pacer
from percore_workers.timing.stream import Stream
from percore_workers.timing.window_sync import CALLS, Pace, Turn, WindowSync

MS = 10**6


def simulate(parts, seconds, share_a_server):
    """Return each part's requests per second. A part is (streams, batch, per_request, ms)."""
    described, call_ns = [], []
    for streams, batch, per_request, ms in parts:
        slots = range(len(call_ns), len(call_ns) + streams)
        described.append(PartStreams(slots, batch / per_request, ms / 1e3))
        call_ns += [ms * MS] * streams
    chosen = paces(described, max(call_ns) / 1e9, phase=0.5)
    sync = WindowSync.create("board", len(call_ns))
    pacers = [Pacer(sync, slot) for slot in range(len(call_ns))]
    for pacer in pacers:
        pacer.begin(chosen)
    ready, server_free = [(0, slot) for slot in range(len(call_ns))], 0
    while ready[0][0] < seconds * 1e9:
        now, slot = ready[0]
        if calls := pacers[slot].claim(1, now):
            began = max(now, server_free) if share_a_server else now
            server_free = ended = began + calls * call_ns[slot]
        else:
            ended = now + 5 * MS
        heapq.heapreplace(ready, (ended, slot))
    return [sum(sync.marks(CALLS, *p.slots)) * p.requests_per_call / seconds for p in chosen]


part = st.tuples(st.integers(1, 3), st.sampled_from([1, 4]), st.integers(1, 8), st.integers(5, 20))


@settings(max_examples=25)
@given(st.lists(part, min_size=2, max_size=3), st.booleans())
def test_every_part_does_its_share_and_the_limit_is_never_idle(parts, share_a_server):
    needed_s = [per_request / batch * ms / 1e3 for _, batch, per_request, ms in parts]
    if share_a_server:
        true = 1 / sum(needed_s)
    else:
        true = min(part[0] / seconds for part, seconds in zip(parts, needed_s, strict=True))
    assert simulate(parts, 20, share_a_server) == pytest.approx([true] * len(parts), rel=0.04)


def test_time_spent_held_is_asleep_and_is_in_no_latency():
    sync, now, sleeps = WindowSync.create("board", 2), [1], []

    def advance(nanoseconds):
        now[0] += nanoseconds
        sync.mark(CALLS, 1, now[0] // (100 * MS))  # The other part serves 10 requests a second.

    def sleep(seconds):
        sleeps.append(seconds)
        advance(round(seconds * 1e9))

    stream = Stream(lambda: advance(10 * MS), sync, 0, lambda: now[0])
    stream.pacer = Pacer(sync, 0, sleep)
    both = [Pace((slot, slot + 1), 1, 10 * MS, most_lead=0, head_start=0) for slot in (0, 1)]
    stream.run(Turn(0, 1, length_ns=2000 * MS, paces=both))
    window = 10 * MS + 1, 2010 * MS + 1
    tally = stream.count(*window)
    assert sum(tally.bins) == pytest.approx(20) and tally.latency.most == 10 * MS
    assert stream.pacer.held_ns(*window) == pytest.approx(1800 * MS)
    assert len(sleeps) <= 1800 / 5
