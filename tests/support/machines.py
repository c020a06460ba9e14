"""Machines with accelerators, made of the stand-ins."""

import json
import os
import shutil
import sys
from pathlib import Path

from percore.host import process, sysfs
from support import dla_driver
from support.running import ROOT

STAND_INS = ROOT / "tests/stand_ins"
NEURON_WORKLOAD = f"call:{STAND_INS / 'site/neuron_runtime.py'}:workload"  # It needs no torch.
NEURON_PUBLISHED_MS = [37.42, 44.35]  # A call on a trn2.3xlarge, at LNC=1 and LNC=2.


def set_up(patch, folder, **settings):
    settings = {"folder": str(folder), "devices": 1, "call_ms": 20, "gpu_ms": 20, **settings}
    patch.setenv("STAND_IN", json.dumps(settings))
    patch.setenv("PYTHONPATH", str(STAND_INS / "site"))
    patch.setenv("PERCORE_CACHE_DIR", str(folder / "cache"))
    if str(STAND_INS) not in os.environ["PATH"]:
        # The tools are scripts, and start sooner with this interpreter than through a wrapper.
        folders = [STAND_INS / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        patch.setenv("PATH", os.pathsep.join(map(str, folders)))
    patch.setattr(sysfs, "ROOT", folder)
    (folder / "sys").mkdir(exist_ok=True)
    if not (folder / "proc").exists():
        (folder / "proc").symlink_to("/proc")
    if dlas := settings.get("dlas_in_sysfs", settings.get("dlas")):
        dla_driver.start(patch, folder, dlas)


def recorded(name):
    return [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]


def without_the_dla_core_line(patch, folder):
    """Have the workers make the usual mistake, which puts every engine on the first DLA."""
    line = "        runtime.DLA_core = dla_core\n"
    mutate_workers(patch, folder, "runtimes/tensor_rt/runner.py", line, "")


def mutate_workers(patch, folder, file, right, wrong):
    """Have the workers run from a copy of their package, with some text of one file replaced."""
    copy = shutil.copytree(ROOT / "workers/percore_workers", folder / "mutant/percore_workers")
    source = copy / file
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    patch.setattr(process, "_BOOTSTRAP", copy / "bootstrap.py")
