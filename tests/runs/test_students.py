"""A teacher's answers train a smaller model."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import nlpexp
from nlpexp.config.compose import compose
from nlpexp.config.plan import Plan
from nlpexp.runs.teaching import lessons
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.training.loop import Loop
from tests.support.cases import first_quick
from tests.support.commands import Run, read_rows, refusal, short, succeed, train
from tests.support.examples import assert_example_equals_predict
from tests.support.tiny import SAMPLES, tiny
from tests.support.topics import TOPICS, encoder, rows_of

STATIC = ("model=static", "model.pair_weights=256", "baselines=false")


def lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name).absolute()


def texts(name, rows):
    return lines(name, [{"text": row["text"]} for row in rows])


def student(*overrides, folder="student"):
    given = (*STATIC, f"model.name={encoder()}", *overrides, f"run_dir={folder}")
    return Run(folder, succeed("train", *{item.partition("=")[0]: item for item in given}.values()))


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    home = tmp_path_factory.mktemp("teacher")
    files = [f"dataset.{split}={lines(home / f'{split}.jsonl', rows_of(8, seed))}" for seed, split in enumerate(SPLITS)]
    return train("task=classification", f"model.name={encoder()}", *files, f"run_dir={home / 'run'}").folder


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    home = tmp_path_factory.mktemp("tagger")
    settings = ("task.head=linear", "adapter=full", "optimizer.lr=1e-2", "trainer.max_steps=60", "model.dropout=0")
    return train("task=tagging", *settings, "trainer.select=last", f"run_dir={home / 'run'}").folder


SPLITS = ("train", "dev", "test")


def test_the_teacher_gives_the_task_the_data_and_a_trade(teacher):
    run = student(f"teacher={teacher}", "trainer.max_steps=30")
    assert run.metrics["test"]["accuracy"] == 1
    trade = summary("student")["trade"]
    assert trade["rows"] == 32
    assert (trade["student"]["score"], trade["teacher"]["score"]) == (1, Run(teacher).metrics["test"]["accuracy"])
    assert "texts a second" in run.result.out
    served = nlpexp.load_many({"small": "student", "large": teacher})
    assert served["small"].predict(TOPICS["west"]) == nlpexp.load("student").predict(TOPICS["west"])
    assert "texts a second" in Path("student/report.html").read_text()


@pytest.mark.exhaustive
def test_a_student_learns_from_a_pool_alone_and_from_the_labels_that_train_lacks(teacher):
    pool, test = texts("pool.jsonl", rows_of(10, 5)), lines("test.jsonl", rows_of(10, 6))
    common = (f"teacher={teacher}", f"dataset.unlabelled={pool}", f"dataset.test={test}", "trainer.max_steps=40")
    assert student(*common, "dataset.train=null", "baselines=true").metrics["test"]["accuracy"] > 0.9
    two = lines("two.jsonl", [row for row in rows_of(2, 7) if row["label"] in ("north", "south")])
    run = student(*common, f"dataset.train={two}", "dataset.dev_share=0", folder="two")
    assert run.metrics["test"]["accuracy"] > 0.9
    assert "east, west come from the teacher" in run.result.err


def test_rows_that_trained_the_teacher_never_score_the_student(teacher):
    old, new = rows_of(8, 0), rows_of(3, 9)
    run = student(f"teacher={teacher}", f"dataset.train={lines('all.jsonl', old + new)}", "trainer.max_steps=2")
    assert "estimate" in run.metrics
    held = {row["text"] for row in read_rows("student/predictions/estimate_review.jsonl")}
    assert held and held <= {row["text"] for row in new}


def test_a_fold_hears_no_answer_for_the_rows_that_it_leaves_out():
    taught = lessons.Lessons({"a": [{"record": 0}, {"record": 2}], "b": [{"record": 1}]}, [{"record": 9}])
    assert [example["record"] for example in taught.beside(["a", "a", "name"]).examples] == [0, 2, 9]


@pytest.mark.exhaustive
def test_answers_are_cached_and_another_teacher_is_another_run(teacher, monkeypatch):
    shutil.copytree(teacher, "teacher")
    first = student("teacher=teacher", "trainer.max_steps=3")
    with monkeypatch.context() as patch:
        patch.setattr(Teacher, "_ask", None)
        assert student("teacher=teacher", "trainer.max_steps=3", folder="again").column("loss") == first.column("loss")
    manifest = json.loads((file := Path("teacher/model/nlpexp.json")).read_text())
    manifest["task"]["state"]["temperature"] = 7.0
    file.write_text(json.dumps(manifest))
    arguments = (*STATIC, f"model.name={encoder()}", "teacher=teacher", "trainer.max_steps=3", "run_dir=student")
    assert "teacher data has changed" in refusal("train", *arguments)


@pytest.mark.exhaustive
def test_a_teacher_takes_the_case_of_the_students_labels(teacher):
    train, test = ([row | {"label": row["label"].upper()} for row in rows_of(3, seed)] for seed in (8, 9))
    data = (f"dataset.train={lines('a.jsonl', train)}", f"dataset.test={lines('b.jsonl', test)}", "dataset.dev_share=0")
    student(f"teacher={teacher}", *data, "trainer.max_steps=2")
    assert nlpexp.load("student").task.labels == sorted(map(str.upper, TOPICS))
    assert summary("student")["trade"]["teacher"]["score"] == nlpexp.load(teacher).evaluate(rows_of(3, 9))["accuracy"]


@pytest.mark.parametrize("format", first_quick(["hf", "onnx"]))
def test_a_taught_table_has_a_hidden_layer_in_its_exports(teacher, format):
    run = student(f"teacher={teacher}", "trainer.max_steps=10", "task.noisy_copies=1", f"export={format}")
    assert any("hidden" in name for name in run.weights)
    Path("new.txt").write_text("".join(row["text"] + "\n" for row in rows_of(2, 7)))
    assert_example_equals_predict(f"student/export/{format}", "new.txt", "student")


def test_the_length_follows_the_lessons(teacher):
    succeed("check", f"teacher={teacher}", f"model.name={encoder()}", "task.noisy_copies=200", "output=report.json")
    plan = {entry["key"]: entry["value"] for entry in json.loads(Path("report.json").read_text())["plan"]}
    assert plan["trainer.max_steps"] * plan["guesses_in_an_update"] >= plan["lessons"] > 32 * 200
    assert plan["trainer.max_steps"] > 100


@pytest.mark.exhaustive
def test_a_stage_can_teach(teacher):
    data = f"dataset.train={teacher.parent / 'train.jsonl'} dataset.test={teacher.parent / 'test.jsonl'}"
    stage = f"+stages.big=task=classification model.name={encoder()} trainer.max_steps=1 dataset.dev_share=0 {data}"
    student(stage, "teacher=stage:big", "trainer.max_steps=30")
    trade = summary("student")["trade"]
    assert trade["student"]["score"] >= trade["teacher"]["score"] > 0.9


@pytest.mark.exhaustive
def test_an_export_teaches_and_so_does_a_ready_made_model(teacher):
    succeed("export", f"run={teacher}", "format=hf", "output=plain")
    data = (f"dataset.train={lines('new.jsonl', rows_of(3, 9))}", "dataset.dev_share=0", "trainer.max_steps=2")
    assert "are not known" in student("teacher=plain", *data).result.err
    Path("plain/nlpexp.json").unlink()
    student("teacher=plain", *data, folder="second")
    assert nlpexp.load("second").task.labels == sorted(TOPICS)


@pytest.mark.parametrize("problem", ["multi_label", "regression"])
@pytest.mark.exhaustive
def test_other_problems_are_taught_too(problem):
    names = list(TOPICS)

    def answer(label):
        return [label, "any"] if problem == "multi_label" else names.index(label) + 0.5

    file = lines("train.jsonl", [row | {"label": answer(row["label"])} for row in rows_of(6, 0)])
    train("task=classification", f"model.name={encoder()}", f"dataset.train={file}", "dataset.dev_share=0")
    student("teacher=run", "trainer.max_steps=60")
    guesses = [row["terms"]["guess"] for row in read_rows("student/history.jsonl") if "lr" in row]
    assert guesses[-1] < 0.6 * guesses[0]


@pytest.mark.parametrize("cut", first_quick(["characters", "words"]))
def test_a_tagger_teaches_across_tokenizers_and_cuts(tagger, cut):
    """The student's own rows are all O but one, so what it finds, it has from the teacher."""
    sentences = [block.split()[::2] for block in (SAMPLES / "tagging/train.txt").read_text().split("\n\n")[:12]]
    pool = lines("pool.jsonl", [{"tokens": words} for words in sentences])
    expected = nlpexp.load(tagger).predict(sentences)
    assert sum(len(row["entities"]) for row in expected) > 10
    settings = ("adapter=full", "optimizer.lr=1e-2", "trainer.max_steps=80", "task.noisy_copies=0", "model.dropout=0")
    kind = expected[0]["entities"][0]["type"]
    own = lines("own.jsonl", [{"tokens": ["Zq", "xx"], "tags": [f"B-{kind}", "O"]}])
    data = (f"dataset.train={own}", f"dataset.unlabelled={pool}", f"task.cut={cut}")
    train(f"teacher={tagger}", f"model.name={tiny('bert')}", "model.layers=1", *settings, *data)
    found = nlpexp.load("run").predict(sentences)
    agree = [a == b for x, y in zip(expected, found, strict=True) for a, b in zip(x["tags"], y["tags"], strict=True)]
    assert np.mean(agree) > 0.95
    assert Plan.read(Path("run")).get("task.head") == "linear"


