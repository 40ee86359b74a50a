"""The mix of vectors, words and links."""

import json

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import nlpexp
from nlpexp.tasks.notes import retrieval
from nlpexp.tasks.notes.ranking import Mix, Ranker, Traits
from nlpexp.tasks.notes.records import Content
from tests.support.commands import train, write
from tests.support.notes import ROWS, encoder

NOTES = [Content(row["id"], row["title"], row["body"], (), "") for row in ROWS]


def test_shared_words_are_tfidf_cosines():
    ranker = Ranker.fit(NOTES, [], word_pairs=False)
    traits = Traits.unpacked(ranker.traits(NOTES).packed())
    rows = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True).fit_transform(note.text() for note in NOTES)
    np.testing.assert_allclose(ranker.among(traits).shared_words(traits), (rows @ rows.T).toarray(), atol=0.02)


def test_nearest_note_lends_its_links_whatever_the_ids():
    ranker = Ranker.fit(NOTES, [(NOTES[3], NOTES[1]), (NOTES[4], NOTES[40])], word_pairs=False)
    pool = ranker.traits([Content("x", note.title, note.body, (), "") for note in NOTES[1:5]])
    cosines = torch.tensor([[0.9, 0.2, 0.1, 0.15]])
    scores = ranker.among(pool).scores(cosines, ranker.traits(NOTES[:1]), Mix(links=0.5))
    assert scores[0].argsort(descending=True).tolist() == [0, 2, 1, 3]


def test_partner_never_passes_the_note_itself():
    ranker = Ranker.fit(NOTES, [(NOTES[0], NOTES[1])], word_pairs=False)
    traits = ranker.traits(NOTES[:2])
    [scores] = ranker.among(traits).scores(torch.tensor([[1, 0.7]]), traits[:1], Mix(0.5, 1))
    assert scores[0] == pytest.approx(1) and scores[1] < scores[0]


def test_dev_chooses_the_words_where_only_they_tell_and_the_run_keeps_that():
    """The model reads no body, and partners share only the words of theirs."""
    rows = [{"id": n, "title": f"note {n * 37 % 211}", "body": f"u{n // 2} v{n // 2} w{n // 2}"} for n in range(200)]
    pairs = [f"{n}\t{n + 1}\n" for n in range(0, 200, 2)]
    keys = ["dataset=files", f"dataset.train={write('a.jsonl', rows)}", "task.body_tokens=0"]
    keys += [
        f"dataset.pairs={write('a.tsv', ''.join(pairs[:40]))}",
        f"dataset.dev_pairs={write('b.tsv', ''.join(pairs[40:]))}",
    ]
    run = train(*encoder(*keys))
    assert run.metrics["dev"]["mrr"] > 0.9 > 0.3 > run.metrics["dev"]["mrr_alone"]
    assert json.loads((run.folder / "model/nlpexp.json").read_text())["task"]["state"]["mix"][0] > 0
    assert nlpexp.load("run").predict(rows)[0]["nearest"][0]["id"] == 1
    assert nlpexp.load("run", task={"lexical_weight": 0, "link_weight": 0}).predict(rows)[-1]["nearest"][0]["id"] != 198


def test_for_the_estimate_each_half_of_dev_tunes_the_weights_by_itself(monkeypatch):
    tune, asked = retrieval.tune, []

    def watched(records, *others):
        asked.append({record.id for record in records if not record.context})
        return tune(records, *others)

    monkeypatch.setattr(retrieval, "tune", watched)
    assert "estimate" in train(*encoder("dataset.test=null", "dataset.test_pairs=null")).metrics
    whole, first, second = asked[:3]
    assert first and second and first | second == whole and not first & second
