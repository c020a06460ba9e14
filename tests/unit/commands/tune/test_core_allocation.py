"""How `tune` divides the cores among several models."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from percore.commands.tune.core_allocation import best_division


@given(st.lists(st.floats(0.1, 100), min_size=2, max_size=3), st.integers(3, 9))
def test_the_division_is_the_best_of_all(rates, cores):
    def served(counts):
        return min(count * rate for count, rate in zip(counts, rates, strict=True))

    every = [
        counts for counts in product(range(1, cores), repeat=len(rates)) if sum(counts) == cores
    ]
    assert served(best_division(rates, cores)) == max(map(served, every))
