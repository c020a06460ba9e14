"""Finds how the real prompts of `--inputs` start alike, and so what a server may have cached.

A file is sent many times over, and each pass stands for new requests. What every prompt starts with
stays cached from pass to pass. A start that only some share may be a system prompt, which stays
too, or a document, which does not. Only the user knows which.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from percore.errors import UsageError

DOCUMENT_LENGTH = 200  # Texts that start alike for fewer characters do so by chance.
_TOLERANCE = 0.02  # This is the usual margin, so a smaller share of the text changes no verdict.
_LAST_WORD = re.compile(r"\S{1,30}\Z")


def shared_lengths(texts: Iterable[str]) -> dict[str, int]:
    """Return the length of the longest prefix that each text has in common with another."""
    lengths = dict.fromkeys(sorted(texts), 0)
    for one, other in pairwise(list(lengths)):
        lengths[other] = len(_common_prefix(one, other))
        lengths[one] = max(lengths[one], lengths[other])
    return lengths


def cached_lengths(texts: Sequence[str], told: str | None, path: str) -> dict[str, int]:
    """Return the length of the whole words that stay cached, at the start of each text.

    `told` is the value of `--shared-prefixes`. Without it, refuse if it would change the work.
    """
    ordered = sorted(set(texts))
    # The turns of a conversation continue each other, and so count as its last turn.
    last_turns = {text: text for text in ordered}
    for text, following in reversed(list(pairwise(ordered))):
        if following.startswith(text):
            last_turns[text] = last_turns[following]
    shared = shared_lengths(last_turns.values())
    common = len(_common_prefix(ordered[0], ordered[-1])) if len(shared) > 1 else 0
    least = common + DOCUMENT_LENGTH
    prefixes = {text: length for text, length in shared.items() if length >= least}
    if not told:
        in_doubt = _distinct_length(text[common:length] for text, length in prefixes.items())
        if in_doubt > _TOLERANCE * (total := _distinct_length(text[common:] for text in ordered)):
            raise UsageError(
                f"{len(prefixes):,} prompts in {path} start like some of the others, for "
                f"{in_doubt / total:.0%} of its distinct text, and the rate depends on whether a "
                "server has those starts cached. Add --shared-prefixes cached if they are always "
                "the same, like system prompts, or --shared-prefixes new if they come and go, "
                "like documents"
            )
    kept = prefixes if told == "cached" else {}
    return {text: _whole_words(text[: kept.get(last_turns[text], common)]) for text in ordered}


def _distinct_length(texts: Iterable[str]) -> int:
    """Return how many characters a server reads of some texts, if it reads no prefix twice."""
    pairs = pairwise(["", *sorted(texts)])
    return sum(len(text) - len(_common_prefix(before, text)) for before, text in pairs)


def _whole_words(prefix: str) -> int:
    return len(prefix[:-200] + _LAST_WORD.sub("", prefix[-200:]))


def _common_prefix(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071
