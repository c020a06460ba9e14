"""The sensors of the host and of each device family."""

import json
import math
import os
import re
import struct
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from percore.devices.ascend.family import parse_npu_common
from percore.devices.cpu import sensors as linux
from percore.devices.cuda import jetson, nvml
from percore.devices.dla import power as dla_power
from percore.devices.neuron import monitor as neuron_monitor
from percore.host.places import Device
from percore.measure import sampler
from support import hosts
from support.devices import SAMPLES, needs_samples, placed
from support.machines import STAND_INS
from support.running import wait_for

SCRIPTED_MONITOR = """#!/usr/bin/env python3
import json, os, time
for number in range(1, 5):
    while not os.path.exists(f"asked {number}"):
        time.sleep(0.01)
    counters = {"neuroncores_in_use": {"0": {"neuroncore_utilization": number}}}
    runtimes = [{"report": {"neuroncore_counters": counters}}]
    print(json.dumps({"neuron_runtime_data": runtimes, "padding": "x" * 1_500_000}), flush=True)
    open(f"printed {number}", "w").close()
"""


def test_what_is_absent_is_unknown(tmp_path):
    sensor = linux.Linux([0], tmp_path)
    assert sensor.counters() == sensor.gauges() == {}


def test_the_hosts_readings(tmp_path):
    rapl = "sys/class/powercap/intel-rapl:0"
    files = {
        "proc/stat": "cpu  9 9 9 9 9 9 9 9\ncpu0 100 0 50 7 0 0 0 25 0 0\ncpu1 9 9 9 9 9 9 9 9",
        "proc/pressure/cpu": "some avg10=0.00 avg60=0.00 avg300=0.00 total=2000000",
        "proc/vmstat": "pswpin 3\npswpout 4",
        "proc/self/cgroup": "0::/a",
        "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/a/cpu.stat": "nr_periods 10\nnr_throttled 6",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": 2400000,
        "sys/class/thermal/thermal_zone0/temp": 61500,
        "sys/class/thermal/thermal_zone1/temp": -256000,
        f"{rapl}/name": "package-0",
        f"{rapl}/energy_uj": 99_000_000,
        f"{rapl}/max_energy_range_uj": 100_000_000,
    }
    sensor = linux.Linux([0], hosts.write(tmp_path, files))
    assert sensor.gauges() == {"cpu.mhz": 2400, "host.celsius": 61.5}
    assert sensor.counters() == {
        "cpu:0.busy": 1.5,
        "cpu:0.steal": 0.25,
        "pressure.cpu": 2,
        "swap.pages": 7,
        "cgroup.periods": 10,
        "cgroup.throttled_periods": 6,
        "cpu.watts": 0,
    }
    hosts.write(tmp_path, {f"{rapl}/energy_uj": 2_000_000})  # It has wrapped.
    assert sensor.counters()["cpu.watts"] == 3
    (tmp_path / rapl / "energy_uj").unlink()
    assert "cpu.watts" not in sensor.counters() and sensor.forbidden() == ["RAPL energy"]


def test_rates_are_weighted_by_time_and_levels_by_sample():
    stretches = [
        sampler.SensorWindow(1, {"a": 4}, [(0, {"b": 1})]),
        sampler.SensorWindow(3, {"a": 0}, [(1, {"b": 3})]),
    ]
    assert sampler.summary(stretches) == {"a": 1, "b": 2}


def test_a_missing_tegrastats_field_is_not_an_idle_one():
    assert jetson.parse_tegrastats("RAM 1/2MB SWAP 0/9MB GR3D_FREQ @[314,314]") == {
        "cuda:0.mhz": 314
    }
    line = "NVDLA0 42%@1600 NVDLA1   off VDD_GPU_SOC 3000mW/1mW VIN_SYS_5V0 500mW/1mW"
    assert jetson.parse_tegrastats(line) == {
        "dla:0.load": 0.42,
        "dla:1.load": 0,
        "board.watts": 3.5,
    }


