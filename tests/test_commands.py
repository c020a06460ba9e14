"""A command keeps to its own package."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

from percore import registry
from support.running import BRIEF_FLAGS, call


def imported_by(code):
    printed = subprocess.check_output([sys.executable, "-c", f"{code}\nprint(*sys.modules)"])
    return set(printed.decode().split())


def test_the_help_imports_nothing_heavy():
    assert not imported_by("import sys, percore.cli.app") & {"pydantic", "numpy", "scipy"}


def test_a_run_imports_no_other_command_and_no_cluster():
    modules = imported_by("import sys, percore.commands.common.shell, percore.commands.run.command")
    assert not modules & {"percore.commands.load", "percore.commands.ops", "percore.fleet"}


def test_each_measuring_command_saves_its_own_name():
    kinds = [registry.measuring(name).settings_type.kind for name in registry.MEASURING]
    assert kinds == list(registry.MEASURING)


@pytest.fixture(scope="module")
def imports():
    """Gives the modules that each module imports, even if only in a function or for its types."""
    graph = grimp.build_graph("percore", "percore_workers", cache_dir=None)
    assert len(graph.modules) > 100
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_files_import_each_other_in_a_cycle(imports):
    graphlib.TopologicalSorter(imports).prepare()  # Its error lists the cycle.


def command_of(module):
    """Return the command that a module belongs to, if any."""
    match = re.match(r"percore\.commands\.(?!common\b)(\w+)", module)
    return match and match[1]


def test_no_module_outside_a_command_imports_it(imports):
    assert command_of("percore.commands.plan.order") == "plan"
    intruders = {
        module
        for module, imported in imports.items()
        for command in filter(None, map(command_of, imported))
        if command != command_of(module)
    }
    assert intruders == {"percore"}  # It names the public functions, for type checkers.


WITHOUT_A_COMMAND = """
import importlib, pkgutil, sys

import percore.cli
from percore import registry

removed = sys.argv.pop(1)
sys.modules[f"percore.commands.{removed}"] = None  # Importing it now raises an error.
registry.MEASURING = tuple(name for name in registry.MEASURING if name != removed)
registry.OTHERS = tuple(name for name in registry.OTHERS if name != removed)
for module in pkgutil.walk_packages(percore.__path__, "percore."):
    if module.name not in (f"percore.commands.{removed}", "percore.__main__"):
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
