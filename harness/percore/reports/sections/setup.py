"""Describes a case in the words of what must be deployed."""

from __future__ import annotations

from percore import text
from percore.analysis import parts
from percore.cases.labels import setting_words
from percore.results.models import Case, Result


def setup_of(case: Case, result: Result) -> str:
    """Describe what must be deployed to get a case's rate."""
    if case.has_parts:
        setups = [
            f"{part.name}: {setup_of(parts.as_case(case, index), result)}"
            for index, part in enumerate(case.parts)
        ]
        return "; ".join([*setups, *(["on shared workers"] if case.shares_workers else [])])
    tables = [result.settings, *(result.settings.get("parts") or [])]
    if result.search:  # Its options were chosen for the user, who must be told of them.
        tables.append(result.search.setups[case.id].settings)
    options = {key for table in tables for key in table.get("option") or {}}
    options.add(f"{case.backend}.compiler_args")
    wait_s = result.settings.get("max_wait") if case.max_wait_s is None else case.max_wait_s
    words = setting_words(case)
    phrases = [
        words["backend"],
        words["lnc"],
        case.layout,  # That the workers are shared is said once, after all the parts.
        words["batch"],
        f"buckets {'/'.join(map(text.shape, case.bucket_shapes))}" if case.buckets else "",
        "batched by size" if words["batching"] else "",
        f"max wait {text.duration(wait_s)}" if wait_s and case.batch > 1 else "",
        words["dtype"],
        "a queue for each worker" if case.queue else "",
        f"through {case.server}" if case.server else "",
        words["streams"],
        *(option for key, option in words.items() if key in options),
    ]
    return ", ".join(filter(None, phrases))
