from pathlib import Path

import pytest
import torch
import transformers

import nlpexp
from nlpexp.models import backbone
from nlpexp.models.output_store import OutputStore
from tests.support.cases import first_quick
from tests.support.commands import check, refusal, short, succeed, train, write
from tests.support.tiny import PACKED, PADDED, as_sentence_encoder, tiny

TEXTS = ["good", "bad day in Oslo, and a long one too"]


def data(label=lambda n: "ab"[n % 2]):
    rows = [{"text": f"{'good good' if n % 2 else 'bad bad'} {n}", "label": label(n)} for n in range(24)]
    return [
        "task=classification",
        "dataset=files",
        *(f"dataset.{s}={write('d.jsonl', rows)}" for s in ("train", "dev")),
    ]


def chances(rows):
    return torch.tensor([list(row["probabilities"].values()) for row in rows])


@pytest.mark.parametrize("pooling", ["head", "mean"])
@pytest.mark.parametrize(
    "architecture",
    [
        pytest.param(name, marks=() if name in ("bert", "distilbert") else pytest.mark.exhaustive)
        for name in PACKED + PADDED
    ],
)
def test_the_head_is_a_classifier_before_any_update(architecture, pooling):
    more = [f"model.name={tiny(architecture)}", f"task.pooling={pooling}", "adapter=none", "optimizer.lr=0"]
    run = train(*data(), *more, "baselines=false")
    assert run.metrics["dev"]["accuracy"] > 0.8  # chance is 0.5
    assert not any("layer" in name or "lora" in name for name in run.weights)


@pytest.mark.parametrize(("label", "score"), [(lambda n: n % 2 + 0.5, "pearson"), (lambda n: ["a", "bc"[n % 2]], "f1")])
def test_so_it_is_for_numbers_and_for_several_labels(label, score):
    assert train(*data(label), "optimizer.lr=0").metrics["dev"][score] > 0.9


