"""Which cores there are, and where their workers go."""

import pytest

import percore
from percore.devices.ascend import discovery as ascend
from percore.devices.cuda import discovery as cuda
from percore.devices.neuron import discovery as neuron
from percore_workers.runtimes.tensor_rt.layout import count_layers
from support import hosts
from support.devices import SAMPLES, needs_samples, placed, shown
from support.machines import recorded


@pytest.mark.parametrize("old_tool", [False, True])
def test_trn2_has_both_sizes_and_is_asked_once_for_each(machine, old_tool):
    machine(old_tool=old_tool)
    lnc_1, lnc_2 = placed("neuron")
    assert shown(lnc_1, "NEURON_RT_VISIBLE_CORES") == list("01234567")
    assert shown(lnc_2, "NEURON_RT_VISIBLE_CORES") == list("0123")
    assert set(shown(lnc_2, "NEURON_LOGICAL_NC_CONFIG")) == {"2"}
    assert lnc_1.whole_instance and lnc_2.whole_instance
    assert [asked["lnc"] for asked in recorded("listings")] == [1, 2]


def test_an_inherited_allocation_is_kept_to(machine, monkeypatch):
    machine()
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "2-3")
    lnc_1, lnc_2 = placed("neuron")
    assert (
        shown(lnc_1, "NEURON_RT_VISIBLE_CORES")
        == shown(lnc_2, "NEURON_RT_VISIBLE_CORES")
        == ["2", "3"]
    )
    assert not lnc_1.whole_instance and "cannot be compared" in lnc_1.warnings[-1]
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    assert shown(placed("neuron")[0], "NEURON_RT_VISIBLE_CORES") == list("4567")
    with pytest.raises(percore.UsageError, match="no neuron:0 within reach"):
        placed("neuron:0")


def test_a_listing_of_more_chips_than_can_be_opened_is_cut_down(machine, tmp_path):
    machine(devices=6, instance="inf2.24xlarge")
    hosts.write(tmp_path, {"dev/neuron2": ""})
    [only] = placed("neuron")
    assert [place.core for place in only.places] == ["neuron:4", "neuron:5"]
    assert not only.whole_instance
    with pytest.raises(percore.UsageError, match="needs trn2 or later"):
        placed("neuron", lnc=2)


@pytest.mark.parametrize("sysfs_is_mounted", [True, False])
@pytest.mark.parametrize("chips", [[13], [1, 2], [0]])
def test_a_container_uses_every_chip_that_it_holds(machine, tmp_path, chips, sysfs_is_mounted):
    def locks(placement):
        return [part for place in placement.places for part in place.occupies]

    machine(devices=16, instance="trn2.48xlarge")
    if sysfs_is_mounted:
        folders = (f"sys/devices/virtual/neuron_device/neuron{n}" for n in range(16))
        hosts.write(tmp_path, {f"{folder}/core_count": 8 for folder in folders})
    [host] = placed("neuron", lnc=2)
    assert host.whole_instance

    machine(devices=16, instance="trn2.48xlarge", container=chips)
    hosts.write(tmp_path, {f"dev/neuron{chip}": "" for chip in chips})
    [pod] = placed("neuron", lnc=2)
    assert shown(pod, "NEURON_RT_VISIBLE_CORES") == [str(n) for n in range(4 * len(chips))]
    assert not pod.whole_instance
    assert locks(pod) == locks(host)[8 * chips[0] : 8 * (chips[-1] + 1)]


def test_no_core_gets_two_workers(machine):
    machine(holders=[4242])
    [twice] = placed("neuron:0,neuron:0,1", lnc=1)
    assert len(twice.places) == 2 and "4242" in twice.warnings[0]
    with pytest.raises(percore.UsageError, match="--streams"):
        placed("neuron", per_core=2)


def test_host_cpus_are_near_each_device_and_not_shared(machine, tmp_path):
    near = ["48-95,144-191"] * 4 + ["0-47,96-143"] * 8 + ["48-95,144-191"] * 4
    machine(devices=16, near=near, instance="trn2.48xlarge")
    [all_cores] = placed("neuron", hosts.machine(tmp_path, hosts.XEON_192), lnc=1)
    assert sorted(n for place in all_cores.places for n in place.cpus) == list(range(192))
    for index, place in enumerate(all_cores.places):
        assert {n % 96 >= 48 for n in place.cpus} == {not 32 <= index < 96}
    assert {place.threads for place in all_cores.places} == {1}


def test_gpus_and_mig_slices_go_by_uuid(machine, monkeypatch):
    machine(devices=2, mig=["3g.20gb", "4g.20gb"])
    [every] = placed("cuda")
    assert shown(every, "CUDA_VISIBLE_DEVICES") == ["GPU-0abc", "MIG-0def", "MIG-1def"]
    assert len({place.kind for place in every.places}) == 3 and every.whole_instance
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1d,7,0")
    [inherited] = placed("cuda:0", per_core=2)
    assert shown(inherited, "CUDA_VISIBLE_DEVICES") == ["MIG-1def"] * 2
    assert (inherited.layout, inherited.whole_instance) == ("1xcuda*2", False)


def test_npus_go_by_logical_id(machine, monkeypatch):
    machine(devices=2)
    assert shown(placed("npu")[0], "ASCEND_RT_VISIBLE_DEVICES") == ["0", "1"]
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "0-1")
    assert shown(placed("npu")[0], "ASCEND_RT_VISIBLE_DEVICES") == ["0"]


