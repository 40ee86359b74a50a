from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data.splits import hold_out, sample


def test_dev_is_stratified_even_from_a_file_sorted_by_label():
    _, dev = hold_out(["a"] * 80 + ["b"] * 20, share=0.1, seed=0, stratum=str)
    assert Counter(dev) == {"a": 8, "b": 2}


@given(st.lists(st.integers(0, 4), min_size=2, max_size=40), st.floats(0.01, 0.99))
def test_hold_out_loses_no_row_and_leaves_train_its_labels(labels, share):
    train, dev = hold_out(range(len(labels)), share=share, seed=0, stratum=labels.__getitem__)
    assert train and dev
    assert sorted(train + dev) == list(range(len(labels)))
    assert {labels[index] for index in train} == set(labels) or len(set(labels)) == len(labels)


def test_samples_follow_the_seed_and_nest():
    small, large, other = (sample(range(100), size=size, seed=seed) for size, seed in ((5, 0), (20, 0), (5, 1)))
    assert set(small) < set(large)
    assert small != other
