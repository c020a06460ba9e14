"""A made-up device family, whole, as another package would ship it.

Its "driver" is the folder that ABACUS_DRIVER names, which has a folder for each core. A core notes
the time of its latest work in the file `worked`, and has the share of its beads that stick in
`stuck`.
"""

import os
import time
from functools import partial
from pathlib import Path

from percore import UsageError
from percore.analysis.findings.evidence import finding
from percore.devices.accelerator import Accelerator, Discovery
from percore.host.places import Device
from percore.host.sensor import Sensor


def core_folders():
    return sorted(Path(os.environ["ABACUS_DRIVER"]).iterdir())


class Beads(Sensor):
    def begin(self):
        self._began = time.monotonic()

    def gauges(self):
        return {f"abacus:{f.name}.stuck": float((f / "stuck").read_text()) for f in core_folders()}

    def worked(self):
        moments = {f.name: float((f / "worked").read_text() or 0) for f in core_folders()}
        return {f"abacus:{name}": moment > self._began for name, moment in moments.items()}


def stuck_beads(evidence):
    stuck = {core: share for core, share in evidence.on_cores("stuck").items() if share}
    if not stuck:
        return None
    return finding("stuck_beads", f"Beads stick on {', '.join(stuck)}.", "Oil them.", None)


class Abacus(Accelerator):
    name = "abacus"
    title = "Abacus"
    rules = (stuck_beads,)

    def discover(self, counted, lnc):
        devices = [
            Device(self.name, int(folder.name), "soroban", {"ABACUS_CORE": folder.name})
            for folder in core_folders()
        ]
        if not devices:
            raise UsageError("there is no abacus here")
        return Discovery(devices)

    def sensors(self, cpus, devices):
        return [partial(Beads)] if devices else []
