"""Parsers for what users type. Each takes a flag's text, or a TOML or Python value."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from percore.errors import UsageError, unknown

T = TypeVar("T")

_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"
_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_LONGEST_S = 30 * 86_400
_TYPES = {"float32": "fp32", "f32": "fp32", "float16": "fp16", "f16": "fp16", "bfloat16": "bf16"}


def text(value: Any) -> str:
    """Parse text or a path, which must not be blank or hold a NUL."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise UsageError(f"{value!r} is not usable text")
    return value


def path(value: Any) -> str:
    """Parse a path, expanding `~`."""
    return os.path.expanduser(text(value))


def word(value: Any) -> str:
    """Parse text, a number or a boolean as stripped text."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return (str(value) if isinstance(value, Real) else text(value)).strip()


def name(value: Any) -> str:
    """Parse a word in which letter case does not matter."""
    return word(value).lower()


def one_of(*choices: str) -> Callable[[Any], str]:
    """Make a parser that accepts only the given words."""

    def parse(value: Any) -> str:
        if name(value) not in choices:
            raise unknown("value", name(value), choices)
        return name(value)

    return parse


def dtype(value: Any) -> str:
    """Parse a precision, and return its short name, such as fp32."""
    return _TYPES.get(name(value), name(value))


def switch(value: Any) -> bool:
    """Parse on or off, in any of the usual spellings."""
    if name(value) not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise UsageError(f"{value!r} is neither true nor false")
    return name(value) in ("on", "true", "yes", "1")


def whole(least: int, most: int) -> Callable[[Any], int]:
    """Make a parser of whole numbers from `least` to `most`."""

    def parse(value: Any) -> int:
        if not re.fullmatch(r"\d{1,20}", word(value)) or not least <= int(value) <= most:
            raise UsageError(f"{value!r} is not a whole number from {least} to {most:,}")
        return int(value)

    return parse


def seconds(value: Any) -> float:
    """Parse a time such as 500ms. A bare number is in seconds."""
    match = re.fullmatch(_NUMBER + r"\s*([a-z]*)", name(value))
    if not match or match[2] not in _SECONDS:
        raise UsageError(f"{value!r} is not a time; write it as 500ms, 3s or 10m")
    total = float(match[1]) * _SECONDS[match[2]]
    if not 1e-6 <= total <= _LONGEST_S:
        raise UsageError(f"{value!r} must be above zero, and at most 30 days")
    return total


def latency(value: Any) -> float:
    """Parse a time that must have a unit, and return seconds.

    Read as seconds, a bare 200 would be a target that anything meets.
    """
    if (isinstance(value, str) and re.fullmatch(_NUMBER, word(value))) or isinstance(value, Real):
        raise UsageError(f"{value!r} needs a unit, as in {value}ms or {value}s")
    return seconds(value)


def rate(value: Any) -> float:
    """Parse a rate such as 500, 20k or 3/s."""
    match = re.fullmatch(_NUMBER + r"\s*(k?)\s*(/s)?", name(value))
    amount = float(match[1]) * (1000 if match[2] else 1) if match else 0
    if not 1e-6 <= amount <= 1e12:
        raise UsageError(f"{value!r} is not a number above zero; write it as 500, 0.5 or 20k")
    return amount


def share(least_percent: float) -> Callable[[Any], float]:
    """Make a parser of shares, for which 2%, 2 and 0.02 are the same.

    A bare number below 1 is a fraction, unless it would make sense as a percentage too, in which
    case it is refused. `least_percent` is the smallest percentage that people give the setting.
    """

    def parse(value: Any) -> float:
        match = re.fullmatch(_NUMBER + r"\s*(%?)", word(value))
        if not match or float(match[1]) >= 100:
            raise UsageError(f"{value!r} is not a percentage under 100; write it as 2%")
        amount = float(match[1])
        if match[2] or amount >= 1:
            return amount / 100
        if amount >= least_percent:
            raise UsageError(f"{value!r} is ambiguous; write {amount:g}% or {amount * 100:g}%")
        return amount

    return parse


def checked(flag: str, parse: Callable[[Any], T], value: Any) -> T:
    """Parse a value, and name the flag in any error."""
    try:
        return parse(value)
    except UsageError as error:
        raise UsageError(f"{flag}: {error}") from None


def slice_length(value: Any) -> float:
    """Parse `--slice` as seconds, or as 0 for one unbroken window."""
    return 0.0 if name(value) in ("off", "0") else seconds(value)


def warmup(value: Any) -> str:
    """Parse `auto`, a number of calls or a time, and return it as text."""
    if name(value) == "auto":
        return "auto"
    if isinstance(value, Integral) or word(value).isdecimal():
        return str(whole(0, 10**9)(value))
    try:
        return f"{seconds(value):g}s"
    except UsageError:
        raise UsageError(f"{value!r} is not auto, a number of calls or a time like 2s") from None


def layout(value: Any) -> str:
    """Parse workers x threads, and return it as in `2x1`."""
    match = re.fullmatch(r"0*([1-9]\d{0,8})\s*[x\xd7]\s*0*([1-9]\d{0,8})", name(value))
    if not match:
        raise UsageError(f"{value!r} is not a layout; write workers x threads, as in 2x1")
    return f"{match[1]}x{match[2]}"


def axis(value: Any) -> str:
    """Parse `INPUT:N` or `none`."""
    if name(value) != "none" and not re.fullmatch(r".+:\d", word(value)):
        raise UsageError(f"{value!r} is not an axis; write INPUT:0, or none if a call is one item")
    return "none" if name(value) == "none" else word(value)


def route(value: Any) -> str:
    """Parse the path of a URL, which need not begin with a slash."""
    if re.search(r"^\w+://|^//|[^!-~]", word(value)):
        raise UsageError(
            "it takes only the path of a URL, as in /predict, with any space or non-ASCII "
            "character percent-encoded"
        )
    return "/" + word(value).removeprefix("/")


def headers(value: Any) -> list[str]:
    """Parse `NAME: VALUE` texts, or a table. No error repeats a value, which may be secret."""
    if isinstance(value, Mapping):
        value = [f"{key}: {given}" for key, given in value.items()]
    form = r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*[!-~])\s*"
    matches = [re.fullmatch(form, str(header), re.ASCII) for header in as_list(value)]
    if not all(matches):
        raise UsageError("write each as 'NAME: VALUE', in quotes, and in plain ASCII on one line")
    return [f"{match[1]}: {match[2]}" for match in matches if match]


def as_list(value: Any) -> list[Any]:
    """Return the members of a list or a tuple, or else a list of the one value."""
    return list(value) if isinstance(value, list | tuple) else [value]


def repeated(parse: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """Make a parser of one value or several, which drops duplicates."""

    def parse_all(value: Any) -> list[T]:
        value = value.tolist() if hasattr(value, "tolist") else value
        several = isinstance(value, list | tuple | range)
        return list(dict.fromkeys(map(parse, value if several else [value])))

    return parse_all


def commas(parse: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """Make a parser like `repeated`, which also splits text at commas."""

    def parse_all(value: Any) -> list[T]:
        parts = [part for typed in repeated(word)(value) for part in typed.split(",")]
        if not any(map(str.strip, parts)):
            raise UsageError(f"{value!r} lists nothing")
        return repeated(parse)([part.strip() for part in parts if part.strip()])

    return parse_all


def core_group(value: Any) -> str:
    """Parse a list of cores that work together, and return it joined by commas."""
    return ",".join(commas(name)(value)).replace(" ", "")


def options(value: Any) -> dict[str, list[str]]:
    """Parse `BACKEND.KEY=VALUE,..`. The values of a repeated key are merged."""
    by_key: dict[str, list[str]] = {}
    for key, given in pairs(value, "BACKEND.KEY=VALUE"):
        by_key[key.lower()] = commas(word)([*by_key.get(key.lower(), []), *commas(word)(given)])
    return by_key


def shapes(value: Any) -> dict[str, list[int]]:
    """Parse `NAME=1x128` into the sizes for each name."""
    by_input: dict[str, list[int]] = {}
    for key, given in pairs(value, "NAME=1x128"):
        if not isinstance(given, list | tuple):
            given = re.split(r"[x\xd7]", name(given))
        if key in by_input:
            raise UsageError(f"'{key}' is given twice; a run has one shape for each input")
        try:
            by_input[key] = [whole(0, 10**9)(size) for size in given]
        except UsageError:
            raise UsageError(f"'{key}' needs sizes joined by x, as in {key}=1x128") from None
    return by_input


def input_values(value: Any) -> dict[str, list[str]]:
    """Parse `INPUT=1,2`. Only the model knows the input's type, so the values stay text."""
    by_input: dict[str, list[str]] = {}
    for key, given in pairs(value, "INPUT=VALUE"):
        if key in by_input:
            raise UsageError(f"'{key}' is given twice; a run has one value for each input")
        given = given.tolist() if hasattr(given, "tolist") else given
        elements = given if isinstance(given, list | tuple) else word(given).strip("[]").split(",")
        by_input[key] = list(map(word, elements))
    return by_input


def pairs(value: Any, form: str) -> list[tuple[str, Any]]:
    """Return the keys and values of `KEY=VALUE` texts, or of a table.

    TOML makes `a.b` a table within a table, so such keys are joined again.
    """
    entries = []
    if isinstance(value, Mapping):
        for key, inner in value.items():
            if isinstance(inner, Mapping):
                entries += [(f"{key}.{rest}", given) for rest, given in pairs(inner, form)]
            else:
                entries.append((text(key), inner))
        return entries
    for pair in repeated(text)(value):
        key, _, given = pair.partition("=")
        if not key.strip() or not given.strip():
            raise UsageError(f"'{pair}' must have the form {form}")
        entries.append((key.strip(), given))
    return entries
