"""What a result says of its machine."""

from percore.devices.cpu import host_checks
from percore.host import cpu, description
from support import hosts


def test_the_instance_type_is_read_and_its_id_is_not(tmp_path):
    dmi = {"board_vendor": "Amazon EC2", "product_name": "t3.large", "board_asset_tag": "i-0abc"}
    hosts.write(tmp_path / "sys/devices/virtual/dmi/id", dmi)
    topology = cpu.discover(tmp_path, [0])
    described = description.describe(topology, root=tmp_path)
    assert described.instance_type == "t3.large"
    assert "i-0abc" not in described.model_dump_json()
    assert described.fingerprint != description.describe(topology).fingerprint
    assert "burstable" in host_checks.limits(topology, tmp_path)[0]


def test_reruns_on_a_machine_share_a_mark_that_does_not_reveal_its_boot_id(tmp_path):
    topology = cpu.discover(tmp_path, [0])

    def boot(boot_id):
        hosts.write(tmp_path / "proc/sys/kernel/random", {"boot_id": boot_id})
        return description.describe(topology, root=tmp_path).boot

    assert boot("") is None
    assert boot("5ca1ab1e-0") == boot("5ca1ab1e-0") != boot("5ca1ab1e-1")
    assert "5ca1ab1e" not in boot("5ca1ab1e-0")
