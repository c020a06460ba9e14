"""A command can be deleted with its registration, and the rest still works."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.running import BRIEF_FLAGS, call

WITHOUT_A_COMMAND = """
import importlib, pkgutil, sys

import percore.cli
from percore import registry

removed = sys.argv.pop(1)
sys.modules[f"percore.commands.{removed}"] = None  # Importing it now raises an error.
registry.MEASURING = tuple(name for name in registry.MEASURING if name != removed)
registry.OTHERS = tuple(name for name in registry.OTHERS if name != removed)
if removed in ("plan", "tune"):  # The pipeline goes with any of its steps.
    sys.modules["percore.pipeline"], registry.PIPELINES = None, {}
for module in pkgutil.walk_packages(percore.__path__, "percore."):
    if sys.modules.get(module.name, "") is not None and module.name != "percore.__main__":
        importlib.import_module(module.name)
percore.cli.main()
"""


@pytest.mark.parametrize("removed", ["plan", "compare", "tune"])
def test_the_rest_imports_runs_and_reports_without_a_command(removed):
    words = ["run", call("sleeps"), *BRIEF_FLAGS, "--layout=1x1", "--report=r.html"]
    command = [sys.executable, "-c", WITHOUT_A_COMMAND, removed, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "items/s" in done.stdout and "items/s" in Path("r.html").read_text()
