"""A model from elsewhere answers as it does in its makers' library, alone and in a batch."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from sentence_transformers import SentenceTransformer
from torch import nn

import nlpexp
from nlpexp.tasks.tagging.schemes import BIO
from tests.support.cases import first_quick
from tests.support.commands import check, refusal, succeed, train, write
from tests.support.sentence_encoders import PROMPTS, sentence_encoder
from tests.support.speech import CLIPS
from tests.support.tiny import byte_pairs, save, tiny, tiny_ctc, word_pieces

TEXTS = ["good", "My Parcel Is Late", "a bad day in Oslo, and a long one too", "the price of tea", "Bad"]


def alone_and_together(predict, inputs):
    return [row for one in inputs for row in predict([one])], predict(inputs)


def checkpoint(kind, base, labels, **settings):
    """Saves it as `made`, and returns it with its tokenizer."""
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    model = auto.from_pretrained(base, id2label=dict(enumerate(labels)), **settings).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    for part in (model, tokenizer):
        part.save_pretrained("made")
    return model.requires_grad_(False), tokenizer


def xlnet():
    sizes = {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48, "initializer_range": 0.2, "pad_token_id": 0}
    return save(transformers.AutoModel, "xlnet", sizes | {"vocab_size": len(word_pieces())}, "xlnet", 0, word_pieces())


def gpt2_without_padding():
    """Its tokenizer ends each text with the token that would have to serve as padding."""
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_pairs().backend_tokenizer, eos_token="</s>")
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2, "vocab_size": len(tokenizer)}
    return save(
        transformers.AutoModel, "gpt2", sizes | {"bos_token_id": 0, "eos_token_id": 2}, "unpadded", 0, tokenizer
    )


CLASSIFIERS = {
    **{name: (lambda name=name: tiny(name), {}) for name in ("bert", "roberta", "distilbert", "deberta-v2", "llama")},
    "modernbert": (lambda: tiny("modernbert"), {"classifier_pooling": "cls"}),
    "modernbert-mean": (lambda: tiny("modernbert"), {"classifier_pooling": "mean"}),
    "xlnet": (xlnet, {}),
    "xlnet-mean": (xlnet, {"summary_type": "mean"}),
    "gpt2": (gpt2_without_padding, {}),
}


def chances(rows):
    return np.array([list(row["probabilities"].values()) for row in rows])


def plain_chances(model, tokenizer, inputs):
    parts = ([one] if isinstance(one, str) else one for one in inputs)
    return np.stack([model(**tokenizer(*texts, return_tensors="pt")).logits[0].softmax(-1) for texts in parts])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name):
    base, settings = CLASSIFIERS[name]
    model, tokenizer = checkpoint("Sequence", base(), "abc", **settings)
    inputs = [*TEXTS, TEXTS[1:3], *[" ".join(["good bad"] * 150)] * (name in ("llama", "xlnet"))]
    for rows in alone_and_together(nlpexp.load("made").predict, inputs):
        np.testing.assert_allclose(chances(rows), plain_chances(model, tokenizer, inputs), atol=2e-4)


@pytest.mark.parametrize(
    ("name", "format"), first_quick([("modernbert-mean", "hf"), ("xlnet", "hf"), ("modernbert-mean", "onnx")])
)
def test_training_on_from_a_classifier_starts_at_its_answers(name, format):
    base, settings = CLASSIFIERS[name]
    expected = plain_chances(*checkpoint("Sequence", base(), "abc", **settings), TEXTS)
    rows = write("rows.jsonl", [{"text": text, "label": label} for text in TEXTS for label in "abc"])
    keys = ("model.name=made", f"dataset.train={rows}", "trainer.max_steps=0", "task.calibrated=false")
    train("task=classification", *keys, "task.word_counts=false", "adapter=full", f"export={format}")
    for folder in ("run", f"run/export/{format}"):
        np.testing.assert_allclose(chances(nlpexp.load(folder).predict(TEXTS)), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("architecture", "labels"),
    [
        ("bert", ["O", "B-X", "I-X", "B-Y", "I-Y"]),
        ("roberta", ["I-X", "O", "I-Y", "B-Y"]),  # IOB1, which needs B- only where spans touch
        ("modernbert", ["NOUN", "VERB", "ADJ"]),
    ],
)
def test_tagger(architecture, labels):
    model, tokenizer = checkpoint("Token", tiny(architecture), labels)
    sentences, expected = [text.split() for text in TEXTS], []
    for words in sentences:
        pieces = tokenizer(text := " " + " ".join(words), return_tensors="pt")
        best = model(**pieces).logits[0].argmax(-1)
        expected.append([labels[best[pieces.char_to_token(word.start())]] for word in re.finditer(r"\S+", text)])
    if "O" in labels:
        assert any(tags[span.start][0] == "I" for tags in expected for span in BIO.spans(tags))
        expected = [BIO.tags(BIO.spans(tags), len(tags)) for tags in expected]
    for rows in alone_and_together(nlpexp.load("made").predict, [{"tokens": words} for words in sentences]):
        assert [row["tags"] for row in rows] == expected


@pytest.mark.parametrize("kind", first_quick(["wav2vec2", "conformer", "wav2vec2-layer-norm", "hubert", "wavlm"], 2))
def test_recogniser(kind):
    folder, sound = tiny_ctc(kind), soundfile.read(CLIPS / "dev-01.ogg", dtype="float32")[0]
    clips = [sound[:size] for size in (4000, 9000, 6500)]
    model, processor = (
        auto.from_pretrained(folder) for auto in (transformers.AutoModelForCTC, transformers.AutoProcessor)
    )
    expected = []
    for clip in clips:
        best = model(**processor(clip, sampling_rate=16000, return_tensors="pt")).logits[0].argmax(-1)
        text = processor.decode(best)
        for special in ("<s>", "</s>", "<unk>"):
            text = text.replace(special, "")
        expected.append(text.lower().split())
    inputs = [{"audio": {"array": clip, "sampling_rate": 16000}} for clip in clips]
    for rows in alone_and_together(nlpexp.load(folder).predict, inputs):
        assert [row["text"].lower().split() for row in rows] == expected


ENCODERS = {
    "mean": {},
    "first, dense": {"pooling": "cls", "dense": [(24, nn.Tanh())]},
    "max, without its prompt": {"pooling": "max", "prompts": PROMPTS, "include_prompt": False},
    "weighted": {"architecture": "gpt2", "pooling": "weightedmean", "prompts": PROMPTS, "include_prompt": False},
    "root, dense": {"pooling": "mean_sqrt_len_tokens", "dense": [(40, nn.Tanh())]},
    "mean, without its prompt": {"architecture": "roberta", "prompts": PROMPTS, "include_prompt": False},
    "lower case, short": {"do_lower_case": True, "max_seq_length": 12},
    "decoder, last": {"architecture": "qwen3", "pooling": "lasttoken", "prompts": PROMPTS},
    "decoder, both ways": {"architecture": "gemma3_text", "prompts": PROMPTS, "dense": [(48, None), (32, None)]},
}


@pytest.mark.parametrize("name", ENCODERS)
def test_sentence_encoder(name):
    expected = sentence_encoder(**ENCODERS[name]).encode_document(TEXTS)
    train("task=notes", "model.name=encoder", "trainer.max_steps=0")
    for vectors in alone_and_together(nlpexp.load("run").embed, TEXTS):
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


def classified(*more):
    rows = [{"text": f"{'Good good' if n % 2 else 'bad Bad'} {n}", "label": "ab"[n % 2]} for n in range(24)]
    return "task=classification", "model.name=encoder", f"dataset.train={write('rows.jsonl', rows)}", *more


@pytest.mark.parametrize("name", first_quick(["decoder, both ways", "first, dense", "mean, without its prompt"], 3))
def test_classifier_reads_a_sentence_encoders_own_vector(name):
    expected = sentence_encoder(**ENCODERS[name]).encode_document(TEXTS)
    run = train(*classified("optimizer.lr=0"))
    plan = {entry["key"]: entry["value"] for entry in run.json("plan.json")}
    assert (plan["task.pooling"], plan["task.head_start"], plan["sentence_encoder"]) == ("encoder", "features", True)
    assert not any("pooler" in name for name in run.weights)
    loaded, seen = nlpexp.load("run"), []
    loaded.model.classifier.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    for text in TEXTS:
        loaded.predict([text])
    np.testing.assert_allclose(nn.functional.normalize(torch.cat(seen)), expected, atol=1e-5)
    assert "format=onnx" in refusal("export", "run=run", "format=hf", "output=hf")


def test_classifier_reads_in_the_encoders_case_and_in_windows_of_its_length():
    sentence_encoder(**ENCODERS["lower case, short"])
    assert check(*classified("task.max_length=20"))["max_length"] == 20
    assert check(*classified("model.recipe=none"))["max_length"] == 130
    train(*classified())
    Path("encoder/sentence_bert_config.json").unlink()  # a saved model has what it followed
    loaded, start = nlpexp.load("run"), "good day " * 10
    upper, lower, *long = chances(loaded.predict(["GOOD DAY", "good day", start + "good", start + "bad"]))
    assert loaded.task.limit == 12 and upper == pytest.approx(lower) and long[0] != pytest.approx(long[1])


def test_saved_model_without_a_length_keeps_the_usual_one():
    sentence_encoder(max_seq_length=12)
    train(*classified("model.recipe=pooling"))
    assert nlpexp.load("run").task.limit == 130


@pytest.mark.parametrize("name", first_quick(["decoder, both ways", "lower case, short", "max, without its prompt"], 2))
def test_tuned_encoder_goes_back_to_sentence_transformers(name):
    sentence_encoder(**ENCODERS[name])
    train("task=notes", "model.name=encoder", "optimizer.lr=1e-2", "trainer.select=last", "task.dimensions=16")
    succeed("export", "run=run", "format=hf", "output=out")
    expected = nlpexp.load("run").embed(TEXTS)
    np.testing.assert_allclose(SentenceTransformer("out", device="cpu").encode(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(nlpexp.load("out").embed(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("task", ["classification", "notes"])
@pytest.mark.exhaustive
def test_graph_holds_the_pooling_and_the_dense_stages(task):
    sentence_encoder(**ENCODERS["max, without its prompt"], dense=[(24, nn.Tanh())])
    train(*classified(f"task={task}")[: 3 if task == "classification" else 2], f"task={task}", "export=onnx")
    sides = [nlpexp.load(folder) for folder in ("run", "run/export/onnx")]
    found = [side.embed(TEXTS) if task == "notes" else chances(side.predict(TEXTS)) for side in sides]
    np.testing.assert_allclose(*found, atol=2e-4)


def test_damaged_recipe_is_refused():
    sentence_encoder(dense=[(24, None)])
    modules = json.loads(Path("encoder/modules.json").read_text())
    modules[2]["path"] = "../encoder/2_Dense"
    write("encoder/modules.json", json.dumps(modules))
    assert "model.recipe=none" in refusal("check", *classified())
