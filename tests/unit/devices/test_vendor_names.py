"""Only a device family's own package names its vendor."""

import re

from support.running import ROOT


def test_no_shared_module_names_a_vendor():
    vendors = re.compile(
        r"neuron|nvidia|nvml|cuda|tensorrt|jetson|ascend|(?<![a-z])(tegra|dla|npu)s?(?![a-z])", re.I
    )
    package = ROOT / "harness/percore"
    exempt = {
        "devices/registry.py",  # It lists the built-in families.
        "settings/table.py",  # Its help text gives examples of cores.
    }
    shared = {
        str(path.relative_to(package)): path.read_text()
        for path in package.rglob("*.py")
        if path.parent.parent.name != "devices"
    }
    assert len(shared) > 100
    assert {name for name, source in shared.items() if vendors.search(source)} == exempt
