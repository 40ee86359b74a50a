"""The loss, decoding, baselines and exports."""

import csv
import json
import random
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.saved import SavedModel
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.decoding.sampling import RowNoise
from nlpexp.runs.preparation.steps import prepare
from nlpexp.runs.scores.dev import set_aside
from nlpexp.training.world import World
from tests.support.cases import CASES, first_quick
from tests.support.commands import read_rows, short, succeed, train, write
from tests.support.examples import assert_example_equals_predict, readme_code
from tests.support.generation import ANSWERS, CHATML, learned, on_rows
from tests.support.processes import forked
from tests.support.tiny import tiny

slow = pytest.mark.exhaustive
generation = CASES["generation"].overrides
QUESTIONS = [*ANSWERS, "good " * 20, "What is the name of the day?"]


def loaded(folder=None, **settings):
    return Predictor(SavedModel.open(folder or learned().folder, settings=settings), World(torch.device("cpu")))


def texts(model, inputs=QUESTIONS):
    return [row["text"] for row in model.predict(inputs)]


def test_answers_end_and_one_that_is_cut_says_so():
    rows = loaded().predict(list(ANSWERS))
    assert [(row["text"], row["finished"]) for row in rows] == [(answer, True) for answer in ANSWERS.values()]
    cut = loaded(max_new_tokens=4)
    assert [row["finished"] for row in cut.predict(["?", "Where is my parcel?"])] == [True, False]
    assert (
        cut.evaluate([{"input": question, "output": "a"} for question in ("?", "Where is my parcel?")])["unfinished"]
        == 0.5
    )


def test_the_errors_table_has_the_wrong_rows_with_their_scores():
    [row] = csv.DictReader((learned().folder / "predictions/test_errors.csv").read_text(encoding="utf-8").splitlines())
    assert (row["expected"], row["found"]) == ("It is early, 青 and <b>", ANSWERS["Where is my parcel?"])
    assert all(0 < float(row[name]) < 1 for name in ("chrf", "bleu", "rougeL"))


@pytest.mark.parametrize(
    "settings",
    [{}, {"num_beams": 3}, {"do_sample": True, "temperature": 3.0, "top_p": 0.9}, {"repetition_penalty": 1.5}],
)
def test_an_answer_does_not_depend_on_its_batch_mates(settings):
    model = loaded(**settings)
    assert texts(model) == [texts(model, [one])[0] for one in QUESTIONS]


def test_sampling_follows_its_seed_and_the_softmax():
    hot = {"do_sample": True, "temperature": 3.0}
    assert texts(loaded(**hot)) == texts(loaded(**hot)) != texts(loaded(**hot, sample_seed=1))
    shares = torch.tensor([0.6, 0.3, 0.1, 0])
    drawn = Counter(RowNoise([[n] for n in range(2000)], 0)(None, shares.log().repeat(2000, 1)).argmax(1).tolist())
    assert [drawn[id] / 2000 for id in range(4)] == pytest.approx(shares.tolist(), abs=0.03)


@pytest.mark.parametrize("architecture", first_quick(["llama", "gpt2", "mistral", "qwen2", "gemma2"]))
def test_loss_and_answers_are_those_of_transformers(architecture):
    train(*generation(f"model.name={tiny(architecture)}", "trainer.max_steps=0", "task.max_new_tokens=12"))
    model, plain = loaded(Path("run")), transformers.AutoModelForCausalLM.from_pretrained(tiny(architecture))
    prompts, inputs = model.task.prompts, [{"input": question, "output": "good day"} for question in QUESTIONS]
    prompts.ends = [prompts.end, *range(100, 200)]  # so that rows end at unlike steps
    rows = model.predict(inputs)
    assert len({row["finished"] for row in rows} | {len(row["text"]) for row in rows}) > 3
    for question, row in zip(QUESTIONS, rows, strict=True):
        prompt, answer = prompts.pair([{"role": "user", "content": question.strip()}], "good day")
        loss = plain(torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])).loss
        assert (row["loss"], row["loss_tokens"]) == (pytest.approx(loss.item(), abs=1e-4), len(answer))
        ids = torch.tensor([prompt])
        written = plain.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, eos_token_id=prompts.ends)
        assert row["text"] == prompts.read(written[0, len(prompt) :].tolist())[0]


@slow
@pytest.mark.parametrize("adapter", ["prefix", "prompt", "ia3"])
def test_small_adapters_learn_and_decode_alike_on_the_plain_path(adapter):
    rows = [{"input": question, "output": "good"} for question in ("a", "bad day", "?")]
    keys = ("dataset.dev=rows.jsonl", "trainer.max_steps=40", "trainer.eval_every=40", "optimizer.lr=5e-2")
    run = train(*on_rows(rows, *keys, f"adapter={adapter}"))
    assert run.column("loss")[-1] < 0.7 * run.column("loss")[0]
    fast = texts(model := loaded(run.folder))
    model.model.backbone.fast_paths = False
    assert texts(model) == fast


@slow
def test_a_long_prompt_is_answered_within_the_models_positions(caplog):
    train(
        *generation(
            f"model.name={tiny('gpt2')}",
            "task.max_new_tokens=300",
            "dataset.test=null",
            "dataset.dev=null",
            "dataset.dev_share=0",
        )
    )
    model, inputs = loaded(Path("run")), ["good " * 500, "good " * 150, "a"]
    assert texts(model, inputs)[1] == texts(model, inputs[1:2])[0]
    assert "lose their middle" in caplog.text


def many_rows(count):
    rng = random.Random(0)
    return [{"input": "".join(rng.choices("abcdefghij ", k=12)) + "?", "output": f"good {n % 3}"} for n in range(count)]


