"""Finds out whether a server answers percore's requests from a cache.

The requests repeat, so a cache could serve nearly all of the load. A server has one if a new
variant of a request is slower than the same variant again, or far slower than the request itself.
It is then asked how many of the requests the cache holds.

A made-up value may get a default answer, which is as quick as one from a cache. So where requests
are that quick, a variant counts against a cache only if it gets an answer of its own, and ids that
cannot exist do not.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from operator import itemgetter
from statistics import median

from percore import text
from percore.artifacts import request_bodies
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.request_bodies import Body
from percore.errors import UsageError
from percore.measure.servers import traffic
from percore.measure.servers.address_inputs import AddressInputs
from percore.measure.servers.body_variants import Way, has_inputs, ways_to_alter
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.load_client import Answer, LoadClient
from percore.measure.servers.own_answers import OwnAnswers
from percore.settings.table import Settings

Timer = Callable[[Body], float]  # It gives the seconds of a request, or NaN if that failed.
# This is Wald's sequential test. A new variant is the slower 9 times in 10 if there is a cache, and
# at most half of the time if not. So 16 in a row show a cache, and 3 others rule one out.
_IF_SLOWER, _IF_NOT = math.log(0.9 / 0.5), math.log(0.1 / 0.5)
_TO_FIND, _TO_RULE_OUT = math.log(10_000), math.log(0.01)
# It counts as slower by over this share of a request's time, and by over these seconds.
_LEAST_SHARE, _LEAST_GAP_S = 0.1, 0.0002
_OVER_ORIGINAL = 3  # This is higher, since a variant may have more tokens than its body.
_MOST_FAILURES, _MOST_DEFAULTS, _UNKNOWN_IDS = 8, 30, 8
_COMPARED = 16  # So many bodies are timed, to find one that a small cache holds.
_SAMPLE, _MOST_HELD = 40, 0.05
_REPEATS = 5  # A stall can slow one answer from the cache, but seldom so many in a row.
_LEAST_TIMEOUT_S = 5.0
# An answer from a cache takes at most this much of a CPU, or this much longer than a health check.
_SLOWEST_HIT_S = 0.005
_IF_NO_CACHE = "If it has no cache, or you have turned that off, add --skip-cache-check"
_IF_REAL = "If your real requests repeat as these do, add --skip-cache-check"


def refuse_untestable(prepared: PreparedCase, settings: Settings) -> None:
    """Raise UsageError if the input is a URL, since percore cannot alter the file behind it."""
    if not _is_due(prepared, settings) or prepared.cache_gain:
        return
    bodies, address = _requests(prepared, settings)
    for group in filter(None, [bodies, address.bodies]):
        for way in ways_to_alter(_usual(group), group):
            if way.is_needed and way.is_url:
                raise UsageError(
                    f"the {way.name} are URLs. percore cannot alter the files behind them, so it "
                    f"cannot test whether the server caches its answers. {_IF_NO_CACHE}"
                )


def check(client: LoadClient, prepared: PreparedCase, settings: Settings, busy_s: float) -> None:
    """Raise UnlikeWork if the first copy has the requests in a cache, or if that cannot be told.

    Call it after the load, when the cache holds what the load has put there. At the peak rate, a
    request took `busy_s` of one of the copy's CPUs.
    """
    if not _is_due(prepared, settings):
        return
    source, timeout_s = prepared.parts[0].spec.source, max(_LEAST_TIMEOUT_S, client.patience_s)
    bodies, address = _requests(prepared, settings)

    last_body = b""

    def ask(body: Body | None, path: str | None) -> Answer:
        post = traffic.post_of(body, source, replace(settings, path=path))
        return client.ask([(0, post)], timeout_s)[0]

    def seconds(body: Body | None, path: str | None = settings.path) -> float:
        nonlocal last_body
        answer = ask(body, path)
        last_body = answer.body
        return answer.seconds if answer.is_success else math.nan

    def seconds_at(inputs: Body) -> float:
        return seconds(bodies[0] if bodies else None, address.address_with(inputs))

    def quickest_s(body: Body | None, path: str | None) -> float:
        return min(ask(body, path).seconds for _ in range(_REPEATS))

    health_s = quickest_s(None, settings.ready or traffic.USUAL_READY)
    work_s = quickest_s(_usual(bodies) if bodies else None, settings.path) - health_s
    last_answer = (lambda: last_body) if min(work_s, busy_s) < _SLOWEST_HIT_S else None
    gain = prepared.cache_gain or cache_gain(seconds, bodies, busy_s, last_answer=last_answer)
    if gain > 1 and holds_too_many(seconds, bodies, gain):
        raise UnlikeWork(
            f"{_caches(gain)} Turn its cache off, or give --request twenty times as many different "
            f"bodies as the cache holds. {_IF_REAL}"
        )
    # Beside a body with inputs of its own, a value that the server insists on is only a setting.
    may_refuse = bool(bodies and has_inputs(bodies[0]))
    if (at_address := cache_gain(seconds_at, address.bodies, busy_s, may_refuse, last_answer)) > 1:
        raise UnlikeWork(f"{_caches(at_address)} Turn its cache off. {_IF_REAL}")
    prepared.cache_gain = gain


def cache_gain(
    seconds: Timer,
    bodies: list[Body],
    busy_s: float = math.inf,
    may_refuse: bool = False,
    last_answer: Callable[[], bytes] | None = None,
) -> float:
    """Return how many times as quick a request is from the cache, or 1 if there is none.

    Give a way to read the `last_answer` if the requests are quick enough to come from a cache.
    """
    refused: list[Way] = []
    unanswered: list[Way] = []
    tested: list[Way] = []
    for body in _bodies_to_alter(seconds, bodies) if bodies else []:
        for way in ways_to_alter(body, bodies):
            if any(other.is_data for other in tested):  # A cache of answers is keyed by the data.
                last_answer = None
            gain = _gain(seconds, way, body, busy_s, last_answer)
            if gain is None:
                unanswered.append(way)
            elif gain > 1:
                return gain
            else:
                (tested if gain else refused).append(way)
    if may_refuse:
        return 1
    # A setting such as a count may be applied to what a cache holds, so it tests no other field.
    is_input_tested = any(not (last_answer and way.may_be_setting) for way in tested)
    for way in refused:
        if way.is_needed or not is_input_tested:
            raise UnlikeWork(
                f"it refused the altered {way.name} that would show whether it caches its "
                f"answers. {_IF_NO_CACHE}"
            )
    if any(way.is_data for way in tested):
        return 1
    for way in sorted(unanswered, key=lambda way: way.may_be_setting):
        if way.is_needed or not is_input_tested:
            raise UnlikeWork(
                f"it answered altered {way.name} at once, perhaps with a default for unknown "
                f"values. So percore cannot tell whether it caches answers. {_IF_NO_CACHE}"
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


def _is_due(prepared: PreparedCase, settings: Settings) -> bool:
    """Return whether to test. With `--api`, every request is new."""
    return not (settings.api or settings.skip_cache_check or prepared.cache_gain == 1)


def _requests(prepared: PreparedCase, settings: Settings) -> tuple[list[Body], AddressInputs]:
    """Return the bodies, and the address's inputs. It has none where the bodies differ."""
    bodies = request_bodies.read(settings.request) if settings.request else []
    address = traffic.address_of(prepared.parts[0].spec.source, settings)
    are_alike = len({body.content for body in bodies}) <= 1
    return bodies, AddressInputs(address if are_alike else "", bool(bodies))


