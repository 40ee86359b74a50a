from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.data.splitting.by_content import NEVER_HELD, Groups
from nlpexp.data.splitting.copies import Copies, fingerprints


def sentence(seed, words=12):
    rng = Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 8))) for _ in range(words))


def groups_of(texts, strata=None, cells=None, trained=None):
    records = [Record(id=n, place="", labelled=True, group=cells and str(cells[n])) for n in range(len(texts))]
    return Groups.of(records, lambda row: texts[row.id], lambda row: strata and strata[row.id], trained)


EDITS = [
    str,
    str.upper,
    lambda text: f"  {text.replace(' ', ',  ')}!",
    lambda text: f"Re: {text}",
    lambda text: text[:20] + "Q" + text[21:],
]


@given(
    st.lists(st.tuples(st.integers(0, 11), st.sampled_from(EDITS), st.integers(0, 2)), min_size=4, max_size=40).filter(
        lambda rows: len({row[0] for row in rows}) > 2
    ),
    st.integers(0, 5),
    st.floats(0.01, 0.99),
)
def test_no_drawn_split_parts_the_copies_of_a_row(rows, seed, share):
    rows += [(origin, str, label) for origin, _, label in rows]
    origins = np.array([row[0] for row in rows])
    groups = groups_of([edit(sentence(origin)) for origin, edit, _ in rows], [row[2] for row in rows])
    folds = groups.folds(3, seed)
    for is_held in [groups.hold_out(share, seed), *(folds == number for number in range(3))]:
        assert is_held.any() and not is_held.all()
        assert not set(origins[is_held]) & set(origins[~is_held])


@given(
    st.lists(st.integers(0, 9), min_size=4, max_size=40).filter(lambda cells: len(set(cells)) > 2), st.integers(0, 5)
)
def test_rows_that_share_a_cell_stay_together(cells, seed):
    groups, cells = groups_of(list(map(sentence, range(len(cells)))), cells=cells), np.array(cells)
    for is_held in [groups.hold_out(0.3, seed), *(groups.folds(3, seed) == number for number in range(3))]:
        assert is_held.any() and not set(cells[is_held]) & set(cells[~is_held])


@given(st.lists(st.integers(0, 4), min_size=2, max_size=40), st.floats(0.01, 0.99))
def test_dev_leaves_train_its_labels(labels, share):
    is_held = groups_of(list(map(sentence, range(len(labels)))), labels).hold_out(share, 0)
    assert set(np.array(labels)[~is_held]) == set(labels) or len(set(labels)) == len(labels)


def test_added_rows_and_another_order_leave_each_row_on_its_side():
    texts = list(map(sentence, range(600)))
    before = dict(zip(texts, groups_of(texts[:400]).hold_out(0.1, 0), strict=False))
    Random(0).shuffle(texts)
    after = dict(zip(texts, groups_of(texts).hold_out(0.1, 0), strict=True))
    assert 25 < sum(before.values()) < 55 and all(after[text] == side for text, side in before.items())
    assert (groups_of(texts).hold_out(0.1, 1) != list(after.values())).any()


def test_folds_keep_labels_in_proportion_and_mostly_outlast_added_rows():
    texts, labels = list(map(sentence, range(240))), [n % 4 == 0 for n in range(240)]
    before, after = (groups_of(texts[:size], labels[:size]).folds(5, 0) for size in (200, 240))
    assert all(Counter(np.array(labels[:200])[before == n].tolist()) == {True: 10, False: 30} for n in range(5))
    assert (before == after[:200]).mean() > 0.85


def test_rows_that_have_trained_are_never_held_out():
    texts = [*map(sentence, range(50)), f"Re: {sentence(0)}"]
    groups = groups_of(texts, trained=fingerprints(text.upper() for text in texts[:30]))
    old = [*range(30), 50]
    assert not groups.hold_out(0.9, 0)[old].any()
    assert np.flatnonzero(groups.folds(2, 0) == NEVER_HELD).tolist() == old


@pytest.mark.parametrize(
    "texts",
    [
        [f"please tell me the opening hours of branch number {n} today" for n in range(100)],
        [sentence(n, 2000) for n in range(20)],
        ["", "!", "\ud800", "😀", "北京", "上海"],
    ],
    ids=["template", "long", "short"],
)
def test_these_are_no_copies(texts):
    assert len(set(Copies.among(texts).sets)) == len(texts)


def test_samples_follow_the_seed_and_nest():
    small, large, other = (sample(range(100), size=size, seed=seed) for size, seed in ((5, 0), (20, 0), (5, 1)))
    assert set(small) < set(large)
    assert small != other
