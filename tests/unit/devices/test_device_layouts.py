"""Which devices and host CPUs a worker gets when it spans several."""

import json

import pytest

import percore
from percore.cases.machine import Machine
from percore.devices.inventory import Inventory
from percore.devices.neuron.monitor import parse_neuron_monitor
from percore.devices.registry import families
from percore.host import cpu
from percore.settings.table import Settings, parse
from support import hosts
from support.devices import placed, shown

VISIBLE = "NEURON_RT_VISIBLE_CORES"


def searched(cores, backend="call"):
    machine = Machine(cpu.discover(), Inventory())
    placements = machine.placements(cores, backend, Settings(), every_layout=True)
    assert all(placement.whole_instance for placement in placements)
    return " ".join(placement.layout for placement in placements)


def test_neuron_workers_get_adjacent_cores_at_both_sizes(machine):
    machine(devices=2)
    placements = placed("neuron", layout="8x1,4x2,2x4")
    assert [(p.lnc, p.layout, shown(p, VISIBLE), p.whole_instance) for p in placements] == [
        (lnc, layout, cores, lnc == 2)
        for lnc in (1, 2)
        for layout, cores in [
            ("8x1", list("01234567")),
            ("4x2", ["0-1", "2-3", "4-5", "6-7"]),
            ("2x4", ["0-3", "4-7"]),
        ]
    ]
    assert all("--layout gives each LNC a different" in p.warnings[-1] for p in placements)
    last = placements[-2].places[-1]
    assert (last.core, last.devices) == ("neuron:6", ("neuron:6", "neuron:7"))
    assert last.device_ids == "6,7"
    assert last.occupies == tuple(f"neuron:0000:11:00.0:{core}" for core in range(4, 8))


def test_a_layout_runs_at_each_size_that_it_fits(machine):
    machine()
    placements = placed("neuron", layout="4x2,2x2")
    assert [(p.lnc, p.layout) for p in placements] == [(1, "4x2"), (1, "2x2"), (2, "2x2")]
    assert not any("cannot be compared" in warning for p in placements for warning in p.warnings)
    with pytest.raises(
        percore.UsageError, match=r"at LNC=2: it needs 8 .* try --layout 4x1,2x2,1x4"
    ):
        placed("neuron", layout="4x2", lnc="1,2")


@pytest.mark.parametrize(
    ("cores", "settings", "layouts"),
    [
        ("neuron", {}, "8xneuron 4x2 2x4 1x8 4xneuron 2x2 1x4"),
        ("neuron", {"devices": 6, "instance": "inf2.24xlarge"}, "12xneuron 6x2 3x4 2x6 1x12"),
        ("neuron", {"devices": 16, "instance": "trn1n.32xlarge"}, "32xneuron 16x2 4x8 2x16 1x32"),
        ("cuda", {"devices": 6}, "6xcuda 3x2 2x3 1x6"),
        ("cuda", {"devices": 4, "gpus": ["A100", "A100", "L4", "L4"]}, "4xcuda 2x2"),
        ("cuda", {"devices": 2, "mig": ["3g.20gb", "3g.20gb"]}, "3xcuda"),
        ("dla", {"dlas": 2}, "2xdla"),
    ],
)
def test_a_search_gets_the_allowed_layouts_that_use_every_device(machine, cores, settings, layouts):
    machine(**settings)
    assert searched(cores) == layouts


def test_a_backend_of_one_device_is_offered_no_other_layout(machine):
    machine(devices=4)
    assert searched("cuda", "tensorrt") == "4xcuda"


@pytest.mark.parametrize(
    ("cores", "layout", "settings", "cause"),
    [
        ("neuron", "2x3", {}, "power of two"),
        ("neuron:1-2", "1x2", {}, "first core a multiple"),
        ("neuron:0,2", "1x2", {}, "consecutive"),
        ("neuron", "8x4", {"devices": 16, "instance": "trn1.32xlarge"}, "1, 2, 8, 16 or 32"),
        ("neuron", "4x3", {"devices": 6, "instance": "inf2.24xlarge"}, "whole chips"),
        ("cuda", "2x2", {"devices": 3}, "needs 4 devices, and --cores gives 3"),
        ("cuda", "1x2", {"devices": 2, "gpus": ["A100", "L4"]}, "must be alike"),
        ("cuda:1-2", "1x2", {"devices": 2, "mig": ["3g.20gb", "3g.20gb"]}, "one MIG slice"),
        ("dla", "1x2", {"dlas": 2}, "only one dla core; try --layout 2x1"),
        ("dla,cuda", "1x1", {"dlas": 2}, "one kind"),
    ],
)
def test_a_group_that_the_vendor_forbids_is_refused(machine, cores, layout, settings, cause):
    machine(**settings)
    with pytest.raises(percore.UsageError, match=cause):
        placed(cores, layout=layout)


