"""A part's latency, when its items differ in size."""

import pytest

from percore.analysis import parts
from percore.results.models import Part, TrialPart
from percore.results.sizes import CallShapes
from support.cases import case_of_workers, histogram_of


@pytest.mark.parametrize("were_all_timed", [True, False])
def test_the_tail_is_withheld_if_a_size_had_no_timed_call(were_all_timed):
    case = case_of_workers([100])
    shares = [0.95, 0.05]
    shapes = CallShapes(shapes=[[8], [512]], of_items=shares, of_calls=shares, bands=[0, 1])
    fields = {"model": "m", "backend": "b", "layout": "1x1", "batch": 1, "call_shapes": shapes}
    case.parts = [Part(name="m", **fields)]
    case.workers[0].band_histograms = [histogram_of(10**7)] * (2 if were_all_timed else 1)
    for trial in case.trials:
        trial.parts = [TrialPart(throughput=100)]
    latency = parts.summarised(case, 0, case.trials, 0.05).latency_ms
    assert latency.p50 == pytest.approx(10, rel=0.01)
    assert (latency.max is not None) == were_all_timed
