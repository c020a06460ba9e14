"""Describes a case in the words of what must be deployed."""

from __future__ import annotations

from percore import text
from percore.analysis import parts as case_parts
from percore.results.models import Case, Result
from percore.sizes.batching import BY_SIZE


def setup_of(case: Case, result: Result) -> str:
    """Describe what must be deployed to get a case's rate."""
    if case.parts:
        each = (
            f"{part.name}: {setup_of(case_parts.as_case(case, index), result)}"
            for index, part in enumerate(case.parts)
        )
        return "; ".join([*each, *(["on shared workers"] if case.shares_workers else [])])
    every = [result.settings, *(result.settings.get("parts") or [])]
    asked = {key for own in every for key in own.get("option") or {}}
    wait_s = result.settings.get("max_wait") if case.max_wait_s is None else case.max_wait_s
    if result.search:  # Its options were chosen for the user, who must be told of them.
        asked |= set(result.search.setups[case.id].settings.get("option", {}))
    parts = [
        case.backend,
        f"LNC={case.lnc}" if case.lnc else "",
        case.layout,
        f"batch {case.batch}",
        f"buckets {'/'.join(map(text.shape, case.bucket_shapes))}" if case.buckets else "",
        "batched by size" if case.batching == BY_SIZE else "",
        f"max wait {text.duration(wait_s)}" if wait_s and case.batch > 1 else "",
        case.dtype,
        "a queue for each worker" if case.queue else "",
        f"through {case.server}" if case.server else "",
        f"{case.streams} streams" if case.streams > 1 else "",
        *(
            f"{key}={value}"
            for key, value in case.options.items()
            if f"{case.backend}.{key}" in asked or key == "compiler_args"
        ),
    ]
    return ", ".join(filter(None, parts))
