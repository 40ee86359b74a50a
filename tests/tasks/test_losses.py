"""Another loss for a classifier or a tagger: by a subclass, or by `task.label_smoothing`."""

from pathlib import Path

import pytest
import torch

import nlpexp
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.classification.labels import LabelSpace
from nlpexp.tasks.classification.records import Text
from tests.support.commands import check, refusal, short, train, write

EXAMPLE = Path(__file__).parents[2] / "examples/focal"
FOCAL = {"task=classification": "task._target_=focal.Focal", "task=tagging": "task._target_=focal_tags.Focal"}
COMMON = ("model.dropout=0", "dataset.limit=12", "trainer.batch_size=6", "trainer.max_steps=3", "optimizer.lr=5e-3")


@pytest.fixture(autouse=True)
def focal(monkeypatch):
    """The example, and the same for tagging."""
    source = (EXAMPLE / "focal.py").read_text()
    write("mine/focal_tags.py", source.replace("classification", "tagging").replace("Classification", "Tagging"))
    for folder in (EXAMPLE, Path("mine").resolve()):
        monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize(
    "head",
    [
        ("task=tagging", "task.objective=auto"),
        *(
            pytest.param(head, marks=pytest.mark.exhaustive)
            for head in (
                ("task=classification", "task.head_start=random", "task.margin=1"),
                ("task=classification", "task.head=label_words"),
                ("task=tagging", "task.head=linear", "task.boundaries=implied"),
                ("task=tagging", "task.objective=restricted"),
            )
        ),
    ],
    ids=" ".join,
)
def test_each_head_trains_on_another_loss_however_it_is_divided(head):
    def losses(name, *more):
        return train(*head, *COMMON, *more, f"run_dir={name}").column("loss")

    plain = losses("plain")
    assert losses("zero", FOCAL[head[0]], "+task.gamma=0") == pytest.approx(plain, abs=1e-5)
    for name, keys in (("focal", [FOCAL[head[0]], "+task.gamma=2"]), ("smooth", ["task.label_smoothing=0.3"])):
        whole = losses(name, *keys)
        assert whole != pytest.approx(plain, abs=1e-5)
        assert losses(f"{name}-divided", *keys, "trainer.max_tokens=1") == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("keys", [(FOCAL["task=classification"], "+task.gamma=0.5"), ("task.label_smoothing=0.1",)])
def test_it_is_learned_saved_and_opened(keys):
    rows = [{"text": f"{'good good' if n % 2 else 'bad bad'} {n}", "label": "ab"[n % 2]} for n in range(24)]
    data = ["dataset=files", *(f"dataset.{split}={write('d.jsonl', rows)}" for split in ("train", "dev"))]
    run = train("task=classification", *data, *keys)
    assert run.metrics["dev"]["accuracy"] > 0.8  # chance is 0.5
    assert nlpexp.load("run").predict(rows) == run.predictions("dev")


@pytest.mark.parametrize("setting", ["task.crf=true", "task.head=spans", "task.objective=vocabulary"])
def test_a_tagger_with_a_loss_of_its_own_refuses_another(setting):
    assert f"{setting} has a loss of its own" in refusal("check", *short(setting, FOCAL["task=tagging"]))
    assert "label_smoothing" in refusal("check", *short(setting, "task.label_smoothing=0.1"))


def test_smoothing_needs_a_choice_among_labels():
    keys = ("task=classification", "task.label_smoothing=0.1")
    assert "label_smoothing" in refusal("check", *short(*keys, "task.head=label_words", "task.objective=vocabulary"))
    file = write("d.jsonl", [{"text": "good", "label": 0.5}, {"text": "bad", "label": 2.5}])
    said = check(*keys, "dataset=files", f"dataset.train={file}")["idle_settings"]
    assert said == ["task.label_smoothing has no effect: the problem is regression"]


@pytest.mark.parametrize(
    ("problem", "targets", "best"), [("single_label", [0], [0.9, 0.1]), ("multi_label", [[1.0, 0.0]], [0.9, 0.1])]
)
def test_smoothing_moves_the_best_answer_off_certainty(problem, targets, best):
    task = Classification(label_smoothing=0.2)
    task.space, chances = LabelSpace(problem, ["a", "b"]), torch.tensor([best])
    logits = (chances.log() if problem == "single_label" else chances.logit()).requires_grad_()
    task.loss(logits, torch.tensor(targets)).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize(("problem", "labels"), [("single_label", "aaab"), ("multi_label", [["a"]] * 3 + [["b"]])])
def test_chance_is_claimed_only_for_the_plain_loss(problem, labels):
    rows = [Text(id=0, place="", labelled=True, text="", pair=None, label=label) for label in labels]
    plain, smooth = Classification(), Classification(label_smoothing=0.1)
    plain.space = smooth.space = LabelSpace(problem, ["a", "b"])
    assert plain.chance(rows, 4) == {"label": pytest.approx(0.5623, abs=1e-4)}
    assert smooth.chance(rows, 4) == {}
