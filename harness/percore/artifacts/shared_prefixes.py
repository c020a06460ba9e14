"""Finds how the prompts of a file start alike, and so what a server may have cached.

A file is sent many times over, and each pass stands for new requests. What every prompt starts with
stays cached from pass to pass. A start that only some share may be a system prompt, which stays
too, or a document, which does not. Only the user knows which.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from percore.errors import UsageError
from percore.readers.traces import MOST_TOKENS
from percore_workers.http.openai import Prompt, text_of

Body = dict[str, Any]
DOCUMENT_LENGTH = 200  # Texts that start alike for fewer characters do so by chance.
TOLERANCE = 0.02  # This is the usual margin, so a smaller share of the tokens changes no verdict.
_FOR_ROLES = 8  # A template adds at most so many tokens between two messages.
_CHOICES = (
    "Add --shared-prefixes cached if they are always the same, like system prompts, or "
    "--shared-prefixes new if they come and go, like documents"
)
_LAST_WORD = re.compile(r"\S{1,30}\Z")


def marked(bodies: Sequence[Body], told: str | None, path: str) -> tuple[list[Prompt], float]:
    """Return each prompt with the place of its tag, and the share of a pass's text that is reused.

    `told` is the value of `--shared-prefixes`. Without it, refuse if it would change the work.
    """
    tools = {json.dumps(body["tools"]) for body in bodies if body.get("tools")}
    if len(tools) > 1 and not told:
        raise UsageError(
            f"the prompts in {path} have {len(tools):,} different sets of tools, and the rate "
            f"depends on whether a server has those cached. {_CHOICES}"
        )
    texts, tags_tools = list(map(_comparable, bodies)), len(tools) > 1 and told == "new"
    shared, cached = _shared_lengths(texts), _cached_lengths(texts, told, path)
    prompts, seen = [], Counter[str]()
    for body, text in zip(bodies, texts, strict=True):
        # A template puts any tools first, and they may be shared too.
        is_plain = text_of(body) and "tools" not in body
        most = _most_tokens(text, shared[text]) if is_plain else MOST_TOKENS
        prompt = Prompt(0, 0, most, body=body, tags_tools=tags_tools)
        prompts.append(prompt._replace(repeat=seen[text], tag_at=cached[text]))
        seen[text] += 1
    return prompts, 1 - _distinct_length(seen) / max(1, sum(map(len, seen)))


def with_cached_share(prompt: Prompt, share: float) -> Prompt:
    """Return a real prompt of which at least that share stays cached."""
    assert prompt.body
    text = text_of(prompt.body)
    place = max(prompt.tag_at, _whole_words(text[: round(share * len(text))]))
    return prompt._replace(shared=max(prompt.shared, _most_tokens(text, place)), tag_at=place)


def of_trace(prompts: list[Prompt], told: str | None, path: str) -> list[Prompt]:
    """Return a trace's prompts, with their shared blocks as `--shared-prefixes` says, or refuse."""
    if told:
        return list(map(_with_cached_blocks, prompts)) if told == "cached" else prompts
    uses = Counter(block for prompt in prompts for block in prompt.blocks if block >= 0)
    if (in_doubt := sum(count > 1 for count in uses.values())) > TOLERANCE * len(uses):
        raise UsageError(
            f"{in_doubt / len(uses):.0%} of the blocks in {path} are shared by only some of its "
            f"prompts, and the rate depends on whether a server has those cached. {_CHOICES} "
            "and conversations"
        )
    return prompts


def _with_cached_blocks(prompt: Prompt) -> Prompt:
    count = prompt.shared // max(1, prompt.block_tokens)
    cached = (min(block, -1 - block) for block in prompt.blocks[:count])
    return prompt._replace(blocks=[*cached, *prompt.blocks[count:]])


def _comparable(body: Body) -> str:
    """Return a prompt's text, and then a digest of its messages if the text leaves some out."""
    messages = body.get("messages", [])
    if all(isinstance(message.get("content"), str) for message in messages):
        return text_of(body)
    return f"{text_of(body)}\n{hashlib.sha256(json.dumps(messages).encode()).hexdigest()[:8]}"


def _most_tokens(text: str, length: int) -> int:
    """Return the most tokens that so many first characters can be. A token has a byte or more."""
    return len(text[:length].encode()) + _FOR_ROLES * text.count("\n", 0, length + 1)


def _shared_lengths(texts: Iterable[str]) -> dict[str, int]:
    """Return the length of the longest prefix that each text has in common with another."""
    lengths = dict.fromkeys(sorted(texts), 0)
    for one, other in pairwise(list(lengths)):
        lengths[other] = len(_common_prefix(one, other))
        lengths[one] = max(lengths[one], lengths[other])
    return lengths


def _cached_lengths(texts: Sequence[str], told: str | None, path: str) -> dict[str, int]:
    """Return the length of the whole words that stay cached, at the start of each text."""
    ordered = sorted(set(texts))
    # The turns of a conversation continue each other, and so count as its last turn.
    last_turns = {text: text for text in ordered}
    for text, following in reversed(list(pairwise(ordered))):
        if following.startswith(text):
            last_turns[text] = last_turns[following]
    shared = _shared_lengths(last_turns.values())
    common = len(_common_prefix(ordered[0], ordered[-1])) if len(shared) > 1 else 0
    least = common + DOCUMENT_LENGTH
    prefixes = {text: length for text, length in shared.items() if length >= least}
    if not told:
        in_doubt = _distinct_length(text[common:length] for text, length in prefixes.items())
        if in_doubt > TOLERANCE * (total := _distinct_length(text[common:] for text in ordered)):
            raise UsageError(
                f"{len(prefixes):,} prompts in {path} start like some of the others, for "
                f"{in_doubt / total:.0%} of its distinct text, and the rate depends on whether a "
                f"server has those starts cached. {_CHOICES}"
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
