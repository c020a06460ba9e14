"""Short names for cases: the layout, and whatever else tells a case from its rivals."""

from __future__ import annotations

from percore import text
from percore.results.models import Case, ModelRecord
from percore.settings.sizes import UNPADDED


def labels(cases: list[Case]) -> list[str]:
    """Return a label for each case: its layout, and whatever differs between the cases."""
    models = text.short_names(case.model for case in cases)
    described = [{"model": models[case.model], **_describe(case)} for case in cases]
    varying = {
        key
        for traits in described
        for key in traits
        if key == "layout" or len({other[key] for other in described if key in other}) > 1
    }
    names = [
        " ".join(part for key, part in traits.items() if key in varying and part)
        for traits in described
    ]
    return [
        f"{name} on {_cores(case)}" if names.count(name) > 1 else name
        for name, case in zip(names, cases, strict=True)
    ]


def bucketing(entry: str | None) -> str:
    """Return the words for an entry of `--buckets`."""
    if entry is None:
        return ""
    return "no buckets" if entry == UNPADDED else f"buckets {entry}"


def _cores(case: Case) -> str:
    if case.accelerated:
        return ",".join(case.cores)
    return f"cpu:{text.ranges({cpu for worker in case.workers for cpu in worker.cpus})}"


def _describe(case: Case) -> dict[str, str]:
    """Return the words for each setting. Those of several parts are joined as they are typed."""
    each = [_traits(record) for record in case.models]
    traits = {}
    for key in dict.fromkeys(key for own in each for key in own):
        words = [own.get(key, "") for own in each]
        traits[key] = words[0] if len(set(words)) == 1 else "+".join(word or "-" for word in words)
    return {
        "backend": traits.pop("backend"),
        "lnc": f"LNC={case.lnc}" if case.lnc else "",
        "layout": f"{case.layout} shared" if case.shares_workers else case.layout,
        **{key: words.replace("+batch ", "+") for key, words in traits.items()},
        "queue": f"{case.queue} queues" if case.queue else "",
    }


def _traits(case: ModelRecord) -> dict[str, str]:
    return {
        "backend": case.backend,
        "dtype": case.dtype or "own type",
        "batch": f"batch {case.batch}",
        "streams": text.counted(case.streams, "stream"),
        "buckets": bucketing(case.bucketing),
        **({"batching": case.batching} if case.batching and case.batch > 1 else {}),
        **{f"{case.backend}.{key}": f"{key}={value}" for key, value in case.options.items()},
    }
