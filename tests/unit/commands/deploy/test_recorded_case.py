"""Which set-up `--case` chooses."""

import pytest

import percore
from percore.commands.deploy.recorded_case import choose
from support.running import DATA


@pytest.mark.parametrize("name", ["1x2", "linear.onnx 1x2", "1 worker of 2 threads"])
def test_a_setup_goes_by_its_label_or_by_its_name_in_a_report(name):
    case, _ = choose(percore.load_result(DATA / "release-2-run.json"), name)
    assert case.label == "1x2"
