"""Threads give the answers of one."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import nlpexp
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import seeded
from nlpexp.training.loop import Loop
from tests.support.cases import CASES, first_quick
from tests.support.commands import train
from tests.support.speech import CLIPS
from tests.support.tiny import tiny

TEXTS = ["Mira Okafor made pizza in Oslo.", "My parcel is late", "good", "a bad day, and a long one too"]


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def at_once(work, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


EXPORTS = [("classification", "hf"), ("tagging", "onnx"), ("notes", "hf"), ("speech", "onnx")]


@pytest.mark.parametrize(("task", "format"), first_quick([*((task, None) for task in CASES), *EXPORTS], len(CASES) + 1))
def test_eight_threads_share_a_model(task, format):
    more = ["task.do_sample=true"] * (task == "notes") + [f"export={format}"] * bool(format)
    train(*CASES[task].overrides("trainer.max_steps=1", "optimizer.lr=1e-2", "dataset.limit=8", *more))
    model = nlpexp.load(f"run/export/{format}" if format else "run")
    inputs = [{"audio": str(clip)} for clip in sorted(CLIPS.glob("*"))[:4]] if task == "speech" else TEXTS
    calls = [inputs[start : start + 2] for start in range(4)]
    before = torch.get_rng_state()
    assert at_once(model.predict, calls * 4) == list(map(model.predict, calls)) * 4
    assert torch.equal(torch.get_rng_state(), before)


def test_threads_that_share_a_tokenizer_keep_their_options():
    tokenizer = Pretrained(name=tiny()).tokenizer

    def ids(number):
        return tokenizer(["a <mask> " * 50] * 4, split_special_tokens=bool(number % 2))["input_ids"]

    assert at_once(ids, range(200)) == [ids(0), ids(1)] * 100


def losses(seed, folder):
    run = nlpexp.train(*CASES["tagging"].overrides("trainer.max_steps=4", f"seed={seed}", f"run_dir={folder}{seed}"))
    return [row["loss"] for row in run.history if "lr" in row]


def test_calls_to_train_give_the_losses_that_they_give_alone():
    assert at_once(lambda seed: losses(seed, "together"), [1, 2]) == [losses(seed, "alone") for seed in (1, 2)]


def test_models_load_and_predict_while_another_trains(monkeypatch):
    expected, update = losses(1, "alone"), Loop._update
    began, has_answered = threading.Event(), threading.Event()
    rows = nlpexp.load("alone1").predict(TEXTS)

    def lingering(loop):
        """The last update waits until the other thread has had its turn."""
        began.set()
        while loop.progress.step == 3 and not has_answered.is_set():
            with seeded(0):
                has_answered.wait(0.01)
        update(loop)

    monkeypatch.setattr(Loop, "_update", lingering)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(losses, 1, "together")
        assert began.wait(120)
        try:
            assert nlpexp.load("alone1").predict(TEXTS) == rows
        finally:
            has_answered.set()
    assert training.result() == expected
