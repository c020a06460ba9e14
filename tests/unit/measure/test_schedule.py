"""The order in which cases and solo workers take their turns."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from percore.measure import schedule


@given(st.lists(st.integers(1, 128), min_size=1, max_size=8), st.integers())
def test_everyone_gets_their_slices_around_the_same_centre(counts, seed):
    order = [index for index, slices in schedule.turns(counts, Random(seed)) for _ in range(slices)]
    assert [order.count(index) for index in range(len(counts))] == counts
    half = sum(count // 2 for count in counts)
    assert order[:half] == order[::-1][:half]


def test_cases_alternate_in_an_order_that_the_seed_shuffles():
    orders = [schedule.turns([14, 14, 14], Random(seed)) for seed in range(20)]
    assert all(slices <= 2 for order in orders for _, slices in order)
    assert {order[0][0] for order in orders} == {0, 1, 2}


def test_a_slice_has_its_shortest_length_and_eight_calls():
    assert schedule.slice_count(3, 0.2, call_s=0.001) == 15
    assert schedule.slice_count(3, 0.2, call_s=0.1) == 3
    assert schedule.slice_count(3, 0.2, call_s=10) == 1
    assert schedule.slice_count(3, 0, call_s=0.001) == 1


def test_the_solo_sample_covers_every_kind_and_rotates():
    kinds = ["P"] * 2 + ["E"] * 14
    samples = [schedule.solo_sample(kinds, 4, round) for round in range(5)]
    assert all(
        len(set(sample)) == 4 and {kinds[i] for i in sample} == {"P", "E"} for sample in samples
    )
    assert {index for sample in samples for index in sample} == set(range(16))


@given(st.lists(st.sampled_from("abc"), min_size=2, max_size=4), st.integers(0, 9))
def test_up_to_four_workers_all_go_solo(kinds, round):
    assert schedule.solo_sample(kinds, 4, round) == list(range(len(kinds)))
