import numpy as np
import pytest

import nlpexp
from nlpexp.errors import ConfigError
from nlpexp.inference import explanations
from nlpexp.tasks.classification.answers import odds_lost
from nlpexp.tasks.classification.labels import LabelSpace
from nlpexp.tasks.classification.records import Text, without
from tests.support.cases import CASES
from tests.support.commands import read_rows, refusal, succeed, train, write
from tests.support.tiny import SCRATCH

FILLERS = ["the", "a", "parcel", "is", "my", "in", "to", "of"]
TEXT = "my parcel is good in the"


@pytest.fixture(scope="module")
def run():
    """One word decides the label."""
    rng = np.random.default_rng(0)
    rows = [
        {"text": " ".join(rng.permutation([*rng.choice(FILLERS, 5), *["good"] * (n % 2)])), "label": "ny"[n % 2]}
        for n in range(64)
    ]
    data = write(SCRATCH / "one_word.jsonl", rows)
    keys = ("adapter=full", "optimizer.lr=5e-3", "trainer.max_steps=40", "task.word_counts=false", "model.dropout=0")
    files = (f"dataset.train={data}", f"dataset.dev={data}", f"run_dir={SCRATCH}/explained")
    return train(*CASES["classification"].overrides(*keys, *files)).folder


def test_the_word_that_decides_weighs_most_by_the_odds_that_it_adds(run):
    model = nlpexp.load(run, task={"max_length": 64})
    [row] = model.predict([f"  {TEXT}"], explain=True)
    first = row["explanation"][0]
    assert (row["label"], first["word"], row["text"][first["start"] : first["end"]]) == ("y", "good", "good")
    chances = [one["probabilities"]["y"] for one in model.predict([TEXT, TEXT.replace("good ", "")])]
    assert first["weight"] == pytest.approx(-np.diff(np.log(chances) - np.log1p(-np.array(chances)))[0], abs=0.2)
    assert model.predict([""], explain=True)[0]["explanation"] == []


def test_a_long_text_is_narrowed_down_in_few_predictions(run, monkeypatch):
    monkeypatch.setattr(explanations, "MOST_TRIED", 4)
    monkeypatch.setattr(explanations, "STRETCHES_KEPT", 1)
    model, read = nlpexp.load(run), []
    model.model.register_forward_pre_hook(lambda _, given: read.extend(given[1]["tokens"].lengths))
    [row] = model.predict([" ".join([*FILLERS, "good", *FILLERS[:7]])], explain=True)
    assert row["explanation"][0]["word"] == "good"
    assert len(read) == 1 + 5 + 5


def test_words_of_several_scripts():
    text = "Don't 😀 我的包裹迟到了! नमस्ते متأخر"
    words = [text[start:end] for _, start, end in explanations.words_in("text", text)]
    assert words == ["Don't", "😀", "我", "的", "包裹", "迟到", "了", "!", "नमस्ते", "متأخر"]


def test_marked_spans_stay_in_place():
    spans = {"span1_index": 4, "span1_text": "Bo", "span2_index": 12, "span2_text": "he"}
    record = Text(id=0, place="", labelled=False, text="Ask Bo what he said", pair="x y", label=None, spans=spans)
    rest = without(record, "text", 7, 11)
    assert (rest.text, rest.spans["span1_index"], rest.spans["span2_index"]) == ("Ask Bo he said", 4, 7)
    assert without(record, "text", 4, 6) is None
    assert without(record, "text_pair", 0, 1).pair == "y"


@pytest.mark.parametrize(
    ("problem", "label", "lost"), [("multi_label", ["a", "b"], 1.5), ("multi_label", [], -2), ("regression", 3.0, 2)]
)
def test_several_labels_none_and_a_number(problem, label, lost):
    space = LabelSpace(problem, ["a", "b"], {"a": "a", "b": "b"})
    assert odds_lost(np.array([[3.0, 1], [1, 0]]), {"label": label}, space) == [lost]


@pytest.mark.parametrize("way", ["run", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("onnx", "nproc"))])
def test_the_command_gives_what_python_gives(run, way):
    if way == "onnx":
        succeed("export", f"run={run}", "format=onnx", "output=onnx")
    keys = (f"run={'onnx' if way == 'onnx' else run}", f"input={write('in.txt', TEXT)}", "explain=true")
    succeed("predict", *keys, "output=out.jsonl", f"nproc={1 + (way == 'nproc')}")
    found, [expected] = read_rows("out.jsonl")[0], nlpexp.Run(run).predict([TEXT], explain=True)
    assert found["explanation"][0] == pytest.approx(expected["explanation"][0], abs=0.01)
    assert "no place for explain" in refusal("predict", *keys, "output=out.jsonl", "layout=doccano")


def test_other_tasks_refuse():
    with pytest.raises(ConfigError, match="explain is for classifiers"):
        nlpexp.load(train().folder).predict(["Oslo"], explain=True)
