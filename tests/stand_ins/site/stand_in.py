"""What the stand-ins share: their settings, and devices that serve one job at a time."""

import fcntl
import json
import os
import re
import struct
import threading
import time
from itertools import takewhile

SETTINGS = json.loads(os.environ["STAND_IN"])
FOLDER = SETTINGS["folder"]
_local = threading.local()


def record(name, **fields):
    with open(os.path.join(FOLDER, f"{name}.jsonl"), "a") as file:
        file.write(json.dumps(fields) + "\n")


def visible_devices(variable):
    """Return the devices that CUDA or CANN would give this process, by their documented rules."""
    if variable not in os.environ:
        return list(map(str, range(SETTINGS["devices"])))
    names = os.environ[variable].split(",")
    if variable == "CUDA_VISIBLE_DEVICES":
        names = list(takewhile(re.compile(r"\d+|(GPU|MIG)-\S+").fullmatch, names))
        return [name for name in names if name.startswith("MIG-")][:1] or names
    numbers = list(map(int, takewhile(str.isdecimal, names)))
    return list(map(str, numbers)) if numbers == sorted(set(numbers)) else []


def workload(worker):
    """A model for `call:`, which divides each job between its GPUs or NPUs."""
    is_gpu = worker.core.startswith("cuda")
    names = visible_devices("CUDA_VISIBLE_DEVICES" if is_gpu else "ASCEND_RT_VISIBLE_DEVICES")
    record("owners", visible=names, devices=worker.devices)
    milliseconds = SETTINGS["call_ms"] / len(names)
    return lambda: sleep_until(max(reserve(name, milliseconds, now()) for name in names))


def reserve(device, milliseconds, after):
    """Queue a job on a device that every process shares. Returns when it will end."""
    rival = "dla 0" if str(device).startswith("GPU") else "GPU-0abc"
    if SETTINGS.get("shared_dram") and is_busy(rival):
        milliseconds *= SETTINGS["shared_dram"]
    file = os.open(os.path.join(FOLDER, f"queue of {device}"), os.O_RDWR | os.O_CREAT)
    fcntl.flock(file, fcntl.LOCK_EX)
    [free] = struct.unpack("d", os.pread(file, 8, 0) or bytes(8))
    ends = max(free, after) + milliseconds / 1000
    os.pwrite(file, struct.pack("d", ends), 0)
    os.close(file)
    return ends


def run_job(device, milliseconds, after):
    """Queue a job and wait for it. Returns when it ended, by the device's clock."""
    asked = time.monotonic()
    ends = reserve(device, milliseconds, after)
    sleep_until(ends)
    if SETTINGS.get("record_jobs"):
        caller = {"pid": os.getpid(), "thread": threading.get_ident()}
        record("jobs", device=device, asked=asked, ends=ends, woke=time.monotonic(), **caller)
    return ends


def is_busy(device):
    try:
        with open(os.path.join(FOLDER, f"queue of {device}"), "rb") as file:
            return struct.unpack("d", file.read() or bytes(8))[0] > time.monotonic()
    except FileNotFoundError:
        return False


def now():
    """A caller that woke a little late is taken to be on time, so a busy host changes no rate."""
    due, moment = getattr(_local, "due", 0), time.monotonic()
    return due if moment - due < 0.015 else moment


def sleep_until(moment):
    _local.due = moment
    time.sleep(max(0, moment - time.monotonic()))
