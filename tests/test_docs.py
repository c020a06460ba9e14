"""The manual's commands run, its links lead somewhere, and it misses no setting."""

import re
import shlex
import shutil

import pytest

from percore.cases import backends
from percore.commands import registry
from percore.settings.table import flag
from support import graphs
from support.running import BRIEF_FLAGS, ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_every_setting_and_option_is_documented():
    tables = [registry.measuring(name).settings_type for name in registry.MEASURING]
    flags = [flag(one.name) for table in tables for one in list(table.offered().values())[1:]]
    assert not [
        one for one in flags if f"`{one}`" not in MANUAL and f"`--no{one[1:]}`" not in MANUAL
    ]
    keys = [line.partition("=")[0] for line in backends.option_help()[::2]]
    assert keys and not [key for key in keys if f"{key.replace('-compile.c', '.c')}`" not in MANUAL]


def test_the_python_example(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference.md").read_text(), re.S)
    exec(example.replace('"resnet50"', '"check-net"'), {})
    assert "1x1 batch 2" in capsys.readouterr().out


@pytest.mark.long
def test_the_readmes_commands():
    """On a tiny model, and briefly. Those that fetch a model are only parsed."""
    graphs.relu("model.onnx")
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    lines = re.findall(r"^percore (.*)", "".join(blocks), re.MULTILINE)
    assert len(lines) >= 5
    for words in (shlex.split(line, comments=True) for line in lines):
        if any(word.startswith("hf:") for word in words):
            cli(*words, "--help")
        elif words[0] in registry.MEASURING:
            cli(*words, *BRIEF_FLAGS, "--budget=2s")
        elif "--verify" in words:
            assert "pinned as measured" in cli(*words, "--budget=8s").stdout
        else:
            cli(*words)


def test_the_examples():
    shutil.copytree(ROOT / "examples", "examples")
    assert "6 cases" in cli("run", "examples/experiment.toml", "--dry-run", "--layout=1x1").stdout
    briefly = ["--quick", "--duration=0.2", "--warmup=1"]
    assert "items/s" in cli("run", "call:examples/workload.py:matmul", *briefly).stdout
