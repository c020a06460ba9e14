"""Turns the user's texts into rows, with the model's own tokenizer."""

from __future__ import annotations

import contextlib
from typing import Any, Collection

import numpy as np

from percore_workers.protocol import Refusal
from percore_workers.sources import hub

_CHUNK = 2048
_NO_LIMIT = 100_000  # A tokenizer with no limit of its own reports a huge one.
# As in fairseq, these number their first token's position one above the pad token's id.
_POSITIONS_AFTER_THE_PAD_ID = (
    "camembert data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm mpnet roberta "
    "roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod"
).split()


def tokenized(
    texts: list[Any], repository: str, inputs: Collection[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Tokenize each text or pair into a row of the named inputs. Return rows and warnings."""
    tokenizer, limit = _tokenizer(repository)
    rows, cut = [], 0
    for first in range(0, len(texts), _CHUNK):
        chunk = [text if isinstance(text, str) else tuple(text) for text in texts[first:][:_CHUNK]]
        encoded = tokenizer(chunk, padding=False, truncation=True, max_length=limit)
        names = [name for name in encoded if name in inputs]
        if "input_ids" not in names:
            raise Refusal(f"it takes {', '.join(inputs)} and no input_ids, so give it an .npz")
        for values in zip(*(encoded[name] for name in names)):
            rows.append({name: np.array([ids], np.int32) for name, ids in zip(names, values)})
        cut += sum(len(ids) == limit for ids in encoded["input_ids"])
    if not cut:
        return rows, []
    return rows, [f"{cut:,} of the texts were cut to the model's limit of {limit:,} tokens."]


def _tokenizer(repository: str) -> tuple[Any, int]:
    """Return a model's tokenizer, and the most tokens that the model takes."""
    try:
        import transformers
    except ImportError:
        raise Refusal(
            "tokenizing texts needs transformers; run: pip install transformers"
        ) from None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(repository, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"cannot get the tokenizer of {repository}: {cause}\n"
            "Tokenize the texts yourself, and give an .npz with their attention_mask"
        ) from error
    stated = None
    with contextlib.suppress(Refusal):  # The hub is out of reach.
        stated = hub.embedder_settings(repository).get("max_seq_length")
    return tokenizer, min(
        stated or tokenizer.model_max_length, usable_positions(config) or _NO_LIMIT
    )


def usable_positions(config: Any) -> int | None:
    """Return the most tokens that a transformers model takes, if its configuration says."""
    positions: int = getattr(config, "max_position_embeddings", None) or 0
    if positions <= 0:
        return None
    if config.model_type in _POSITIONS_AFTER_THE_PAD_ID:
        return positions - 1 - (config.pad_token_id or 0)
    return positions
