"""A case keeps the id that a release gave it."""

import pytest

import percore
from support import graphs
from support.running import call

pytestmark = pytest.mark.usefixtures("forked_children")


def ids(model, command=percore.run, **settings):
    cases = command(model, dry_run=True, oversubscribe=True, **settings).cases
    return " ".join(case.id for case in cases)


def test_case_ids_on_cpus():
    assert ids(call("sleeps"), layout="2x1", batch="1,8", streams="1,2") == (
        "374f871e5306 566355070dd0 8c0355b2c884 38bbcfbf9965"
    )
    settings = {"option": "onnxruntime.spin=on,off", "shape": "sequence_length=16"}
    assert ids(graphs.embedding(), layout="1x2", dtype="fp32,int8", **settings) == (
        "0ed4025cd099 b0559cad07da 9003e7686001 830f16ef0f50"
    )
    assert ids(call("sleeps"), percore.diagnose, layout="1x1") == "b30029d779df 33005a4b56b3"


def test_case_ids_on_devices(machine):
    machine(dlas=2)
    cores = ["dla:0,dla:1", "dla,cuda:0"]
    assert ids(graphs.conv(), backend="tensorrt", cores=cores, per_core="1,2") == (
        "90bdff15bc52 0757afb1f5bb f41463e830d9 11dc0d54c581"
    )
    assert ids(call("sleeps"), cores="neuron", lnc="1,2") == "ab6102876f56 01bb0f919695"
