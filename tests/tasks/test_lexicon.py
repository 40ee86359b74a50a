"""`task.lexicon`, for tagging and classification."""

import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import nlpexp
from nlpexp.data.lexicon import LEARNED, LISTED, PLACES, Lexicon, read_names
from nlpexp.errors import DataError
from nlpexp.serving.app import create_app
from tests.support.cases import CASES, first_quick, selection
from tests.support.commands import Run, check, found, refusal, succeed, train, write
from tests.support.dividing import UNEVEN, assert_same_result, divided
from tests.support.processes import in_own_process
from tests.support.second_device import SHORT, run_there
from tests.support.tiny import SCRATCH, tiny

RNG = random.Random(0)
WORDS = list(dict.fromkeys("".join(RNG.choices("abcdefghilmnoprst", k=3)) for _ in range(900)))
TYPES = {word: ("drug", "food")[index % 2] for index, word in enumerate(WORDS) if index % 3 == 0}


def listing(types):
    return "".join(f"{name}\t{kind}\n" for name, kind in types.items())


def keys(task, folder, fed="true"):
    """Only the lexicon can tell the answers: the test rows share no word with train's."""

    def rows(words):
        if task == "classification":
            return [{"text": f"the {word}", "label": TYPES.get(word, "none")} for word in words]
        some = (random.Random(start).sample(words[start : start + 4], 4) for start in range(0, len(words) - 4, 4))
        return [{"tokens": own, "tags": [f"B-{TYPES[w]}" if w in TYPES else "O" for w in own]} for own in some]

    parts = {"train": WORDS[:600], "dev": WORDS[600:660], "test": WORDS[660:760]}
    files = [f"dataset.{name}={write(f'{folder}/{name}.jsonl', rows(own))}" for name, own in parts.items()]
    lexicon = write(f"{folder}/names.tsv", listing(TYPES))
    files += [f"task.lexicon_input={fed}"] * (task == "tagging")
    return f"task={task}", f"model.name={tiny('bert')}", "dataset=files", *files, f"task.lexicon={lexicon}"


@pytest.fixture(scope="module")
def runs():
    done = {}

    def run(task):
        folder = f"{SCRATCH}/lexicon-{task}"
        more = ("task.head=linear", "trainer.max_steps=120", "trainer.eval_every=120", "optimizer.lr=1e-2")
        if task not in done:
            done[task] = train(*keys(task, folder), *more, "baselines=true", f"run_dir={folder}/run")
            Path(folder, "names.tsv").unlink()  # the model has its own copy
        return done[task]

    return run


def places(marks, kind):
    return ["".join(name for bit, name in enumerate("biesBIES") if own >> PLACES * kind + bit & 1) for own in marks]


def test_every_match_marks_its_tokens():
    lexicon = Lexicon(
        [LISTED, f"{LISTED}disease", f"{LISTED}organ"], {"disease": ["肺炎", "小儿肺炎"], "organ": ["肺"]}
    )
    marks = lexicon.marks("是小儿肺炎", np.array([(at, at + 1) for at in range(5)]))
    assert places(marks, 1) == ["", "bB", "iI", "biI", "eE"]
    assert places(marks, 2) == ["", "", "", "s", ""]
    assert places(marks, 0) == ["", "bB", "iI", "bisI", "eE"]


def test_matches_are_those_of_a_plain_search():
    rng = random.Random(0)
    for _ in range(200):
        names = ["".join(rng.choices("甲乙丙", k=rng.randint(1, 3))) for _ in range(5)]
        text = "".join(rng.choices("甲乙丙", k=rng.randint(0, 12)))
        expected = {(a, b) for a, b in product(range(len(text) + 1), repeat=2) if text[a:b] in names}
        assert {match[:2] for match in Lexicon(listed={"": names}).find(text)} == expected


def test_case_width_and_spaces_around_signs_do_not_matter():
    lexicon, text = Lexicon(listed={"": ["AT&T", "New York", "art", "ＣＴ"]}), "at & t,  new   york party ct newyork"
    assert [text[start:end] for start, end, _ in lexicon.find(text)] == ["at & t", "new   york", "ct"]


def test_text_does_not_see_what_it_alone_gave():
    lexicon = Lexicon([LISTED, f"{LEARNED}LOC"])
    for text, names in [("Oslo and Rome", ["Oslo", "Rome"])] * 2 + [("Rome again", ["Rome"])]:
        lexicon.learn(text, [("LOC", name) for name in names])
    assert [match[:2] for match in lexicon.find("Oslo and Rome")] == [(9, 13)]
    assert [match[:2] for match in lexicon.find("Oslo or Rome")] == [(0, 4), (8, 12)]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.txt", "rye\tfood\n\n salt, fine \tfood\nrye\tfood\n", "utf-8"),
        ("a.tsv", "Name\tType\r\nrye\tfood\t\r\nsalt, fine\tfood", "utf-16"),
        ("a.csv", 'type,entity\nfood,rye\nfood,"salt, fine"\n', "utf-8-sig"),
    ],
)
def test_lexicon_as_people_save_it(name, content, encoding):
    assert read_names(write(name, content, encoding)) == {"food": ["rye", "salt, fine"]}


@pytest.mark.parametrize(
    ("content", "encoding", "said"),
    [("a\n肺炎\t症状\t发热\n", "utf-8", "a.txt:2"), ("肺炎\n", "gb18030", "as UTF-8"), ("\n", "utf-8", "no name")],
)
def test_bad_lexicon(content, encoding, said):
    with pytest.raises(DataError, match=said):
        read_names(write("a.txt", content, encoding))


