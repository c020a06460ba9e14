"""Whatever the seed, the batches of real rows hold the work that the rows do."""

from collections import Counter

import numpy as np
import pytest

from percore_workers.inputs import feed_builder
from percore_workers.inputs.rows import Rows


def batches_of(steps, batch, seed, width=1):
    """Return the batches of rows that each have a number of `steps`, which has no batch axis."""
    arrays = {"x": np.zeros((len(steps), width), np.float32), "steps": np.array(steps[0])}
    real = Rows(arrays, {"steps": np.array(steps)}, {"x": 0}, [], [], [[]] * len(steps))
    shapes, random = np.zeros(len(steps), int), np.random.default_rng(seed)
    return list(feed_builder._batches(real, shapes, batch, True, random))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("batch", [1, 4, 8, 64])
@pytest.mark.parametrize("steps", [[2] * 10, [2] * 120 + [74] * 40, [2] * 30 + [74], range(41)])
def test_each_row_runs_equally_often_and_with_its_own_values(steps, batch, seed):
    batches = batches_of(steps, batch, seed)
    uses = Counter(row for members in batches for row in members)
    assert len(uses) == len(steps) and len(set(uses.values())) == 1
    assert all(len(members) == batch for members in batches)
    assert all(len({steps[row] for row in members}) == 1 for members in batches)


@pytest.mark.parametrize(("count", "width"), [(20_001, 1), (101, 2**18)])
def test_many_or_large_rows_all_run_in_as_few_batches_as_hold_them(count, width):
    batches = batches_of([2] * count, 16, 0, width)
    assert len(batches) == -(-count // 16)
    assert len({row for members in batches for row in members}) == count


def test_rare_values_keep_their_share_where_the_batches_cannot_overlap():
    steps = [2] * 15_000 + list(range(100, 5100))
    rare = [steps[members[0]] > 2 for members in batches_of(steps, 16, 0)]
    assert np.mean(rare) == pytest.approx(0.25, abs=0.002)
