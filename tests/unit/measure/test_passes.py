"""The passes through a language model's prompts."""

import numpy as np

from percore.measure.servers.passes import Passes
from percore_workers.http.log import TYPICAL


def test_a_pass_goes_on_in_the_next_window_and_no_request_comes_twice():
    passes = Passes(4)
    windows = [[0, 1], [TYPICAL, TYPICAL], [2, 3, 0, 2], [TYPICAL, 1]]
    kinds = [passes.kinds(np.array(places)).tolist() for places in windows]
    assert kinds == [[0, 1], [-1, -2], [2, 3, 4, 6], [-3, 5]]
