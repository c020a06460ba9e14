"""What is sent to a node, and its agent, without Ray. `make test-fleet` has the rest."""

import venv
from pathlib import Path

import onnx

import percore
from percore.fleet import bundle, driver
from percore.fleet.agent import Agent
from percore.settings.load import LoadSettings
from percore.settings.table import parse
from support import graphs


def test_a_node_without_percore_says_so(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("bare")
    agent, printed, status = Agent(str(Path("bare/bin/python").absolute())), "", None
    agent.start(["run"], None)
    while status is None:
        more, _, status, _ = agent.news(1)
        printed += more
    agent.stop()
    assert "percore is not installed" in driver.why(printed, status)


def test_weights_in_another_file_travel_and_the_words_keep_the_settings():
    Path("a/b").mkdir(parents=True)
    model = onnx.load(graphs.conv())
    onnx.save(model, "a/b/m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    Path("a/t.txt").write_text("1\n2")
    given = {"models": ["a/b/m.onnx", "resnet50"], "arrivals": "a/t.txt", "p99": "0.2s", "out": "x"}
    given["reference"] = graphs.relu("a/r.onnx")
    packed = bundle.pack(parse(given, LoadSettings), LoadSettings, percore.Progress())
    assert set(packed.files) == {"b/m.onnx", "b/w", "t.txt", "r.onnx"}
    words = "load b/m.onnx resnet50 --reference r.onnx --p99 200ms --arrivals ./t.txt"
    assert " ".join(packed.words) == words
