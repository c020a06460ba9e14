"""Reads the texts that `--inputs` gives for a text model."""

from __future__ import annotations

import json
import random
import re
from typing import Any, TypeVar

from percore import text
from percore.errors import UsageError
from percore.readers import typed_text

ENDINGS = (".txt", ".jsonl")
T = TypeVar("T")
MOST_TEXTS = 100_000  # A sample of this many gives the mix of lengths to within 1%.
_NOT_A_TEXT = re.compile(r"(.*_)?(id|uuid|key|url|time|timestamp|date|text_pair)", re.I)
Text = str | list[str]  # A reranker takes a pair.


def read(path: str) -> tuple[list[Text], int]:
    """Return a file's texts, or a random sample of too many, and how many it has."""
    numbered = enumerate(typed_text.read(path).split("\n"), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    if not lines:
        raise UsageError(f"{path} holds no text; write one on each line")
    sample = sampled(lines, MOST_TEXTS)
    if path.lower().endswith(".txt"):
        return [line for _, line in sample], len(lines)
    return [_parsed(line, f"{path}, line {number}") for number, line in sample], len(lines)


def sampled(members: list[T], most: int) -> list[T]:
    """Return at most so many members in their order, chosen at random but always the same."""
    kept = random.Random(0).sample(range(len(members)), min(len(members), most))
    return [members[index] for index in sorted(kept)]


def _text_in(record: dict[str, Any]) -> Any:
    """Return a record's text or pair, or None if which one is meant is not plain."""
    fields = {key.lower(): value for key, value in record.items()}
    if "text" in fields:
        pair = fields.get("text_pair")
        return fields["text"] if pair is None else [fields["text"], pair]
    # Lists and objects may hold the texts, as with a query and its documents.
    values = [value for key, value in fields.items() if not _NOT_A_TEXT.fullmatch(key)]
    candidates = [value for value in values if isinstance(value, str | list | dict)]
    return candidates[0] if len(candidates) == 1 and isinstance(candidates[0], str) else None


def _parsed(line: str, where: str) -> Text:
    try:
        value: Any = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON ({error}); for plain lines, name it .txt") from None
    keys = f", and has {text.listed(list(value), 6) or 'no key'}" if isinstance(value, dict) else ""
    value = _text_in(value) if keys else value
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list) or [type(part) for part in parts] not in ([str], [str, str]):
        raise UsageError(
            f'{where} needs a string as "text", and for a pair as "text_pair"{keys}; '
            "a line may also be one JSON string, or a list of two"
        )
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    whole = [part.encode(errors="replace").decode() for part in parts]
    return whole if len(whole) == 2 else whole[0]
