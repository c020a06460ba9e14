"""The machine that cases are made for, and the places on it that `--cores` gives their workers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from percore.cases import backends
from percore.cases.specs import Registered
from percore.devices.family import CoreRequest
from percore.devices.inventory import Inventory
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.host.places import Placement
from percore.settings.table import Settings
from percore_workers.sources.base import Source

_CORES = re.compile(
    r"(?P<all>[a-z]+)|(?:(?P<family>[a-z]+):)?(?P<first>\d{1,5})(?:-(?P<last>\d{1,5}))?"
)


@dataclass(frozen=True)
class Machine:
    """Its cores, and the questions that take a child process to answer."""

    topology: Topology
    inventory: Inventory
    # This replaces a name on a hub by the file that it means.
    fetch: Callable[[Source], Source] = lambda source: source
    is_installed: Callable[[Registered], bool] = lambda backend: True  # For the workers' Python.

    def placements(
        self, cores: str, backend: str, settings: Settings, every_layout: bool = False
    ) -> list[Placement]:
        """Return each way of placing a case's workers on these cores that the settings ask for.

        With `every_layout` and no `--layout`, a backend that spans devices also gets each allowed
        layout that uses all of them.
        """
        request = self.request(cores, backend, settings)
        if every_layout and backends.find(backend).about.spans_devices:
            request = replace(request, every_layout=True)
        return families()[next(iter(request.cores))].placements(request)

    def request(self, cores: str, backend: str, settings: Settings) -> CoreRequest:
        """Return what to ask of a family. In a run that has cases on CPUs, `--layout` is theirs."""
        wanted = parse_cores(cores)
        if settings.layout and "cpu" not in wanted:
            has_cpu_cases = any("cpu" in parse_cores(group) for group in settings.cores)
            if has_cpu_cases or not backends.find(backend).about.spans_devices:
                settings = replace(settings, layout=[])
        return CoreRequest(wanted, backend, settings, self.topology, self.inventory)


def parse_cores(cores: str) -> dict[str, list[int] | None]:
    """Return the numbers that `--cores` asks for, by family. None stands for all of them."""
    wanted: dict[str, list[int] | None] = {}
    family = ""
    for entry in cores.split(","):
        if not (match := _CORES.fullmatch(entry)):
            raise _not_a_core(entry)
        family = match["all"] or match["family"] or family
        first = int(match["first"] or 0)
        numbers = range(first, int(match["last"] or first) + 1)
        if not numbers or family not in families():
            raise _not_a_core(entry)
        before = wanted.get(family, [])
        wanted[family] = None if match["all"] or before is None else sorted({*before, *numbers})
    groups = [[name, *family.works_with] for name, family in families().items()]
    if not any(set(wanted) <= set(group) for group in groups):
        mixed = ", or ".join(" and ".join(group) for group in groups if len(group) > 1)
        raise UsageError(
            f"--cores {cores}: only {mixed} cores can work together in one set-up; repeat --cores "
            "to measure each kind separately"
        )
    return wanted


def _not_a_core(entry: str) -> UsageError:
    names = sorted(families())
    return UsageError(
        f"--cores: '{entry}' is not a core; write a kind ({', '.join(names)}), "
        f"or some of its cores, as in cpu:0-3 or {names[-1]}:0,{names[-1]}:1"
    )