@pytest.mark.parametrize("architecture", first_quick(["bert", "roberta"]))
def test_plain_transformers_pools_and_calibrates_as_the_run_does(architecture):
    run = train("task=classification", as_sentence_encoder(tiny(architecture)), "export=hf")
    state = run.json("model/nlpexp.json")["task"]["state"]
    assert state["mean_pooling"] and abs(state["temperature"] - 1) > 0.1
    expected, folder = chances(nlpexp.load("run").predict(TEXTS)), "run/export/hf"
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    for dtype, tolerance in ((torch.float32, 2e-4), (torch.float16, 2e-2)):
        logits = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype)(**inputs).logits
        torch.testing.assert_close(logits.float().softmax(1), expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(chances(nlpexp.load(folder).predict(TEXTS)), expected, atol=2e-4, rtol=0)
    again = train("task=classification", f"model.name={folder}", "trainer.max_steps=0", "run_dir=again")
    assert again.metrics["test"]["accuracy"] == run.metrics["test"]["accuracy"]


@pytest.mark.parametrize("adapter", ["prompt", pytest.param("lora", marks=pytest.mark.exhaustive)])
def test_the_mean_leaves_out_padding_and_prompts(adapter):
    common = ["task=classification", as_sentence_encoder(tiny("bert")), f"adapter={adapter}", "model.dropout=0"]
    packed, padded = train(*common), train(*common, "model.padding_free=false", "run_dir=padded")
    assert packed.column("loss") == pytest.approx(padded.column("loss"), abs=1e-4)
    if adapter == "lora":
        succeed("export", "run=run", "format=onnx", "output=onnx")
        sides = (chances(nlpexp.load(folder).predict(TEXTS)) for folder in ("run", "onnx"))
        torch.testing.assert_close(*sides, atol=2e-4, rtol=0)


def long_rows(**more):
    return [
        {"text": f"{'good ' if n % 2 else 'bad ' * 70}{'day ' * 70}{n}", "label": "ab"[n % 2]} | more for n in range(24)
    ]


@pytest.mark.parametrize(
    ("overrides", "more", "by_mean"),
    [
        ([], {}, True),
        (["task.max_length=32"], {}, False),
        (["task.pooling=head"], {}, False),
        (["task.head_start=random"], {}, False),
        ([], {"text_pair": "a day"}, False),
        ([f"model.name={tiny('distilbert')}"], {}, False),
    ],
)
@pytest.mark.exhaustive
def test_a_head_from_features_pools_long_single_texts_by_the_mean(overrides, more, by_mean):
    files = ["dataset=files", f"dataset.train={write('long.jsonl', long_rows(**more))}"]
    run = train("task=classification", f"model.name={tiny('bert')}", *files, *overrides, "trainer.max_steps=0")
    assert run.json("model/nlpexp.json")["task"]["state"]["mean_pooling"] == by_mean


def test_the_mean_of_a_plain_encoder_gets_a_fitted_head_and_exports():
    files = ["dataset=files", *(f"dataset.{s}={write('long.jsonl', long_rows())}" for s in ("train", "dev"))]
    run = train("task=classification", f"model.name={tiny('bert')}", *files, "export=hf")
    state = run.json("model/nlpexp.json")["task"]["state"]
    assert state["mean_pooling"] and not state["sentence_encoder"]
    assert not any("margin" in key for key in run.history[0])
    assert run.metrics["dev"]["accuracy"] == 1
    sides = (chances(nlpexp.load(folder).predict(TEXTS)) for folder in ("run", "run/export/hf"))
    torch.testing.assert_close(*sides, atol=2e-4, rtol=0)


def test_refusals():
    for overrides, words in (
        (["adapter=none", "task.head=label_words"], "trains a new head alone"),
        (["task.pooling=mean", f"model.name={tiny('llama')}"], "are for encoders"),
        (["task.pooling=mean", f"model.name={tiny('distilbert')}", "export=hf"], "cannot pool by the mean"),
    ):
        assert words in refusal("check", *short("task=classification", *overrides))


def test_a_real_sentence_encoder_beats_tfidf_with_the_head_alone():
    run = train(
        "task=classification", "model.name=sentence-transformers/all-MiniLM-L6-v2", "adapter=none", "baselines=true"
    )
    assert run.json("model/nlpexp.json")["task"]["state"]["mean_pooling"]
    assert run.metrics["test"]["accuracy"] >= 0.85 > run.json("baselines.json")["tfidf"]["test"]["accuracy"]


@pytest.mark.parametrize(("labels", "more"), [(["BookFlight", "card_lost"], 2), (["LABEL_0", "104"], 0)])
def test_names_that_are_words_are_examples_but_no_rows(labels, more):
    report = check(*data(lambda n: labels[n % 2]), as_sentence_encoder(tiny("bert")))
    assert [report["splits"]["train"][key] for key in ("examples", "encoded_examples")] == [24, 24 + more]
    assert {entry["key"]: entry["value"] for entry in report["plan"]}["optimizer.lr"] == 2e-3
    assert "optimizer.lr" not in str(check(*data(), "model.name=encoder", "optimizer.lr=1e-3")["plan"])


def test_with_many_classes_the_confidence_has_a_floor_that_exports_keep():
    run = train(*data(lambda n: n % 12), as_sentence_encoder(tiny("bert")), "export=hf")
    assert run.json("model/nlpexp.json")["task"]["state"]["floor"] is not None
    expected = chances(run.predictions("dev")[:2])
    for folder in ("run", "run/export/hf"):
        found = chances(nlpexp.load(folder).predict(["bad bad 0", "good good 1"]))
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


def test_a_fitted_head_does_not_start_far_above_chance_under_dropout():
    """The texts differ in one token of many, so the fitted weights are large, and dropout moves the features more."""
    rows = [{"text": "the same words again " * 8 + "ab"[n % 2], "label": "ab"[n % 2]} for n in range(40)]
    files = (f"dataset.{split}={write('alike.jsonl', rows)}" for split in ("train", "dev"))
    run = train("task=classification", *files, "model.dropout=0.3", "optimizer.lr=0", "trainer.batch_size=40")
    assert max(run.column("loss")) < 0.8  # guessing has 0.69


def test_runs_share_the_untuned_features_only_where_those_are_equal(monkeypatch):
    monkeypatch.setattr(backbone, "VISIT_TOKENS", 40)
    usual = [*data(), f"model.name={tiny('bert')}", "cache_dir=cache"]

    def kept_after(name, *more):
        run = train(*usual, *more, f"run_dir={name}")
        return run, len(list(Path("cache/starts").iterdir()))

    first, kept = kept_after("first")
    assert kept == 1
    with monkeypatch.context() as patch:
        patch.setattr(OutputStore, "_write", lambda *_: pytest.fail("computed again"))
        assert kept_after("again")[0].model_bytes == first.model_bytes
        kept_after("rate", "optimizer.lr=0.01")
    assert kept_after("pooling", "task.pooling=mean")[1] == 2
    assert kept_after("weights", f"model.name={tiny('bert', seed=1)}")[1] == 3
    assert kept_after("texts", "dataset.limit=20")[1] == 4
