"""The recipes for language models' servers give set-ups on the machines that they are for."""

import pytest

import percore
from percore.commands.tune.settings import TuneSettings
from percore.pipeline.settings import PipelineSettings
from percore.settings import table, toml_file
from percore.settings.load import LoadSettings
from percore_workers.sources.servers import FILLED_BY_PERCORE, ServerCommand
from support.manual import MANUAL
from support.running import ROOT

RECIPES = sorted(set((ROOT / "examples").glob("*.toml")) - {ROOT / "examples/experiment.toml"})


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_parses_and_says_whether_it_has_run(recipe):
    given = toml_file.parsed({"models": [str(recipe)]}, TuneSettings)
    settings = TuneSettings(**given).filled()
    table.check(settings)
    for other in (LoadSettings, PipelineSettings):
        toml_file.parsed({"models": [str(recipe)]}, other)
    assert settings.generates and len(settings.targets) == 1
    assert "secrets" not in given  # No variable of its command was taken for a secret.
    searched = {name.removeprefix("server.") for name in settings.option}
    assert ServerCommand(settings.models[0]).placeholders - set(FILLED_BY_PERCORE) == searched
    [row] = [line for line in MANUAL.splitlines() if f"(../examples/{recipe.name})" in line]
    has_run = "has not been run" not in recipe.read_text()
    assert row.endswith("| Yes |" if has_run else "| No |")


@pytest.mark.parametrize("name", ["vllm-neuron", "vllm-neuron-nxdi"])
def test_the_neuron_recipes_fill_a_large_instance(machine, name):
    machine(devices=16)
    result = percore.tune(ROOT / f"examples/{name}.toml", dry_run=True, oversubscribe=True)
    [first] = result.cases
    assert result.search.space == 4 and first.whole_instance
    assert (first.lnc, len(first.workers), len(first.workers[0].devices)) == (2, 4, 16)
