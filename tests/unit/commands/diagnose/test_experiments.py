"""Which experiments `diagnose` chooses for a machine."""

from percore.cases import expansion
from percore.cases.machine import Machine
from percore.commands.diagnose import experiments
from percore.commands.diagnose.settings import DiagnoseSettings
from percore.devices.inventory import Inventory
from percore.settings.table import parse
from support import hosts
from support.running import call


def tried(topology, **given):
    settings = DiagnoseSettings(**parse({"models": call("noop"), **given})).filled()
    [spec] = expansion.expand(settings, Machine(topology, Inventory()))
    variants = experiments.experiments(spec, [], settings, topology)
    return {
        variant.experiment: [place.core for place in variant.parts[0].placement.counted]
        for variant in variants
    }


def test_the_experiments_follow_what_cores_share(tmp_path, machine):
    server = hosts.machine(tmp_path / "server", hosts.server(4, nodes=2, l3_cores=2))
    assert tried(server) == {
        "2 workers": ["cpu:0", "cpu:1"],
        "4 workers": ["cpu:0", "cpu:1", "cpu:2", "cpu:3"],
        "2 on one NUMA node": ["cpu:0", "cpu:1"],
        "2 on separate NUMA nodes": ["cpu:0", "cpu:2"],
        "2 on one physical core": ["cpu:0", "cpu:4"],
        "beside compute": ["cpu:0"],
        "beside memory traffic": ["cpu:0"],
        "sustained": [f"cpu:{number}" for number in range(8)],
    }
    machine()
    banks = tried(server, lnc=1)
    assert banks["2 on one memory bank"] == ["neuron:0", "neuron:1"]
    assert banks["2 on separate memory banks"] == ["neuron:0", "neuron:2"]