def test_the_loss_selects_without_writing_and_the_estimate_is_of_rows_that_chose_nothing(monkeypatch):
    generate, asked = CausalBackbone.generate, []

    def counted(backbone, tokens, **options):
        assert Path("run/model").exists()
        asked.extend(tokens.lengths)
        return generate(backbone, tokens, **options)

    monkeypatch.setattr(CausalBackbone, "generate", counted)
    keys = short(*on_rows(many_rows(40), "dataset.dev_share=0.4", "trainer.select=best", "task.max_new_tokens=3"))
    run, ready = train(*keys), prepare(resolve(keys))
    rows, aside = run.predictions("dev"), set_aside(ready)
    assert len(asked) == len(rows) and 0 < aside.sum() < len(rows)

    def loss(is_aside):
        some = [row for row, side in zip(rows, aside, strict=True) if side == is_aside]
        total = sum(row["loss"] * row["loss_tokens"] for row in some)
        return pytest.approx(total / sum(row["loss_tokens"] for row in some), abs=1e-4)

    assert run.history[-1]["dev"] == {"loss": loss(False)}
    assert run.metrics["estimate"]["loss"] == loss(True) and "low/exact_match" in run.metrics["estimate"]


@slow
def test_baselines_take_the_nearest_rows_and_never_a_held_out_rows_own_answer(monkeypatch):
    rows = [row | {"output": f"answer {n}"} for n, row in enumerate(many_rows(15))]
    keys = short(*on_rows(rows, "baselines=true", "task.max_new_tokens=3"))
    ready = prepare(resolve(keys))
    records = ready.splits["train"].records
    baselines, asked = ready.task.baselines(records), [replace(records[4], answers=["secret"])]
    assert baselines["nearest"].predict(asked, []) == [{"text": "answer 4"}]
    [prompted] = baselines["few_shot"].prompted(asked)
    assert len(prompted.turns) == 7 and prompted.turns[-2]["content"] == "answer 4" and "secret" not in repr(prompted)

    encode, shown = type(ready.task).encode, []

    def noting(task, some, findings):
        shown.extend([turn["content"] for turn in record.turns] for record in some if len(record.turns) > 1)
        return encode(task, some, findings)

    monkeypatch.setattr(type(ready.task), "encode", noting)
    run = train(*keys)
    assert shown and all(turns[-1] not in turns[:-1] for turns in shown)
    assert run.json("baselines.json").keys() == {"nearest", "few_shot"} and "estimate" in run.metrics


@slow
def test_plain_text_is_scored_by_its_loss_and_continued():
    keys = ("dataset.dev=a.txt", "baselines=true", "optimizer.lr=1e-2", "trainer.max_steps=40", "adapter=full")
    run = train(
        *on_rows("good day to you\nbad day for me\n", *keys, "trainer.eval_every=40", "export=hf", name="a.txt")
    )
    assert run.metrics["dev"].keys() == {"loss", "perplexity"}
    assert run.metrics["dev"]["loss"] < run.json("baselines.json")["untuned"]["dev"]["loss"] / 4
    assert texts(nlpexp.load("run"), ["good day"]) == [" to you"]
    assert_example_equals_predict("run/export/hf", write("in.jsonl", [{"input": "bad day"}]))
    assert readme_code("run/export/hf")["reply"]["generated_text"].startswith("The first words")


@slow
@pytest.mark.parametrize(("format", "more"), [("hf", "task.num_beams=1"), ("peft", "task.do_sample=true")])
def test_an_export_answers_as_the_run_does_without_nlpexp(format, more):
    write(shutil.copytree(tiny("llama"), "chat") + "/chat_template.jinja", CHATML)
    train(*generation("model.name=chat", "optimizer.lr=1e-2", more, f"export={format}"))
    folder, turns = f"run/export/{format}", [{"role": role, "content": "a"} for role in ("system", "user")]
    assert_example_equals_predict(folder, write("a.txt", "A question\nTwo </s> teas"), "run")
    assert_example_equals_predict(folder, write("a.jsonl", [{"messages": turns}]))
    if format == "hf":
        assert readme_code(folder)["text"] == texts(nlpexp.load("run"), ["A question"])[0]


@slow
def test_the_plain_template_and_the_end_travel_with_an_export():
    succeed("export", f"run={learned().folder}", "format=hf", "output=out")
    [reply] = transformers.pipeline("text-generation", "out")([{"role": "user", "content": "Hello"}], do_sample=False)
    assert reply["generated_text"][-1]["content"].strip() == ANSWERS["Hello"]


@slow
@pytest.mark.parametrize("engine", ["fsdp", "deepspeed"])
def test_sharded_prediction_agrees(engine):
    train(*generation(f"model.name={tiny('qwen3')}"))
    result = forked(
        "predict", "run=run", "input=run/dev_rows.jsonl", "output=a.jsonl", f"engine={engine}", "nproc=2", nproc=2
    )
    assert result.status == 0, result.err
    assert [row["text"] for row in read_rows("a.jsonl")] == [
        row["text"] for row in read_rows("run/predictions/dev.jsonl")
    ]


@slow
def test_a_sweep_compares_bleu_on_resampled_rows():
    keys = [key for key in generation("task.main_score=bleu", "task.max_new_tokens=20") if key != "run_dir=run"]
    succeed("train", "-m", *keys, "adapter=lora,full", "hydra.sweep.dir=sweep")
    [table] = json.loads(Path("sweep/report.json").read_text())["tables"]
    assert (table["metric"], table["resamples_examples"]) == ("bleu", True)
    assert all(system["dev_curve_of"] == "loss" and system["dev_curve"] for system in table["systems"])
