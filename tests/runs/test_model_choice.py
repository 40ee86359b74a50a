"""`model=auto`: its table, its measuring, and what a run keeps of the choice."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpexp
from nlpexp.config.compose import compose
from nlpexp.config.plan import Plan
from nlpexp.config.stored import resolve
from nlpexp.data.language import languages_of
from nlpexp.models.choosing.candidates import DataProfile, fitting
from nlpexp.models.choosing.reading import why_unreadable
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs.model_choice import plan_model
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.classification.records import Text
from tests.support.commands import Run, refusal, succeed, write
from tests.support.tiny import SAMPLES, tiny

TEXTS = {
    "en": ["The parcel has not arrived yet.", "I would like my money back, please.", "How do I reset my password?"],
    "de": ["Das Paket ist noch nicht angekommen.", "Ich möchte mein Geld zurück.", "Wie ändere ich mein Passwort?"],
    "ru": ["Посылка ещё не пришла.", "Я хочу вернуть свои деньги.", "Как мне изменить свой пароль?"],
    "hi": ["पार्सल अभी तक नहीं आया है।", "मुझे अपने पैसे वापस चाहिए।", "मैं अपना पासवर्ड कैसे बदलूँ?"],
    "zh": ["我的包裹到现在还没有送到。", "我想申请退款，谢谢。", "请问怎样修改我的密码？"],
}


@pytest.mark.parametrize("code", TEXTS)
def test_the_language_is_found(code):
    assert languages_of(TEXTS[code]) == (code,)


def test_a_minority_language_counts_from_a_tenth_and_codes_are_english():
    assert set(languages_of(TEXTS["en"] * 6 + TEXTS["ru"])) == {"en", "ru"}
    assert languages_of(TEXTS["en"] * 20 + TEXTS["ru"]) == ("en",)
    assert languages_of(["a1", "b2", "c3"]) == languages_of([text.upper() for text in TEXTS["en"]]) == ("en",)


@pytest.mark.parametrize(
    ("use", "languages", "rows", "names"),
    [
        ("texts", "en", 100, ["all-distilroberta-v1"]),
        ("texts", "en", 900, ["all-distilroberta-v1", "paraphrase-multilingual-mpnet-base-v2"]),
        ("texts", "de", 100, ["paraphrase-multilingual-mpnet-base-v2"]),
        ("texts", "en ru", 100, ["paraphrase-multilingual-mpnet-base-v2"]),
        ("texts", "zh", 300, ["paraphrase-multilingual-mpnet-base-v2"]),
        ("texts", "zh", 2000, ["paraphrase-multilingual-mpnet-base-v2", "bert-base-chinese"]),
        ("long_texts", "zh", 2000, ["paraphrase-multilingual-MiniLM-L12-v2"]),
        ("pairs", "en", 100, ["roberta-base"]),
        ("words", "en", 100, ["roberta-base"]),
        ("words", "zh", 100, ["bert-base-chinese"]),
        ("words", "nl", 100, ["bert-base-multilingual-cased"]),
        ("words", "am", 100, ["xlm-roberta-base"]),
        ("notes", "en", 100, ["all-MiniLM-L6-v2"]),
        ("speech", "en", 100, ["wav2vec2-base-960h"]),
        ("speech", "de", 100, []),
    ],
)
def test_the_shipped_table(use, languages, rows, names):
    data = DataProfile(use=use, rows=rows, languages=tuple(languages.split()))
    assert [name.partition("/")[2] for name in fitting(compose([])["model"]["candidates"], data)] == names


@pytest.mark.parametrize(
    ("scores", "name", "reason"),
    [
        ({"a": 0.4, "b": 0.5}, "b", "a 40%, b 50%"),
        ({"a": 0.495, "b": 0.5}, "a", "explain"),
        (None, "a", "training will compare it with b"),
        ({}, "a", "no answers"),
    ],
)
def test_measured_scores_decide_beyond_their_noise(scores, name, reason):
    decision = plan_model(["a", "b"], DataProfile(use="texts", rows=9, languages=("en",)), scores)
    assert decision.value == name and reason in decision.reason


def blind(name="blind"):
    """A model to which all tokens and positions look alike."""
    shutil.copytree(tiny(), name)
    weights = load_file(f"{name}/model.safetensors")
    blinded = {key: torch.zeros_like(value) if "embeddings" in key else value for key, value in weights.items()}
    save_file(blinded, f"{name}/model.safetensors", {"format": "pt"})
    return name


@pytest.mark.parametrize(
    ("text", "classes", "keys", "use"),
    [
        ("长" * 134, 21, {}, "long_texts"),
        ("l" * 399, 21, {}, "texts"),
        ("长" * 134, 20, {}, "texts"),
        ("长" * 134, 21, {"long_text_bytes": None}, "texts"),
    ],
)
def test_long_texts_of_many_classes_have_their_own_candidates(text, classes, keys, use):
    rows = [Text(id=n, place="", labelled=True, text=text, pair=None, label=f"c{n}") for n in range(classes)]
    assert Classification(**keys).needs(rows).use == use


def two_candidates(first, second, use="texts"):
    table = f"model.candidates.{use}"
    return f"{table}.english.name={first}", f"+{table}.mine.name={second}", f"+{table}.mine.languages=[en]"


def reviews(count=60):
    rows = [{"text": f"This is a very {word} film", "label": word} for word in ("good", "dull") * (count // 2)]
    return (
        "task=classification",
        f"dataset.train={write('reviews.jsonl', rows)}",
        "trainer.max_steps=2",
        "baselines=false",
    )


def test_the_better_candidate_is_measured_kept_and_handed_on(monkeypatch):
    command = [*reviews(), *two_candidates(blind(), tiny())]
    assert "training will compare" in succeed("check", *command).out
    succeed("train", *command, "run_dir=run")
    assert Plan.read(Path("run")).get("model.name") == tiny()
    assert nlpexp.load("run").predict(["good"])[0]["label"] in ("good", "dull")

    monkeypatch.setattr("nlpexp.runs.model_choice.explained", None)  # none of these may measure again
    shutil.rmtree("run/model")
    Path("run/metrics.json").unlink()
    succeed("train", *command, "run_dir=run")
    succeed("train", *command, "seed=1", "run_dir=other")
    succeed("train", "init_from=run", *reviews(), "run_dir=child")
    assert {Run(name).json("environment.json")["model"]["name"] for name in ("run", "other", "child")} == {tiny()}


def test_a_tagger_measures_on_its_words():
    data = f"dataset.train={SAMPLES}/tagging/train.txt"
    prepared = prepare(resolve([data, *two_candidates(blind(), tiny(), "words")]), on_main=lambda work: work())
    assert prepared.pretrained.name == tiny()


def test_every_seed_of_a_drawn_train_compares_on_the_same_rows(monkeypatch):
    seen = []
    monkeypatch.setattr("nlpexp.runs.model_choice._measure", lambda _, probes, __: seen.append(repr(probes)) or 0)
    data = f"dataset.train={SAMPLES}/classification/train.tsv"
    command = ["task=classification", data, "dataset.limit=30", *two_candidates(tiny("bert"), tiny())]
    drawn = [prepare(resolve([*command, f"seed={n}"]), on_main=lambda work: work()).splits["train"] for n in (1, 2)]
    assert drawn[0].digest != drawn[1].digest and len(seen) == 4 and len(set(seen)) == 1


@pytest.mark.parametrize("names", [("./gone", None), (None, "./gone")])
def test_a_candidate_that_cannot_be_fetched_stops_the_run(names):
    message = refusal("train", *reviews(), *two_candidates(*(name or tiny() for name in names)))
    assert "./gone" in message and "takes no other in its place" in message


def test_mistakes_in_the_table_are_named():
    assert "model.candidates.texts.mine.name is not set" in refusal(
        "check", *reviews(), "+model.candidates.texts.mine.least_rows=1"
    )
    assert "model.name=" in refusal("check", *reviews(), "model.revision=main")
    shown = succeed("check", *reviews(), f"model.name={tiny()}", "model.candidates.texts.english.name=x").err
    assert "english.name has no effect: the model is named" in shown
    assert "candidates" not in compose([f"model.name={tiny()}"])["model"]


def test_speech_in_another_language_asks_for_a_model():
    clips = [{"audio": str(SAMPLES / "speech/clips/dev-01.ogg"), "text": text} for text in TEXTS["de"]]
    message = refusal("check", "task=speech", f"dataset.train={write('clips.jsonl', clips)}")
    assert "speech in de" in message and "model.name=" in message


def test_a_train_file_alone_means_your_files():
    config = compose(["task=classification", "dataset.train=mine.csv"])
    assert config == compose(["task=classification", "dataset=files", "dataset.train=mine.csv"])
    assert compose(["task=classification", "dataset=sst2", "dataset.train=mine.csv"])["dataset"]["dev"]
    assert compose(["dataset=tagging_sample", "dataset.train=mine.csv"])["dataset"]["dev"]


@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "unread"),
    [
        ("distilbert/distilroberta-base", {"ru", "hi", "zh"}),
        ("sentence-transformers/all-MiniLM-L6-v2", {"ru", "hi", "zh"}),
        ("google-bert/bert-base-cased", {"ru", "hi", "zh"}),
        ("google-bert/bert-base-chinese", {"ru", "hi"}),
        ("google-bert/bert-base-multilingual-cased", set()),
        ("FacebookAI/xlm-roberta-base", set()),
    ],
)
def test_which_vocabularies_read_which_scripts(name, unread):
    model = Pretrained(name=name)
    assert {code for code, texts in TEXTS.items() if why_unreadable(model, texts)} == unread


def test_a_model_that_cannot_read_stops_and_names_one_that_can(monkeypatch):
    monkeypatch.setattr("nlpexp.models.choosing.reading.SMALL_VOCABULARY", 0)
    rows = [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(TEXTS["hi"])]
    command = ["check", "task=classification", f"dataset.train={write('hi.jsonl', rows)}", f"model.name={tiny()}"]
    message = refusal(*command)
    assert "which is in hi" in message and "model.name=sentence-transformers/paraphrase-multilingual" in message
    succeed(*command, "model.any_language=true")
