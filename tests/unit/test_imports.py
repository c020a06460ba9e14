"""Which modules import which, and what each way in has to import."""

import graphlib
import re
import subprocess
import sys

import grimp
import pytest

import percore
from percore import registry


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
    # The first names the public functions, for type checkers. The other runs commands in turn.
    packages = {".".join(module.split(".")[:2]) for module in intruders}
    assert packages == {"percore", "percore.pipeline"}


def test_every_public_name_exists():
    assert all(getattr(percore, name) for name in percore.__all__)
