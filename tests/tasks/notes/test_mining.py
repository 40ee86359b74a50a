"""Pairs and negatives from train itself, and what train and dev say of the labels."""

import json
import math
from collections import Counter

import pytest
import torch

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.notes import labels, mining
from nlpexp.tasks.notes.examples import unpack
from nlpexp.tasks.notes.methods.decoding import CategoryPrior
from nlpexp.tasks.notes.models import contrastive_loss
from nlpexp.tasks.notes.planning import NoteProfile
from nlpexp.tasks.notes.records import Content
from tests.support.cases import CASES
from tests.support.commands import found, refusal, succeed, train, write
from tests.support.notes import NOTES, ROWS, encoder
from tests.support.tiny import tiny

writer = CASES["notes"].overrides
MODELS = pytest.mark.parametrize("model", [encoder, writer])


def files(train, dev):
    return "dataset=files", f"dataset.train={write('train.jsonl', train)}", f"dataset.dev={write('dev.jsonl', dev)}"


def tagged(*tags):
    return [Content(str(number), "", "", tuple(own.split()), "") for number, own in enumerate(tags)]


@MODELS
def test_titles_and_bodies_are_enough_to_train_and_to_score(model):
    rows = [{"title": row["title"], "body": row["body"]} for row in ROWS]
    learning = ("optimizer.lr=1e-2", "trainer.max_steps=60", "trainer.eval_every=60", "task.lexical_weight=0")
    run = train(*model(*files(rows[:12], rows[:12]), *learning, "baselines=true", "model.dropout=0"))
    assert run.metrics["dev"]["mrr"] > 0.7 > run.json("baselines.json")["tfidf"]["dev"]["mrr"]
    assert json.loads(succeed("evaluate", "run=run", "input=dev.jsonl").out) == pytest.approx(run.metrics["dev"])
    assert nlpexp.load("run").predict(rows[:2])[0]["related"] == []


def test_each_note_gives_one_pair_of_either_kind():
    examples = prepare(resolve(encoder(*files(ROWS, ROWS[:4])))).splits["train"].examples
    pairs = list(map(unpack, examples.take(range(len(examples)))))
    assert [a.key for a, _ in pairs] == [row["id"] for row in ROWS]
    kinds = Counter("halves" if not a.body and not b.title else bool({*a.tags} & {*b.tags}) for a, b in pairs)
    assert kinds.keys() == {"halves", True}


def test_rare_shared_tags_make_partners_and_common_ones_do_not():
    [*partners] = mining.tag_partners(tagged("all rye", "ALL Rye", "all tea", "", *(f"all t{n}" for n in range(30))))
    assert partners[:4] == [[1], [0], [], []]


def test_hard_negatives_come_from_train_and_are_never_known_partners():
    ready = prepare(resolve(encoder("task.hard_negatives=3", "dataset.limit=20")))
    examples, held_out = ready.splits["train"].examples, ready.splits["dev"].records + ready.splits["test"].records
    for query, partner, *negatives in map(unpack, examples.take(range(len(examples)))):
        keys = {note.key for note in negatives}
        assert len(keys) == 3 and not keys & {query.key, partner.key, *(own.id for own in held_out if own.labelled)}
        assert not {frozenset((key, own.key)) for key in keys for own in (query, partner)} & ready.task.corpus.given


def test_negatives_compete_and_ask_nothing():
    vectors = torch.randn(1, 3, 4)
    a, b, c = vectors[0]
    expected = sum(torch.nn.functional.softplus(own @ c - a @ b) for own in (a, b))
    torch.testing.assert_close(contrastive_loss(vectors, torch.eye(3, dtype=torch.bool)), expected)


