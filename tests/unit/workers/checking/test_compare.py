"""Outputs against the reference."""

import numpy as np
import pytest

from percore_workers.checking import compare, reference

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=(512, 100))


def against(run, batch=512):
    facts = reference.write(run, {"x": VALUES[:batch]}, [("x", 0)], batch, ".")
    return {**facts, "file": reference.FILE, "skip": []}


def status(actual, wanted, precision="fp32"):
    facts = {**reference.save(".", {"y": wanted}), "file": reference.FILE, "skip": []}
    return compare.check({"y": actual}, facts, precision)["status"]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_tolerance_follows_the_scale_and_the_precision(scale):
    wanted = VALUES * scale
    rounded = wanted * (1 + RANDOM.normal(size=wanted.shape) * 0.01)
    assert status(wanted * (1 + 1e-6), wanted) == "passed"
    assert (status(rounded, wanted), status(rounded, wanted, "bf16")) == ("failed", "passed")
    assert status(wanted * 1.5, wanted, "int8") == "failed"  # Its cosine is 1.


def test_one_wrong_value_a_nan_and_a_wrong_shape_fail():
    for wrong in (VALUES[0, 0] + 0.1, np.nan):
        actual = VALUES.copy()
        actual[0, 0] = wrong
        assert status(actual, VALUES) == "failed"
    assert status(VALUES.T, VALUES) == "failed"


@pytest.mark.parametrize("mask", [-1e4, -1e9, -np.inf])
def test_a_mask_hides_no_error(mask):
    hidden = np.arange(100) < 70
    wanted = np.where(hidden, mask, VALUES)
    assert status(wanted, wanted) == "passed"
    assert status(np.where(hidden, mask, -VALUES), wanted) == status(VALUES, wanted) == "failed"


def test_ids_are_right_or_wrong():
    ids = np.arange(30_000, 30_100)
    assert (status(ids, ids), status(ids + 1, ids)) == ("passed", "failed")
    assert status(ids, ids, "bf16") == status(ids + 1, ids, "bf16") == "inconclusive"


def test_an_output_that_is_all_zero_is_named_as_unchecked():
    outputs = {"flag": np.zeros(4), "y": VALUES}
    assert compare.judge(outputs, outputs, "int8")["left_out"] == ["flag"]


def test_a_constant_id_does_not_vouch_for_an_output_that_cannot_be_judged():
    tail, count = np.abs(VALUES) * 1e-9, np.array([4])
    for precision in ("fp32", "int8"):
        verdict = compare.judge({"p": 0 * tail, "n": count}, {"p": tail, "n": count}, precision)
        assert verdict["status"] == "inconclusive"


def test_a_check_that_could_not_fail_is_skipped():
    assert status(np.zeros(3), np.zeros(3)) == "skipped"
    assert status(np.full(3, np.nan), np.full(3, np.nan)) == "skipped"
    assert status(np.ones(3), np.full(3, np.nan)) == "failed"
    assert status(np.ones(3), np.zeros(3)) == "failed"


def test_an_output_near_zero_is_inconclusive_and_a_real_fault_there_still_fails():
    tail = np.abs(VALUES) * 1e-6  # A detector's probabilities, on noise.
    rounded = tail + RANDOM.normal(size=tail.shape) * 4e-8
    assert status(rounded, tail) == status(tail * 0, tail / 1e3) == "inconclusive"
    assert status(rounded - 2e-6, tail - 2e-6) == "inconclusive"
    assert status(tail + 1e-4, tail) == status(np.abs(VALUES), tail) == "failed"
    assert status(np.abs(VALUES) / 1.1e3, np.abs(VALUES) / 1e3) == "failed"


