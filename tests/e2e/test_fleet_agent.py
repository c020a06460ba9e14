"""A node's agent, without Ray. `make test-fleet` has the rest."""

import venv
from pathlib import Path

from percore.fleet import driver
from percore.fleet.agent import Agent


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