def test_loss_is_least_where_cosines_say_how_popular_a_note_is():
    """Each of four like queries has a partner, three of them the same one, which is thus thrice a negative."""

    def best_lead(drawn):
        def loss(lead):
            vectors = torch.tensor([[1.0, lead]] * 3 + [[1.0, 0.0]])[..., None]
            queries = torch.arange(8) % 2 == 0
            return contrastive_loss(vectors, queries[:, None] == queries, drawn)

        return min(torch.linspace(-2, 2, 401).tolist(), key=loss)

    assert best_lead([1] * 8) == pytest.approx(0, abs=0.02)
    assert best_lead([1, 3] * 3 + [1, 1]) == pytest.approx(math.log(3), abs=0.02)


@MODELS
def test_category_that_was_renamed_follows_dev(model):
    rows = [{"id": n, "title": "the same", "category": "old" if n % 4 else "new"} for n in range(80)]
    dev = [row | {"category": "new"} for row in rows[:40]]
    keys = ("adapter=full", "optimizer.lr=5e-3", "trainer.max_steps=40", "trainer.eval_every=40")
    run = train(*model(*files(rows, dev), *keys, "task.fitted_start=false"))
    assert found(run.report, "dev", "category_shift")
    assert run.metrics["dev"]["accuracy"] == 1
    assert nlpexp.load("run", task={"correct_prior": False}).predict(["the same"])[0]["category"] == "old"


def test_dev_that_is_trains_file_is_not_read_as_trains_pairs():
    rows = write("rows.jsonl", ROWS[:6])
    ready = prepare(resolve(encoder("dataset=files", f"dataset.train={rows}", f"dataset.dev={rows}")))
    assert all(example["halves"] for example in ready.splits["dev"].examples.take(range(6)))


def test_small_or_like_dev_is_no_shift():
    usual = Counter(a=500, b=500)
    assert not labels.shift_between(usual, Counter(a=5))
    assert not labels.shift_between(usual, Counter(a=5500, b=4500))
    assert "50% of train and 90% of dev" in labels.shift_between(usual, Counter(a=90, b=10))


def test_priors_additions_come_to_each_categorys_log_odds():
    answers, shifts = {(1, 2, 0): "a", (1, 3, 0): "b", (2, 0): "c"}, {"a": [0.7, 0.1], "b": [0.1, 0.5], "c": [0.2, 0.4]}
    prior = CategoryPrior(answers, shifts)
    for ids, name in answers.items():
        total = sum(prior(torch.tensor([ids[:at]]), torch.zeros(1, 4))[0, id] for at, id in enumerate(ids))
        assert float(total) == pytest.approx(labels.log_odds(shifts, [name]), abs=1e-6)


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("decoding", [{}, {"num_beams": 2}, {"do_sample": True}])
@pytest.mark.exhaustive
def test_untrained_model_writes_so_many_distinct_known_tags(language, decoding):
    train(*writer("trainer.max_steps=0", f"task.language={language}", "task.tag_count=0"))
    known = {tag for row in ROWS for tag in row["tags"].split(", ")}
    settings = {"tag_count": 3, "max_new_tokens": 60} | decoding
    for row in nlpexp.load("run", task=settings).predict(ROWS[:3]):
        assert len(set(row["tags"]) & known) == 3
    assert not set(nlpexp.load("run", task=settings | {"constrain_tags": False}).predict(["Tea"])[0]["tags"]) <= known


def test_tags_keep_their_usual_spelling_and_are_closed_only_if_they_recur():
    assert labels.common_tags(tagged("b Tea", "tea a", "tea a"), ["B"]) == ["B", "tea", "a"]
    assert NoteProfile(recurring_tags=labels.recurring_share(tagged("a b", "a b", "a c"))).tags_recur
    assert not NoteProfile(recurring_tags=labels.recurring_share(tagged("a b", "a c", "d"))).tags_recur


def test_published_recipe_ranks_by_its_vectors_alone():
    run = train("experiment=notellm", f"model.name={tiny('llama')}", "task.max_new_tokens=12", "trainer.max_steps=1")
    assert run.weights["head.projection"].shape[0] == 128 and "mrr_alone" not in run.metrics["dev"]
    assert "vectors alone" in refusal("evaluate", "run=run", f"input={NOTES}", "task.lexical_weight=1")
