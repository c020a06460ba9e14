"""Alters a body of `--request` so that it is new to a cache, and takes about as much work."""

from __future__ import annotations

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, cycle, islice
from typing import Any

from percore.artifacts.request_bodies import JSON, Body
from percore.measure.servers.value_variants import URL, other_file, other_text
from percore.settings.secrets import is_secret_name

Field = tuple[str, ...]  # These keys lead to it. All the entries of a list share their list's.
_MOST_FIELDS = 20
_COMPARED = 16  # So many bodies show which fields tell them apart.
_NEIGHBOURS = 100  # A whole number is replaced by one of so many near it.
_LONGEST_CHOICE = 40  # A text that is no longer may be one of a few that the server allows.
_NUMBERED = re.compile(r"([A-Za-z_:-]{0,16})(\d{1,18})", re.ASCII)  # This is an id such as U0042.
_MEDIA = re.compile(
    r"image|img|photo|picture|audio|video|file|\.(jpe?g|png|webp|wav|flac|mp[34]|pdf)\b", re.I
)
_FILE_NAME = re.compile(r"\S*(/\S*|\.[A-Za-z]\w{1,3})")
_SETTING = re.compile(
    r"(max|min|top|num|n_).*|.*(steps|tokens|length|size|width|height|dimensions|rate|limit)|[nk]",
    re.IGNORECASE,
)
_THRESHOLD = re.compile(r".*(threshold|penalty|confidence)|(max|min|top)_.*|conf", re.I)
_HOLDS_TEXT = re.compile(
    r"(.*_)?(text|prompt|sentence|question|content|query|q|input|word)s?", re.I
)
_LIST_OF_IDS = re.compile(r"(?!.*(input|token)).+_ids", re.I)
_LONGEST_NAME = 100
_LEAST_FEATURES = 3  # Beside an id, fewer fractions than this may be settings.


@dataclass(frozen=True)
class Way:
    """One way to alter a body."""

    variant: Callable[[], Body]  # Each call makes a new one.
    name: str  # It says what is altered, for a message.
    is_needed: bool = False  # It alters what a cache is likely to be keyed by.
    keeps_work: bool = True  # A variant takes about as much work as the body.
    is_url: bool = False  # The input may be the file at a URL, which no variant alters.
    is_data: bool = True  # It alters what the model reads, and not an id that is looked up.
    may_be_setting: bool = False  # It alters a lone number that is the same in every body.
    may_be_ignored: bool = False  # It alters a number that is data only if the answer follows it.
    unknown: Callable[[], Body] | None = None  # It makes a variant with an id that cannot exist.


def ways_to_alter(body: Body, bodies: Sequence[Body] = ()) -> list[Way]:
    """Return a way for each field, since a server may refuse some and ignore others.

    The fields that tell the `bodies` apart come first. If none does, any could be the input.
    """
    if body.media_type != JSON:
        return [Way(partial(_changed, body, partial(other_file, body.content)), "files", True)]
    value = json.loads(body.content)
    fields, varying = _fields_of(value), _varying(bodies)

    def variant(field: Field, other: Callable[[Any], Any]) -> Callable[[], Body]:
        return partial(_changed, body, partial(_json_with_other, value, field, other))

    ways: list[Way] = []
    inputs = _inputs(fields, varying)
    may_be_keyed = any(_may_be_an_id(field, fields[field]) for field in inputs)
    has_id = any(_is_id(f) or (f in varying and isinstance(fields[f][0], str)) for f in inputs)
    floats = sum(isinstance(value, float) for field in inputs for value in fields[field])
    for field in inputs[:_MOST_FIELDS]:
        values, name = fields[field], f"values of {'.'.join(field)!r}" if field else "bodies"
        is_needed = _is_needed(field, values, varying, is_largest=not ways)
        urls = [entry for entry in values if isinstance(entry, str) and URL.fullmatch(entry)]
        # Beside a larger input, any other URL only says where that came from.
        is_url = bool(urls and (not ways or _MEDIA.search(" ".join([*field, *urls]))))
        keeps_work = _is_id(field) or not _is_whole_number(values)
        near = _near_values(field, values, bodies)
        is_a_feature = floats >= _LEAST_FEATURES and isinstance(values[0], float)
        is_data = is_a_feature or _is_content(field, values) or not may_be_keyed
        may_be_setting = _is_a_number(values) and not (is_data or _is_id(field) or field in varying)
        unknown = None if is_data else variant(field, _unknown)
        flags = is_needed, keeps_work, is_url, is_data, may_be_setting
        ways.append(Way(variant(field, near), name, *flags, unknown=unknown))
        if _is_a_fraction(values) and field in varying and not (is_data or has_id):
            # The other bodies' values range widely enough to change a label.
            others = variant(field, partial(_near_another, field, bodies))
            ways.append(Way(others, name, keeps_work=False, may_be_ignored=True))
        if _is_id(field) and all(isinstance(entry, int) for entry in values):
            # Other clients may have put the near ids in the cache.
            ways.append(Way(variant(field, _far), name, is_data=False, unknown=unknown))
    return ways


def has_inputs(body: Body) -> bool:
    """Return whether a body holds anything but settings."""
    if body.media_type != JSON:
        return True
    return not all(_is_setting(*item) for item in _fields_of(json.loads(body.content)).items())


def _is_setting(field: Field, values: list[Any]) -> bool:
    names = _SETTING if _is_whole_number(values) else _THRESHOLD
    return _is_a_number(values) and bool(names.fullmatch("".join(field[-1:])))


