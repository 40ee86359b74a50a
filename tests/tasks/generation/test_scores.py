import random

import numpy as np
import pytest
import sacrebleu

from nlpexp.runs.scores.statistics import FORMULAS
from nlpexp.tasks.generation.records import Exchange
from nlpexp.tasks.generation.scoring import OF_JSON, OF_TEXT, Scorer
from nlpexp.tasks.text_scores import corpus_score, ngram_counts

SCORER = Scorer(OF_TEXT + OF_JSON, "13a")


def record(question, *answers):
    return Exchange(id=0, place="", labelled=True, turns=[{"role": "user", "content": question}], answers=list(answers))


def test_an_input_is_scored_once_against_all_its_references_as_sacrebleu_does():
    first, second = ["The cat sat on the mat.", "A cat was on a mat."], ["It rains in Oslo today, again."]
    written = ["A cat was on a mat.", "It rains in Bergen today."]
    records = [record("a", first[0]), record("b", *second), record("a", first[1])]
    scores = SCORER.score(records, [{"text": text} for text in (*written, written[0])])
    streams = [[first[0], *second], [first[1], None]]
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(written, streams).score / 100)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(written, streams).score / 100)
    assert (scores["exact_match"], scores["rougeL"]) == (0.5, pytest.approx((1 + 8 / 11) / 2))


def test_json_is_scored_by_its_fields():
    reference = '{"a": 1, "b": {"c": ["x", "y"]}}'
    written = ['{"b":{"c":["x","y"]},"a":1}', '{"a": true, "b": {"c": ["y"]}, "d": null}', '{"a": 1', '{"a": NaN}']
    records, rows = [record(str(n), reference) for n in range(4)], [{"text": text} for text in written]
    scores = SCORER.score(records, rows)
    assert (scores["exact_match"], scores["valid_json"]) == (0.25, 0.5)
    assert (scores["field_f1"], scores["field_f1/a"]) == pytest.approx((2 * 4 / (12 + 5), 2 / 6))
    reviews = [SCORER.review(*pair, "exact_match") for pair in zip(records, rows, strict=True)]
    assert [review.expected == review.found for review in reviews] == [True, False, False, False]


@pytest.mark.parametrize("name", ["bleu", "chrf"])
def test_a_resample_has_sacrebleus_score(name):
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abc", k=rng.randrange(7))) for _ in range(40)]
    tallies = np.array(
        [ngram_counts(name, text, [other or "d"]) for text, other in zip(texts, texts[::-1], strict=True)]
    )
    weights = np.vstack([np.eye(40), np.random.default_rng(0).poisson(0.2, (20, 40))]).astype(int)
    expected = [corpus_score(name, [row @ tallies]) for row in weights]
    assert FORMULAS[name](tallies.astype(float), weights.astype(float)) == pytest.approx(expected)
