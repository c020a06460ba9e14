"""Whether cases ran the same model on the same work, and what differs if they did not."""

from __future__ import annotations

import re

from percore import text
from percore.instance_types.best_case import capacity_under
from percore.instance_types.conditions import work_conditions
from percore.instance_types.pooling import MeasuredCase
from percore.results.models import Case, ModelRecord, Result
from percore.sizes import mix


def mismatch(measured_cases: list[MeasuredCase]) -> str | None:
    """Say why the cases are not all of one model and shape, or return None if they are."""
    first = measured_cases[0]
    for other in measured_cases[1:]:
        case_a, case_b = first.representative, other.representative
        if case_a.parts and case_a.model == case_b.model and not _same_parts(case_a, case_b):
            what = _per_request(case_a), _per_request(case_b)
        elif not same_shapes(case_a, case_b):
            what = _at_its_sizes(case_a), _at_its_sizes(case_b)
            if what[0] == what[1]:
                what = what[0], "another mix of those sizes"
        elif case_a.model_digest != case_b.model_digest and case_a.model == case_b.model:
            what = _namesakes(case_a.model, first.result, other.result)
        elif (case_a.model_digest or case_a.model) != (case_b.model_digest or case_b.model):
            what = case_a.model, case_b.model
        else:
            continue
        return (
            f"different models or shapes: {what[0]} in {first.file}, and {what[1]} in {other.file}"
        )
    return None


def _same_parts(first: Case, second: Case) -> bool:
    return all(
        own.per_request == other.per_request and same_shapes(own, other)
        for own, other in zip(first.parts, second.parts, strict=False)
    )


def _per_request(case: Case) -> str:
    names = [_at_its_sizes(own) if own.shapes or own.sizes else own.model for own in case.parts]
    return " + ".join(
        f"{own.per_request} of {name}" for own, name in zip(case.parts, names, strict=True)
    )


def _at_its_sizes(case: ModelRecord) -> str:
    if case.sizes:
        return f"{case.model} at {mix.described(case.sizes)}"
    return f"{case.model} at {', '.join(map(text.shape, case.shapes.values())) or 'no --sizes'}"


def _namesakes(model: str, first: Result, second: Result) -> tuple[str, str]:
    """Describe two cases that have one model's name and different digests, by what differs."""
    flags = _input_flags(first), _input_flags(second)
    if flags[0] != flags[1]:
        neither = "no --inputs or --value"
        return f"{model} with {flags[0] or neither}", f"{model} with {flags[1] or neither}"
    if inputs := first.settings.get("inputs"):
        return model, f"another model of that name, or another {inputs},"
    return model, "another model of that name"


def _input_flags(result: Result) -> str:
    """Return a result's `--inputs` and `--value`, as they would be typed."""
    values = result.settings.get("value") or {}
    flags = [f"--value {name}={','.join(values[name])}" for name in sorted(values)]
    if inputs := result.settings.get("inputs"):
        flags.append(f"--inputs {inputs}")
    return " ".join(flags)


def same_shapes(first: ModelRecord, second: ModelRecord) -> bool:
    """Return whether the inputs have the same names and sizes, apart from the batch."""
    return first.shapes.keys() == second.shapes.keys() and same_sizes(first, second)


def same_sizes(first: ModelRecord, second: ModelRecord) -> bool:
    """Return whether the inputs agree apart from the batch: by name, or failing that in order."""
    if not mix.same(first.sizes, second.sizes):
        return False
    shared = first.shapes.keys() & second.shapes.keys()
    pairs = [(first.shapes[name], second.shapes[name]) for name in shared]
    # The shapes of a case with sizes are those of its largest bucket.
    padded = set(zip(_largest(first), _largest(second), strict=False))
    return all(
        len(own) == len(other)
        and all(
            a == b or a * second.batch == b * first.batch or (a, b) in padded
            for a, b in zip(own, other, strict=True)
        )
        for own, other in pairs or zip(first.shapes.values(), second.shapes.values(), strict=False)
    )


def _largest(case: ModelRecord) -> list[int]:
    if case.call_shapes:
        return case.call_shapes.shapes[-1]
    return mix.largest(case.sizes) if case.sizes else []


def mixed_work(measured_cases: list[MeasuredCase], limits_ms: dict[int, float]) -> str | None:
    """Say how the settings make these figures ones for different work, if they do."""
    files = {
        work_conditions(measured.result, bool(limits_ms)): measured.file
        for measured in measured_cases
        if not limits_ms or capacity_under(measured.case, limits_ms)
    }
    if len(files) < 2:
        return None
    names = dict.fromkeys(re.findall(r"(?:^| )--([\w-]+)", " ".join(files)))
    each = [f"{flags or 'the default'} in {file}" for flags, file in files.items()]
    return f"different {text.listed(list(names))}: {text.listed(each)}"
