"""How well two sets of answers to the same rows agree, in the terms of the model's task."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from percore_workers.checking import compare
from percore_workers.inputs.padding import Arrays

if TYPE_CHECKING:
    from percore_workers.messages import AgreementReply

LABEL, NEIGHBOURS, DOCUMENT, OUTPUTS = "top_label", "nearest_neighbours", "best_document", "outputs"
_NEAREST, _Z = 10, 1.96


def judge(
    measure: str, actual: Sequence[Arrays], expected: Sequence[Arrays], queries: Sequence[int]
) -> AgreementReply:
    """Return the share that is the same, with its 95% interval. Each row has one set of arrays.

    For a reranker, `queries` says which rows are documents for the same query.
    """
    if measure == OUTPUTS:
        return _mean(measure, [1 - _error(ours, theirs) for ours, theirs in zip(actual, expected)])
    ours, theirs = (
        np.array([np.ravel(*row.values()) for row in rows], np.float64)
        for rows in (actual, expected)
    )
    is_finite: Any = np.isfinite(ours).all(axis=1)
    if measure == LABEL:
        return _share(measure, (ours.argmax(axis=1) == theirs.argmax(axis=1)) & is_finite)
    if measure == DOCUMENT:
        groups = rows_by_query(queries)
        return _share(
            measure,
            [ours[g].argmax() == theirs[g].argmax() and is_finite[g].all() for g in groups],
        )
    ours, theirs = _unit(np.where(is_finite[:, None], ours, 0)), _unit(theirs)
    overlaps = [len({*a} & {*b}) / _NEAREST for a, b in zip(_nearest(ours), _nearest(theirs))]
    # Overlaps that are all whole have no spread, and would give an interval of no width.
    interval = _share if min(overlaps) == 1 else _mean
    return {**interval(measure, overlaps), "cosine": float((ours * theirs).sum(axis=1).mean())}


def rows_by_query(queries: Sequence[int]) -> list[list[int]]:
    """Return the rows of each query that has several documents to choose from."""
    groups = defaultdict(list)
    for row, query in enumerate(queries):
        groups[query].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]


def _unit(vectors: Any) -> Any:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _nearest(vectors: Any) -> Any:
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    return np.argsort(-cosines, axis=1, kind="stable")[:, :_NEAREST]


def _error(actual: Arrays, expected: Arrays) -> float:
    """Return the relative error of a row's worst output. Any padding of an output is left out."""
    if not set(actual) & set(expected):
        actual = dict(zip(expected, actual.values()))
    errors = []
    for name, wanted in expected.items():
        ours = np.asarray(actual.get(name, ()))
        if ours.ndim == np.ndim(wanted):
            ours = ours[tuple(map(slice, np.shape(wanted)))]
        errors.append(compare.distance(ours, wanted))
    return max(errors)


def _mean(measure: str, scores: Sequence[float]) -> AgreementReply:
    value, count = float(np.mean(scores)), len(scores)
    half = _Z * float(np.std(scores, ddof=1)) / math.sqrt(count)
    return _reply(measure, value, value - half, value + half, count)


def _share(measure: str, hits: Sequence[Any]) -> AgreementReply:
    """Return a share with Wilson's interval, which holds even if every answer is the same."""
    value, count = float(np.mean(hits)), len(hits)
    weight = _Z**2 / count
    middle = (value + weight / 2) / (1 + weight)
    half = math.sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
    return _reply(measure, value, middle - half, middle + half, count)


def _reply(measure: str, value: float, low: float, high: float, count: int) -> AgreementReply:
    low, high = max(0.0, min(low, value)), min(1.0, max(high, value))
    return {
        "measure": measure,
        "value": value,
        "low": low,
        "high": high,
        "samples": count,
        "cosine": None,
    }
