"""Saying a remark once, however many things it is about."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeVar

from percore import text
from percore.reports.document import Block, Paragraph

Remark = TypeVar("Remark", bound=Hashable)


def names_by_remark(subjects: Iterable[tuple[str, list[Remark]]]) -> dict[Remark, list[str]]:
    """Turn names with their remarks into remarks with their names, in the order first met."""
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
