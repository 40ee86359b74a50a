import json

import pytest

from nlpexp.tasks.classification import baselines as classifiers
from nlpexp.tasks.classification.labels import LabelSpace, names_of
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.tagging import baselines as taggers
from nlpexp.tasks.tagging.schemes import BIO
from tests.support.cases import CASES, first_quick
from tests.support.commands import succeed, train, write

NAMES = {
    "tagging": {"dictionary"},
    "classification": {"majority", "tfidf"},
    "knowledge": {"frequency", "prior"},
    "notes": {"tfidf", "majority"},
    "speech": {"untuned"},
    "masked_lm": {"untuned"},
    "generation": {"nearest", "few_shot"},
}


@pytest.mark.parametrize("task", first_quick(CASES, 2))
def test_every_run_and_its_report_show_them(task):
    run = train(*CASES[task].overrides("optimizer.lr=0", "baselines=true"))
    baselines = run.json("baselines.json")
    assert baselines.keys() == NAMES[task]
    for name, splits in baselines.items():
        assert name in run.result.out and splits.keys() == {"dev", "test"}
        assert all(scores and scores.keys() <= run.metrics[split].keys() for split, scores in splits.items())
    if task == "speech":  # at a rate of 0 it is its own baseline
        assert baselines["untuned"]["test"]["wer"] == run.metrics["test"]["wer"]
    if task == "knowledge":
        assert baselines["prior"]["dev"]["neighbour_mrr"] == run.metrics["dev"]["prior_mrr"]
    succeed("report", "sweep=run")
    for row in run.json("report.json")["tables"][0]["baselines"]:
        [test], metric = row["comparisons"], row["metric"]
        assert row["mean"] == baselines[row["method"]]["test"][metric]
        assert test["difference"] == pytest.approx(run.metrics["test"][metric] - row["mean"])
        has_five_rows = task in ("knowledge", "masked_lm")
        assert test["p"] is None if has_five_rows else 0 <= test["p"] <= 1
        for ending in ("md", "csv", "tex", "html"):
            assert row["name"] in (run.folder / f"report.{ending}").read_text().replace("\\_", "_")


def data():
    rows = [{"text": f"{'good' if n % 4 else 'bad'} {n}", "label": "ab"[n % 4 == 0]} for n in range(80)]
    return [
        "task=classification",
        "baselines=true",
        "dataset=files",
        *(f"dataset.{s}={write('d.jsonl', rows)}" for s in ("train", "dev")),
    ]


def test_a_run_that_loses_says_so_also_when_called_again():
    idle = [*data(), "optimizer.lr=0", "task.head_start=random", "task.word_counts=false"]
    for run in (train(*idle), train(*idle)):
        for words in ("loses to the baseline", "tfidf on dev accuracy", "never left chance", "Try more updates"):
            assert words in run.result.out and words in (run.folder / "run.log").read_text()
    assert [own["dev"]["accuracy"] for own in run.json("baselines.json").values()] == [0.75, 1]
    assert "is worse than the baseline tfidf" in succeed("report", "sweep=run").out


def test_a_run_that_learns_gets_no_advice_and_the_switch_turns_them_off():
    run = train(*data(), "adapter=full", "optimizer.lr=5e-3", "trainer.max_steps=20", "model.dropout=0")
    assert run.metrics["dev"]["accuracy"] == 1 and "Try" not in run.result.out
    assert not (train(*data(), "baselines=false", "run_dir=off").folder / "baselines.json").exists()


def texts(*rows):
    return [Text(id=0, place="", labelled=True, text=text, pair=None, label=label) for text, label in rows]


@pytest.mark.parametrize(
    ("kind", "labels", "usual"),
    [
        ("single_label", ["x", "y", "x"], "x"),
        ("multi_label", [["x", "z"], ["y"], ["x"]], ["x"]),
        ("regression", [1.0, 5.0, 0.0], 2.0),
    ],
)
def test_tfidf_reads_chinese_by_character(kind, labels, usual):
    rows = texts(*zip(["足球比赛", "股票上涨", "篮球决赛"], labels, strict=True))
    names = ["value"] if kind == "regression" else sorted({name for row in rows for name in names_of(row)})
    first, tfidf = classifiers.baselines(rows, LabelSpace(kind, names)).values()
    asked = texts(("今天股票", None), ("看篮球", None))
    assert [row["label"] for row in first.predict(asked, [])] == [usual] * 2
    stocks, sport = (row["label"] for row in tfidf.predict(asked, []))
    assert stocks > usual > sport if kind == "regression" else (stocks, sport) == (labels[1], labels[2])


def test_many_classes_go_to_the_nearest_centroid(monkeypatch):
    monkeypatch.setattr(classifiers, "MANY_CLASSES", 10)
    rows = texts(*((f"word{n} and more", f"c{n}") for n in range(12)))
    found = classifiers.baselines(rows, LabelSpace("single_label", [row.label for row in rows]))["tfidf"].predict(
        rows, []
    )
    assert json.dumps(found) == json.dumps([{"label": row.label} for row in rows])


def test_the_dictionary_takes_the_longest_entry_and_drops_unreliable_ones():
    rows = ["New/B-LOC York/I-LOC", "New/B-ORG York/I-ORG Times/I-ORG", "May/B-PER", "May/O", "May/O New/O"]
    tagged = [tuple(zip(*(item.split("/") for item in row.split()), strict=True)) for row in rows]
    words = ["May", "New", "York", "Times", "New", "York", "New"]
    assert taggers.dictionary(tagged, BIO)(words) == ["O", "B-ORG", "I-ORG", "I-ORG", "B-LOC", "I-LOC", "O"]
    assert taggers.commonest_tags(tagged)(["May", "Oslo"]) == ["O", "I-ORG"]
