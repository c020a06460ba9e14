"""Agreement in the terms of each task, on answers whose differences are known."""

import numpy as np
import pytest

from percore_workers.checking import answers
from percore_workers.checking.agreement import DOCUMENT, LABEL, NEIGHBOURS, OUTPUTS, judge
from percore_workers.inputs.calibration import calibration_rows
from percore_workers.inputs.rows import Rows


def judged(measure, actual, expected, queries=()):
    actual, expected = (
        [{"y": np.array(row, float)} for row in rows] for rows in (actual, expected)
    )
    return judge(measure, actual, expected, queries)


def text_rows(texts):
    ids = np.array([text + [0] * (6 - len(text)) for text in texts])
    arrays = {"input_ids": ids, "attention_mask": (ids > 0).astype(int)}
    axes = [[(name, 1) for name in arrays]]
    return Rows(arrays, {}, dict.fromkeys(arrays, 0), ["n"], axes, [[len(t)] for t in texts])


def test_top_labels_get_wilsons_interval_and_no_number_is_never_the_same():
    reply = judged(LABEL, [[2, 1]] * 90 + [[1, 2]] * 9 + [[np.nan, 0]], [[5, 0]] * 100)
    assert [reply[key] for key in ("value", "low", "high")] == pytest.approx(
        [0.9, 0.8256, 0.9448], abs=1e-4
    )
    whole = judged(LABEL, [[2, 1]] * 100, [[5, 0]] * 100)
    assert (whole["value"], whole["high"], whole["low"]) == (1, 1, pytest.approx(0.963, abs=1e-3))


def test_neighbours_survive_a_rotation_and_not_a_shuffle():
    random = np.random.default_rng(0)
    vectors, (rotation, _) = (
        random.normal(size=(201, 16)),
        np.linalg.qr(random.normal(size=(16, 16))),
    )
    rotated = judged(NEIGHBOURS, 3 * vectors @ rotation, vectors)
    assert rotated["value"] == 1 and rotated["cosine"] < 0.5
    shuffled = judged(NEIGHBOURS, random.permutation(vectors), vectors)
    assert shuffled["low"] < 10 / 200 < shuffled["high"] < 0.07


def test_a_reranker_is_judged_by_query_and_a_lone_document_does_not_count():
    rows = text_rows(
        [[1, 5, 2, 7, 2], [1, 5, 2, 8, 9, 2], [1, 6, 2, 7, 2], [1, 6, 2, 8, 2], [1, 7, 2, 8, 2]]
    )
    queries = [answers._query(rows, row) for row in range(5)]
    reply = judged(DOCUMENT, [[1], [9], [4], [3], [0]], [[1], [2], [3], [4], [5]], queries)
    assert (reply["value"], reply["samples"]) == (0.5, 2)


def test_other_outputs_are_judged_by_their_error_without_their_padding():
    assert judged(OUTPUTS, [[1.1, 1.1, 50]] * 3, [[1, 1]] * 3)["value"] == pytest.approx(0.9)


def test_no_row_that_calibrates_is_judged_even_as_a_copy():
    texts = [[1, 3 + row % 30, 2] for row in range(40)]
    judging = [texts[row][1] for row in answers._judging_rows(text_rows(texts))]
    calibrating = {texts[row][1] for row in calibration_rows(40)}
    assert len(calibrating) == 10 and sorted(judging) == sorted({*range(3, 33)} - calibrating)
