"""Makes a brief window stand for the whole mix of a language model's lengths.

The requests are sent in an order in which a short run has nearly that mix. For what is left over,
each counts as its work over that of the mean request.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from percore.artifacts.shared_prefixes import DOCUMENT_LENGTH
from percore.capacity.costs import Floats, Times
from percore.measure.servers.load_client import even_order
from percore_workers.http.openai import Prompt, text_of


def relative_lengths(prompts: Sequence[Prompt]) -> Floats:
    """Return a row for each prompt, with its length and its answer's over their means."""
    lengths = np.array([(prompt.size, prompt.output_tokens or 1) for prompt in prompts])
    relative: Floats = lengths / lengths.mean(axis=0)
    return relative


def sending_order(prompts: Sequence[Prompt]) -> Times:
    """Return an even order, in which texts that share a document still follow each other."""
    groups: dict[object, list[int]] = {}
    for row, prompt in enumerate(prompts):
        start = text_of(prompt.body)[: prompt.tag_at + DOCUMENT_LENGTH] if prompt.body else ""
        groups.setdefault((start, prompt.repeat) if start else row, []).append(row)
    costs, rows = relative_lengths(prompts).mean(axis=1), list(groups.values())
    order = even_order([float(costs[group].mean()) for group in rows])
    return np.concatenate([rows[place] for place in order])
