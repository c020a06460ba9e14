"""What is sent to a node, and its agent, without Ray. `make test-fleet` has the rest."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import onnx
import pytest

import percore
from percore.fleet import bundle, driver
from percore.fleet.agent import Agent
from percore.settings import toml_file
from percore.settings.load import LoadSettings
from percore.settings.secrets import HANDED_OVER
from percore.settings.table import Settings, parse
from support import graphs, http_servers, token_server
from support.running import BRIEF

pytestmark = pytest.mark.usefixtures("forked_children")


def run_on_a_node(packed, originals):
    """Return what an agent prints and saves, once the folder of `originals` is gone."""
    agent, printed, saved, status = Agent(), "", b"", None
    for name, path in packed.files.items():
        agent.append(name, Path(path).read_bytes(), os.access(path, os.X_OK))
    shutil.rmtree(originals)
    agent.start(packed.words, None, packed.folder, packed.environment)
    while status is None:
        more, result, status, _ = agent.news(1)
        printed, saved = printed + more, result or saved
    agent.stop()
    assert status == 0, printed + saved.decode()
    return printed, saved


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


def test_a_servers_files_and_secrets_reach_a_node(monkeypatch):
    Path("app").mkdir()
    shutil.copy(http_servers.__file__, "app/serve.py")
    start, notes = Path("app/start.sh").absolute(), Path("notes").absolute()
    start.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    start.chmod(0o755)
    Path("b.json").write_text('{"n": 1}')
    Path("w.gguf").write_text("weights")
    monkeypatch.setenv("TOKEN", "s3cr3t-2")
    variables = " ".join(f"--variable={name}" for name in ("API_KEY", "X_AUTH", HANDED_OVER))
    model = f"server:API_KEY=s3cr3t-1 {start} app/serve.py --port {{port}} {{w}}.gguf {variables}"
    typed = {"models": [f"{model} --notes={notes}"], "header": "X-Auth: ${TOKEN}", **BRIEF}
    typed |= {"request": "b.json", "option": "server.w=w", "layout": "1x1", "streams": 1}
    packed = bundle.pack(toml_file.parsed(typed, Settings), Settings, percore.Progress())
    assert set(packed.files) == {"app/start.sh", "app/serve.py", "b.json", "w.gguf"}
    monkeypatch.delenv("TOKEN")
    printed, saved = run_on_a_node(packed, "app")
    started, request, *_ = map(json.loads, notes.read_text().splitlines())
    assert started["variables"] == {"API_KEY": "s3cr3t-1", "X_AUTH": None, HANDED_OVER: None}
    assert (request["headers"]["x-auth"], request["body"]) == ("s3cr3t-2", '{"n": 1}')
    assert "s3cr3t" not in f"{packed} {printed} {saved}"


@pytest.mark.parametrize(
    "traffic, lengths",
    [
        ({"trace": "data/t.csv"}, (30, 5)),
        pytest.param(
            {"inputs": "data/p.txt", "sizes": "output_tokens=data/t.csv#output_tokens"},
            (8 + 3 + 2, 5),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_language_models_prompts_and_traces_reach_a_node(traffic, lengths):
    Path("data").mkdir()
    shutil.copy(token_server.__file__, "data/serve.py")
    Path("data/t.csv").write_text("timestamp,prompt_tokens,output_tokens\n1,30,5\n2,30,5\n")
    Path("data/p.txt").write_text("Why so?\n")
    model = "server:python -S data/serve.py --port {port} --step-ms=1 --slot-ms=0"
    typed = {"models": [model], "api": "chat", "layout": "1x1", "streams": 1, **traffic, **BRIEF}
    packed = bundle.pack(toml_file.parsed(typed, Settings), Settings, percore.Progress())
    tokens = json.loads(run_on_a_node(packed, "data")[1])["cases"][0]["tokens"]
    assert (tokens["prompt_tokens"], tokens["output_tokens"]) == lengths


def test_nodes_may_not_all_load_one_url():
    def pack(url):
        return bundle.pack({"models": [url]}, Settings, percore.Progress())

    assert pack("http://127.0.0.1:8000/e").words == ["run", "http://127.0.0.1:8000/e"]
    with pytest.raises(percore.UsageError, match="every node would load"):
        pack("http://server.invalid/e")
