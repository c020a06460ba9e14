"""Alters a body of `--request` so that it is new to a cache, and takes about as much work."""

from __future__ import annotations

import base64
import json
import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from percore.artifacts.request_bodies import JSON, Body

Field = tuple[str, ...]  # These keys lead to it. All the entries of a list share their list's.
_MOST_FIELDS = 20
_CHANGES = 3  # So many characters or bytes are replaced.
_BASE64 = re.compile(r"(data:[^,]*,)?((?:[A-Za-z0-9+/]{4}){16,}[A-Za-z0-9+/=]{4})")


def ways_to_alter(body: Body) -> list[Callable[[], Body]]:
    """Return functions that each make a new variant in every call.

    Each alters one field, the largest first, since a server may refuse some and ignore others.
    """
    if body.media_type != JSON:
        changes = [partial(change, body.content) for change in (_with_tail, _with_other_bytes)]
    else:
        value, sizes = json.loads(body.content), Counter[Field]()
        for field, size in _inputs_in(value):
            sizes[field] += size
        fields = [field for field, _ in sizes.most_common(_MOST_FIELDS)]
        changes = [partial(_json_with_other, value, field) for field in fields or [()]]
    return [partial(_changed, body, change) for change in changes]


def _changed(body: Body, change: Callable[[], bytes]) -> Body:
    return replace(body, content=change())


def _with_tail(content: bytes) -> bytes:
    """Add bytes that the decoder of an image or a recording ignores."""
    return content + f" {random.randrange(10**6)}".encode()


def _with_other_bytes(content: bytes) -> bytes:
    """Change the lowest bits of some bytes in the second half, which should be past any header."""
    changed = bytearray(content)
    for place in random.choices(range(len(content) // 2, len(content)), k=_CHANGES * bool(content)):
        changed[place] ^= random.randrange(1, 16)
    return bytes(changed)


def _inputs_in(value: Any, field: Field = (), in_list: bool = False) -> Iterator[tuple[Field, int]]:
    """Yield the field and the length of each value that may be an input of the model.

    A lone whole number is usually a setting, such as how much to generate.
    """
    if isinstance(value, dict):
        for key in (key for key in value if key != "model"):
            yield from _inputs_in(value[key], (*field, key))
    elif isinstance(value, list):
        for entry in value:
            yield from _inputs_in(entry, field, True)
    elif isinstance(value, str | float) or (type(value) is int and (in_list or _is_id(field))):
        yield field, len(str(value))


def _is_id(field: Field) -> bool:
    return "".join(field[-1:]).lower().endswith("id")


def _json_with_other(value: Any, field: Field) -> bytes:
    spaces = "".join(random.choices(" \t", k=32))  # Some caches compare the bytes.
    return (json.dumps(_altered(value, field)) + spaces).encode()


def _altered(value: Any, field: Field) -> Any:
    if isinstance(value, list):
        return [_altered(entry, field) for entry in value]
    if isinstance(value, dict):
        keys = [key for key in field[:1] if key in value]
        return value | {key: _altered(value[key], field[1:]) for key in keys}
    if isinstance(value, str):
        return _other_text(value)
    if isinstance(value, float):
        return value + random.uniform(0, 0.001)
    return abs(value - random.randrange(1, 100)) if type(value) is int else value


def _other_text(text: str) -> str:
    """Return another address of the same file, another encoded file, or a text of equal length."""
    if re.match("https?://", text):
        return f"{text}#{random.randrange(10**6)}"
    if (file := _BASE64.fullmatch(text)) and "=" not in file[2].rstrip("="):
        return (file[1] or "") + base64.b64encode(_with_tail(base64.b64decode(file[2]))).decode()
    text = text.ljust(_CHANGES, "a")  # A shorter one would have too few variants.
    characters = list(text)
    places = [place for place, character in enumerate(text) if character.isalnum()]
    # The first always changes, since a language model's server caches the starts of prompts.
    for place in places[:1] + random.sample(places, min(len(places), _CHANGES - 1)):
        alike = string.digits if text[place].isdigit() else string.ascii_lowercase
        characters[place] = random.choice(alike)
    return "".join(characters)
