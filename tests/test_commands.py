"""A command keeps to its own package."""

import ast
import re
import subprocess
import sys

import pytest

from percore import registry
from support.running import ROOT

PACKAGE = ROOT / "harness/percore"


def names_compared(source):
    """Return the commands' names that some comparison, lookup table or match in a module uses."""
    tested = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            tested += ast.walk(node)
        elif isinstance(node, ast.Dict) and len(node.keys) > 1:
            keys = [getattr(key, "value", None) for key in node.keys]
            tested += node.keys if set(keys) <= set(registry.MEASURING) else []
    constants = {node.value for node in tested if isinstance(node, ast.Constant)}
    return constants & set(registry.MEASURING)


def test_no_shared_module_tests_a_commands_name():
    assert names_compared("if kind == 'ops' or kind in ('load', 'x'): {'run': 1, 'ops': 2}") == {
        "ops",
        "load",
        "run",
    }
    shared = [path for path in PACKAGE.rglob("*.py") if path.parent.parent.name != "commands"]
    assert len(shared) > 100
    testing = {str(path.relative_to(PACKAGE)): names_compared(path.read_text()) for path in shared}
    assert {name: names for name, names in testing.items() if names} == {}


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


@pytest.mark.parametrize("folder", ["commands", "devices"])
def test_every_command_and_family_has_its_layer(folder):
    layers = set(re.findall(rf"\b{folder}\.(\w+)(?=[ \"])", (ROOT / "pyproject.toml").read_text()))
    packages = {path.parent.name for path in (PACKAGE / folder).glob("*/__init__.py")}
    assert len(packages) >= 5 and packages <= layers
