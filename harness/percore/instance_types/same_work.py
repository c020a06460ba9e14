"""Whether cases ran the same model on the same work, and what differs if they did not."""

from __future__ import annotations

import re

from percore import text
from percore.instance_types.best_case import capacity_under
from percore.instance_types.conditions import work_conditions
from percore.instance_types.pooling import MeasuredCase
from percore.instance_types.served import is_users_server
from percore.results.models import Case, ModelRecord, Result
from percore.sizes import mix
from percore.targets import Target


def mismatch(measured_cases: list[MeasuredCase]) -> str | None:
    """Say why the cases are not all of one model and shape, or return None if they are."""
    first = measured_cases[0]
    for other in measured_cases[1:]:
        case_a, case_b = first.representative, other.representative
        if case_a.has_parts and case_a.model == case_b.model and not _same_parts(case_a, case_b):
            names = _per_request(case_a), _per_request(case_b)
        elif not same_shapes(case_a, case_b):
            names = _with_sizes(case_a), _with_sizes(case_b)
            if names[0] == names[1]:
                names = names[0], "another mix of those sizes"
        elif case_a.requests_digest != case_b.requests_digest:
            return f"different requests: the bodies in {first.file} are not those in {other.file}"
        elif case_a.model_digest != case_b.model_digest and case_a.model == case_b.model:
            names = _same_name_models(case_a.model, first.result, other.result)
        elif (case_a.model_digest or case_a.model) != (case_b.model_digest or case_b.model):
            names = case_a.model, case_b.model
        else:
            continue
        contrast = f"{names[0]} in {first.file}, and {names[1]} in {other.file}"
        return f"different models or shapes: {contrast}"
    return None


def _same_parts(first: Case, second: Case) -> bool:
    return all(
        part.per_request == other.per_request and same_shapes(part, other)
        for part, other in zip(first.parts, second.parts, strict=False)
    )


def _per_request(case: Case) -> str:
    return " + ".join(
        f"{part.per_request} of {_with_sizes(part) if part.shapes or part.sizes else part.model}"
        for part in case.parts
    )


def _with_sizes(record: ModelRecord) -> str:
    if record.sizes:
        return f"{record.model} at {mix.described(record.sizes)}"
    return f"{record.model} at {', '.join(map(text.shape, record.shapes.values())) or 'no --sizes'}"


def _same_name_models(model: str, first: Result, second: Result) -> tuple[str, str]:
    """Describe two cases that have one model's name and different digests, by what differs."""
    if any(map(is_users_server, first.cases)):
        return model, "that server with other files, variables or headers"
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
    in_order = zip(first.shapes.values(), second.shapes.values(), strict=False)
    # The shapes of a case with sizes are those of its largest bucket.
    padded = set(zip(_largest(first), _largest(second), strict=False))
    return all(
        len(shape) == len(other)
        and all(
            a == b or a * second.batch == b * first.batch or (a, b) in padded
            for a, b in zip(shape, other, strict=True)
        )
        for shape, other in pairs or in_order
    )


def _largest(record: ModelRecord) -> list[int]:
    if record.call_shapes:
        return record.call_shapes.shapes[-1]
    return mix.largest(record.sizes) if record.sizes else []


def mixed_work(measured_cases: list[MeasuredCase], targets: list[Target]) -> str | None:
    """Name the settings of work or traffic in which the cases differ, or return None."""
    files = {
        work_conditions(measured.result, bool(targets)): measured.file
        for measured in measured_cases
        if not targets or capacity_under(measured.case, targets)
    }
    if len(files) < 2:
        return None
    names = dict.fromkeys(re.findall(r"(?:^| )--([\w-]+)", " ".join(files)))
    uses = [f"{flags or 'the default'} in {file}" for flags, file in files.items()]
    return f"different {text.listed(list(names))}: {text.listed(uses)}"