def test_a_small_output_that_the_reference_computes_precisely_is_held_to_its_own_size():
    facts = against(lambda feed: {"y": 1e-8 * feed["x"]})
    assert compare.check({"y": 1e-8 * VALUES}, facts, "fp32")["status"] == "passed"
    for wrong in (1e-8 * VALUES[::-1], 0 * VALUES):
        assert compare.check({"y": wrong}, facts, "fp32")["status"] == "failed"
    underflowed = compare.check({"y": 0 * VALUES}, facts, "fp16")
    assert underflowed["status"] == "inconclusive"
    assert "either rounding or a fault" in underflowed["reason"]


def test_a_tail_that_the_reference_computes_precisely_may_still_be_approximated():
    facts = against(lambda feed: {"y": np.exp(feed["x"] - 16)})
    approximate = np.exp(VALUES - 16).round(7)
    assert compare.check({"y": approximate}, facts, "fp32")["status"] == "inconclusive"


def test_a_model_that_magnifies_rounding_is_inconclusive_and_its_other_outputs_still_count():
    def run(feed):
        return {"wave": np.sin(1e6 * feed["x"]), "y": 2 * feed["x"]}

    facts, actual = against(run), run({"x": VALUES.astype(np.float32)})
    checked = compare.check(actual, facts, "fp32")
    assert (checked["status"], checked["left_out"]) == ("passed", ["wave"])
    assert compare.check(actual, {**facts, "skip": ["y"]}, "fp32")["status"] == "inconclusive"
    assert compare.check({**actual, "y": VALUES}, facts, "fp32")["status"] == "failed"
    assert compare.check({**actual, "wave": VALUES * np.nan}, facts, "fp32")["status"] == "failed"


def test_a_mildly_sensitive_model_still_shows_a_fault():
    facts = against(lambda feed: {"y": np.sin(300 * feed["x"])})
    assert facts["sensitivity"]["y"] > 1e-4
    assert compare.check({"y": 1.02 * np.sin(300 * VALUES)}, facts, "fp32")["status"] == "failed"


def test_an_output_that_the_reference_has_no_number_for_is_left_out():
    facts = against(lambda feed: {"pitch": feed["x"] * np.nan, "y": feed["x"]})
    checked = compare.check({"pitch": VALUES, "y": VALUES}, facts, "fp32")
    assert (checked["status"], checked["left_out"]) == ("passed", ["pitch"])


def test_the_reference_takes_a_few_rows_and_the_last():
    sizes = []

    def run(feed):
        sizes.append(len(feed["x"]))
        return {"y": 2 * feed["x"].T, "noise": RANDOM.normal(size=3)}

    facts = against(run)
    assert max(sizes) == 4
    actual = {"y": 2 * VALUES.T, "noise": np.zeros(3)}
    assert compare.check(actual, facts, "fp32")["left_out"] == ["noise"]
    assert compare.check(actual, facts, "fp32")["status"] == "passed"
    actual["y"][:, -1] = 0
    assert compare.check(actual, facts, "fp32")["status"] == "failed"
    assert compare.check(actual, {**facts, "skip": ["y"]}, "fp32")["status"] == "skipped"


@pytest.mark.parametrize(
    "mix", [lambda x: x - x.mean(0), lambda x: x.sum(0), lambda x: x.cumsum(0), lambda x: x @ x.T]
)
def test_rows_that_depend_on_each_other_get_the_whole_batch(mix):
    facts = against(lambda feed: {"y": mix(feed["x"])})
    assert compare.check({"y": mix(VALUES)}, facts, "fp32")["status"] == "passed"


@pytest.mark.parametrize(("error", "status"), [(0.03, "inconclusive"), (1, "failed")])
def test_a_score_that_happens_to_be_near_zero_is_judged_by_its_usual_size(error, status):
    def score(feed):
        return {"score": feed["input_ids"] @ np.array([[2.0], [-0.995]])}

    facts = reference.write(score, {"input_ids": np.array([[1, 2]])}, [("input_ids", 0)], 1, ".")
    against = {**facts, "file": reference.FILE, "skip": []}
    assert compare.check({"score": np.array([[0.01 + error]])}, against, "bf16")["status"] == status