@pytest.mark.parametrize("task", ["tagging", "classification"])
def test_names_that_train_lacks_are_known_by_the_lexicon_and_follow_a_new_one(task, runs):
    run, words = runs(task), [word for word in WORDS[760:800] if word in TYPES]
    assert run.metrics["test"][CASES[task].score] > 0.95
    assert run.history[0]["rates"]["lexicon"] > 0

    def share_right(expected, **settings):
        rows = nlpexp.load(run.folder, task=settings).predict([f"the {word}" for word in words])
        return np.mean(
            np.array([row["tags"][1][2:] if task == "tagging" else row["label"] for row in rows]) == expected
        )

    assert share_right([TYPES[word] for word in words]) > 0.8
    assert share_right("food", lexicon=write("new.tsv", listing(dict.fromkeys(words, "food")))) > 0.8


@pytest.mark.parametrize("more", first_quick(["export=hf", "export=onnx", "task.crf=true"]))
def test_with_few_spans_the_prior_alone_does_it(more):
    run = train(*keys("tagging", ".", fed="auto"), "task.head=linear", more)
    assert not any("lexicon" in name for name in run.weights)
    assert run.metrics["test"]["f1"] > 0.95 and run.history[-1]["dev"]["f1"] == run.metrics["dev"]["f1"]
    folder = run.folder / more.replace("=", "/") if "export" in more else run.folder
    new = write("new.tsv", f"{WORDS[802]}\tfood")
    assert nlpexp.load(folder, task={"lexicon": new}).predict([WORDS[801:803]])[0]["tags"] == ["O", "B-food"]


def test_coverage_is_told_and_the_dictionary_gets_the_lexicon_too(runs):
    run = runs("tagging")
    assert run.report["coverage"]["lexicon"]["covered"] == run.report["coverage"]["lexicon"]["total"] > 0
    assert "entities (100%)" in run.result.err
    assert {name: own["test"]["f1"] for name, own in run.json("baselines.json").items()} == {
        "dictionary": 0,
        "dictionary_with_lexicon": 1,
    }


@pytest.mark.parametrize(
    ("task", "format"),
    selection(product(["tagging", "classification"], ["hf", "onnx"]), [("tagging", "onnx"), ("classification", "hf")]),
)
def test_export_takes_the_lexicon_along(task, format, runs):
    run = runs(task)
    succeed("export", f"run={run.folder}", f"format={format}", "output=out")
    assert nlpexp.load("out").evaluate(str(run.folder.parent / "test.jsonl"))[CASES[task].score] > 0.95


@pytest.mark.parametrize(
    ("more", "format"), first_quick([("adapter=lora", "hf"), ("adapter=prompt", "onnx"), ("task.head=spans", "onnx")])
)
def test_export_of_other_heads_and_adapters(more, format):
    run = train(*keys("tagging", "."), more, f"export={format}", "trainer.gradient_checkpointing=true")
    assert run.weights["backbone.lexicon.vectors"].any()
    assert run.json(f"export/{format}/export_check.json")["largest_difference"] < 1e-3


@pytest.mark.parametrize("launcher", first_quick(["zero3", "fsdp", "ddp2"], 0))
def test_one_result(launcher):
    same = CASES["tagging"].overrides(*keys("tagging", "."), *UNEVEN)
    divided(launcher, *same, "run_dir=divided")
    assert_same_result("tagging", Run("divided"), train(*same))


def test_served_run_and_a_second_device_have_the_lexicon(runs):
    folder, texts = runs("tagging").folder, [f"the {word}" for word in WORDS[760:770]]
    with TestClient(create_app(nlpexp.load_many([folder]), local=False)) as client:
        rows = client.post("/runs/run/predict", json={"inputs": texts}).json()["predictions"]
    assert [row["tags"] for row in rows] == [row["tags"] for row in nlpexp.load(folder).predict(texts)]
    assert {tag for row in rows for tag in row["tags"]} == {"O", "B-drug", "B-food"}
    assert in_own_process(run_there, CASES["tagging"].overrides(*keys("tagging", "."), *SHORT)).total() == 2


@pytest.mark.exhaustive
def test_changed_lexicon_is_another_run_and_can_be_trained_on_with():
    same = (*keys("tagging", "."), "task.head=linear")
    before = train(*same).weights["backbone.lexicon.vectors"]
    write("names.tsv", listing(TYPES | {"rye": "cereal"}))
    assert "the lexicon data has changed" in refusal("train", *CASES["tagging"].overrides(*same))
    after = train(*same, "init_from=run", "run_dir=on", "trainer.max_steps=0").weights["backbone.lexicon.vectors"]
    assert len(after) == len(before) + PLACES and after[: len(before)].equal(before)


def test_what_cannot_work_is_named(runs):
    write("a.txt", "the rye\n")
    new = "task.lexicon=" + write("names.txt", "rye\tcereal")
    assert "cereal" in succeed("predict", f"run={runs('tagging').folder}", "input=a.txt", "output=a.jsonl", new).err
    assert "has not learned" in refusal("predict", f"run={train().folder}", "input=a.txt", "output=b.jsonl", new)
    assert found(check(new), "train", "no_matches")
    assert "Name a file" in refusal("check", *CASES["classification"].overrides("task.lexicon=train"))
