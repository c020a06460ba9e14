"""Which operators `ops` chooses."""

import pytest

import percore
from percore.commands.ops.settings import OpsSettings


def chosen(**settings):
    return [model.removeprefix("op:") for model in OpsSettings(**settings).filled().models]


def test_cases_are_spread_over_the_operators():
    everything = chosen(max_cases=0)
    operators = {name.split("-")[0] for name in everything}
    assert len(chosen()) == 20 and {name.split("-")[0] for name in chosen()} == operators
    assert len({name.split("-")[1] for name in chosen()}) > 1
    assert chosen(filter="^conv-fp32") == [n for n in everything if n.startswith("Conv-fp32")]
    with pytest.raises(percore.UsageError, match="matches none"):
        percore.ops(filter="Nope")
    with pytest.raises(percore.UsageError, match="not a regular expression"):
        percore.ops(filter="(")
