"""Alters a body of `--request` so that it is new to a cache, and takes about as much work."""

from __future__ import annotations

import base64
import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, cycle, islice
from typing import Any

from percore.artifacts.request_bodies import JSON, Body
from percore.measure.servers.file_variants import other_file

Field = tuple[str, ...]  # These keys lead to it. All the entries of a list share their list's.
_MOST_FIELDS = 20
_COMPARED = 16  # So many bodies show which fields tell them apart.
_CHANGES = 3  # So many characters are replaced.
_NEIGHBOURS = 100  # A whole number is replaced by one of so many near it.
_HEXADECIMAL = re.compile(r"[0-9a-f-]{16,}")  # A UUID or a digest must stay one.
_BASE64 = re.compile(r"(data:[^,]*,)?((?:[A-Za-z0-9+/]{4}){16,}[A-Za-z0-9+/=]{4})")
_URL = re.compile(r"[a-z][a-z0-9]*://\S+", re.IGNORECASE)
_FILE_NAME = re.compile(r"\S*(/\S*|\.[A-Za-z]\w{1,3})")
_SETTING = re.compile(
    r"(max|min|top|num|n_).*|.*(steps|tokens|length|size|width|height|dimensions|rate|limit)|[nk]",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Way:
    """One way to alter a body."""

    variant: Callable[[], Body]  # Each call makes a new one.
    name: str  # It says what is altered, for a message.
    is_needed: bool = False  # It alters what a cache is likely to be keyed by.
    keeps_work: bool = True  # A variant takes about as much work as the body.
    is_url: bool = False  # A variant only names the same file in another way.


def ways_to_alter(body: Body, bodies: Sequence[Body] = ()) -> list[Way]:
    """Return a way for each field, since a server may refuse some and ignore others.

    The fields that tell the `bodies` apart come first. If none does, any could be the input.
    """
    if body.media_type != JSON:
        return [Way(partial(_changed, body, partial(other_file, body.content)), "files", True)]
    value = json.loads(body.content)
    fields, varying = _fields_of(value), _varying(bodies)

    def variant(field: Field, other: Callable[[int], int]) -> Callable[[], Body]:
        return partial(_changed, body, partial(_json_with_other, value, field, other))

    ways: list[Way] = []
    for field in _inputs(fields, varying)[:_MOST_FIELDS]:
        values, name = fields[field], f"values of {'.'.join(field)!r}" if field else "bodies"
        is_input = field in varying if varying else _names_a_record(field, values)
        # A list of numbers that varies may be a shape, which a server is right to refuse.
        is_needed = not ways or (is_input and (len(values) == 1 or isinstance(values[0], str)))
        is_url = any(_URL.fullmatch(str(entry)) for entry in values)
        keeps_work = _is_id(field) or not _is_whole_number(values)
        near = _near_numbers(field, values, bodies)
        ways.append(Way(variant(field, near), name, is_needed, keeps_work, is_url))
        if _is_id(field) and isinstance(values[0], int):  # Others may have sent the near ids.
            ways.append(Way(variant(field, _far), name))
    return ways


def _changed(body: Body, change: Callable[[], bytes]) -> Body:
    return replace(body, content=change())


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


def _varying(bodies: Sequence[Body]) -> set[Field]:
    """Return the fields in which most of the bodies have a value that no other has."""
    contents = sorted({body.content for body in bodies if body.media_type == JSON})
    sample = contents[:: max(1, len(contents) // _COMPARED)]
    columns = defaultdict(list)
    for content in sample:
        for field, values in _fields_of(json.loads(content)).items():
            columns[field].append(set(values))
    varying = set()
    for field, column in columns.items():
        uses = Counter(chain.from_iterable(column))
        distinct = sum(any(uses[value] == 1 for value in values) for values in column)
        if distinct > max(1, len(sample) / 2):
            varying.add(field)
    return varying


def _inputs(fields: dict[Field, list[Any]], varying: set[Field]) -> list[Field]:
    """Return the fields to alter: those that vary first, and the larger before the smaller.

    A setting is one of them only if no other field varies and it does, or if there is no other.
    """

    def is_setting(field: Field) -> bool:
        is_named_so = _SETTING.fullmatch("".join(field[-1:]))
        is_constant = bool(varying) and field not in varying
        return _is_whole_number(fields[field]) and bool(is_named_so or is_constant)

    inputs = {field for field in fields if _is_id(field) or not is_setting(field)}
    if not inputs & varying:
        inputs |= varying & set(fields)
    return sorted(inputs or fields, key=lambda f: (f not in varying, -len(str(fields[f])), f))


def _is_whole_number(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], int)


def _is_id(field: Field) -> bool:
    return "".join(field[-1:]).lower().endswith("id")


def _names_a_record(field: Field, values: list[Any]) -> bool:
    """Return whether a field holds an id or a file's name, by which a server looks its input up."""
    return _is_id(field) or any(_FILE_NAME.fullmatch(str(value)[-100:]) for value in values)


def _near_numbers(field: Field, values: list[Any], bodies: Sequence[Body]) -> Callable[[int], int]:
    """Return a function that replaces each whole number of a field with one near it."""
    if _is_whole_number(values):
        unused = _unused_near(values[0], field, bodies)
        return lambda _: next(unused)
    # Among larger numbers, 0 and 1 are masks and padding.
    least = 2 if any(isinstance(entry, int) and entry > 1 for entry in values) else 0
    return lambda n: n if 0 <= n < least else abs(n - random.randrange(1, _NEIGHBOURS))


def _unused_near(number: int, field: Field, bodies: Sequence[Body]) -> Iterator[int]:
    """Yield the nearest positive numbers that no body has in this field, in random order."""
    key = re.escape(json.dumps(field[-1]).encode()) if field else b"^"
    value = re.compile(key + rb"[\s:\[]*(\d+)")
    used = {number, *(int(found) for body in bodies for found in value.findall(body.content))}
    near = (abs(number) + sign * distance for distance in count(1) for sign in (1, -1))
    unused = list(islice((n for n in near if n > 0 and n not in used), _NEIGHBOURS))
    yield from cycle(random.sample(unused, len(unused)))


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
    if _URL.fullmatch(text):
        address = text.partition("#")[0]
        return f"{address}{'&' if '?' in address else '?'}variant={random.randrange(10**6)}"
    if (file := _BASE64.fullmatch(text)) and "=" not in file[2].rstrip("="):
        return (file[1] or "") + base64.b64encode(other_file(base64.b64decode(file[2]))).decode()
    if sum(map(str.isalnum, text)) < _CHANGES:  # It would have too few variants.
        text += "z" * _CHANGES
    characters = list(text)
    letters = "abcdef" if _HEXADECIMAL.fullmatch(text) else string.ascii_lowercase
    places = [place for place, character in enumerate(text) if character.isalnum()]
    # The first always changes, since a language model's server caches the starts of prompts.
    for place in places[:1] + random.sample(places[1:], _CHANGES - 1):
        characters[place] = random.choice(string.digits if text[place].isdigit() else letters)
    return "".join(characters)
