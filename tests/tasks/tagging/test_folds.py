"""The answers of a held-out row reach nothing that predicts it."""

from random import Random

import pytest

from nlpexp.runs.scores.held_out import HeldOut
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import train, write


def rows():
    """Nothing tells a name's type but the other row that has it."""
    rng, made = Random(0), []
    for _ in range(20):
        name, kind = "".join(rng.choices("abcdefghik", k=5)), rng.choice(["PER", "LOC"])
        for _ in range(2):
            before, after = ("".join(rng.choices("lmnoprstuv", k=6)) for _ in range(2))
            made.append({"tokens": [before, name, after], "tags": ["O", f"B-{kind}", "O"]})
    return made


@pytest.mark.parametrize("fed", ["false", "true"])
def test_a_fold_is_predicted_as_by_a_run_that_never_saw_it(fed, monkeypatch):
    predict, settle, folds, settled = HeldOut.predict, Tagging.settle, [], {}

    def predict_and_note(inference, records, examples, *more):
        held = predict(inference, records, examples, *more)
        folds.append(
            (
                inference.task.state(),
                *inference.task._lexicon_for(records[0]),
                held,
                examples.take(range(len(examples))),
            )
        )
        return held

    def settle_and_note(task, records, outputs):
        settled.update({row.id: task._decode(row, items, 1.0) for row, items in zip(records, outputs, strict=True)})
        return settle(task, records, outputs)

    keys = ("task.lexicon=train", f"task.lexicon_input={fed}", "task.span_bonus=0")
    with monkeypatch.context() as patch:
        patch.setattr(HeldOut, "predict", predict_and_note)
        patch.setattr(Tagging, "settle", settle_and_note)
        run = train("dataset.train=" + write("all.jsonl", rows()), *keys)
    assert sum(map(len, run.json("model/nlpexp.json")["task"]["state"]["lexicon"]["learned"].values())) == 20

    state, names, prior, held, examples = folds[0]
    ids = [record.id for record in held.records]
    rest = write("rest.jsonl", [row for id, row in enumerate(rows()) if id not in ids])
    alone = train(f"dataset.train={rest}", *keys, "dataset.dev_share=0", "run_dir=alone")
    expected = alone.json("model/nlpexp.json")["task"]["state"]
    assert all(state[key] == expected[key] for key in ("label_words", "calibration"))
    assert names.learned == expected["lexicon"]["learned"] and prior.rows == expected["lexicon_prior"]["rows"]
    if fed == "true":
        known = {name for some in names.learned.values() for name in some}
        assert [bool(one["marks"].any()) for one in examples] == [row.tokens[1] in known for row in held.records]
    else:
        assert [{"id": id} | settled[id] for id in ids] == held.rows


def test_an_entity_is_seen_only_if_it_trained_its_own_fold():
    once = train("dataset.train=" + write("once.jsonl", rows()[::2] + rows()[:1] * 2)).metrics["estimate"]
    assert once["f1_unseen"] == once["f1"] and "f1_seen" not in once
    assert "f1_seen" in train("dataset.train=" + write("twice.jsonl", rows()), "run_dir=twice").metrics["estimate"]
