"""Judges whether outputs match the reference's, as nearly as their precision allows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Collection

import numpy as np

from percore_workers.inputs import feeds

if TYPE_CHECKING:
    from percore_workers.messages import CheckAgainst, CheckReport

# These bound the error's length over the reference's. Each is a few times what ResNet-50 and MiniLM
# show in that precision; a miscompile typically shows 0.3 or more.
TOLERANCES = {
    "fp64": 1e-3,
    "fp32": 1e-3,
    "tf32": 0.02,
    "fp16": 0.02,
    "bf16": 0.08,
    "fp8": 0.25,
    "int8": 0.25,
    "int4": 0.25,
}
# One wrong element among millions hardly moves the length, so the largest error is bounded too,
# against the largest value. Rounding errors have tails, hence the factor.
_LARGEST = 3
# A sigmoid's tail is computed to about 1e-7 however small it is, so no output is held to a finer
# error than one of this size would be.
_NEAR_ZERO = 1e-3
_FINEST_STEP_NEAR_ONE = 2.0**-26  # fp32 numbers from 0.125 up are at least this far apart.
# One nudge of the inputs gives only a rough figure, and a runtime rounds in every layer.
_BEYOND_SENSITIVITY = 5
SCALE_OF = "scale of "  # In the reference's file, this comes before an output's name.
_MASK = -5e3  # Masks are -1e4 or less.


def check(outputs: dict[str, Any], against: CheckAgainst, precision: str) -> CheckReport:
    """Compare a worker's outputs with the saved reference, and return the case's `check`.

    `against` is from `reference.save`, with `file`, `skip` and any other `model` that gave it.
    """
    skipped = list(against["skip"])
    if against.get("model"):
        outputs, unmatched = _matched_outputs(outputs, against["outputs"])
        skipped += unmatched
    saved = feeds.load(against["file"])
    scales = {
        name: float(saved.pop(SCALE_OF + name)) for name in list(saved) if SCALE_OF + name in saved
    }
    expected = {name: array for name, array in saved.items() if name not in skipped}
    actual = {name: _same_rows(outputs.get(name), name, against) for name in expected}
    verdict = judge(
        actual, expected, precision, against.get("sensitivity"), against.get("precise", ()), scales
    )
    unjudged = {*verdict["left_out"], *(set(against["outputs"]) - set(expected))}
    verdict["left_out"] = [name for name in against["outputs"] if name in unjudged]
    return {**verdict, "reference": against.get("model"), "reference_dtype": against.get("dtype")}


def judge(
    actual: dict[str, Any],
    expected: dict[str, Any],
    precision: str,
    sensitivity: dict[str, float] | None = None,
    precise: Collection[str] = (),
    scales: dict[str, float] | None = None,
) -> CheckReport:
    """Compare outputs by name.

    `sensitivity` is how far rounding alone moves each expected one, and `precise` names those that
    it changes only in their last digits. `scales` is how large some are on other inputs.
    """
    tolerance = TOLERANCES[precision]
    failures, undecided, errors, left_out, has_ids = [], [], [], [], False
    for name, wanted in expected.items():
        if _is_discrete(wanted) and tolerance > TOLERANCES["fp32"]:
            # Rounding flips an argmax or a threshold, and a few rows can also match by luck.
            left_out.append(name)
            undecided.append(f"output '{name}' holds ids or flags, which {precision} may flip")
            continue
        ours = actual.get(name)
        problem = _mismatch(ours, wanted, tolerance)
        error = None if problem or _is_discrete(wanted) else _error(ours, wanted)
        if error and max(error["relative_error"], error["share"] / _LARGEST) > tolerance:
            problem = (
                f"is off by {error['relative_error']:.3g} of its size (largest error "
                f"{error['max_error']:.3g}, cosine {error['cosine']:.4f}); "
                f"{precision} allows {tolerance:g}"
            )
        scale = (scales or {}).get(name, 0)
        if problem and error and _is_near_zero(wanted, error, tolerance, name in precise, scale):
            left_out.append(name)
            undecided.append(
                f"output '{name}' is near zero and differs by up to {error['max_error']:.0e}, "
                "which could be either rounding or a fault"
            )
        elif problem and _is_unstable(ours, wanted, (sensitivity or {}).get(name, 0)):
            left_out.append(name)
            undecided.append(
                f"output '{name}' is so sensitive to rounding that the reference itself varies as "
                "much"
            )
        else:
            if error:
                errors.append(error)
            if problem:
                failures.append(f"output '{name}' {problem}")
            elif _is_discrete(wanted) and wanted.size:
                has_ids = True
            elif not error:  # It is empty or all zero on these inputs, which shows nothing.
                left_out.append(name)
    verdict: CheckReport = {"precision": precision, "tolerance": tolerance, "left_out": left_out}
    return {**verdict, **_worst(errors), **_status(failures, undecided, bool(errors), has_ids)}


def distance(actual: Any, wanted: Any) -> float:
    """Return the relative error; for ids, the share that differ; and 1 if the shapes do."""
    if np.size(actual) != np.size(wanted):
        return 1.0
    if _is_discrete(wanted):
        return float(np.mean(np.ravel(actual) != np.ravel(wanted))) if np.size(wanted) else 0.0
    error = _error(actual, wanted)
    return min(1.0, float(np.nan_to_num(error["relative_error"], nan=1))) if error else 0.0


def _matched_outputs(
    outputs: dict[str, Any], reference_names: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the outputs under the reference's names, and the names that they leave unmatched.

    They are matched by name, or in order if no name is shared.
    """
    if set(outputs) & set(reference_names):
        matched = {name: outputs[name] for name in reference_names if name in outputs}
    else:
        matched = dict(zip(reference_names, outputs.values()))
    return matched, [name for name in reference_names if name not in matched]


