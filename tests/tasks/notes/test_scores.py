import numpy as np
import pytest

from nlpexp.tasks.notes import retrieval
from nlpexp.tasks.notes.scoring import score_categories, score_ranks, score_tags


@pytest.mark.parametrize("tags", [["周末去爬山"], ["徒步"], ["volume rendering", "GPU", "flow fields"]])
def test_answer_against_itself_is_perfect(tags):
    assert set(score_tags(tags, tags).values()) == {1.0}


def test_empty_answer_scores_nothing():
    assert set(score_tags(["徒步"], []).values()) == {0.0}


def test_tag_scores_by_hand():
    scores = score_tags(["a b", "c", "d e"], ["A b", "c", "d x", "y"])
    assert (scores["tag_precision"], scores["tag_recall"], scores["tag_f1"]) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert scores["rouge1"] == pytest.approx(2 * 4 / 11)
    assert scores["bleu4"] == pytest.approx((4 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)


def test_categories_ignore_spaces_and_the_stop():
    scores = score_categories(["户外，登山", "a", "a", "a"], ["户外， 登山。", "b", "c", "d"], ["户外，登山", "a", "b"])
    assert scores == {"accuracy": 0.25, "illusion_rate": 0.5}


def test_ranks_in_blocks_are_those_of_a_full_sort(monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK_SCORES", 150)
    pool = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    queries, partners = list(range(10)), [[(q + 1) % 10, 30] for q in range(10)]  # queries are partners too
    for query, (nearest, _, ranks, _) in enumerate(retrieval.Lookup(pool[queries], pool, partners, queries).results(3)):
        order = [index for index in np.argsort(-pool @ pool[query]) if index != query]
        assert (nearest, ranks) == (order[:3], [order.index(index) + 1 for index in partners[query]])
    assert query == 9


def test_equal_vectors_earn_no_recall():
    pool = np.ones((20, 4), np.float32)
    [(_, _, ranks, _)] = retrieval.Lookup(pool[:1], pool, [[1]], [0]).results(1)
    assert score_ranks(ranks, [10])["recall@10"] == 0
