"""The jobs `answers` and `agreement`: what a model answers to the user's own rows."""

from __future__ import annotations

import hashlib
import os
import time
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from percore_workers.checking import agreement
from percore_workers.checking.agreement import DOCUMENT, LABEL, NEIGHBOURS, OUTPUTS
from percore_workers.inputs import feeds, rows
from percore_workers.inputs.calibration import FEWEST_TO_SPLIT, calibration_rows, feed_of
from percore_workers.inputs.padding import Arrays
from percore_workers.protocol import Refusal
from percore_workers.sources import embedders
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers import messages

_FILE = "answers.npz"
_MOST_ROWS, _MOST_SECONDS, _MOST_BYTES = 500, 10.0, 2**28
# Among fewer rows, many of the ten nearest would be the same by chance.
_FEWEST_FOR_NEIGHBOURS, _FEWEST_OTHERS, _FEWEST_QUERIES = 75, 15, 10
_EMBEDDINGS = ("sentence_embedding", "embedding", "embeddings", "text_embeds", "image_embeds")
_STATES = ("last_hidden_state", "token_embeddings")
_IMAGE_CLASSIFIERS = ("timm:", "torchvision:")


def reference(source: Source, job: messages.AnswersRequest) -> messages.AnswersReply:
    """Save the original model's answers to the rows that no quantiser is calibrated on."""
    real, like = rows.load(job["rows"]), feeds.load(job["inputs"])
    order, run = _judging_rows(real), source.as_reference(like)
    _require(len(order), _FEWEST_OTHERS, "different rows")

    def outputs_of(row: int) -> Arrays:
        outputs = run(feed_of(real, [row] * job["batch"], real.sizes[row], like))
        return {name: array for name, array in outputs.items() if name not in job["skip"]}

    queries = [_query(real, row) for row in order]
    measure, output = _task(source, outputs_of(order[0]), "input_ids" in like, any(queries))
    if measure == DOCUMENT:
        groups = agreement.rows_by_query(queries)
        _require(len(groups), _FEWEST_QUERIES, "queries with several documents each")
        order = [order[place] for group in groups for place in group]
        fewest = sum(map(len, groups[:_FEWEST_QUERIES]))
    else:
        fewest = _FEWEST_FOR_NEIGHBOURS if measure == NEIGHBOURS else _FEWEST_OTHERS
        _require(len(order), fewest, "different rows")
    answer, until = _reader(real, output, job["repository"]), time.monotonic() + _MOST_SECONDS
    answers: list[Arrays] = []
    size = 0
    for row in order[: max(fewest, _MOST_ROWS)]:
        if len(answers) >= fewest and (time.monotonic() > until or size > _MOST_BYTES):
            break
        answers.append(answer(outputs_of(row), row, 0))
        size += sum(array.nbytes for array in answers[-1].values())
    flat = {f"{n} {name}": array for n, row in enumerate(answers) for name, array in row.items()}
    feeds.save(os.path.join(job["folder"], _FILE), flat)
    return {"measure": measure, "output": output, "rows": order[: len(answers)]}


def compared(
    run: Callable[[list[int]], Arrays], batch: int, job: messages.AgreementRequest
) -> messages.AgreementReply:
    """Judge a loaded model, which `run` calls on a batch of rows, against the saved answers."""
    real, saved = rows.load(job["rows"]), job["answers"]
    expected: list[Arrays] = [{} for _ in saved["rows"]]
    for key, array in feeds.load(os.path.join(job["folder"], _FILE)).items():
        number, _, name = key.partition(" ")
        expected[int(number)][name] = array
    answer = _reader(real, saved["output"], job["repository"])
    actual: list[Arrays] = []
    step = batch if saved["output"] else 1  # Other outputs may have no axis for the batch.
    for first in range(0, len(expected), step):
        members = saved["rows"][first : first + step]
        outputs = run((members * batch)[:batch])
        actual += [answer(outputs, row, place) for place, row in enumerate(members)]
    queries = [_query(real, row) for row in saved["rows"]]
    return agreement.judge(saved["measure"], actual, expected, queries)


def _judging_rows(real: rows.Rows) -> list[int]:
    """Return, in a shuffled order, each row that differs from the others and calibrates nothing."""
    count = len(real.sizes)
    _require(count, FEWEST_TO_SPLIT, "rows", set_aside=False)

    def content(row: int) -> bytes:
        arrays = real.batch([row], real.sizes[row])
        return hashlib.sha256(b"".join(arrays[name].tobytes() for name in real.varying)).digest()

    by_content = {content(row): row for row in range(count)}
    for row in calibration_rows(count):
        by_content.pop(content(row), None)
    return [row for _, row in sorted(by_content.items())]


def _require(count: int, fewest: int, what: str, set_aside: bool = True) -> None:
    if count < fewest:
        besides = ", besides the quarter that calibrates" if set_aside else ""
        raise Refusal(
            f"--min-agreement needs {fewest} {what} in --inputs{besides}, and there are {count}; "
            "give more of your real inputs"
        )


def _tokens(real: rows.Rows, row: int) -> list[int]:
    """Return the ids of a row's own tokens, or none if it is no text."""
    arrays = real.batch([row], real.sizes[row])
    if "input_ids" not in arrays:
        return []
    ids = arrays["input_ids"].ravel()
    return list(ids[arrays.get("attention_mask", np.ones_like(ids)).ravel() != 0].tolist())


def _query(real: rows.Rows, row: int) -> int:
    """Return a number for the first text of a pair, or 0. Both texts end with the same token."""
    tokens = _tokens(real, row)
    if not tokens or (end := tokens.index(tokens[-1])) == len(tokens) - 1:
        return 0
    return hash(tuple(tokens[:end])) or 1


def _task(
    source: Source, outputs: Arrays, is_text: bool, has_pairs: bool
) -> tuple[str, str | None]:
    """Return how a model's answers are compared, and the one output that gives them, if any."""
    vectors = {name: array.shape[1] for name, array in outputs.items() if np.ndim(array) == 2}
    if source.model.startswith(_IMAGE_CLASSIFIERS) and len(vectors) == len(outputs) == 1:
        return LABEL, next(iter(vectors))
    if vectors.get("logits", 0) > 1:
        return LABEL, "logits"
    if "logits" in vectors and has_pairs:
        return DOCUMENT, "logits"
    names = [name for name in _EMBEDDINGS if name in vectors]
    if is_text:
        names += [name for name in _STATES if np.ndim(outputs.get(name, 0)) == 3]
    names += [name for name in vectors if name == "pooler_output"]
    return (NEIGHBOURS, names[0]) if names and "logits" not in outputs else (OUTPUTS, None)


def _reader(
    real: rows.Rows, output: str | None, repository: str | None
) -> Callable[[Arrays, int, int], Arrays]:
    """Return the function that takes a row's answer from its place in a batch's outputs."""
    embed = embedders.embedding_function(repository) if output in _STATES else None

    def answer(outputs: Arrays, row: int, place: int) -> Arrays:
        if output is None:
            return {name: np.array(array) for name, array in outputs.items()}
        if output not in outputs:
            raise Refusal(f"it has no output {output}, so its answers cannot be compared")
        own: Any = np.array(outputs[output][place], np.float32)
        if embed:
            arrays = real.batch([row], real.sizes[row])
            mask = arrays.get("attention_mask", np.ones_like(arrays["input_ids"])).ravel()
            own = embed(own[: len(mask)][mask != 0])
        return {output: own}

    return answer
