"""Neuron's runtime, which needs no torch. A core has one owner, and runs at its LNC's speed."""

import fcntl
import os
from pathlib import Path

import stand_in
from stand_in import SETTINGS

LNC = int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", 2))
_held, _cores = [], []


def fail(line, error="The PyTorch Neuron Runtime could not be initialized"):
    print(f"ERROR  NRT:nrt_init  {line}\n" + "ERROR  NRT:nrt_infodump  -----\n" * 30)
    raise RuntimeError(error)


def visible_cores():
    """Return the logical cores that this process asks for, if AWS's rules allow that set."""
    instance = SETTINGS.get("instance", "trn2.3xlarge")
    count = SETTINGS["devices"] * (8 // LNC if instance.startswith("trn2") else 2)
    cores = []
    for word in os.environ.get("NEURON_RT_VISIBLE_CORES", f"0-{count - 1}").split(","):
        first, _, last = word.partition("-")
        cores += range(int(first), int(last or first) + 1)
    first, size = cores[0], len(cores)
    if cores != list(range(first, first + size)):
        fail("Logical Neuron cores are not contiguous")
    if cores[-1] >= count:
        fail(f"Logical Neuron Core(s) not available - Requested:lnc{first}-lnc{cores[-1]}")
    allowed = {
        "inf2": size == 1 or size % 2 == first % 2 == 0,
        "trn1": size in (1, 2, 8, 16, 32) and first % size == 0,
        "trn2": size in (1, 2, 4, 8, 16, 32, 64, 128) and first % size == 0,
    }
    if not allowed[instance[:4]]:
        fail(f"No collectives topology for {size} cores from core {first}")
    return cores


def claim():
    if _held:
        return
    if SETTINGS.get("no_driver"):
        fail("Unable to determine Neuron Driver version. Please check aws-neuronx-dkms")
    assert "NEURON_RT_NUM_CORES" not in os.environ
    visible = os.environ.get("NEURON_RT_VISIBLE_CORES")
    _cores.extend(visible_cores())
    cores = range(_cores[0] * LNC, (_cores[-1] + 1) * LNC)
    for core in cores:
        _held.append(os.open(f"{stand_in.FOLDER}/neuron core {core}", os.O_RDWR | os.O_CREAT))
        try:
            fcntl.flock(_held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fail(f"Logical Neuron Core(s) not available - Requested:lnc{visible} Available:0")
    for core in _cores:  # neuron-monitor shows the tag of each core's owner.
        Path(stand_in.FOLDER, f"tag of {core}").write_text(os.environ.get("NEURON_PROCESS_TAG", ""))
    if SETTINGS.get("fills_a_bank"):
        _held.append(os.open(f"{stand_in.FOLDER}/bank {cores[0] // 2}", os.O_RDWR | os.O_CREAT))
        try:
            fcntl.flock(_held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fail("Failed to allocate DEVICE memory", "Could not load the model status=4")


def execute():
    """Run one job, divided between this process's cores, and wait for it."""
    claim()
    first, *others = _cores[: SETTINGS.get("cores_used")]
    share = 1 / (1 + len(others)) + (0.2 if others else 0)  # Collectives take time too.
    milliseconds, now = SETTINGS["lnc_ms"][LNC - 1] * share, stand_in.now()
    for core in others:
        stand_in.reserve(core, milliseconds, now)
    stand_in.run_job(str(first), milliseconds, now)


def workload(worker):
    """A model for `call:`, for tests of many workers, each of which would else import torch."""
    claim()
    stand_in.record("owners", lnc=LNC, cores=_cores, devices=worker.devices, count=worker.count)
    return execute
