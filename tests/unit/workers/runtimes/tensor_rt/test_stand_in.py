"""The stand-in for TensorRT keeps to the names of each real version."""

import json
import subprocess
import sys

import pytest

from support.devices import SAMPLES, needs_samples

VERSIONS = ["8.6.1", "10.3.0", "10.7.0", "10.16.1.11", "11.4.0.106"]


@needs_samples
@pytest.mark.parametrize("version", VERSIONS)
def test_the_stand_in_offers_no_name_that_the_real_version_lacks(machine, version):
    machine(version=version)
    script = (
        "import json, tensorrt as t\n"
        "ours = {n: c for n, c in vars(t).items() if getattr(c, '__module__', '') == 'tensorrt'}\n"
        "print(json.dumps({n: [*getattr(c, '__members__', vars(c))] for n, c in ours.items()}))"
    )
    offered = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    real = json.loads((SAMPLES / f"tensorrt-api/tensorrt-{version}.json").read_text())
    assert len(offered) > 20
    for owner, names in offered.items():
        if not owner.startswith("_"):
            assert owner in real["module"]
            public = {name for name in names if not name.startswith("_")}
            assert public <= set(real["classes"].get(owner, public)), owner