def _is_content(field: Field, values: list[Any]) -> bool:
    """Return whether a field plainly holds a text or an encoded file."""
    is_long = any(len(str(value)) > _LONGEST_NAME for value in values)
    return is_long or bool(_HOLDS_TEXT.fullmatch("".join(field[-1:])))


def _may_be_an_id(field: Field, values: list[Any]) -> bool:
    if _is_content(field, values) or _is_setting(field, values):
        return False
    has_a_word = any(isinstance(value, str) and " " not in value for value in values)
    is_a_list_of_ids = bool(_LIST_OF_IDS.fullmatch("".join(field[-1:])))
    return has_a_word or is_a_list_of_ids or _is_whole_number(values)


def _is_needed(field: Field, values: list[Any], varying: set[Field], is_largest: bool) -> bool:
    """Return whether a server that refuses another value here cannot be tested."""
    if varying:  # A list of numbers that varies may be a shape, which a server is right to refuse.
        is_plain = len(values) == 1 or isinstance(values[0], str)
        return is_largest or (field in varying and is_plain)
    is_a_choice = all(isinstance(value, str) and len(value) <= _LONGEST_CHOICE for value in values)
    return _is_id(field) or _names_a_file(values) or (is_largest and not is_a_choice)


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
        is_constant = bool(varying) and field not in varying
        is_a_constant_number = is_constant and _is_whole_number(fields[field])
        return is_a_constant_number or _is_setting(field, fields[field])

    fields = {
        field: values
        for field, values in fields.items()
        # An altered password could lock the user out. The key of a stored file is none.
        if not is_secret_name("".join(field[-1:])) or _names_a_file(values) or field in varying
    }
    inputs = {field for field in fields if _is_id(field) or not is_setting(field)}
    if not inputs & varying:
        inputs |= varying & set(fields)
    return sorted(inputs or fields, key=lambda f: (f not in varying, -len(str(fields[f])), f))


def _is_a_number(values: list[Any]) -> bool:
    return len(values) == 1 and not isinstance(values[0], str)


def _is_whole_number(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], int)


def _is_a_fraction(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], float)


def _is_id(field: Field) -> bool:
    return "".join(field[-1:]).lower().endswith("id")


def _names_a_file(values: list[Any]) -> bool:
    return any(isinstance(value, str) and _FILE_NAME.fullmatch(value[-100:]) for value in values)


def _near_values(field: Field, values: list[Any], bodies: Sequence[Body]) -> Callable[[Any], Any]:
    """Return a function that replaces each value of a field with a similar one."""
    if _is_whole_number(values):
        unused = _unused_near(values[0], field, bodies)
        return lambda _: next(unused)
    if len(values) == 1 and (numbered := _NUMBERED.fullmatch(str(values[0]))):
        # A server may answer an id of another form at once, without running its model.
        unused = _unused_near(int(numbered[2]), field, bodies)
        return lambda _: f"{numbered[1]}{next(unused):0{len(numbered[2])}}"
    # Among larger numbers, 0 and 1 are masks and padding.
    least = 2 if any(isinstance(entry, int) and entry > 1 for entry in values) else 0

    def near(value: Any) -> Any:
        if isinstance(value, str):
            return other_text(value)
        if isinstance(value, float):  # A cache may round its keys.
            return (value or 1) * random.uniform(0.5, 1)
        return value if 0 <= value < least else abs(value - random.randrange(1, _NEIGHBOURS))

    return near


def _unused_near(number: int, field: Field, bodies: Sequence[Body]) -> Iterator[int]:
    """Yield the nearest positive numbers that no body has in this field, in random order."""
    key = re.escape(json.dumps(field[-1]).encode()) if field else b"^"
    value = re.compile(key + rb'[\s:\["A-Za-z_-]*(\d{1,30})')
    used = {number, *(int(found) for body in bodies for found in value.findall(body.content))}
    near = (abs(number) + sign * distance for distance in count(1) for sign in (1, -1))
    unused = list(islice((n for n in near if n > 0 and n not in used), _NEIGHBOURS))
    yield from cycle(random.sample(unused, len(unused)))


def _near_another(field: Field, bodies: Sequence[Body], value: Any) -> Any:
    """Return a number near the one that a random body has in this field."""
    body = random.choice([body for body in bodies if body.media_type == JSON])
    other = _fields_of(json.loads(body.content)).get(field, [])
    return (other[0] if _is_a_number(other) else value) * random.uniform(0.5, 1)


def _far(number: int) -> int:
    return number + random.randrange(10**4, 10**6)


def _unknown(value: Any) -> Any:
    """Return an id that no server can know. A number is negative, since it may set the work."""
    number = random.randrange(10**8, 10**9)
    if isinstance(value, int):
        return -number
    if numbered := _NUMBERED.fullmatch(str(value)):
        return f"{numbered[1]}{number}{numbered[2]}"
    return other_text(value) if isinstance(value, str) and " " not in value else value


def _json_with_other(value: Any, field: Field, other: Callable[[Any], Any]) -> bytes:
    spaces = "".join(random.choices(" \t", k=32))  # Some caches compare the bytes.
    return (json.dumps(_altered(value, field, other)) + spaces).encode()


def _altered(value: Any, field: Field, other: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        entries = [_altered(entry, field, other) for entry in value]
        are_token_ids = len(value) > 2 and isinstance(value[0], int)
        # The first and the last token are special ones, which a server may insist on.
        return [value[0], *entries[1:-1], value[-1]] if are_token_ids else entries
    if isinstance(value, dict):
        keys = [key for key in field[:1] if key in value]
        return value | {key: _altered(value[key], field[1:], other) for key in keys}
    if field:  # Another entry of the same list has that field.
        return value
    return other(value) if type(value) in (str, float, int) else value
