"""Describes a case in the words of what must be deployed."""

from __future__ import annotations

import re

from percore import text
from percore.analysis import parts
from percore.cases.labels import setting_words
from percore.instance_types.served import is_users_server
from percore.results.models import Case, Result

_SERVERS = {"command": "", "url": "", "local": "through percore's server"}


def setup_of(case: Case, result: Result) -> str:
    """Describe what must be deployed to get a case's rate."""
    if case.has_parts:
        setups = [
            f"{part.name}: {setup_of(parts.as_case(case, index), result)}"
            for index, part in enumerate(case.parts)
        ]
        return "; ".join([*setups, *(["on shared workers"] if case.shares_workers else [])])
    if is_users_server(case):
        return _copies(case)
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
        through(case),
        words["streams"],
        *(option for key, option in words.items() if key in options),
    ]
    return ", ".join(filter(None, phrases))


def through(case: Case) -> str:
    """Name the server or the balancer that `deploy` put before a case's workers, if any."""
    return _SERVERS.get(case.server, f"through {case.server}") if case.server else ""


def _copies(case: Case) -> str:
    """Describe the copies of a user's server, with the values of its command's placeholders."""
    if case.server == "url":
        return f"the server at {case.model}"
    count = len(case.workers)
    copies = f"{count:,} {'copy' if count == 1 else 'copies'}"
    if width := re.match(r"\d+x(\d+)\b", case.layout):
        copies += f" of {text.counted(int(width[1]), 'device' if case.accelerated else 'thread')}"
    phrases = [
        copies,
        f"on {text.listed(case.cores)}" if case.accelerated and not width else "",
        setting_words(case)["lnc"],
        *(f"{key}={value}" for key, value in case.options.items()),
        "with requests dealt in turn" if case.queue else "",
        through(case),
    ]
    return ", ".join(filter(None, phrases))