def _caches(gain: float) -> str:
    times = text.number(gain, 2 if gain > 1.1 else 3)
    return f"it caches answers, and is {times} times as quick with a request that it has seen."


def _usual(bodies: list[Body]) -> Body:
    return sorted(bodies, key=lambda body: len(body.content))[len(bodies) // 2]


def _bodies_to_alter(seconds: Timer, bodies: list[Body]) -> list[Body]:
    """Return a body of the usual size, and the quickest one if that is far quicker."""
    usual, sample = _usual(bodies), random.sample(bodies, min(len(bodies), _COMPARED))
    usual_s = min(seconds(usual) for _ in range(3))  # Some caches wait for a body's second use.
    # A cache that is full, and evicts nothing, holds only some of the bodies.
    quickest_s, quickest = min(((seconds(body), body) for body in sample), key=itemgetter(0))
    return [usual, quickest] if _OVER_ORIGINAL * quickest_s < usual_s else [usual]


def _gain(
    seconds: Timer, way: Way, original: Body, busy_s: float, last_answer: Callable[[], bytes] | None
) -> float | None:
    """Return the gain that new variants show, or 0 if the server failed many of them in a row.

    With a `last_answer`, return None if their answers may be a default for unknown values.
    """

    def answered() -> bytes:
        return last_answer() if last_answer else b""

    def after_original(body: Body) -> float:
        """Time a body after the original, as runtimes are quicker if the last shape comes again."""
        seconds(original)
        return seconds(body)

    def gets_own_answer(body: Body) -> bool:
        if math.isnan(seconds(body)):
            return False
        first = answered()
        seconds(body)
        return own_answers.add(body.content, first, answered())

    seconds(original)
    first = answered()
    original_s = seconds(original)
    own_answers = OwnAnswers(original.content, first, answered(), way)
    unknown = [way.unknown() for _ in range(_UNKNOWN_IDS)] if last_answer and way.unknown else []
    default_varies = sum(map(gets_own_answer, unknown)) > 1
    gains: list[float] = []
    evidence = in_all = 0.0  # The first counts only the variants that reached the model.
    failures = defaults = 0
    while _TO_RULE_OUT < evidence < _TO_FIND and in_all < _TO_FIND:
        variant = way.variant()
        if math.isnan(new_s := after_original(variant)):
            if (failures := failures + 1) == _MOST_FAILURES:
                return 0
            if failures % 2:  # The variants must not keep step with a fault that has a period.
                seconds(original)
            continue
        first = answered()
        failures, seen_s = 0, after_original(variant)
        is_own = own_answers.add(variant.content, first, answered())
        # A wait for the network or for a batch adds to the latency, but does not lower the peak.
        is_slower = new_s - seen_s > max(_LEAST_SHARE * min(seen_s, busy_s), _LEAST_GAP_S)
        if not is_slower and way.keeps_work and new_s > _OVER_ORIGINAL * original_s:
            seen_s = original_s = after_original(original)
            is_slower = new_s > _OVER_ORIGINAL * original_s
        if is_slower:
            gains.append(new_s / seen_s)
        step = _IF_SLOWER if is_slower else _IF_NOT
        in_all = max(0, in_all + step)
        if is_own or not last_answer:
            evidence, defaults = evidence + step, 0
        elif (defaults := defaults + 1) == _MOST_DEFAULTS:
            return None
    if evidence > _TO_RULE_OUT:
        return median(gains)
    return None if default_varies else 1
