"""What a buyer should know about the rate of an instance type."""

from __future__ import annotations

from percore.analysis import parts as case_parts
from percore.capacity import sentences
from percore.instance_types import best_case
from percore.instance_types.pooling import PooledRate
from percore.results.models import Case


def option_warnings(name: str, pooled: PooledRate) -> list[str]:
    """Return the limits of a type's rate, and the warnings of the cases that it comes from."""
    warnings = []
    if best_case.is_unlabelled(name):
        warnings.append("It has no instance type; name it with --instance-type when you measure.")
    if pooled.basis == "predicted":
        warnings.append("Its capacity is predicted, not proven.")
    warnings += case_parts.remarks(pooled.case, _one_length)
    if pooled.rate.high is None:
        warnings.append("One trial gives no range; run with --trials 3 or more.")
    for measured in pooled.averaged:
        arrivals = measured.result.settings.get("arrivals", "poisson")
        if pooled.basis in ("confirmed", "predicted") and arrivals != "poisson":
            warnings.append(f"Its capacity holds for --arrivals {arrivals}.")
        if measured.result.status != "complete":
            warnings.append(f"{measured.file} is from an unfinished run.")
        if not measured.case.whole_instance:
            warnings.append("Only part of the instance was measured, and it is priced as a whole.")
        warnings += (
            measured.case.caveats + measured.case.warnings + sentences.host_change(measured.case)
        )
        warnings += [f"[{finding.code}] {finding.message}" for finding in measured.case.findings]
    return warnings


def _one_length(case: Case) -> list[str]:
    """Warn if a model whose length is dynamic was measured at only one."""
    if case.sizes or not (lengths := case.fixed_lengths):
        return []
    name, size = next(iter(lengths.items()))
    return [
        f"It was measured only at {name}={size}, and the model's length is dynamic. Other lengths "
        f"can change the rate several times over; measure yours with --sizes {name}=FILE."
    ]
