"""Floors under the headline scores, on small pretrained models and the sets in `$NLPEXP_DATA`: `make test-quality`.

A change is judged by these, so they score on rows outside the test sets. Each floor lies some points under the
measured score, for the luck of another processor. The longest tests come first, so that two workers end together.
"""

import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

import nlpexp
from experiments.defaults.works import WORKS, columns
from experiments.generation.snips import rows_of

MINILM = "model=all_minilm_l6_v2"
NO_FOLDS = "dataset.dev_share=0"


@pytest.fixture
def data(tmp_path, monkeypatch):
    if not (given := os.environ.get("NLPEXP_DATA")):
        pytest.fail("Set NLPEXP_DATA to the folder of the public data sets.", pytrace=False)
    monkeypatch.setenv("NLPEXP_DATA", str(folder := Path(given).resolve()))
    monkeypatch.setenv("NLPEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return folder


def splits(data, name, **changes):
    [work] = (work for work in WORKS if work.name == name)
    return replace(work, **changes).splits(data, "dev")


def scores(run, metric):
    """The run's, and that of its best baseline."""
    found = run.metrics["test"][metric], max((one["test"][metric] for one in run.baselines.values()), default=0)
    print(f"{metric} {found[0]:.3f}, best baseline {found[1]:.3f}")
    return found


def intents_and_pool(data, rows_a_class):
    given = splits(data, "clinc150", rows=rows_a_class, most_held_out=7000)
    return given["train"], [row["text"] for row in given["test"][1000:]], given["test"][:1000]


def test_text_to_json_beats_its_baselines(data):
    train, dev = (random.Random(1).sample(list(rows_of(split)), size) for split, size in (("train", 320), ("dev", 32)))
    run = nlpexp.train("task=generation", "task.shots=1", NO_FOLDS, train=train, test=dev)
    score, baseline = scores(run, "field_f1")
    assert score > max(0.55, baseline)


def test_a_static_student_stays_near_its_teacher(data):
    train, pool, test = intents_and_pool(data, 8)
    teacher = nlpexp.train("task=classification", MINILM, NO_FOLDS, train=train, test=test)
    score, baseline = scores(teacher, "accuracy")
    assert score > max(0.91, baseline + 0.1)
    keys = (f"teacher={teacher.folder}", "model=static", "task.noisy_copies=2", "baselines=false")
    assert scores(nlpexp.train(*keys, unlabelled=pool), "accuracy")[0] > 0.89


def test_ten_mentions_of_each_type_give_a_tagger(data):
    train, dev = columns(data / "conll2003_few/10shot-1.txt"), columns(data / "conll2003/dev.txt")
    dev = random.Random(1).sample(dev, 500)
    run = nlpexp.train("task=tagging", "model=distilroberta_base", NO_FOLDS, train=train, test=dev)
    assert scores(run, "f1")[0] > 0.62


def test_names_and_a_pool_give_a_classifier(data):
    train, pool, test = intents_and_pool(data, 1)
    Path("classes.txt").write_text("".join(f"{row['label']}\n" for row in train))
    run = nlpexp.train("task=classification", MINILM, "task.classes=classes.txt", unlabelled=pool, test=test)
    score, baseline = scores(run, "accuracy")
    assert score > max(0.84, baseline + 0.05)


def test_a_file_alone_gives_a_good_model_and_a_true_estimate(data):
    run = nlpexp.train("task=classification", **splits(data, "tweet_emotion", most_held_out=400))
    score, baseline = scores(run, "accuracy")
    assert score > max(0.64, baseline + 0.1)
    assert run.metrics["estimate"]["low/accuracy"] < score < run.metrics["estimate"]["high/accuracy"]
