"""The search for several models."""

from pathlib import Path

from percore.cases.machine import Machine
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.together import TogetherTuner
from support import hosts
from support.running import call


def test_shared_workers_get_a_batch_of_1_where_the_default_was_a_models_best():
    topology = hosts.machine(Path("host"), hosts.server(2, 1, 2, smt=False))
    settings = TuneSettings(models=[call("embeds"), call("reranks")], together=True)
    tuner = TogetherTuner(settings, Machine(topology, None))
    tuner._choices = [[{"batch": 1}, {"batch": 4}]] * 2
    [shared] = [spec for spec in tuner.specs if spec.shares_workers]
    assert [part.batch for part in tuner._within_requests(shared).parts] == [1, 1]
