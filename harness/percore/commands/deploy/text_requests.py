"""Texts that give a model its measured tokens, when it was measured without any texts."""

from __future__ import annotations

from itertools import groupby

from percore.artifacts.prepared import PreparedPart
from percore_workers.deployed.manifest import Processing
from percore_workers.deployed.processors import TOKENIZER
from percore_workers.timing.cycle import spread_order


def measured_lengths(part: PreparedPart) -> list[int]:
    """Return the lengths of the texts, in the measured mix."""
    if not (sizes := part.spec.sizes):
        return [part.model.shapes["input_ids"][-1]]
    return [sizes.values[index][0] for index in spread_order(sizes.shares, [0] * len(sizes.shares))]


def body_of(texts: list[str]) -> dict[str, str]:
    """Return the request for a text, or for a pair of them."""
    return dict(zip(("text", "text_pair"), texts, strict=False))


class TextWriter:
    """Writes requests for the tokenizer of a deployed folder."""

    def __init__(self, processing: Processing) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(f"{processing['folder']}/{TOKENIZER}")
        self._prompt = processing["prompt"]
        self._separators = set(self._tokenizer.encode("", "").ids)
        self._decoded_prompt = self._decoded(self._tokenizer.encode(self._prompt).ids)

    def of_lengths(self, lengths: list[int]) -> list[dict[str, str]]:
        """Return made-up texts with these numbers of tokens; or none, if any would be cut."""
        if max(lengths) > self._tokenizer.truncation["max_length"]:
            return []
        # The commonest word is one token for nearly every tokenizer, but that is counted.
        one, two = len(self._ids("the")), len(self._ids("the the"))
        counts = [max(1, 1 + (length - one) // max(1, two - one)) for length in lengths]
        return [{"text": " ".join(["the"] * count)} for count in counts]

    def of_ids(self, ids: list[int]) -> dict[str, str] | None:
        """Return the text or pair that the server turns into exactly these ids, if there is one."""
        texts = self._decoded(ids)
        if not 1 <= len(texts) <= 2:
            return None
        for prompt in self._decoded_prompt:
            texts[0] = texts[0].removeprefix(prompt.rstrip()).lstrip()
        return body_of(texts) if self._ids(*texts) == ids else None

    def _decoded(self, ids: list[int]) -> list[str]:
        """Return the text of each run of ids between the tokenizer's own separators."""
        runs = groupby(ids, self._separators.__contains__)
        return [
            self._tokenizer.decode(list(run), skip_special_tokens=False)
            for is_separator, run in runs
            if not is_separator
        ]

    def _ids(self, text: str, pair: str | None = None) -> list[int]:
        return list(self._tokenizer.encode(self._prompt + text, pair).ids)
