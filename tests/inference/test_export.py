import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import nlpexp
from nlpexp.inference.export import checked
from nlpexp.models.adapters.lowrank import PeftAdapter
from tests.support.cases import first_quick, selection
from tests.support.commands import read_rows, refusal, succeed, train, write
from tests.support.tiny import PACKED, tiny, tiny_ctc

TUNE = ("optimizer.lr=3e-2", "trainer.max_steps=4", "trainer.select=last")
PAIRS = [
    {"text": "good", "text_pair": "bad", "label": "a"},
    {"text": "the and in of the and in of", "text_pair": "of in and the of in and the", "label": "b"},
    {"text": "the and", "text_pair": "bad good bad", "label": "c"},
]


def pair_run(*more):
    files = ("dataset=files", "dataset.train=" + write("pairs.jsonl", PAIRS), "dataset.dev=pairs.jsonl")
    return train("task=classification", *files, f"model.name={tiny('bert')}", *TUNE, *more)


def tuned_probabilities(rows):
    return np.array([list(row["probabilities"].values()) for row in nlpexp.load("run").predict(rows)])


def tokenised(folder, rows, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer(
        [row["text"] for row in rows], [row["text_pair"] for row in rows], padding=True, return_tensors=kind
    )


def test_onnx_file_alone_gives_the_tuned_logits_at_other_shapes():
    pair_run("export=onnx")
    session = onnxruntime.InferenceSession("run/export/onnx/model.onnx")
    for rows, shape in ((PAIRS[:1], (1, 5)), (PAIRS, (3, 19))):
        inputs = dict(tokenised("run/export/onnx", rows, "np"))
        assert inputs["input_ids"].shape == shape
        found = torch.from_numpy(session.run(None, inputs)[0]).softmax(1)
        np.testing.assert_allclose(found, tuned_probabilities(rows), atol=2e-4)


@pytest.mark.parametrize("adapter", ["lora", "full"])
def test_hf_classifier_loads_in_plain_transformers(adapter):
    pair_run(f"adapter={adapter}", "export=hf", "export.output=plain")
    model, info = transformers.AutoModelForSequenceClassification.from_pretrained("plain", output_loading_info=True)
    assert not info["missing_keys"] and not info["unexpected_keys"]
    assert model.config.id2label == {0: "a", 1: "b", 2: "c"}
    found = model(**tokenised("plain", PAIRS, "pt")).logits.softmax(1).detach()
    np.testing.assert_allclose(found, tuned_probabilities(PAIRS), atol=2e-4)


def test_hf_label_word_classifier_is_a_masked_lm_with_its_words():
    train("task=classification", "task.head=label_words", *TUNE, "export=hf", "export.output=plain")
    tokenizer = transformers.AutoTokenizer.from_pretrained("plain")
    words = [
        tokenizer.convert_tokens_to_ids(word)
        for [word] in json.loads(Path("plain/label_words.json").read_text()).values()
    ]
    text = Path("plain/template.txt").read_text().strip().replace(" {mask}", "<mask>").format(text="It broke.")
    inputs = tokenizer(text, return_tensors="pt")
    logits = transformers.AutoModelForMaskedLM.from_pretrained("plain")(**inputs).logits
    temperature = json.loads(Path("plain/nlpexp.json").read_text())["task"]["state"]["temperature"]
    found = (logits[inputs["input_ids"] == tokenizer.mask_token_id][:, words] / temperature).softmax(1).detach()
    np.testing.assert_allclose(found, tuned_probabilities(["It broke."]), atol=2e-4)


QUICK = [
    ("tagging", "label_words", "roberta", "lora", "hf"),
    ("tagging", "linear", "bert", "dora", "hf"),
]
MORE = [
    ("tagging", "label_words", "roberta", "prefix", "onnx"),
    ("classification", "label_words", "roberta", "prompt", "onnx"),
    ("tagging", "linear", "modernbert", "prefix", "onnx"),
    ("tagging", "linear", "distilbert", "bottleneck", "onnx"),
    ("tagging", "label_words", "bert", "prompt", "onnx"),
    ("tagging", "label_words", "bert", "full", "hf"),
    ("classification", "linear", "bert", "prompt", "onnx"),
    ("classification", "linear", "deberta-v2", "lora", "onnx"),
    ("classification", "linear", "modernbert", "ia3", "hf"),
    ("classification", "linear", "ernie", "adalora", "hf"),
]


@pytest.mark.parametrize(
    ("task", "head", "architecture", "adapter", "format"),
    selection(QUICK + MORE, QUICK),
)
def test_export_predicts_and_scores_as_its_run(task, head, architecture, adapter, format):
    run = train(f"task={task}", f"task.head={head}", f"model.name={tiny(architecture)}", f"adapter={adapter}", *TUNE)
    shown = succeed("export", "run=run", f"format={format}", "output=out").out
    for part in ("Largest logit difference", "size, MB", "rows a second"):
        assert part in shown
    Path("run/model").rename("gone")
    succeed("predict", "run=out", "input=run/dev_rows.jsonl", "output=rows.jsonl")
    answer = "tags" if task == "tagging" else "label"
    assert [row[answer] for row in read_rows("rows.jsonl")] == [row[answer] for row in run.predictions("dev")]
    assert json.loads(succeed("evaluate", "run=out", "input=run/dev_rows.jsonl").out) == run.metrics["dev"]


def rows_multiplied(folder, inputs):
    """How many rows each layer's last product has, by ONNX Runtime's own profile."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    [logits] = session.run(None, inputs)
    events = (event["args"] for event in json.loads(Path(session.end_profiling()).read_text()))
    shapes = [own["input_type_shape"][0]["float"] for own in events if own.get("op_name") in ("MatMul", "Gemm")]
    return logits, [int(np.prod(shape[:-1])) for shape in shapes if shape[-1] == 48]


@pytest.mark.parametrize("architecture", first_quick(PACKED, 0))
def test_graph_spends_nothing_on_padding_or_on_unread_positions(architecture):
    keys = (f"model.name={tiny(architecture)}", "model.dropout=0")
    pair_run(*keys, "export=onnx", "export.output=packed")
    pair_run(*keys, "export=onnx", "export.output=plain", "model.fast_paths=false", "run_dir=slow")
    inputs = dict(tokenised("packed", PAIRS, "np"))
    inputs.setdefault("token_type_ids", np.zeros_like(inputs["input_ids"]))
    (found, rows), (expected, plain_rows) = (rows_multiplied(name, inputs) for name in ("packed", "plain"))
    assert rows == [inputs["attention_mask"].sum(), len(PAIRS)]
    assert plain_rows == [inputs["input_ids"].size] * 2
    np.testing.assert_allclose(found, expected, atol=2e-2)


def test_int8_is_quantized_and_close():
    run = pair_run("export=onnx_int8")
    assert b"MatMulInteger" in Path("run/export/onnx-int8/model.onnx").read_bytes()
    assert 0 < run.json("export/onnx-int8/export_check.json")["largest_difference"] < 0.5
    labels = [row["label"] for row in nlpexp.load("run/export/onnx-int8").predict(PAIRS)]
    assert labels == [row["label"] for row in run.predictions("dev")]


def int8_difference(output):
    succeed("export", "run=run", "format=onnx", "quantize=int8", f"output={output}")
    assert b"MatMulInteger" in Path(output, "model.onnx").read_bytes()
    return json.loads(Path(output, "export_check.json").read_text())["largest_difference"]


@pytest.mark.exhaustive
def test_int8_evens_out_a_large_channel(monkeypatch):
    model = transformers.AutoModelForMaskedLM.from_pretrained(shutil.copytree(tiny("bert"), "spiked"))
    for layer in model.bert.encoder.layer:  # large, and hardly read, as in pretrained models
        layer.attention.output.LayerNorm.bias.data[0] = 200
        layer.intermediate.dense.weight.data[:, 0] /= 200
        layer.output.dense.bias.data[0] -= 200
    model.save_pretrained("spiked")
    train("task.head=linear", "model.name=spiked", "trainer.max_steps=0")
    evened = int8_difference("evened")
    monkeypatch.setattr(checked, "SCALING_ROWS", 0)
    assert evened < int8_difference("plain") / 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "overrides",
    [
        ["task.head=linear", "task.crf=true", f"model.name={tiny('albert')}"],
        ["task=classification", "task.head_start=random", f"model.name={tiny('modernbert')}"],
        ["task=notes", f"model.name={tiny('bert')}"],
        ["task=speech", f"model.name={tiny_ctc()}"],
    ],
    ids=["tagging", "classification", "notes", "speech"],
)
def test_int8_is_close_for_other_graphs(overrides):
    train(*overrides, "trainer.max_steps=1")
    assert 0 < int8_difference("small") < 1


def test_export_that_differs_is_not_kept(monkeypatch):
    pair_run()
    merge = PeftAdapter.merge
    temperature = json.loads(Path("run/model/nlpexp.json").read_text())["task"]["state"]["temperature"]

    def merge_badly(adapter, backbone):
        merge(adapter, backbone)
        backbone.model.classifier.bias.data += 0.01 * temperature

    monkeypatch.setattr(PeftAdapter, "merge", merge_badly)
    assert "differ from the trained model's by 0.01" in refusal("export", "run=run", "format=hf", "output=out")
    assert not list(Path().glob("*out*"))


def test_refusals_give_their_reason():
    train("task.train_label_words=true")
    write("mine/notes.txt", "precious")
    assert "Use format=onnx" in refusal("export", "run=run", "format=hf")
    assert "onnx format only" in refusal("export", "run=run", "format=hf", "quantize=int8")
    assert "holds other files" in refusal("export", "run=run", "format=onnx", "output=mine")
    assert Path("mine/notes.txt").exists()
