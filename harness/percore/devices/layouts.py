"""Dividing an accelerator's devices between workers, and giving each worker its host CPUs."""

from __future__ import annotations

from collections import Counter
from itertools import chain, islice
from typing import Protocol

from percore import text
from percore.devices.family import CoreRequest
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.host.places import MOST_WORKERS, Device, Place, Placement

# A worker does little arithmetic for a device, and a pool the size of the host only slows it.
_MOST_THREADS_PER_DEVICE = 4


class GroupingRules(Protocol):
    """What a family of accelerators says about workers. `Accelerator` describes each member."""

    needs_spare_cpu: bool

    def why_not_grouped(self, devices: list[Device]) -> str | None: ...

    def group_environment(self, devices: list[Device]) -> dict[str, str]: ...


class DevicePool:
    """The devices that a request chooses, at one LNC."""

    def __init__(self, family: GroupingRules, request: CoreRequest, lnc: int | None) -> None:
        self._family, self._topology, self._lnc = family, request.topology, lnc
        self._at_lnc = f" at LNC={lnc}" if lnc else ""
        self._devices: list[Device] = []
        self._is_whole = True
        for name, numbers in request.cores.items():
            discovery = request.inventory.find(name, request.backend, lnc)
            present = {device.index: device for device in discovery.devices}
            if missing := set(numbers or ()) - set(present):
                raise UsageError(
                    f"--cores: there is no {name}:{text.ranges(missing)} within reach"
                    f"{self._at_lnc}; choose from {name}:{text.ranges(present)}"
                )
            self._devices += [present[number] for number in sorted(numbers or present)]
            self._is_whole &= discovery.whole and len(numbers or present) == len(present)

    def full_layouts(self) -> list[str]:
        """Return the layouts that the vendor allows and that use every device, narrowest first."""
        count = len(self._devices)
        widths = (width for width in range(1, count + 1) if count % width == 0)
        layouts = (f"{count // width}x{width}" for width in widths)
        return [layout for layout in layouts if not self.refusal(layout)]

    def refusal(self, layout: str) -> str | None:
        """Return why a layout cannot be placed, if it cannot."""
        workers, width = map(int, layout.split("x"))
        if workers * width > len(self._devices):
            there_are = text.counted(len(self._devices), "device")
            return f"it needs {workers * width} devices, and --cores gives {there_are}"
        groups, reasons = self._groups(width)
        return reasons[0] if len(groups) < workers else None

    def layout_error(self, layout: str) -> UsageError:
        """Return the error for a layout that has a `refusal`."""
        return UsageError(
            f"--layout {layout} cannot run{self._at_lnc}: {self.refusal(layout)}; "
            f"try --layout {','.join(self.full_layouts())}"
        )

    def placement(self, layout: str | None, copies: int) -> Placement:
        """Place `copies` of each of a layout's workers. With no layout, each device has its own."""
        workers, width = map(int, (layout or f"{len(self._devices)}x1").split("x"))
        groups = self._groups(width)[0][:workers]
        used = list(chain.from_iterable(groups))
        if copies > 1 and used[0].exclusive:
            raise UsageError(
                f"a {used[0].family} core can be used by only one process, so --per-core {copies} "
                "cannot run; for more calls in flight, use --streams"
            )
        if workers * copies > MOST_WORKERS:
            raise UsageError(
                f"--per-core {copies} is too large: the limit is {MOST_WORKERS} workers"
            )
        places = self._places([group for group in groups for _ in range(copies)])
        counts = Counter(device.family for device in used)
        name = layout or "+".join(f"{count}x{family}" for family, count in counts.items())
        if copies > 1:
            name += f"*{copies}"
        caveats = dict.fromkeys(device.caveat for device in used if device.caveat)
        warnings = [*caveats, *_shortage_of_cpus(places, self._family.needs_spare_cpu)]
        is_whole = self._is_whole and len(used) == len(self._devices)
        return Placement(name, places, is_whole, self._lnc, warnings)

    def _groups(self, width: int) -> tuple[list[list[Device]], list[str]]:
        """Return the allowed groups of adjacent devices, and why any others were passed over."""
        groups, reasons, first = [], [], 0
        while len(group := self._devices[first : first + width]) == width:
            if width > 1 and (reason := self._why_not_grouped(group)):
                reasons.append(reason)
                first += 1
            else:
                groups.append(group)
                first += width
        return groups, reasons

    def _why_not_grouped(self, group: list[Device]) -> str | None:
        if len(models := dict.fromkeys(map(_target, group))) > 1:
            return f"a worker's devices must be alike, unlike {text.listed(list(models))}"
        return self._family.why_not_grouped(group)

    def _places(self, groups: list[list[Device]]) -> list[Place]:
        """Return a place for a worker on each of these groups."""
        shares = iter(_host_cpus(list(chain.from_iterable(groups)), self._topology))
        cpus = [sorted(set().union(*islice(shares, len(group)))) for group in groups]
        threads = min(_MOST_THREADS_PER_DEVICE * len(groups[0]), *map(len, cpus))
        models = Counter(family for family, _ in {(d.family, d.target) for d, *_ in groups})
        places = []
        for group, worker_cpus in zip(groups, cpus, strict=True):
            first = group[0]
            variables = self._family.group_environment(group) if len(group) > 1 else {}
            locks = (device.occupies or (device.core,) for device in group)
            places.append(
                Place(
                    core=first.core,
                    kind=_target(first) if models[first.family] > 1 else first.family,
                    cpus=worker_cpus,
                    threads=threads,
                    environment={**first.environment, **variables},
                    target=_target(first),
                    occupies=tuple(chain.from_iterable(locks)),
                    exclusive=first.exclusive,
                    devices=tuple(device.core for device in group),
                    device_ids=vendor_ids(group),
                )
            )
        return places


def vendor_ids(devices: list[Device]) -> str:
    """List devices as the variable that pins a worker names them, or else by their numbers."""
    variable = families()[devices[0].family].pinning_variable or ""
    return ",".join(device.environment.get(variable) or str(device.index) for device in devices)


def _target(device: Device) -> str:
    return f"{device.family} {device.target}"


def _host_cpus(devices: list[Device], topology: Topology) -> list[set[int]]:
    """Give each device an equal share of the host CPUs nearest to it."""
    usable = [cpu.number for cpu in topology.cpus]
    pools = [tuple(n for n in usable if n in device.near) or tuple(usable) for device in devices]
    sharing, served, shares = Counter(pools), Counter[tuple[int, ...]](), []
    for pool in pools:
        first = served[pool] * len(pool) // sharing[pool]
        last = (served[pool] + 1) * len(pool) // sharing[pool]
        shares.append(set(pool[first : max(last, first + 1)]))
        served[pool] += 1
    return shares


def _shortage_of_cpus(places: list[Place], needs_spare_cpu: bool) -> list[str]:
    cpus = {number for place in places for number in place.cpus}
    if len(cpus) < len(places):
        return [f"{len(places)} workers shared {len(cpus)} host CPUs, which may limit them."]
    if needs_spare_cpu and any(len(place.cpus) < 2 * len(place.devices) for place in places):
        share = "one host CPU"
        if len(places[0].devices) > 1:
            share = "under two host CPUs for each device"
        return [f"Some workers had {share}, which the runtime's own threads also need."]
    return []
