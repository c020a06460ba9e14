"""The manual's commands, Python blocks and examples run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import percore
from percore import registry
from percore.cli.app import app
from percore.settings import toml_file
from support import graphs
from support.manual import MANUAL, PAGES
from support.running import BRIEF_FLAGS, ROOT, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def blocks_of(language, text=MANUAL):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_python_example(capsys):
    """Every Python block of the manual runs, with a smaller model in place of ResNet-50."""
    for example in blocks_of("python"):
        exec(example.replace('"resnet50"', repr(graphs.relu())), {})
    assert "1x1 batch 2" in capsys.readouterr().out


def test_the_manuals_experiment_files(machine):
    machine(dlas=2)
    experiments = [block for block in blocks_of("toml") if not block.startswith("[project")]
    assert experiments
    for experiment in experiments:
        Path("e.toml").write_text(experiment)
        models = [graphs.conv(name) for name in re.findall(r'"(\w+\.onnx)"', experiment)]
        [case] = percore.run("e.toml", dry_run=True, oversubscribe=True).cases
        assert ([part.model for part in case.parts], case.error) == (models, None)


@pytest.mark.long
def test_the_readmes_commands():
    """On a tiny model, briefly, and for a target that the busiest host meets.

    Those that fetch a model are only parsed.
    """
    graphs.relu("model.onnx")
    shutil.copytree(ROOT / "examples", "examples")
    assert len(commands_of(PAGES[0])) >= 5
    for printed in commands_of(PAGES[0]):
        words = ["20s" if before == "--p99" else word for before, word in pairwise(["", *printed])]
        if any(word.startswith("hf:") for word in words):
            invoke(*words, "--help")
        elif words[0] in registry.MEASURING:
            invoke(*words, *BRIEF_FLAGS, "--budget=2s")
        else:
            invoke(*words)


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_quick_start_runs_as_typed(empty_cache, monkeypatch):
    """It installs percore from a copy of the tracked files, and downloads a real model."""
    listed = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, name)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    readme = PAGES[0].read_text()
    done = subprocess.run(
        ["bash", "-ec", blocks_of("sh", readme)[0]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^Order (at most )?\d+ x ", done.stdout, re.M)  # Other tests run too.
    [option] = json.loads(Path("order/order.json").read_text())["options"]
    assert option["instances"] * option["operating_rate"] >= 500
    assert Path("order/order.html").is_file() and Path("order/served/server.py").is_file()


def commands_of(page):
    """The words after `percore` of each command in a page's shell blocks and workflows."""
    blocks = "".join(blocks_of("(?:sh|yaml)", page.read_text())).replace("\\\n", " ")
    lines = re.findall(r"^(?: *- run: )?percore (.*)", blocks, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if commands_of(p)], ids=lambda p: p.name)
def test_the_manuals_commands(page):
    """Those that measure are dry runs, and those that read results get stored ones.

    Any that needs a download, a vendor's interpreter or a cluster only has its settings parsed.
    """
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/prices.csv", ".")
    for folder in ("fleet", "old", "new"):
        os.mkdir(folder)
    for name in ("model", "old", "new", "old/model", "new/model", "fp32", "int8"):
        graphs.linear(f"{name}.onnx")
    np.savez("rows.npz", x=np.random.default_rng(0).random((200, 64), np.float32))
    for words in commands_of(page):
        name, *rest = words
        command = typer.main.get_command(app).commands[name]
        given = command.make_context(name, list(rest)).params
        if name in registry.MEASURING:
            table = registry.measuring(name).settings_type
            flags = {key: value for key, value in given.items() if value and key in table.offered()}
            toml_file.parsed({**flags, "out": None}, table)
        if re.search(r"hf:|-python|--ray|--watch|--verify|path/to", " ".join(words)):
            continue
        if any(word.startswith(("server:", "http:")) for word in words):  # These refuse more flags.
            invoke(*words, "--dry-run")
            continue
        named = given.get("results") or given.get("models") or []
        if saved := [word for word in named if word == "fleet" or word.endswith(".json")]:
            for path in saved:
                stored = percore.load_result(ROOT / "tests/data/format-1-load.json")
                stored.host.instance_type = f"{Path(path).stem}.xlarge"
                Path("fleet/a.json" if path == "fleet" else path).write_text(
                    stored.model_dump_json()
                )
        elif name in registry.MEASURING:
            words = [*words, "--dry-run", "--overwrite", "--oversubscribe"]
            if name == "ops":
                words[-1] = "--max-cases=1"
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code in ((0, 3) if name == "compare" else (0,)), (words, done.output)


def test_the_examples():
    shutil.copytree(ROOT / "examples", "examples")
    assert (
        "6 set-ups" in invoke("run", "examples/experiment.toml", "--dry-run", "--layout=1x1").stdout
    )
    briefly = ["--quick", "--duration=0.2", "--warmup=1"]
    assert "items/s" in invoke("run", "call:examples/workload.py:matmul", *briefly).stdout