def test_groups_begin_where_the_vendor_allows(machine, monkeypatch):
    machine()
    monkeypatch.setenv(VISIBLE, "1-6")
    monkeypatch.setenv("NEURON_VISIBLE_DEVICES", "0-7")
    [placement] = placed("neuron", layout="2x2", lnc=1)
    assert shown(placement, VISIBLE) == ["2-3", "4-5"]
    assert shown(placement, "NEURON_VISIBLE_DEVICES") == [None, None]


def test_a_worker_has_the_host_cpus_of_all_its_devices(machine, tmp_path):
    machine(devices=2, near=["0-15", "16-31"])
    topology = hosts.machine(tmp_path, hosts.server(32, 2, 16, smt=False))
    single, pairs, whole = placed("neuron", topology, layout="8x1,4x2,1x8", lnc=2)
    shares = [place.cpus for place in single.places]
    assert [place.cpus for place in pairs.places] == [
        sorted(shares[first] + shares[first + 1]) for first in range(0, 8, 2)
    ]
    assert set(pairs.places[2].cpus + pairs.places[3].cpus) == set(range(16, 32))
    assert [placement.places[0].threads for placement in (single, pairs, whole)] == [4, 8, 32]


def test_sensors_and_containers_cover_every_device_of_a_worker(machine):
    machine(devices=4)
    for name, sensed in [("cuda", {f"cuda:{n}": f"GPU-{n}abc" for n in range(4)}), ("npu", None)]:
        [placement] = placed(name, layout="2x2")
        [sensor] = families()[name].sensors([0], placement.places)
        assert sensor.args[0] == (sensed or [f"npu:{n}" for n in range(4)])
        assert list(families()[name].container_needs(placement.places).resources.values()) == [4]


def test_only_the_load_on_a_workers_own_cores_confirms_them():
    def process(busy):
        cores = {str(core): {"neuroncore_utilization": 50 * (core == busy)} for core in range(4)}
        report = {"neuroncore_counters": {"neuroncores_in_use": cores}}
        return {"neuron_runtime_tag": "percore-2-3", "report": report}

    record = {"neuron_runtime_data": [process(busy) for busy in (1, 2, 3)]}
    readings = parse_neuron_monitor(json.dumps(record))
    own = {name: load for name, load in readings.items() if "own" in name}
    assert own == {"neuron:2.own_load": 0.5, "neuron:3.own_load": 0.5}


@pytest.mark.parametrize(("layouts", "default"), [("1x8", (1, "1x8")), ("1x4,2x2", (2, "1x2"))])
def test_the_untuned_worker_is_the_narrowest_that_was_asked_for(machine, layouts, default):
    machine()
    settings = Settings(**parse({"layout": layouts}))
    request = Machine(cpu.discover(), Inventory()).request("neuron", "call", settings)
    [placement] = placed("neuron", **families()["neuron"].untuned(request))
    assert (placement.lnc, placement.layout) == default


@pytest.mark.parametrize(
    ("cores", "lnc", "chips", "inside"),
    [("neuron:0,2", 1, 1, "0,2"), ("neuron:5,14-15", 2, 2, "1,6,7")],
)
def test_a_container_has_the_measured_neuron_cores(machine, cores, lnc, chips, inside):
    machine(devices=4)
    needs = families()["neuron"].container_needs(placed(cores, lnc=lnc)[0].places)
    assert (*needs.resources.values(), needs.environment) == (chips, {VISIBLE: inside})


def test_a_container_has_the_measured_gpus_and_no_mig_slice(machine):
    machine(devices=3, mig=["3g.20gb"])
    needs = families()["cuda"].container_needs(placed("cuda:0,2")[0].places)
    [gpus] = needs.compose["deploy"]["resources"]["reservations"]["devices"]
    assert gpus["device_ids"] == ["0", "2"]
    assert families()["cuda"].container_needs(placed("cuda:1")[0].places) is None