@pytest.mark.parametrize(
    ("device_id", "on_bus", "listed", "per_card", "whole"),
    [
        ("0xd802", 8, 8, 1, True),
        ("0xd802", 8, 2, 1, False),
        ("0xd803", 16, 16, 2, True),
        ("0xd500", 2, 4, 2, True),  # The two chips of a 310P Duo are one PCI device.
        ("0xd500", 2, 2, 2, False),
        ("0xd500", 1, 1, 2, False),
        ("0xd500", 2, 3, 2, False),
        ("0xd500", 1, 1, 1, True),
    ],
)
def test_a_container_with_some_of_the_npus_is_part_of_the_instance(
    machine, tmp_path, device_id, on_bus, listed, per_card, whole
):
    machine(devices=listed, chips_per_card=per_card)
    npu = {"vendor": "0x19e5", "class": "0x120000", "device": device_id}
    others = [{**npu, "class": "0x020000"}, {**npu, "vendor": "0x1d0f"}, {**npu, "physfn/x": ""}]
    others.append({**npu, "device": "0xa250"})  # A Kunpeng's compression engine.
    for slot, files in enumerate([npu] * on_bus + others):
        hosts.write(tmp_path / f"sys/bus/pci/devices/0000:{slot:02x}:00.0", files)
    assert placed("npu")[0].whole_instance == whole


@pytest.mark.parametrize(("on_host", "whole"), [(2, True), (8, False)])
def test_a_container_with_some_of_the_gpus_is_part_of_the_instance(
    machine, tmp_path, on_host, whole
):
    machine(devices=2, mig=["1g.5gb"] * 7)
    bound = {f"0000:{slot:02x}:00.0/vendor": "0x10de" for slot in range(on_host)}
    hosts.write(tmp_path / "sys/bus/pci/drivers/nvidia", {**bound, "new_id": ""})
    assert placed("cuda")[0].whole_instance == whole


@pytest.mark.parametrize(
    ("profiles", "whole"),
    [
        (["1g.5gb"], False),
        (["1g.5gb"] * 6, False),
        (["1g.5gb+me", *["1g.5gb"] * 6], True),
        (["4g.20gb"], False),
        (["3g.20gb"] * 2, True),
        (["3g.20gb", "2g.10gb", "1g.5gb"], False),
        (["7g.40gb"], True),
        (["4c.7g.40gb"], False),
        (["4c.7g.40gb", "3c.7g.40gb"], True),
    ],
)
def test_mig_slices_are_the_whole_instance_only_if_they_fill_their_gpu(machine, profiles, whole):
    machine(devices=2, mig=profiles)
    assert placed("cuda")[0].whole_instance == whole


@pytest.mark.parametrize(("name", "share"), [("NVIDIA A30", 1), ("NVIDIA H100 80GB HBM3", 4 / 7)])
def test_a_slices_share_depends_on_its_gpu(name, share):
    [listed] = cuda.parse(f"GPU 0: {name} (UUID: GPU-0)\n  MIG 4g.24gb Device 0: (UUID: MIG-0)")
    assert listed.share == pytest.approx(share)


@pytest.mark.parametrize(("percent", "whole"), [("25", False), ("100", True)])
def test_a_share_of_a_gpu_under_mps_is_part_of_the_instance(machine, monkeypatch, percent, whole):
    machine(devices=1)
    monkeypatch.setenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent)
    assert placed("cuda")[0].whole_instance == whole


@pytest.mark.parametrize("row", ["8  1  0  Ascend 310P3", "8  0  0  Ascend 310P3vir02"])
def test_a_cards_second_chip_or_a_virtual_npu_is_part_of_the_instance(machine, monkeypatch, row):
    machine(devices=1)
    listing = f"NPU ID  Chip ID  Chip Logic ID  Chip Name\n{row}"
    monkeypatch.setattr(ascend, "chips", lambda: ascend.parse_map(listing))
    assert not placed("npu")[0].whole_instance


@needs_samples
@pytest.mark.parametrize(
    ("name", "physical", "has_lnc"),
    [
        ("output-format_trn3_FIXTURE", range(8), True),
        ("trn2-3xl_lnc2", range(8), True),
        ("trn1-2xl", range(2), False),
        ("trn2-48xl_docs_sdk2.32", range(120, 128), True),
        ("trn2-48xl_docs_sdk2.22", range(120, 128), True),
    ],
)
def test_real_neuron_ls(name, physical, has_lnc):
    listing = neuron.parse((SAMPLES / f"neuron/neuron-ls_{name}.json").read_text())
    assert (listing.chips[-1].physical, listing.has_lnc) == (physical, has_lnc)


@needs_samples
def test_real_npu_smi_and_engine_inspector():
    def sample(name):
        return (SAMPLES / name).read_text()

    duo = ascend.parse_map(sample("ascend/map_310p.txt"))
    assert [(chip.card, chip.logical) for chip in duo[3:5]] == [(2, 3), (4, 4)]
    assert [chip.logical for chip in ascend.parse_map(sample("ascend/map_910b.txt"))] == [*range(8)]
    assert ascend.parse_topology(sample("ascend/topo_910b3.txt"))[2] == tuple(range(96, 120))
    strict, fallback, gpu = (
        count_layers(sample(f"nvidia/inspector_{name}.json"))
        for name in (
            "dla_strict_trt10.3.rebuilt",
            "dla_fallback_trt10.3.rebuilt",
            "gpu_resnet_a100_fp16",
        )
    )
    assert strict == {"dla": 1, "reformat": 0, "gpu": 0}
    assert fallback == {"dla": 4, "reformat": 22, "gpu": 11}
    assert gpu["gpu"] > gpu["dla"] == 0
