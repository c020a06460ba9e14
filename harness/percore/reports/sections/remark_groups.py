"""Groups equal remarks, so that a report prints each once with the names that it applies to."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeVar

from percore import text
from percore.reports.document import Block, Paragraph

Remark = TypeVar("Remark", bound=Hashable)


def names_by_remark(subjects: Iterable[tuple[str, list[Remark]]]) -> dict[Remark, list[str]]:
    """Map each remark to the names of the subjects that have it, in order of appearance."""
    names: dict[Remark, list[str]] = {}
    for name, remarks in subjects:
        for remark in remarks:
            names.setdefault(remark, []).append(name)
    return names


def grouped_warnings(subjects: Iterable[tuple[str, list[str]]]) -> list[Block]:
    """Return a paragraph for each distinct warning, led by the names that it is about."""
    return [
        Paragraph(f"{text.listed(names)}: {warning}", "warning")
        for warning, names in names_by_remark(subjects).items()
    ]
