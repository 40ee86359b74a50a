"""Whole runs on a device that is not the CPU, so that a tensor left on the wrong one fails without a GPU."""

import pytest
import torch

from nlpexp.tasks.tagging import label_words, models
from tests.support import second_device
from tests.support.cases import CASES, selection
from tests.support.commands import Run, train
from tests.support.processes import in_own_process
from tests.support.second_device import SHORT, run_there


@pytest.mark.parametrize(
    ("task", "adapter"),
    selection(
        [(task, adapter) for task, case in CASES.items() for adapter in case.adapters],
        quick=[*((task, "lora") for task in CASES), ("tagging", "full")],
    ),
)
def test_run_is_the_cpus_and_seldom_makes_the_host_wait(task, adapter):
    overrides = CASES[task].overrides(*SHORT, f"adapter={adapter}")
    waits, expected = in_own_process(run_there, overrides), train(*overrides, "run_dir=cpu")
    assert Run("run").column("loss") == pytest.approx(expected.column("loss"), abs=1e-4)
    assert Run("run").metrics["test"] == pytest.approx(expected.metrics["test"], abs=1e-4)
    assert Run("run").json("model/nlpexp.json")["trained_in"]["device"] == second_device.NAME
    if adapter != "adalora":  # peft's pruning reads its thresholds on the host
        assert waits.total() == 2 + (task == "notes"), waits  # the loss, the norm, and the vectors that notes contrast


@pytest.mark.parametrize(
    "key", ["trainer.max_tokens=1", "task.crf=true", "task.head=spans", "task.objective=vocabulary"]
)
@pytest.mark.exhaustive
def test_micro_batches_and_other_heads_add_no_wait(key):
    assert in_own_process(run_there, CASES["tagging"].overrides(*SHORT, key)).total() == 2


def leave_a_tensor_behind():
    losses = models.Tagger.losses
    models.Tagger.losses = lambda *given, **named: {
        name: value * torch.ones(1) for name, value in losses(*given, **named).items()
    }


def test_tensor_left_on_the_host_fails():
    with pytest.raises(RuntimeError, match="two devices"):
        in_own_process(run_there, CASES["tagging"].overrides(*SHORT), leave_a_tensor_behind)


def name_the_device_of_the_search():
    def tell(head, features):
        raise LookupError(features.device.type)

    label_words.VocabularyHead.all_logits = tell


@pytest.mark.parametrize("task", ["tagging", "classification"])
def test_label_words_are_searched_on_the_device(task):
    overrides = CASES[task].overrides(*SHORT, "task.head=label_words")
    with pytest.raises(LookupError, match=second_device.NAME):
        in_own_process(run_there, overrides, name_the_device_of_the_search)
