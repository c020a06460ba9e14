"""What the families of accelerators have in common: finding cores, and placing workers on them."""

from __future__ import annotations

from typing import Any

from percore import text
from percore.devices.family import CoreRequest, Family
from percore.devices.family import Discovery as Discovery
from percore.devices.layouts import DevicePool, vendor_ids
from percore.errors import UsageError
from percore.host import sysfs
from percore.host.places import Device, Placement, family_of
from percore.results.models import Case, CaseWorker
from percore_workers.runtimes.base import Backend


class Accelerator(Family):
    """A family whose cores are devices, of which a worker has one or several."""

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

    def why_not_grouped(self, devices: list[Device]) -> str | None:
        """Return the rule that forbids one worker to have all of these devices, if one does.

        There are two or more, which are alike, and sorted by their numbers.
        """
        return f"a worker can have only one {self.name} core"

    def group_environment(self, devices: list[Device]) -> dict[str, str]:
        """Return the variables that give a worker all these devices, in place of the first's."""
        return {self.pinning_variable: vendor_ids(devices)} if self.pinning_variable else {}

    def placements(self, request: CoreRequest) -> list[Placement]:
        settings = request.settings
        if settings.layout and len(request.cores) > 1:
            raise UsageError("--layout divides devices of one kind; give --cores only one kind")
        sizes: list[int | None] = [None]
        if self.core_sizes:
            sizes = [*(settings.lnc or request.inventory.find(self.name).core_sizes)]
        pools = [DevicePool(self, request, lnc) for lnc in sizes]
        # Each LNC has another number of cores, so a layout need not fit at all of them.
        for asked in settings.layout:
            if all(pool.refusal(asked) for pool in pools):
                raise pools[0].layout_error(asked)
        placements = []
        for pool in pools:
            layouts: list[str | None] = [None]
            if settings.layout:
                layouts = [layout for layout in settings.layout if not pool.refusal(layout)]
                if settings.lnc and not layouts:
                    raise pool.layout_error(settings.layout[0])
            elif request.every_layout and len(request.cores) == 1:
                layouts += pool.full_layouts()[1:]
            for layout in layouts:
                placements += [pool.placement(layout, copies) for copies in settings.per_core]
        return placements

    def untuned(self, request: CoreRequest) -> dict[str, Any]:
        if request.settings.layout:
            # The model may not fit on fewer devices than the narrowest of the workers has.
            narrowest = min(self.placements(request), key=lambda p: (p.width, -(p.lnc or 0)))
            return {
                "lnc": [narrowest.lnc] if narrowest.lnc else [],
                "layout": [f"1x{narrowest.width}"],
            }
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

    def case_warnings(self, case: Case) -> list[str]:
        idle = [core for worker in case.workers for core in _unused_devices(case, worker)]
        if idle := [core for core in dict.fromkeys(idle) if family_of(core) == self.name]:
            return [
                f"{text.listed(idle)} did no work, so a worker does not use all its devices. "
                "Give a server {devices}, or have a call: workload use `worker.devices`."
            ]
        return []

    def check_settings(self, name: str, backend: Backend, cpus: int) -> dict[str, Any]:
        # A copy back from the device would hide a missing wait.
        return {"option": f"{name}.copies=off"} if "copies" in backend.options else {}


def _unused_devices(case: Case, worker: CaseWorker) -> list[str]:
    """Return a worker's devices that showed no load in any trial, while another of them did."""
    readings = [trial.sensors.get("together", {}) for trial in case.trials]
    loads = {
        core: [reading[f"{core}.load"] for reading in readings if f"{core}.load" in reading]
        for core in worker.devices
    }
    if not any(map(any, loads.values())):
        return []
    return [core for core, seen in loads.items() if seen and not any(seen)]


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
