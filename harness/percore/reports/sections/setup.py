"""Describes a case in the words of what must be deployed."""

from __future__ import annotations

import re

from percore import text
from percore.analysis import parts
from percore.cases.labels import case_traits, setting_words
from percore.instance_types.served import is_of_urls, is_users_server
from percore.results.models import Case, Result

_SERVERS = {"command": "", "url": "", "local": "through percore's server"}
_RUNTIMES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "call": "your own code",
}


def runtime_name(backend: str) -> str:
    """Return the name by which a backend is known, as in `ONNX Runtime`."""
    return _RUNTIMES.get(backend, backend)


def described(case: Case, result: Result) -> str:
    """Describe a case's set-up for a reader, as in `2 workers of 1 thread, OpenVINO, batch 1`."""
    setup = setup_of(case, result)
    # Of several models, some may have threads and others devices.
    return setup if case.has_parts and case.accelerated else in_words(setup, case.accelerated)


def in_words(setup: str, on_devices: bool) -> str:
    """Spell out the runtime and the layout in what `setup_of` returns."""

    def spelt_out(found: re.Match[str]) -> str:
        layout = _workers(int(found[2]), int(found[3]), on_devices)
        return f"{layout}, {runtime_name(found[1])}"

    return re.sub(r"([\w-]+), (\d+)x(\d+)(?=, batch)", spelt_out, setup)


def layout_in_words(case: Case) -> str:
    """Spell out a layout such as 2x1, 2x1*2 or 1x1+1x2. Return nothing for any other kind."""
    return spelt_layout(case.layout, case.accelerated, is_users_server(case))


def spelt_layout(typed: str, on_devices: bool, are_copies: bool) -> str:
    """Do as `layout_in_words` does, for a set-up that has no case yet."""
    phrases: list[str] = []
    for layout in typed.split("+"):
        found = re.fullmatch(r"(\d+)x(\d+)(?:\*(\d+))?", layout)
        if not found or (phrases and on_devices):
            return ""
        count, width = int(found[1]) * int(found[3] or 1), int(found[2])
        phrases.append(_workers(count, width, on_devices, are_copies))
    return " + ".join(phrases)


def phrases_of(case: Case) -> list[str]:
    """Split a case's label into a phrase for each setting, with its layout and runtime in words."""
    spelt = {
        case.layout: layout_in_words(case) or case.layout,
        case.backend: "" if case.backend == "server" else runtime_name(case.backend),
    }
    known = {*spelt, *(words for key, words in case_traits(case).items() if key != "layout")}
    settings = "|".join(map(re.escape, sorted(known - {""}, key=len, reverse=True)))
    pieces = re.split(rf", |(?<!\S)({settings})(?![^\s,])", case.label)
    phrases = (spelt.get(piece, piece).strip() for piece in pieces if piece)
    return list(filter(None, phrases))


def names(cases: list[Case]) -> list[str]:
    """Name each case in words, leaving out what they all share, which a report says once."""
    of_cases = list(map(phrases_of, cases))
    shared = set.intersection(*map(set, of_cases)) if cases[1:] else set()
    shared -= {case.layout for case in cases}  # A layout that has no words is said nowhere else.
    if any(shared.issuperset(phrases) for phrases in of_cases):
        shared = set()
    return [", ".join(words for words in phrases if words not in shared) for phrases in of_cases]


def with_names(result: Result) -> Result:
    """Return a copy to show, in which each case's label is its name in words."""
    labels = {}
    for group in result.by_model().values():
        # A search's default may be outside its space, and so not among the rivals.
        models = {case.model for case in group}
        rivals = [case for case in result.cases if case.model in models and not case.of]
        for rival, name in zip(rivals, names(rivals), strict=True):
            labels[id(rival)] = name
            for variant in result.experiments_on(rival):
                labels[id(variant)] = f"{name}, {variant.experiment}"
    cases = [
        case.model_copy(update={"label": labels.get(id(case), case.label)}) for case in result.cases
    ]
    return result.model_copy(update={"cases": cases})


def full_name(case: Case) -> str:
    """Name a case on its own: by its layout, and whatever else tells it from its rivals."""
    phrases = dict.fromkeys([layout_in_words(case) or case.layout, *phrases_of(case)])
    return ", ".join(words for words in phrases if words != case.side)


def named(case: Case) -> str:
    """Name a case as the subject of an answer, as in `The set-up with 2 workers of 1 thread`."""
    if case.label == "url":
        return "The server"
    if not layout_in_words(case):
        return case.label
    layout, _, others = full_name(case).partition(", ")
    return f"The set-up with {layout}" + (f" ({others})" if others else "")


def _workers(count: int, width: int, on_devices: bool, are_copies: bool = False) -> str:
    workers = text.counted(count, "worker")
    if are_copies:
        workers = f"{count:,} {'copy' if count == 1 else 'copies'}"
    return f"{workers} of {text.counted(width, 'device' if on_devices else 'thread')}"


def machine_name(result: Result) -> str:
    """Name a machine that has no instance type by its hardware, as in `2-CPU AMD EPYC`."""
    if is_of_urls(result):  # Its host is only the client's.
        return "the server's machine"
    host = result.host
    model = re.sub(r"\((R|TM)\)|\s+(CPU|@|\d+-Core|Processor).*", "", host.cpu or "")
    cpus = f"{len(host.usable_cpus)}-CPU {model or host.architecture or 'machine'}"
    return f"{cpus} with {text.listed(host.devices)}" if host.devices else cpus


def setup_of(case: Case, result: Result) -> str:
    """Describe what must be deployed to get a case's rate."""
    if case.has_parts:
        setups = [
            f"{part.name}: {setup_of(parts.as_case(case, index), result)}"
            for index, part in enumerate(case.parts)
        ]
        return "; ".join([*setups, *(["all in the same workers"] if case.shares_workers else [])])
    if is_users_server(case):
        return _copies(case)
    tables = [result.settings, *(result.settings.get("parts") or [])]
    if result.search and case.id in result.search.setups:  # Its options were chosen for the user.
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
    count, layout = len(case.workers), layout_in_words(case)
    phrases = [
        layout or f"{count:,} {'copy' if count == 1 else 'copies'}",
        f"on {text.listed(case.cores)}" if case.accelerated and not layout else "",
        setting_words(case)["lnc"],
        *(f"{key}={value}" for key, value in case.options.items()),
        "with requests dealt in turn" if case.queue else "",
        through(case),
    ]
    return ", ".join(filter(None, phrases))
