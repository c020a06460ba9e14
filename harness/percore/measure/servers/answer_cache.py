"""Finds out whether a server answers the bodies of `--request` from a cache.

The bodies take turns, so a cache would serve nearly all of the load. A body is therefore timed
beside a variant that costs the same, and that the server has never seen.
"""

from __future__ import annotations

import base64
import json
import random
import re
import secrets
from dataclasses import replace
from typing import Any

from percore import text
from percore.artifacts import request_bodies
from percore.artifacts.request_bodies import Body
from percore.measure.servers import traffic
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.load_client import LoadClient
from percore.settings.table import Settings
from percore_workers.sources.base import Source

# A cache is believed once so many variants were slower, unless so many were not.
_SLOWER_VARIANTS, _OTHER_VARIANTS = 8, 3
_SLOWER, _LEAST_GAP_S = 1.3, 0.001
_LEAST_TIMEOUT_S = 5.0
_LONGEST_SHAPE = 5  # A list of whole numbers up to this length may be a shape, whose order matters.
_BASE64 = re.compile(r"(data:[^,]*,)?([A-Za-z0-9+/]{64,}={0,2})")


def check(client: LoadClient, source: Source, settings: Settings) -> None:
    """Raise UnlikeWork if the first copy answers the bodies sooner for having seen them.

    Call it after the load, when the cache holds what the load has put there.
    """
    if not settings.request or settings.allow_cache:
        return
    timeout_s = max(_LEAST_TIMEOUT_S, client.patience_s)

    def seconds(body: Body) -> float:
        [answer] = client.ask([(0, traffic.post_of(body, source, settings))], timeout_s)
        return answer.seconds if answer.is_success else 0

    bodies, others = request_bodies.read(settings.request), 0
    times: list[tuple[float, float]] = []
    while len(times) < _SLOWER_VARIANTS:
        body = random.choice(bodies)
        variant = variant_of(body)
        seen_s, new_s = seconds(body), seconds(variant)
        # A variant that is as slow the second time simply costs more than its body.
        if _is_slower(new_s, seen_s) and _is_slower(new_s, seconds(variant)):
            times.append((new_s, seen_s))
        elif (others := others + 1) == _OTHER_VARIANTS:
            return
    new, seen = (text.number(1e3 * value, 2) for value in sorted(times)[len(times) // 2])
    raise UnlikeWork(
        f"it caches answers: a body of --request took {seen} ms, and a new one like it {new} ms. "
        "Turn its cache off, or give more different bodies than that holds. If your real requests "
        "repeat as these do, add --allow-cache"
    )


def variant_of(body: Body) -> Body:
    """Return a body that should take as much work as this one, but is new to any cache."""
    if body.media_type != request_bodies.JSON:  # Decoders ignore what follows an image or a sound.
        return replace(body, content=body.content + f" {secrets.randbelow(10**6)}".encode())
    value = json.loads(body.content)
    if (varied := _varied(value)) == value:
        varied = _varied(value, has_names=False)
    spaces = "".join(random.choices(" \t", k=32))  # Some caches compare the bytes.
    return replace(body, content=(json.dumps(varied) + spaces).encode())


def _varied(value: Any, has_names: bool = True) -> Any:
    """Return a JSON value with other texts, tensors and files in it.

    If it `has_names`, a single word is taken to name a model or a setting, and is kept.
    """
    if isinstance(value, dict):
        return {key: _varied(inner, has_names) for key, inner in value.items()}
    if isinstance(value, list):
        if len(value) > _LONGEST_SHAPE and isinstance(value[0], int):
            return random.sample(value, len(value))
        return [_varied(inner, has_names) for inner in value]
    if isinstance(value, float):
        return value * random.uniform(0.999, 1)
    if not isinstance(value, str):
        return value
    if (file := _BASE64.fullmatch(value)) and len(file[2]) % 4 == 0:
        longer = base64.b64decode(file[2]) + secrets.token_bytes(6)
        return (file[1] or "") + base64.b64encode(longer).decode()
    is_name = has_names and value.isascii() and " " not in value
    return value if is_name else f"{secrets.randbelow(10**6)} {value}"


def _is_slower(seconds: float, than_s: float) -> bool:
    return than_s > 0 and seconds > max(_SLOWER * than_s, than_s + _LEAST_GAP_S)
