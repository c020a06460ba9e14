"""How the hosts and the software of a comparison's two sides differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from percore.instance_types.served import is_of_urls
from percore.results.models import Result

_HOST = (
    "instance_type", "cpu", "architecture", "online_cpus", "cpu_quota", "devices", "power_mode",
    "kernel",
)  # fmt: skip
HARDWARE = ("cpu", "architecture", "online_cpus", "devices")
OTHER_HARDWARE = (
    "The two sides ran on different hardware, which could hide a loss or feign one. Measure both "
    "on one machine; or if the hardware is the change, add --other-hardware."
)
_Facts = Sequence[Mapping[str, object]]  # Each file of a side has its own, by their names.


def machine_of(result: Result) -> str | None:
    """Return the instance type that a result was measured on, or else its CPU if that is known."""
    return result.host.instance_type or (None if is_of_urls(result) else result.host.cpu)


def facts_of(result: Result) -> dict[str, object]:
    """Return what is known of a result's host and its packages, by name."""
    if is_of_urls(result):
        return {"instance_type": result.host.instance_type}
    return {name: getattr(result.host, name) for name in _HOST} | result.host.versions


def differences(old: _Facts, new: _Facts) -> dict[str, tuple[str, str]]:
    """Return each fact, such as a version, that differs, with its old and new values."""
    differing = {}
    for name in dict.fromkeys(name for facts in [*old, *new] for name in facts):
        before, after = (
            ", ".join(sorted({str(facts.get(name) or "-") for facts in side}))
            for side in (old, new)
        )
        if before != after:
            differing[name] = before, after
    return differing