def _is_near_zero(
    wanted: Any, error: dict[str, float], tolerance: float, is_precise: bool, scale: float
) -> bool:
    """Return whether the error is what rounding leaves in numbers that were once near 1.

    That is so of a probability, and of a difference whose errors are as coarse as such rounding.
    Values that are small all along, and so have finer errors, are judged by their own size.
    So are values of both signs that the reference computes precisely: they are no function's tail,
    which a runtime may approximate. In a type narrower than fp32, even those may underflow.
    A score is near zero if the error would be allowed at the `scale` that other inputs give it.
    """
    if error["max_error"] < tolerance * scale:
        return True
    finite = wanted[np.isfinite(wanted)]
    if is_precise and finite.min() < 0 < finite.max() and tolerance <= TOLERANCES["fp32"]:
        return False
    is_probability = finite.min() >= 0
    from_near_one = is_probability or error["max_error"] >= _FINEST_STEP_NEAR_ONE
    return bool(from_near_one and error["max_error"] <= tolerance * _NEAR_ZERO)


def _is_unstable(actual: Any, wanted: Any, sensitivity: float) -> bool:
    """Return whether the reference moves about as far by itself, so that it cannot judge."""
    if actual is None or not sensitivity:
        return False
    if not _is_discrete(wanted) and np.isfinite(wanted).all() and not np.isfinite(actual).all():
        return False
    return distance(actual, wanted) <= _BEYOND_SENSITIVITY * sensitivity


def _worst(errors: list[dict[str, float]]) -> CheckReport:
    """Return the worst of each measure of error over the outputs."""
    if not errors:
        return {}
    return {
        "max_error": max(error["max_error"] for error in errors),
        "relative_error": max(error["relative_error"] for error in errors),
        "cosine": min(error["cosine"] for error in errors),
    }


def _status(
    failures: list[str], undecided: list[str], has_numbers: bool, has_ids: bool
) -> CheckReport:
    """Return the verdict, given whether any real numbers and any ids were found to be right."""
    if failures:
        return {"status": "failed", "reason": failures[0]}
    # An id that matches may be only a count or a shape, so it cannot stand in for another output.
    if has_numbers or (has_ids and not undecided):
        return {"status": "passed"}
    if undecided:
        return {"status": "inconclusive", "reason": undecided[0]}
    return {"status": "skipped", "reason": "each output is random, all zero, or left out"}


def _is_discrete(array: Any) -> bool:
    """Return whether the values are either right or wrong, as ids, flags and text are.

    Single bytes are not: they are quantised magnitudes.
    """
    return array.dtype.kind not in "fiu" or (array.dtype.kind != "f" and array.itemsize > 1)


def _same_rows(actual: Any, name: str, against: CheckAgainst) -> Any:
    """Return the rows of an output that the reference has."""
    axis = against["axes"].get(name)
    if axis is None or np.shape(actual)[axis : axis + 1] != (against["batch"],):
        return actual
    return np.take(actual, against["rows"], axis)


def _mismatch(actual: Any, wanted: Any, tolerance: float) -> str | None:
    """Return how an output differs in a way that rounding cannot explain, or None."""
    if actual is None:
        return "is missing"
    if [n for n in actual.shape if n != 1] != [n for n in wanted.shape if n != 1]:
        return f"has the shape {list(actual.shape)}, and the reference's is {list(wanted.shape)}"
    actual, wanted = actual.ravel(), wanted.ravel()
    if _is_discrete(wanted):
        wrong = int((actual != wanted).sum())
        return f"differs in {wrong} of {wanted.size}" if wrong > tolerance * wanted.size else None
    masked = _masked(wanted)
    if not (actual[masked].astype(np.float64) < _MASK / 2).all():
        return "is not masked where the reference is"
    if (np.isfinite(wanted) != np.isfinite(actual))[~masked].any():
        return "has NaN or infinite values in other places than the reference"
    return None


def _masked(wanted: Any) -> Any:
    """Return where the values stand for minus infinity, and would swamp the scale of the rest."""
    wanted = wanted.astype(np.float64)
    masked = wanted < _MASK
    rest = np.abs(wanted[~masked & np.isfinite(wanted)])
    apart = rest.size and masked.any() and 10 * rest.max() < -wanted[masked].max()
    return masked if apart else wanted < -1e30


def _error(actual: Any, wanted: Any) -> dict[str, float] | None:
    """Return the measures of an output's error, or None if there is nothing to tell by."""
    real = (np.isfinite(wanted) & ~_masked(wanted)).ravel()
    ours, theirs = (array.astype(np.float64).ravel()[real] for array in (actual, wanted))
    if not theirs.any() and not ours.any():
        return None
    length, largest = np.linalg.norm(theirs) or 1.0, np.abs(ours - theirs).max()
    return {
        "max_error": float(largest),
        "share": float(largest / (np.abs(theirs).max() or 1.0)),
        "relative_error": float(np.linalg.norm(ours - theirs) / length),
        "cosine": min(1.0, float(ours @ theirs / length / (np.linalg.norm(ours) or 1.0))),
    }
