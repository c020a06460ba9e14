"""What `cache` prints."""

from __future__ import annotations

from pathlib import Path

from percore import text
from percore.artifacts.cache import CacheEntry
from percore.reports.document import Block, Paragraph, Table


def describe(entries: list[CacheEntry], root: Path, cleared: bool) -> list[Block]:
    """List the entries of the cache at `root`, or say that they were removed."""
    total = f"{text.counted(len(entries), 'item')}, {text.size(sum(e.bytes for e in entries))}"
    if cleared or not entries:
        return [Paragraph(f"Removed {total}, from {root}" if cleared else f"{root} is empty")]
    rows = [[entry.title, entry.folder.name, text.size(entry.bytes)] for entry in entries]
    return [Table(["item", "folder", "size"], rows, 2), Paragraph(f"{total}, in {root}")]