@needs_samples
def test_real_monitors():
    def tegrastats(name):
        return jetson.parse_tegrastats((SAMPLES / f"nvidia/tegrastats_{name}.txt").read_text())

    assert tegrastats("jp4_xavier_nx") == {
        "emc.load": 0.1, "emc.mhz": 1600, "cuda:0.load": 0.62, "cuda:0.mhz": 306,
        "board.watts": 4.067,
    }  # fmt: skip
    assert tegrastats("jp6_agx_orin_padded_spaces")["board.watts"] == pytest.approx(12.377)
    assert tegrastats("jp7.1_thor")["board.watts"] == 19.78
    assert "emc.load" not in tegrastats("jp6_agx_orin_short_form")
    for path in SAMPLES.glob("nvidia/tegrastats_*"):
        assert 1 < jetson.parse_tegrastats(path.read_text())["board.watts"] < 60, path
    assert parse_npu_common((SAMPLES / "ascend/common_910b.txt").read_text()) == {
        0: {"load": 0, "mhz": 1000, "celsius": 46, "watts": 69}
    }
    for path in SAMPLES.glob("neuron/neuron-monitor_*"):
        first = path.read_text().splitlines()[0]
        assert not neuron_monitor.parse_neuron_monitor(first), (
            "a first record covers too little time"
        )
        later = neuron_monitor.parse_neuron_monitor(re.sub(r'"period":[\d.]+', '"period":1', first))
        assert later.get("neuron:1.load") == (0.01 if "workers" in path.name else None)


def fail(*_):
    raise ValueError("unreadable")


@pytest.mark.parametrize(
    "step", ["__init__", "prepare", "begin", "counters", "gauges", "worked", "forbidden", "close"]
)
def test_a_sensor_that_fails_at_any_step_leaves_the_others_working(machine, monkeypatch, step):
    machine(nvml={"celsius": 50})
    monkeypatch.syspath_prepend(STAND_INS / "site")
    monkeypatch.setattr(linux.Linux, step, fail)
    with closing(
        sampler.SensorSampler([0], [Device("cuda", 0, "A100", occupies=("GPU-0abc",))])
    ) as sensors:
        sensors.prepare([])
        assert "cuda.celsius" in sensors.survey()[0]
        assert sampler.summary([sensors.end()])["cuda:0.celsius"] == 50
    assert sensors.failures == {"Linux": "ValueError: unreadable"}


def test_one_unreadable_chip_does_not_hide_the_others(machine, monkeypatch):
    common = (
        "Chip ID : NA\nTemperature(C) : 1\n"
        "Chip ID : 1\nAicore curFreq(MHZ) : 1.0.0\nTemperature(C) : 46\nChip ID :"
    )
    assert parse_npu_common(common) == {1: {"celsius": 46}}

    cores = {"0": {"neuroncore_utilization": None}, "1": {"neuroncore_utilization": 50}}
    runtimes = [
        {"error": "it has exited", "report": None},
        {"report": {"neuroncore_counters": {"period": 1, "neuroncores_in_use": cores}}},
    ]
    record = json.dumps({"neuron_runtime_data": runtimes})
    assert neuron_monitor.parse_neuron_monitor(record) == {"neuron:1.load": 0.5}

    machine(nvml={"celsius": 50})
    monkeypatch.syspath_prepend(STAND_INS / "site")
    assert nvml.Nvml({"cuda:0": "lost", "cuda:1": "GPU-1abc"}).gauges() == {"cuda:1.celsius": 50}


@pytest.mark.timeout(10)
def test_a_thermal_zone_that_is_powered_down_is_passed_over(tmp_path):
    """On JetPack 6 such a zone answers EAGAIN, as a pipe that has a writer and no data does."""
    hosts.write(tmp_path, {"sys/class/thermal/thermal_zone0/temp": 48000})
    powered_down = tmp_path / "sys/class/thermal/thermal_zone2/temp"
    powered_down.parent.mkdir()
    os.mkfifo(powered_down)
    with open(powered_down, "r+b", buffering=0):
        assert linux.Linux([0], tmp_path).gauges() == {"host.celsius": 48}


def test_the_memory_rail_of_an_agx_orin_is_counted_once():
    made_up = (
        "VDD_GPU_SOC 9000mW/1mW VDD_CPU_CV 2000mW/1mW VIN_SYS_5V0 5000mW/1mW "
        "VDDQ_VDD2_1V8AO 1900mW/1mW"
    )
    assert jetson.parse_tegrastats(made_up) == {"board.watts": 16}


