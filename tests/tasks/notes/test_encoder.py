"""Encoders as the model of the notes task."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional as F

import nlpexp
from tests.support.commands import Run, check, refusal, succeed, train, write
from tests.support.dividing import UNEVEN, assert_same_result, divided
from tests.support.notes import NOTES, ROWS, encoder
from tests.support.tiny import SCRATCH, tiny


def sentence_encoder(mode, **files):
    shutil.copytree(tiny("bert"), "encoder")
    write("encoder/1_Pooling/config.json", json.dumps({f"pooling_mode_{mode}": True, "include_prompt": True}))
    for name, content in files.items():
        write(f"encoder/{name}.json", json.dumps(content))
    return "task=notes", "model.name=encoder"


@pytest.fixture(scope="module")
def run():
    return train(*encoder("optimizer.lr=1e-2", f"run_dir={SCRATCH}/notes-encoder"))


@pytest.mark.parametrize(("mode", "place"), [("mean_tokens", slice(None)), ("cls_token", [0]), ("lasttoken", [-1])])
def test_untuned_vectors_are_the_encoders_own(mode, place):
    usage = {"prompts": {"query": "my ", "document": "the "}}
    train(*sentence_encoder(mode, config_sentence_transformers=usage), "trainer.max_steps=0")
    found = nlpexp.load("run").embed([{"title": "Rye", "tags": ["bread", "tea"], "body": "a good loaf"}, "Tea"])
    tokenizer, plain = (
        auto.from_pretrained("encoder") for auto in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    for vector, text in zip(found, ["the Rye\nbread, tea\na good loaf", "the Tea"], strict=True):
        states = plain(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach()
        np.testing.assert_allclose(vector, F.normalize(states[place].mean(0), dim=0), atol=1e-5)


def test_what_an_encoder_has_and_nlpexp_lacks_is_named():
    keys = sentence_encoder("max_tokens", modules=[{"type": "sentence_transformers.models.LayerNorm"}])
    write("encoder/1_Pooling/config.json", json.dumps({"pooling_mode": ["cls", "mean"]}))
    assert "task.pooling=mean" in refusal("check", *keys)
    assert "LayerNorm stage" in succeed("check", *keys, "task.pooling=mean").err


def test_sentence_encoder_meets_its_untuned_self():
    run = train(*sentence_encoder("mean_tokens"), "baselines=true", "trainer.select=last")
    untuned = train("task=notes", "model.name=encoder", "trainer.max_steps=0", "run_dir=untuned")
    assert run.json("baselines.json")["untuned"]["test"]["mrr_alone"] == pytest.approx(untuned.metrics["test"]["mrr"])


def test_fitted_start_knows_train_before_any_update():
    def scores(*more):
        folder = train(*encoder("trainer.max_steps=1", "optimizer.lr=0", f"run_dir=of{len(more)}", *more)).folder
        return nlpexp.load(folder).evaluate(ROWS)

    fitted, plain = scores(), scores("task.fitted_start=false")
    assert fitted["accuracy"] > plain["accuracy"] + 0.2
    assert fitted["tag_f1"] > plain["tag_f1"] + 0.1


def test_heads_learn_without_the_start():
    keys = (
        "task.fitted_start=false",
        "optimizer.lr=1e-2",
        "trainer.max_steps=80",
        "trainer.eval_every=80",
        "model.dropout=0",
    )
    terms = train(*encoder(*keys)).column("terms")
    assert all(terms[-1][name] < terms[0][name] / 2 for name in ("labels", "contrastive"))


def test_tags_are_chosen_without_seeing_the_notes_own(run):
    model = nlpexp.load(run.folder)
    bare = [{"title": row["title"], "body": row["body"]} for row in ROWS]
    assert [row["tags"] for row in model.predict(ROWS)] == [row["tags"] for row in model.predict(bare)]
    assert not np.allclose(model.embed(ROWS), model.embed(bare), atol=1e-3)


@pytest.mark.parametrize("format", ["hf", "onnx"])
@pytest.mark.exhaustive
def test_export_predicts_and_searches_alike(run, format):
    succeed("export", f"run={run.folder}", f"format={format}", "output=out")
    sides = [nlpexp.load(folder) for folder in (run.folder, "out")]
    np.testing.assert_allclose(*(side.embed(ROWS) for side in sides), atol=1e-4)
    first, second = ([(row["category"], row["tags"]) for row in side.predict(ROWS)] for side in sides)
    assert first == second
    succeed("index", "run=out", f"input={NOTES}", "output=index")
    shutil.rmtree("out")
    assert nlpexp.load_index("index").search(ROWS[5:6], k=1)[0]["nearest"][0]["id"] == "n6"


@pytest.mark.parametrize("launcher", ["fsdp", "ddp3", "zero2", "zero3"])
@pytest.mark.exhaustive
def test_one_result_with_hard_negatives(launcher):
    keys = (*UNEVEN, "optimizer.lr=2e-3", "task.hard_negatives=1")
    divided(launcher, *encoder(*keys, "trainer.max_tokens=300"))
    assert_same_result("notes", Run("run"), train(*encoder(*keys, "run_dir=alone")))


def test_training_on_keeps_old_labels_and_adds_new_ones(run):
    rows = [row | {"id": f"m{n}", "category": "aardvarks", "tags": "ants"} for n, row in enumerate(ROWS[:6])]
    later = train(
        f"init_from={run.folder}",
        "task=notes",
        "dataset=files",
        f"dataset.train={write('a.jsonl', rows)}",
        f"model.name={tiny('bert')}",
    )
    assert later.report["labels"] == [*run.report["labels"], "aardvarks"]
    assert len(later.weights["head.tags_bias"]) == len(run.weights["head.tags_bias"]) + 1
    torch.testing.assert_close(later.weights["head.projection"], run.weights["head.projection"], atol=0.05, rtol=0)


def test_keys_of_generation_are_called_idle():
    assert check(*encoder("task.num_beams=2"))["idle_settings"] == [
        "task.num_beams has no effect: an encoder writes nothing"
    ]
