"""What a search says of its pick's gain over the default."""

from percore.commands.tune import answer, finals
from percore.results.models import Capacity, Result, Search
from support.cases import case_of_rounds


def test_a_gain_is_between_limits_that_were_simulated_alike():
    default, pick = case_of_rounds("default", [50] * 3), case_of_rounds("pick", [150] * 3)
    for case, simulated in ((default, 30), (pick, 75)):
        for trial in case.trials:
            trial.capacity = simulated
    corrected = {"rate": 100, "predicted": 104.4, "confirmed": True}  # Only the pick had real load.
    pick.capacity = [Capacity(target="p99 200 ms", percentile=99, limit_ms=200, **corrected)]
    search = Search(space=2, default="default", finalists=["pick", "default"])
    result = Result(cases=[default, pick], search=search, settings={"p99": [0.2]})
    assert "it serves 2.50x" in answer.answer(finals.summarise(result, 0.02, adaptive=False))
