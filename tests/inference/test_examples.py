"""An export answers as its run does, without nlpexp."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nlpexp
from nlpexp.inference.export import example
from nlpexp.tasks.classification import answers
from nlpexp.tasks.classification.export import usage
from tests.support import examples
from tests.support.cases import selection
from tests.support.commands import refusal, succeed, train, write
from tests.support.examples import assert_example_equals_predict, readme_code
from tests.support.tiny import as_sentence_encoder, tiny

TUNE = (
    "task=classification",
    "optimizer.lr=3e-2",
    "trainer.max_steps=2",
    "trainer.select=last",
    "task.word_counts=false",
)
WORDS = ["good", "bad", "the", "and", "of", "in", "was", "not", "very", "Anna", "Berlin", "it"]
ODD = ["  good  ", "a [SEP] <mask> </s> [MASK] b", "Zürich 北京 🙂", " ".join(WORDS * 20)]


def text(n):
    return " ".join(np.random.default_rng(n).choice(WORDS, 2 + n % 9))


def data(label=lambda n: f"class {n % 3}", rows=20, **more):
    made = [{"text": text(n), "label": label(n)} | {key: of(n) for key, of in more.items()} for n in range(rows)]
    write("inputs.jsonl", [*made[:6], *(made[0] | {"text": odd} for odd in ODD if "spans" not in more)])
    return f"dataset.train={write('train.jsonl', made)}", "dataset.dev=train.jsonl", "task.max_length=32"


def spans(_):
    return {"span1_index": 0, "span1_text": "Anna", "span2_index": 5, "span2_text": "it"}


def open_classes():
    return (*data(lambda n: f"class {n % 10}"), as_sentence_encoder(tiny("bert")))


KINDS = {
    "sentence encoder": lambda: (*open_classes(), "task.abstain_below=0.15"),
    "pairs": lambda: (*data(lambda n: n % 2, text_pair=lambda n: text(n + 50) * 3), f"model.name={tiny('bert')}"),
    "several labels": lambda: (*data(lambda n: [f"a{n % 3}", f"b{n % 2}"]), "task.long_inputs=truncate"),
    "scores": lambda: (*data(lambda n: n % 4 + 0.5), "adapter=ia3", f"model.name={tiny('modernbert')}"),
    "label words": lambda: (*data(), "task.head=label_words", "task.words_per_label=2", "adapter=dora"),
    "lexicon": lambda: (*data(), "task.lexicon=" + write("names.txt", "Anna\tPER\nthe Berlin\tLOC\nZürich\n")),
    "spans": lambda: (*data(text=lambda n: f"Anna it {text(n) * n}", spans=spans), "task.mark_spans=true"),
    "decoder": lambda: (*data(), f"model.name={tiny('llama')}", "adapter=adalora"),
}
CASES = [(kind, format) for kind in KINDS for format in ("hf", "peft")]
CASES += [(kind, "onnx") for kind in ("sentence encoder", "label words", "lexicon")]
QUICK = [("sentence encoder", "peft"), ("pairs", "hf"), ("several labels", "hf"), ("label words", "hf")]


@pytest.mark.parametrize(("kind", "format"), selection(CASES, QUICK))
def test_classifiers_example_gives_the_rows_of_the_run(kind, format):
    run = train(*TUNE, *KINDS[kind](), f"export={format}", "export.output=out")
    assert_example_equals_predict("out", "inputs.jsonl", "run")
    assert_example_equals_predict("out", "inputs.jsonl")
    checked = json.loads(Path("out/export_check.json").read_text())
    assert checked["example_rows_equal"] == checked["example_rows"] > 15
    assert "example.py agrees on" in run.result.out
    assert not [file for file in Path("out").rglob("*.*") if text(8).encode() in file.read_bytes()]


@pytest.mark.exhaustive
def test_of_many_classes_the_example_shows_the_best(monkeypatch):
    for module in (answers, usage):
        monkeypatch.setattr(module, "MANY_CLASSES", 4)
        monkeypatch.setattr(module, "TOP_CLASSES", 3)
    train(*TUNE, *data(lambda n: f"class {n % 6}"), "export=hf", "export.output=out")
    assert len(assert_example_equals_predict("out", "inputs.jsonl")[0]["probabilities"]) == 3


def test_example_runs_in_a_process_without_nlpexp_or_torch(monkeypatch):
    monkeypatch.setattr(example, "run_script", examples.in_own_process)
    train(*TUNE, *data(), "export=onnx", "export.output=out")
    assert_example_equals_predict("out", write("texts.txt", "\ufeffgood\r\n\r\n" + "\r\n".join(ODD)), "run")
    script = Path("out/example.py").read_text()
    assert "torch" not in script and len(script.splitlines()) < 150
    assert "pip install numpy onnxruntime tokenizers\n" in Path("out/README.md").read_text()
    assert "Usage" in subprocess.run([sys.executable, "out/example.py"], capture_output=True, text=True).stderr
    probabilities = nlpexp.load("run").predict(["A text"])[0]["probabilities"]
    found = torch.from_numpy(readme_code("out")["logits"][0]).softmax(0)
    np.testing.assert_allclose(found, list(probabilities.values()), atol=2e-4)
    assert list(transformers.AutoConfig.from_pretrained("out").id2label.values()) == list(probabilities)

    Path("out/example.py").write_text("import nlpexp")
    with pytest.raises(nlpexp.errors.RunError, match="import of nlpexp halted"):
        example.run_script(Path("out/example.py"), Path("texts.txt"))


def test_pipeline_gives_the_runs_confidences():
    train(*TUNE, *open_classes(), "task.unknown_share=0", "task.long_inputs=truncate", "export=hf", "export.output=out")
    found = readme_code("out")["classify"](ODD, truncation=True, top_k=None)
    for scores, row in zip(found, nlpexp.load("run").predict(ODD), strict=True):
        assert {entry["label"]: entry["score"] for entry in scores} == pytest.approx(row["probabilities"], abs=2e-4)


def test_readme_gives_the_confidences_with_a_floor():
    train(*TUNE, *open_classes(), "export=hf", "export.output=out")
    expected = nlpexp.load("run").predict(["A text"])[0]["probabilities"]
    assert readme_code("out")["confidences"] == pytest.approx(expected, abs=2e-4)


def test_peft_alone_loads_the_adapter_with_its_pooling():
    from peft import AutoPeftModelForSequenceClassification

    train(*TUNE, *open_classes(), "task.unknown_share=0", "export=peft", "export.output=out")
    model = AutoPeftModelForSequenceClassification.from_pretrained("out", num_labels=10)
    texts = list(map(text, range(5)))
    inputs = transformers.AutoTokenizer.from_pretrained("out")(texts, padding=True, return_tensors="pt")
    expected = [list(row["probabilities"].values()) for row in nlpexp.load("run").predict(texts)]
    np.testing.assert_allclose(model(**inputs).logits.softmax(1).detach(), expected, atol=2e-4)


def test_peft_refuses_what_it_would_load_wrongly():
    for keys, advice in (
        (["adapter=prefix"], "Export to onnx"),
        (["task.pooling=mean"], "peft adds layers only to BERT"),
        (["task=knowledge"], "no export to format=peft"),
    ):
        assert advice in refusal("check", "task=classification", f"model.name={tiny()}", *keys, "export=peft")


def test_export_whose_example_differs_is_not_kept(monkeypatch):
    train(*TUNE, *data())
    settings = usage._answer_settings
    monkeypatch.setattr(usage, "_answer_settings", lambda *given: settings(*given) | {"has_floor": True, "floor": 9})
    assert "example.py differs from predict" in refusal("export", "run=run", "format=hf", "output=out")
    assert not Path("out").exists()


def test_rankings_may_differ_in_their_ties_only():
    def ranking(**scores):
        return [{"id": id, "score": score} for id, score in scores.items()]

    expected = ranking(a=0.9, b=0.9, c=0.5)
    assert example.difference(expected, ranking(b=0.9, a=0.9, d=0.5)) is None
    for other in (ranking(a=0.9, c=0.9, b=0.5), ranking(a=0.9, d=0.9, c=0.5), ranking(c=0.5, a=0.9, b=0.9)):
        assert example.difference(expected, other)


def test_exporting_again_spares_an_edited_readme():
    train(*TUNE, *data(), "export=hf", "export.output=out")
    Path("out/README.md").write_text("Mine")
    for _ in range(2):
        succeed("export", "run=run", "format=hf", "output=out")
        assert Path("out/README.md").read_text() == "Mine" and "pipeline" in Path("out/README.new.md").read_text()
        assert not Path("out/example.new.py").exists()


def test_int8_row_does_not_depend_on_its_batch_mates():
    import onnxruntime

    train(*TUNE, *data(), f"model.name={tiny('bert')}", "export=onnx_int8", "export.output=out")
    texts, model = [*map(text, range(12)), *ODD], nlpexp.load("out")
    together = [row["probabilities"] for row in model.predict(texts)]
    assert together == [model.predict([one])[0]["probabilities"] for one in texts]
    session, tokenizer = (
        onnxruntime.InferenceSession("out/model.onnx"),
        transformers.AutoTokenizer.from_pretrained("out"),
    )
    first, second = (
        session.run(None, dict(tokenizer(["good and bad", mate], return_tensors="np")))[0][0]
        for mate in ("the the the", "bad of in")
    )
    np.testing.assert_array_equal(first, second)