def test_what_cannot_be_taught_is_refused(teacher, tagger):
    odd = lines("odd.jsonl", [{"text": "a", "label": "up"}, {"text": "b", "label": "north"}])
    for overrides, message in (
        ((f"teacher={teacher}", f"dataset.train={odd}"), "lacks the labels up"),
        ((f"teacher={teacher}", "task=tagging", "dataset=tagging_sample"), "has task=classification"),
        ((f"teacher={teacher}", "task=notes", "dataset=notes_sample"), "cannot learn from a teacher"),
        ((f"teacher={tagger}", "task.crf=true"), "loss of its own"),
        (("teacher=runs/absent",), "holds no saved model"),
    ):
        assert message in refusal("check", *short(*overrides))


def test_a_teachers_folder_cannot_name_code(teacher):
    shutil.copytree(teacher, "teacher")
    config = yaml.safe_load(Path("teacher/config.yaml").read_text())
    config["dataset"]["columns"] = {"_target_": "os.system"}
    Path("teacher/config.yaml").write_text(yaml.safe_dump(config))
    assert compose(["teacher=teacher"])["dataset"]["columns"].get("_target_") is None


def test_noisy_copies_keep_the_shapes_of_words():
    rng = random.Random(0)
    given = [[rng.choice(["Ann", "Bob", "Cy"]), *rng.choices(["met", "saw", "ran", "sat"], k=5)] for _ in range(50)]
    copies = list(lessons.noisy_copies(given, 4))
    assert 120 < len(copies) <= 200
    assert all(copy and copy != given[number] and all(map(str.islower, copy[1:])) for number, copy in copies)
    assert copies == list(lessons.noisy_copies(given, 4))


@pytest.mark.exhaustive
def test_a_student_that_is_stopped_ends_with_the_same_weights(teacher, monkeypatch):
    common = (f"teacher={teacher}", "trainer.max_steps=6", "trainer.checkpoint_every=2")
    whole, update = student(*common, folder="whole"), Loop._update

    def stopping(loop):
        if loop.progress.step == 3:
            raise RuntimeError("stopped")
        update(loop)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Loop, "_update", stopping)
        student(*common)
    resumed = student(*common)
    assert "1/6" not in resumed.result.err
    assert resumed.model_bytes["model/weights.safetensors"] == whole.model_bytes["model/weights.safetensors"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["ddp", "fsdp", "deepspeed"])
def test_a_static_student_is_the_same_under_every_launcher(teacher, launcher):
    common = (f"teacher={teacher}", "trainer.max_steps=4", "model.dropout=0")
    alone = student(*common)
    divided = student(*common, f"launcher={launcher}", "launcher.nproc=2", folder="divided")
    torch.testing.assert_close(divided.column("loss"), alone.column("loss"), rtol=1e-4, atol=1e-5)
