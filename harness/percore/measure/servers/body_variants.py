"""Alters a body of `--request` so that it is new to a cache, and takes about as much work."""

from __future__ import annotations

import base64
import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from percore.artifacts.request_bodies import JSON, Body

Field = tuple[str, ...]  # These keys lead to it. All the entries of a list share their list's.
_MOST_FIELDS = 20
_CHANGES = 3  # So many characters or bytes are replaced.
_HEXADECIMAL = re.compile(r"[0-9a-f-]{16,}")  # A UUID or a digest must stay one.
_BASE64 = re.compile(r"(data:[^,]*,)?((?:[A-Za-z0-9+/]{4}){16,}[A-Za-z0-9+/=]{4})")


@dataclass(frozen=True)
class Way:
    """One way to alter a body."""

    variant: Callable[[], Body]  # Each call makes a new one.
    is_needed: bool = False  # It alters what a cache is most likely to be keyed by.
    keeps_work: bool = True  # A variant takes about as much work as the body.


def ways_to_alter(body: Body, sample: Sequence[Body] = ()) -> list[Way]:
    """Return a way for each field, since a server may refuse some and ignore others.

    A `sample` of the bodies shows which fields tell them apart. Those come first.
    """
    if body.media_type != JSON:
        changes = [partial(change, body.content) for change in (_with_tail, _with_other_bytes)]
        return [Way(partial(_changed, body, change)) for change in changes]
    value = json.loads(body.content)
    fields, varying = _fields_of(value), _varying(sample)
    ways: list[Way] = []
    for field in _inputs(fields, varying)[:_MOST_FIELDS] or [()]:
        values = fields.get(field, [])
        is_needed = not ways or (field in varying and isinstance(values[0], str))
        # Among larger numbers, 0 and 1 are masks and padding.
        least = 2 if any(isinstance(entry, int) and entry > 1 for entry in values) else 0
        near = partial(_json_with_other, value, field, partial(_near, least))
        ways.append(Way(partial(_changed, body, near), is_needed, not _is_setting(field, values)))
        if _is_id(field) and isinstance(values[0], int):  # The near ids may all be in the bodies.
            far = partial(_json_with_other, value, field, _far)
            ways.append(Way(partial(_changed, body, far)))
    return ways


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


def _fields_of(value: Any) -> dict[Field, list[Any]]:
    """Return the texts and numbers in each field of a JSON value, apart from the model's name."""
    fields = defaultdict(list)

    def visit(value: Any, field: Field) -> None:
        if isinstance(value, dict):
            for key in (key for key in value if key != "model"):
                visit(value[key], (*field, key))
        elif isinstance(value, list):
            for entry in value:
                visit(entry, field)
        elif type(value) in (str, float, int):
            fields[field].append(value)

    visit(value, ())
    return dict(fields)


def _varying(sample: Sequence[Body]) -> set[Field]:
    """Return the fields in which most of the bodies have a value that no other has."""
    contents = {body.content for body in sample if body.media_type == JSON}
    columns = defaultdict(list)
    for content in contents:
        for field, values in _fields_of(json.loads(content)).items():
            columns[field].append(set(values))
    varying = set()
    for field, column in columns.items():
        uses = Counter(chain.from_iterable(column))
        distinct = sum(any(uses[value] == 1 for value in values) for values in column)
        if distinct > max(1, len(contents) / 2):
            varying.add(field)
    return varying


def _inputs(fields: dict[Field, list[Any]], varying: set[Field]) -> list[Field]:
    """Return the fields to alter: those that vary first, and the larger before the smaller.

    A setting is one of them only if no other field varies and it does, or if there is no other.
    """
    inputs = {field for field, values in fields.items() if not _is_setting(field, values)}
    if not inputs & varying:
        inputs |= varying & set(fields)
    return sorted(inputs or fields, key=lambda f: (f not in varying, -len(str(fields[f])), f))


def _is_setting(field: Field, values: list[Any]) -> bool:
    """Return whether this is a lone whole number that is no id, such as how much to generate."""
    return len(values) == 1 and isinstance(values[0], int) and not _is_id(field)


def _is_id(field: Field) -> bool:
    return "".join(field[-1:]).lower().endswith("id")


def _near(least: int, number: int) -> int:
    return number if 0 <= number < least else abs(number - random.randrange(1, 100))


def _far(number: int) -> int:
    return number + random.randrange(10**4, 10**6)


def _json_with_other(value: Any, field: Field, other: Callable[[int], int]) -> bytes:
    spaces = "".join(random.choices(" \t", k=32))  # Some caches compare the bytes.
    return (json.dumps(_altered(value, field, other)) + spaces).encode()


def _altered(value: Any, field: Field, other: Callable[[int], int]) -> Any:
    if isinstance(value, list):
        entries = [_altered(entry, field, other) for entry in value]
        are_token_ids = len(value) > 2 and isinstance(value[0], int)
        # The first and the last token are special ones, which a server may insist on.
        return [value[0], *entries[1:-1], value[-1]] if are_token_ids else entries
    if isinstance(value, dict):
        keys = [key for key in field[:1] if key in value]
        return value | {key: _altered(value[key], field[1:], other) for key in keys}
    if isinstance(value, str):
        return _other_text(value)
    if isinstance(value, float):
        return value + random.uniform(0, 0.001)
    return other(value) if type(value) is int else value


def _other_text(text: str) -> str:
    """Return another address of the same file, another encoded file, or a text of equal length."""
    if re.match("https?://", text):
        address = text.partition("#")[0]
        return f"{address}{'&' if '?' in address else '?'}variant={random.randrange(10**6)}"
    if (file := _BASE64.fullmatch(text)) and "=" not in file[2].rstrip("="):
        return (file[1] or "") + base64.b64encode(_with_tail(base64.b64decode(file[2]))).decode()
    if sum(map(str.isalnum, text)) < _CHANGES:  # It would have too few variants.
        text += "z" * _CHANGES
    characters = list(text)
    letters = "abcdef" if _HEXADECIMAL.fullmatch(text) else string.ascii_lowercase
    places = [place for place, character in enumerate(text) if character.isalnum()]
    # The first always changes, since a language model's server caches the starts of prompts.
    for place in places[:1] + random.sample(places[1:], _CHANGES - 1):
        characters[place] = random.choice(string.digits if text[place].isdigit() else letters)
    return "".join(characters)