@pytest.mark.parametrize("driver", [470, 535])
def test_throttle_reasons_are_read_on_old_and_new_drivers(machine, monkeypatch, driver):
    machine(nvml={"reasons": 0x40}, driver=driver)
    monkeypatch.syspath_prepend(STAND_INS / "site")
    readings = nvml.Nvml({"cuda:0": "GPU-0abc"}).gauges()
    assert readings == {"cuda:0.slowed_by_heat": 1, "cuda:0.slowed_by_power": 0}


@pytest.mark.parametrize(
    ("at_start", "at_end", "worked"),
    [
        (("suspended", 0), ("suspended", 0), {"dla:0": False}),
        (("active", 9000), ("suspended", 9500), {"dla:0": False}),  # Left on by earlier work.
        (("active", 9000), ("suspended", 10300), {"dla:0": True}),
        (("suspended", 0), ("suspended", 520), {"dla:0": True}),
        (("suspended", 0), ("active", 200), {"dla:0": True}),
        (("active", ""), ("suspended", ""), {}),
        (("unsupported", 0), ("unsupported", 0), {}),
    ],
)
def test_a_dla_is_judged_by_its_whole_turn(machine, tmp_path, at_start, at_end, worked):
    def set_state(status, active_ms):
        power = tmp_path / "sys/bus/platform/devices/15880000.nvdla0/power"
        hosts.write(power, {"runtime_status": status, "runtime_active_time": active_ms})

    machine()
    set_state(*at_start)
    sensor = dla_power.DlaPower()
    sensor.begin()
    set_state(*at_end)
    assert sensor.worked() == worked


def next_readings(sensor):
    readings = {}
    wait_for(lambda: readings.update(sensor.gauges()) or readings, seconds=10)
    return readings


def test_the_monitor_numbers_cores_as_each_case_does(machine, tmp_path):
    machine()
    (tmp_path / "queue of 3").write_bytes(struct.pack("d", math.inf))  # Core 3 stays busy.
    with closing(neuron_monitor.NeuronMonitor()) as monitor:
        for lnc in (1, 2):
            machine(workers_lnc=lnc)
            monitor.prepare(placed("neuron", lnc=lnc)[0].places)
            readings = next_readings(monitor)
            assert (readings["neuron:3.own_load"], len(readings)) == (0.99, 8 // lnc + 1)


def test_a_record_of_another_lnc_is_ignored():
    counters = {"neuroncores_in_use": {"2": {"neuroncore_utilization": 50}}}
    record = {
        "neuron_runtime_data": [{"report": {"neuroncore_counters": counters}}],
        "neuron_hardware_info": {"logical_neuroncore_config": 2},
    }
    assert neuron_monitor.parse_neuron_monitor(json.dumps(record), lnc=2) == {"neuron:2.load": 0.5}
    assert neuron_monitor.parse_neuron_monitor(json.dumps(record), lnc=1) == {}


def test_a_turn_gets_no_record_from_before_it_however_long_records_are(machine, tmp_path):
    """Each record is longer than a pipe holds, and its load is its number."""
    machine()
    tool = tmp_path / "bin/neuron-monitor"
    hosts.write(tmp_path, {tool: SCRIPTED_MONITOR})
    tool.chmod(0o755)

    def print_record(number):
        Path(f"asked {number}").touch()
        wait_for(Path(f"printed {number}").exists, seconds=5)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
        monitor = neuron_monitor.NeuronMonitor()
    with closing(monitor):
        print_record(1)  # The workers are loading, and nothing asks for readings.
        monitor.begin()
        print_record(2)  # Its period began before the turn did.
        time.sleep(0.05)
        assert monitor.gauges() == {}
        print_record(3)
        assert next_readings(monitor) == {"neuron:0.load": 0.03}


def test_one_slow_read_does_not_silence_a_sensor_but_two_do(monkeypatch):
    clock, delays = SimpleNamespace(now=0.0), iter([0, 0.05, 0, 0.05, 0.05])

    def gauges(_):
        clock.now += next(delays)
        return {"cpu.mhz": 1}

    monkeypatch.setattr(linux.Linux, "gauges", gauges)
    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with closing(sampler.SensorSampler([0], [])) as sensors:
        assert [bool(sensors.sample()) for _ in range(6)] == [True] * 5 + [False]
