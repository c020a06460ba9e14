"""Which requests a deployed server accepts, and which stream gets them."""

from concurrent.futures import Future

import pytest

from percore.commands.deploy.limits import queue_s
from percore.targets import Target
from percore_workers.deployed.request_queue import Pending, RequestQueue


class Stream:
    def __init__(self, wanted=1):
        self.wanted, self.given = wanted, []

    def give(self, requests):
        self.given += requests


def filled(queue, arrived=0.0, most=1000):
    requests = []
    while queue.has_room() and len(requests) < most:
        requests.append(Pending((0, "/predict", b"", arrived), Future()))
        queue.put(requests[-1])
    return requests


def new_queue(call_s, streams=2, batch=1, now=(0.0,)):
    return RequestQueue(streams, batch, call_s, 0.25, lambda: now[0])


@pytest.mark.parametrize(
    ("call_s", "batch", "room"), [(1 / 64, 1, 32), (1 / 64, 4, 128), (5, 4, 8)]
)
def test_it_holds_what_can_start_within_the_target_and_at_least_a_batch_each(call_s, batch, room):
    assert len(filled(new_queue(call_s, batch=batch))) == room


def test_it_learns_that_calls_are_slower_but_not_from_one_huge_request():
    queue, slowed = new_queue(0.01), new_queue(0.01)
    queue.observe_call(30, 1)
    for _ in range(200):
        slowed.observe_call(0.2, 2)
    assert (len(filled(queue)), len(filled(slowed))) == (42, 4)


def test_requests_that_waited_too_long_are_dropped_but_for_one_batch_each():
    now, stream = [0.0], Stream()
    queue = new_queue(0.01, now=now)
    *late, first, last = filled(queue, most=10)
    now[0] = 0.3
    queue.take(stream, is_filling=False)
    assert [request.future.result(0)[0] for request in late] == [503] * 8
    assert stream.given == [first] and not last.future.done()
    queue.expire(timeout_s=0.29)
    assert last.future.result(0)[0] == 504


def test_a_stream_that_is_filling_its_batch_comes_before_an_idle_one():
    queue, idle, filling = new_queue(0.01, batch=4), Stream(4), Stream(3)
    queue.take(idle, is_filling=False)
    queue.take(filling, is_filling=True)
    first, second = filled(queue, most=2)
    assert (filling.given, idle.given) == ([first], [second])


@pytest.mark.parametrize(
    ("call_s", "waiting", "taken"), [(0.008, 3, 1), (0.008, 7, 3), (0.008, 60, 6), (0.03, 16, 1)]
)
def test_only_a_backlog_of_short_calls_is_handed_over_several_at_a_time(call_s, waiting, taken):
    queue, stream = new_queue(call_s), Stream()
    requests = filled(queue, most=waiting)
    queue.take(stream, is_filling=False)
    assert stream.given == requests[:taken]


def test_a_target_for_the_median_does_not_refuse_half_the_requests():
    assert queue_s([Target(99, 0.2)]) == pytest.approx(0.2)
    assert queue_s([Target(50, 0.1), Target(99, 0.2)]) == pytest.approx(0.664, abs=0.001)
    assert queue_s([]) is None
