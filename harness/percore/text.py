"""Numbers and users' text, as percore writes them."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

_COMMAND = "server:"
_SERVER = re.compile(rf"{_COMMAND}|https?://", re.IGNORECASE)
_LONGEST_SERVER = 48  # A chart's label has room for about this many characters beside a layout.
# A command's port and its hidden variables tell a reader nothing, and its folders little.
_PLUMBING = re.compile(r"(-[\w-]+ )?(?<!\S)\S*\{port\d?\}\S*|(?<!\S)\w+=\$\{\w+\}(?!\S)")
_FOLDERS = re.compile(r"(?<![^\s='\"])[\w.~@+-]*(/[\w.@+-]+)*/(?=[\w.])")


def number(value: float | None, digits: int = 4) -> str:
    """Format a number with at least `digits` significant digits, and never an exponent."""
    if value is None:
        return "-"
    if not value or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def rounded_down(value: float | None) -> str:
    """Format a rate that must not be exceeded, to three significant digits."""
    if not value:
        return number(value)
    scale = 10 ** max(0, 2 - math.floor(math.log10(value)))
    return number(math.floor(round(value * scale, 6)) / scale, 3)


def duration(seconds: float) -> str:
    """Format a time in the unit that suits it, from milliseconds to days."""
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{round(seconds / size, 1 if seconds / size < 10 else 0):g} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def size(count: float | None) -> str:
    """Format a count of bytes in binary units."""
    if count is None:
        return "-"
    power = min(4, int(math.log(max(abs(count), 1), 1024)))
    unit = ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{number(count / 1024**power, 3) if power else round(count)} {unit}"


def large(count: float) -> str:
    """Format a count with a prefix for a unit to follow: `4.089 G`."""
    power = min(5, int(math.log10(max(count, 1))) // 3)
    return f"{number(count / 1000**power) if power else count} {' kMGTP'[power].strip()}"


def counted(count: int, noun: str) -> str:
    """Return a count and its noun, in the plural unless the count is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4, last: str = "and") -> str:
    """Join names as `a, b and c`. Beyond `most` names, the rest are only counted."""
    comma = "; " if any(", " in name for name in names) else ", "
    if len(names) > most:
        return f"{comma.join(names[: most - 1])} {last} {len(names) - most + 1} more"
    return f" {last} ".join(filter(None, [comma.join(names[:-1]), *names[-1:]]))


def without_folders(model: str) -> str:
    """Return a model's name without the folders of its file, or a server's in brief."""
    if _SERVER.match(model):
        return _brief(model)
    return re.sub(r"[^:]*/(?=[^/]*\.(py|onnx|pt2?|engine|plan)\b)", "", model)


def model_title(model: str) -> str:
    """Return a model's name for a title. The folders within a hub's repository are part of it."""
    return model if model.startswith("hf:") else without_folders(model)


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Map each model to its name without folders, unless that would confuse two of them."""
    short = {model: without_folders(model) for model in models}
    if all(map(_SERVER.match, short)):
        return short if len(set(short.values())) == len(short) else _by_differences(list(short))
    if len(short) > 1 and len({name.rpartition(":")[0] for name in short.values()}) == 1:
        short = {model: _hub_file(name) for model, name in short.items()}
    return short if len(set(short.values())) == len(short) else {model: model for model in short}


def case_name(model: str, label: str, separator: str = " ") -> str:
    """Join a model and a case's label, unless the label names the model already."""
    short = without_folders(model)
    if _SERVER.match(model):
        is_named = _SERVER.match(label)
        return label if is_named else f"{short}{separator}{label}".removesuffix(f"{separator}url")
    starts = tuple(name + end for name in (short, _hub_file(short)) for end in " ,")
    if f"{without_folders(label)} ".startswith(starts):
        return label
    return f"{model}{separator}{label}"


def _brief(server: str) -> str:
    """Shorten a command or a URL. One that is short already stays as it is."""
    name = " ".join(server.split())
    if len(name) > _LONGEST_SERVER and name.startswith(_COMMAND):
        words = _FOLDERS.sub("", _PLUMBING.sub("", name.removeprefix(_COMMAND))).split()
        name = _COMMAND + " ".join(words)
        # The program and its model come first, and say more than the last flags do.
        start = textwrap.shorten(name, _LONGEST_SERVER, placeholder=" ...", break_on_hyphens=False)
        name = start if start.startswith(_COMMAND) else name
    elif len(name) > _LONGEST_SERVER and "?" in name:
        name = f"{name.partition('?')[0]}?..."
    return _elided(name, _LONGEST_SERVER)


def _by_differences(servers: list[str]) -> dict[str, str]:
    """Name each server by the words that it does not share with all the others."""
    words = {server: server.removeprefix(_COMMAND).split() for server in servers}
    shared = set.intersection(*map(set, words.values()))
    names = {}
    for server, typed in words.items():
        # A value means little without its flag.
        kept = [
            word
            for word, after in zip(typed, [*typed[1:], "-"], strict=False)
            if word not in shared or (word[0] == "-" != after[0] and after not in shared)
        ]
        is_command = server.startswith(_COMMAND)
        names[server] = f"{_COMMAND}... {' '.join(kept)}" if is_command and kept else server
    short = {server: _brief(name) for server, name in names.items()}
    if len(set(short.values())) == len(short):
        return short
    return {
        server: f"{_elided(' '.join(name.split()), _LONGEST_SERVER - 4)} #{number}"
        for number, (server, name) in enumerate(names.items(), 1)
    }


def _elided(name: str, most: int) -> str:
    """Cut the middle out of a name that has more than `most` characters, at spaces if possible."""
    if len(name) <= most:
        return name
    end = re.sub(r"^\S*(?= )", "", name[-(most // 3) :])
    start = re.sub(r"(?<= )\S*$", "", name[: most - 3 - len(end)])
    return f"{start}...{end}"


def _hub_file(model: str) -> str:
    return re.sub(r"^hf:[^:]+:", "", model)


def shape(sizes: Iterable[int]) -> str:
    """Format a shape as `1x128`, or as `scalar`."""
    return "x".join(map(str, sizes)) or "scalar"


def ranges(numbers: Iterable[int]) -> str:
    """Format numbers as the kernel lists CPUs: 0-3,8."""
    runs: list[list[int]] = []
    for value in sorted(numbers):
        if runs and value == runs[-1][-1] + 1:
            runs[-1][1:] = [value]
        else:
            runs.append([value])
    return ",".join("-".join(map(str, run)) for run in runs)


def printable(text: str) -> str:
    """Escape control characters, so that a name or a log cannot drive the terminal."""
    return "".join(
        ascii(char)[1:-1]
        if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs")
        else char
        for char in text.expandtabs()
    )


def amount(value: float, digits: int = 6) -> str:
    """Format a number with thousands separators and no trailing zeros."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:,.{digits}g}"
