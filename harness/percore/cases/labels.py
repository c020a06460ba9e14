"""Names for cases, all built on the words that `setting_words` gives each setting."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from percore import text
from percore.results.models import Case, ModelRecord
from percore.settings.sizes import UNPADDED
from percore.sizes.batching import BY_SIZE

if TYPE_CHECKING:
    from percore.cases.specs import PartSpec

# A short label begins with these settings, in this order.
_LEADING = ("backend", "lnc", "layout", "dtype", "batch", "streams")


def setting_words(model: ModelRecord | PartSpec) -> dict[str, str]:
    """Return the words for each of a model's settings, which are empty if it goes without saying.

    An option's key is `BACKEND.NAME`, as in `--option`.
    """
    if isinstance(model, ModelRecord):
        backend, layout, options = model.backend, model.layout, model.options
        lnc = model.lnc if isinstance(model, Case) else None
    else:
        backend, layout, options = model.backend.name, model.placement.layout, model.changed_options
        lnc = model.placement.lnc
    is_shared = isinstance(model, Case) and model.shares_workers
    buckets = "no buckets" if model.bucketing == UNPADDED else f"buckets {model.bucketing}"
    return {
        "backend": backend,
        "lnc": f"LNC={lnc}" if lnc else "",
        "layout": f"{layout} shared" if is_shared else layout,
        "dtype": model.dtype or "",
        "batch": f"batch {model.batch}",
        "buckets": buckets if model.bucketing else "",
        "batching": BY_SIZE if model.batching == BY_SIZE else "",
        "streams": f"{model.streams} streams" if model.streams > 1 else "",
        **{f"{backend}.{key}": f"{key}={value}" for key, value in options.items()},
    }


def labels(cases: list[Case]) -> list[str]:
    """Return a short label for each case: its layout, and whatever differs between the cases."""
    models = text.short_names(case.model for case in cases)
    described = [{"model": models[case.model], **case_traits(case)} for case in cases]
    varying = {
        key
        for traits in described
        for key in traits
        if key == "layout" or len({other[key] for other in described if key in other}) > 1
    }
    names = [
        " ".join(words for key, words in traits.items() if key in varying and words)
        for traits in described
    ]
    return disambiguated(names, [_cores(case) for case in cases])


def disambiguated(names: list[str], cores: list[str]) -> list[str]:
    """Add the cores to each name that occurs more than once."""
    counts = Counter(names)
    return [
        f"{name} on {where}" if counts[name] > 1 else name
        for name, where in zip(names, cores, strict=True)
    ]


def _cores(case: Case) -> str:
    if case.accelerated:
        return ",".join(case.cores)
    return f"cpu:{text.ranges({cpu for worker in case.workers for cpu in worker.cpus})}"


def case_traits(case: Case) -> dict[str, str]:
    """Return the words for each setting. Those of several models are joined as they are typed."""
    per_model = [_model_traits(model) for model in case.models]
    joined = {}
    for key in dict.fromkeys(key for traits in per_model for key in traits):
        words = [traits.get(key, "") for traits in per_model]
        phrase = words[0] if len(set(words)) == 1 else "+".join(word or "-" for word in words)
        joined[key] = phrase.replace("+batch ", "+")
    whole = setting_words(case)
    queue = f"{case.queue} queues" if case.queue else ""
    return joined | {"lnc": whole["lnc"], "layout": whole["layout"], "queue": queue}


def _model_traits(model: ModelRecord) -> dict[str, str]:
    """Return a model's words with the defaults spelt out, since another case may differ in them."""
    traits = dict.fromkeys(_LEADING, "") | setting_words(model)
    traits["dtype"] = model.dtype or "own type"
    traits["streams"] = text.counted(model.streams, "stream")
    if model.batching and model.batch > 1:
        traits["batching"] = model.batching
    else:
        del traits["batching"]
    return traits
