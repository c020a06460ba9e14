"""Numbers and users' text, as percore writes them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence


def number(value: float | None, digits: int = 4) -> str:
    """Format a number with at least `digits` significant digits, and never an exponent."""
    if value is None:
        return "-"
    if not value or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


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
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} {last} {len(names) - most + 1} more"
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def without_folders(model: str) -> str:
    """Return a model's name without the folders of its file."""
    return re.sub(r"[^:]*/(?=[^/]*\.(py|onnx|pt2?|engine|plan)\b)", "", model)


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Map each model to its name without folders, unless that would confuse two of them."""
    short = {model: without_folders(model) for model in models}
    if len(short) > 1 and len({name.rpartition(":")[0] for name in short.values()}) == 1:
        short = {model: _hub_file(name) for model, name in short.items()}
    return short if len(set(short.values())) == len(short) else {model: model for model in short}


def case_name(model: str, label: str) -> str:
    """Join a model and a case's label, unless the label names the model already."""
    short = without_folders(model)
    if without_folders(label).startswith((f"{short} ", f"{_hub_file(short)} ")):
        return label
    return f"{model} {label}"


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
