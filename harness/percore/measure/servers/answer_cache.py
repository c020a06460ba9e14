"""Finds out whether a server answers the bodies of `--request` from a cache.

The bodies take turns, so a cache could serve nearly all of the load. A server has one if a new
variant of a body is slower than the same variant again, or far slower than the body itself. It is
then asked how many bodies the cache holds.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from itertools import cycle, islice
from operator import itemgetter
from statistics import median

from percore import text
from percore.artifacts import request_bodies
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.request_bodies import Body
from percore.measure.servers import traffic
from percore.measure.servers.body_variants import Way, ways_to_alter
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.load_client import LoadClient
from percore.settings.table import Settings

Timer = Callable[[Body], float]  # It gives the seconds of a request, or NaN if that failed.
# A cache is believed once so many new variants were the slower. It takes this many to rule out
# chance, and slow first calls at a few new lengths.
_SLOWER_VARIANTS = 16
# The test ends once the others outnumber those by the first of these, or reach the second.
_MORE_OTHERS, _MOST_OTHERS = 2, 5
_OVER_REPEAT, _LEAST_GAP_S = 1.3, 0.001
_OVER_ORIGINAL = 3  # This is higher, since a variant may have more tokens than its body.
_MOST_FAILURES = 8
_COMPARED = 16  # So many bodies are compared, to find one that a small cache holds.
_SAMPLE, _MOST_HELD = 40, 0.05
_REPEATS = 5  # A stall can slow one answer from the cache, but seldom so many in a row.
_LEAST_TIMEOUT_S = 5.0


def check(client: LoadClient, prepared: PreparedCase, settings: Settings) -> None:
    """Raise UnlikeWork if the first copy has the bodies in a cache, or if that cannot be told.

    Call it after the load, when the cache holds what the load has put there.
    """
    if not settings.request or settings.skip_cache_check or prepared.cache_gain == 1:
        return
    source, timeout_s = prepared.parts[0].spec.source, max(_LEAST_TIMEOUT_S, client.patience_s)

    def seconds(body: Body) -> float:
        [answer] = client.ask([(0, traffic.post_of(body, source, settings))], timeout_s)
        return answer.seconds if answer.is_success else math.nan

    bodies = request_bodies.read(settings.request)
    prepared.cache_gain = gain = prepared.cache_gain or cache_gain(seconds, bodies)
    if gain > 1 and holds_too_many(seconds, bodies, gain):
        raise UnlikeWork(
            f"it caches answers, and is {text.number(gain, 2)} times as quick with a body that it "
            "has seen. Turn its cache off, or give --request twenty times as many different bodies "
            "as the cache holds. If your real requests repeat as these do, add --skip-cache-check"
        )


def cache_gain(seconds: Timer, bodies: list[Body]) -> float:
    """Return how many times as quick a request is from the cache, or 1 if there is none."""
    sample = random.sample(bodies, min(len(bodies), _COMPARED))
    is_unsure = False
    for body in _bodies_to_alter(seconds, sample):
        gains = []
        for way in ways_to_alter(body, sample):
            gain = _gain(seconds, way)
            if gain == 1 and way.keeps_work:
                gain = max(1, _gain(seconds, way, body))
            if gain > 1:
                return gain
            gains.append(gain)
            is_unsure |= way.is_needed and not gain
        is_unsure |= not any(gains)
    if is_unsure:
        raise UnlikeWork(
            "it refused the altered bodies that would show whether it caches answers. If it has "
            "no cache, add --skip-cache-check"
        )
    return 1


def holds_too_many(seconds: Timer, bodies: list[Body], gain: float) -> bool:
    """Return whether a cache with this gain holds enough of the bodies to raise the rate."""
    sample = random.sample(bodies, min(len(bodies), _SAMPLE))
    if len(sample) == len(bodies):  # The variants may have pushed them out of a small cache.
        for body in random.sample(bodies, len(bodies)):
            seconds(body)
    held = 0
    for body in islice(cycle(sample), _SAMPLE):
        first_s = seconds(body)
        held += all(first_s < math.sqrt(gain) * seconds(body) for _ in range(_REPEATS))
        if held > _MOST_HELD * _SAMPLE:
            return True
    return False


def _bodies_to_alter(seconds: Timer, sample: list[Body]) -> list[Body]:
    """Return a body of the usual size, and the quickest one if that is far quicker."""
    usual = sorted(sample, key=lambda body: len(body.content))[len(sample) // 2]
    usual_s = min(seconds(usual) for _ in range(3))  # Some caches wait for a body's second use.
    # A cache that is full, and evicts nothing, holds only some of the bodies.
    quickest_s, quickest = min(((seconds(body), body) for body in sample), key=itemgetter(0))
    return [usual, quickest] if _OVER_ORIGINAL * quickest_s < usual_s else [usual]


def _gain(seconds: Timer, way: Way, original: Body | None = None) -> float:
    """Time new variants against their repeats, or against the `original`.

    Return the gain that they show, or 0 if the server accepted none.
    """
    least = _OVER_ORIGINAL if original else _OVER_REPEAT
    gains: list[float] = []
    others = failures = 0
    while len(gains) < _SLOWER_VARIANTS:
        variant = way.variant()
        new_s, seen_s = seconds(variant), seconds(original or variant)
        if math.isnan(new_s) and math.isnan(seen_s):
            failures += 1
        elif new_s > max(least * seen_s, seen_s + _LEAST_GAP_S):
            gains.append(new_s / seen_s)
        else:
            others += 1
        if others >= min(len(gains) + _MORE_OTHERS, _MOST_OTHERS) or failures == _MOST_FAILURES:
            return float(bool(others))
    return median(gains)
