"""What the families of accelerators have in common: choosing cores, and their workers' CPUs."""

from __future__ import annotations

from collections import Counter
from typing import Any

from percore import text
from percore.devices.family import CoreRequest, Family
from percore.devices.family import Discovery as Discovery
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host import sysfs
from percore.host.cpu import Topology
from percore.host.places import MOST_WORKERS, Device, Place, Placement, family_of
from percore.results.models import Case
from percore_workers.runtimes.base import Backend

# A device's worker does little arithmetic, and a pool the size of the host only slows it.
_MOST_THREADS = 4


class Accelerator(Family):
    """A family whose cores are devices, with one worker or more on each."""

    device_files: str | None = None  # A pattern for its files in /dev.
    asks_runtime = True  # Whether a backend's runtime is asked how many cores it sees.
    # The backend that is asked instead, if only one can tell which cores are usable.
    counting_backend: str | None = None
    needs_spare_cpu = False  # Its runtime has threads of its own, which need a host CPU.
    streams_to_tune = (1, 2, 4)
    largest_batch_to_tune = 1024

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        """Find the cores, or raise UsageError with the reason why there are none.

        `counted` is how many the runtime sees, if it was asked and can tell. `lnc` is one of
        `core_sizes`, if the family has any.
        """
        raise NotImplementedError

    def has_device_files(self) -> bool:
        """Return whether the kernel shows such a device, usable or not."""
        return bool(self.device_files and sysfs.find(sysfs.ROOT / "dev", self.device_files))

    def placements(self, request: CoreRequest) -> list[Placement]:
        sizes: list[int | None] = [None]
        if self.core_sizes:
            sizes = [*(request.settings.lnc or request.inventory.find(self.name).core_sizes)]
        return [
            _on_devices(request, lnc, copies, self.needs_spare_cpu)
            for lnc in sizes
            for copies in request.settings.per_core
        ]

    def untuned(self, request: CoreRequest) -> dict[str, Any]:
        sizes = (
            request.settings.lnc or request.inventory.find(self.name, request.backend).core_sizes
        )
        lnc = max(sizes, default=None) if self.core_sizes else None
        devices = request.inventory.find(self.name, request.backend, lnc).devices
        first = min(request.cores[self.name] or [device.index for device in devices])
        cores = f"{self.name}:{first}" if len(devices) > 1 else self.name
        return {"cores": [cores], "lnc": [lnc] if lnc else []}

    def placement(self, case: Case) -> str | None:
        cores = [core for core in case.cores if family_of(core) == self.name]
        if set(cores) & set(idle_cores(case)):
            return "contradicted"
        states = {worked.get(core) for worked in worked_together(case) for core in cores}
        return "confirmed" if states == {True} else None

    def check_settings(self, name: str, backend: Backend, cpus: int) -> dict[str, Any]:
        # A copy back from the device would hide a missing wait.
        return {"option": f"{name}.copies=off"} if "copies" in backend.options else {}


def worked_together(case: Case) -> list[dict[str, bool]]:
    """Return whether each core worked, for each window in which all the workers ran."""
    windows = (window for trial in case.trials for window in trial.windows)
    return [window.powered for window in windows if window.together]


def idle_cores(case: Case) -> list[str]:
    """Return the case's cores that were seen to be idle, and never seen to work."""
    windows = worked_together(case)
    return [
        core
        for core in case.cores
        if {worked[core] for worked in windows if core in worked} == {False}
    ]


def _on_devices(
    request: CoreRequest, lnc: int | None, copies: int, needs_spare_cpu: bool
) -> Placement:
    chosen, whole = [], True
    for family, numbers in request.cores.items():
        discovery = request.inventory.find(family, request.backend, lnc)
        present = [device.index for device in discovery.devices]
        if missing := set(numbers or ()) - set(present):
            raise UsageError(
                f"--cores: there is no {family}:{text.ranges(missing)} within reach"
                f"{f' at LNC={lnc}' if lnc else ''}; choose from {family}:{text.ranges(present)}"
            )
        chosen += [device for device in discovery.devices if device.index in (numbers or present)]
        whole = whole and discovery.whole and len(numbers or present) == len(present)
    if copies > 1 and chosen[0].exclusive:
        raise UsageError(
            f"a {chosen[0].family} core has one owner, so --per-core {copies} cannot run; "
            "for more calls in flight, use --streams"
        )
    if len(chosen) * copies > MOST_WORKERS:
        raise UsageError(f"--per-core {copies} is too large: the limit is {MOST_WORKERS} workers")
    places = _places([device for device in chosen for _ in range(copies)], request.topology)
    counts = Counter(device.family for device in chosen)
    layout = "+".join(f"{count}x{family}" for family, count in counts.items())
    if copies > 1:
        layout += f"*{copies}"
    caveats = dict.fromkeys(device.caveat for device in chosen if device.caveat)
    warnings = [*caveats, *_shortage_of_cpus(places, needs_spare_cpu)]
    return Placement(layout, places, whole, lnc, warnings)


def _places(devices: list[Device], topology: Topology) -> list[Place]:
    """Return a place for a worker on each of these devices."""
    cpus = _host_cpus(devices, topology)
    threads = min(_MOST_THREADS, *map(len, cpus))
    models = Counter(family for family, _ in {(device.family, device.target) for device in devices})
    places = []
    for device, worker_cpus in zip(devices, cpus, strict=True):
        target = f"{device.family} {device.target}"
        places.append(
            Place(
                core=device.core,
                kind=target if models[device.family] > 1 else device.family,
                cpus=worker_cpus,
                threads=threads,
                environment=dict(device.environment),
                target=target,
                occupies=device.occupies or (device.core,),
                exclusive=device.exclusive,
                devices=(device.core,),
                device_ids=_vendor_id(device),
            )
        )
    return places


def _vendor_id(device: Device) -> str:
    """Return what the variable that pins a worker calls a device, or else its number."""
    variable = families()[device.family].pinning_variable
    return device.environment.get(variable or "") or str(device.index)


def _host_cpus(devices: list[Device], topology: Topology) -> list[list[int]]:
    """Give each worker an equal share of the host CPUs nearest to its device."""
    usable = [cpu.number for cpu in topology.cpus]
    pools = [tuple(n for n in usable if n in device.near) or tuple(usable) for device in devices]
    sharing, served, shares = Counter(pools), Counter[tuple[int, ...]](), []
    for pool in pools:
        first = served[pool] * len(pool) // sharing[pool]
        last = (served[pool] + 1) * len(pool) // sharing[pool]
        shares.append(sorted(pool[first : max(last, first + 1)]))
        served[pool] += 1
    return shares


def _shortage_of_cpus(places: list[Place], needs_spare_cpu: bool) -> list[str]:
    cpus = {number for place in places for number in place.cpus}
    if len(cpus) < len(places):
        return [f"{len(places)} workers shared {len(cpus)} host CPUs, which may limit them."]
    if needs_spare_cpu and any(len(place.cpus) < 2 for place in places):
        return ["Some workers had one host CPU, which the runtime's own threads also need."]
    return []
