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
_KINDS = (string.digits, "abcdef")  # A character keeps its kind, so that a UUID stays one.
_BASE64 = re.compile(r"(data:[^,]*,)?((?:[A-Za-z0-9+/]{4}){16,}[A-Za-z0-9+/=]{4})")


@dataclass(frozen=True)
class Way:
    """One way to alter a body."""

    variant: Callable[[], Body]  # Each call makes a new one.
    is_needed: bool = False  # It alters what a cache is most likely to be keyed by.


def ways_to_alter(body: Body, sample: Sequence[Body] = ()) -> list[Way]:
    """Return a way for each field, since a server may refuse some and ignore others.

    A `sample` of the bodies shows which fields tell them apart. Those come first.
    """
    if body.media_type != JSON:
        changes = [partial(change, body.content) for change in (_with_tail, _with_other_bytes)]
        return [Way(partial(_changed, body, change)) for change in changes]
    value = json.loads(body.content)
    fields, varying = _fields_of(value), _varying(sample)
    inputs = {field for field, values in fields.items() if not _is_setting(field, values)}
    if not inputs & varying:
        inputs = inputs | (varying & set(fields)) or set(fields)
    ranked = sorted(inputs, key=lambda f: (f not in varying, -len(str(fields[f])), f))
    return [
        Way(
            partial(_changed, body, partial(_json_with_other, value, field, fields.get(field, []))),
            is_needed=not rank or (field in varying and isinstance(fields[field][0], str)),
        )
        for rank, field in enumerate(ranked[:_MOST_FIELDS] or [()])
    ]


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


def _is_setting(field: Field, values: list[Any]) -> bool:
    """Return whether this is a lone whole number that is no id, such as how much to generate."""
    is_id = "".join(field[-1:]).lower().endswith("id")
    return len(values) == 1 and isinstance(values[0], int) and not is_id


def _json_with_other(value: Any, field: Field, values: list[Any]) -> bytes:
    spaces = "".join(random.choices(" \t", k=32))  # Some caches compare the bytes.
    # Among larger numbers, 0 and 1 are masks and padding.
    kept = (0, 1) if any(isinstance(entry, int) and entry > 1 for entry in values) else ()
    return (json.dumps(_altered(value, field, kept)) + spaces).encode()


def _altered(value: Any, field: Field, kept: tuple[int, ...]) -> Any:
    if isinstance(value, list):
        entries = [_altered(entry, field, kept) for entry in value]
        are_token_ids = len(value) > 2 and isinstance(value[0], int)
        # The first and the last token are special ones, which a server may insist on.
        return [value[0], *entries[1:-1], value[-1]] if are_token_ids else entries
    if isinstance(value, dict):
        keys = [key for key in field[:1] if key in value]
        return value | {key: _altered(value[key], field[1:], kept) for key in keys}
    if isinstance(value, str):
        return _other_text(value)
    if isinstance(value, float):
        return value + random.uniform(0, 0.001)
    if type(value) is int and value not in kept:
        return abs(value - random.randrange(1, 100))
    return value


def _other_text(text: str) -> str:
    """Return another address of the same file, another encoded file, or a text of equal length."""
    if re.match("https?://", text):
        address = text.partition("#")[0]
        return f"{address}{'&' if '?' in address else '?'}variant={random.randrange(10**6)}"
    if (file := _BASE64.fullmatch(text)) and "=" not in file[2].rstrip("="):
        return (file[1] or "") + base64.b64encode(_with_tail(base64.b64decode(file[2]))).decode()
    text = text.ljust(_CHANGES, "z")  # A shorter one would have too few variants.
    characters = list(text)
    places = [place for place, character in enumerate(text) if character.isalnum()]
    # The first always changes, since a language model's server caches the starts of prompts.
    for place in places[:1] + random.sample(places, min(len(places), _CHANGES - 1)):
        alike = next((kind for kind in _KINDS if text[place] in kind), string.ascii_lowercase)
        characters[place] = random.choice(alike)
    return "".join(characters)
