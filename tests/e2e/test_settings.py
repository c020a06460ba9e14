"""Which settings a run refuses, and which of them make a case's id."""

from pathlib import Path

import pytest

import percore
from support import graphs
from support.running import call

pytestmark = pytest.mark.usefixtures("forked_children")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"duration": "0"}, "--duration: '0' must be above zero"),
        ({"duration": "nan"}, "not a time"),
        ({"duration": 1, "iterations": 5}, "exclude each other"),
        ({"shared_prefixes": "new"}, "add --api chat"),
        ({"margin": 0.5}, "ambiguous"),
        ({"margin": "0.25"}, "write 0.25% or 25%"),
        ({"batch": 0}, "--batch"),
        ({"layout": "2"}, "workers x threads"),
        ({"layout": "1000x1"}, "--oversubscribe"),
        ({"per_core": 2}, "--oversubscribe"),
        ({"layout": "2000x1", "oversubscribe": True}, "limit is 1024"),
        ({"batch": range(1, 502)}, "limit is 500"),
        ({"durration": 1}, "did you mean 'duration'"),
        ({"backend": "onnx-runtime"}, "did you mean 'onnxruntime'"),
        ({"backend": "call"}, "cannot run resnet50"),
        ({"option": "onnxruntime.spinn=on"}, "did you mean 'onnxruntime.spin'"),
        ({"option": "onnxruntime.spin=maybe"}, "on, off, calls"),
        ({"option": "onnxruntime.provider=Nope"}, "CPUExecutionProvider"),
        ({"cores": "cpu:9999"}, "may not use CPU 9999"),
        ({"cores": "tpu"}, "not a core"),
        ({"random_weights": True}, "given by name"),
        ({"models": "hf:"}, "names no model"),
        ({"lnc": 2, "cores": "cpu"}, "Neuron cores only"),
        ({"compiler_args": "-O3"}, "--compiler-args"),
        ({"models": "absent.onnx"}, "no such file"),
        ({"models": "model.h5"}, "FILE.onnx"),
        ({"models": call("absent")}, "has no function 'absent'"),
        ({"models": call("noop"), "shape": "x=1"}, "makes its own inputs"),
        ({"python": "/nowhere/python"}, "not a program"),
        ({"python": "/bin/false"}, "does not run as Python"),
        ({"out": "nowhere/x.json"}, "cannot write"),
        ({"out": "x.html"}, "--report"),
        ({"report": "x.doc"}, ".md"),
        ({"resume": True}, "no unfinished"),
    ],
)
def test_bad_settings_are_refused_before_any_compiling(empty_cache, settings, cause):
    with pytest.raises(percore.UsageError, match=cause):
        percore.run(**settings)
    assert not list(empty_cache.glob("percore-*"))


def test_an_id_follows_the_settings_and_not_the_folder():
    def ids(*models, **settings):
        result = percore.run(*models, layout="1x1", dry_run=True, **settings)
        return [case.id for case in result.cases]

    Path("other").mkdir()
    here, there = graphs.relu(), graphs.relu("other/relu.onnx")
    assert ids(here) == ids(there, batch=1, duration=9, option="onnxruntime.spin=on")
    assert len({*ids(here, batch="1,2"), *ids(here, option="onnxruntime.spin=off")}) == 3
    assert len(set(ids(here, there))) == 2
