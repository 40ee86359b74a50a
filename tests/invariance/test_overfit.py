"""Every adapter learns a few rows by heart, and the saved model still knows them in a fresh process."""

import pytest

from nlpexp.config.stored import resolve
from nlpexp.runs.preparation.steps import prepare
from tests.support.cases import CASES, selection
from tests.support.commands import read_rows, train, write
from tests.support.processes import forked

# A random backbone has no features worth keeping, so the adapters get more room than they would on a real one.
ROOM = {
    "lora": ("optimizer.lr=1e-2", "adapter.targets=[all]"),
    "dora": ("optimizer.lr=1e-2", "adapter.targets=[all]"),
    "adalora": ("optimizer.lr=2e-2", "adapter.targets=[all]"),
    "ia3": ("optimizer.lr=1e-1", "adapter.targets=[all]", "trainer.max_steps=150"),
    "prefix": ("optimizer.lr=1e-1", "trainer.max_steps=150"),
    "prompt": ("optimizer.lr=1e-1", "adapter.length=32", "trainer.max_steps=200"),
    "bottleneck": ("optimizer.lr=2e-2",),
    "full": ("optimizer.lr=5e-3",),
}
# The other adapters meet every task. tests/devices has each pair for an update.
BESIDE_TAGGING = {
    "dora": "speech",
    "adalora": "knowledge",
    "ia3": "classification",
    "bottleneck": "speech",
    "prompt": "notes",
}


@pytest.mark.parametrize(
    ("task", "adapter"),
    selection(
        [
            (task, adapter)
            for task, case in CASES.items()
            for adapter in case.adapters
            if task in ("tagging", BESIDE_TAGGING.get(adapter, task))
        ],
        quick=[
            *(("tagging", adapter) for adapter in ("prefix", "full")),
            *((task, "lora") for task in ("tagging", "classification", "notes")),
        ],
    ),
)
def test_overfits_and_reloads(task, adapter):
    case = CASES[task]
    prepared = prepare(resolve(case.overrides()))
    train_split = prepared.splits["train"]
    shortest = sorted(range(len(train_split.records)), key=lambda index: train_split.examples.lengths[index])
    by_kind = {prepared.task.stratum(train_split.records[i]) or i: train_split.records[i] for i in shortest[::-1]}
    rows = write("rows.jsonl", [prepared.task.as_row(record) for record in list(by_kind.values())[-3:]])

    files = ("dataset=files", f"dataset.train={rows}", f"dataset.dev={rows}", "trainer.eval_every=1000")
    if task == "knowledge" and adapter != "full":  # an adapter has no room to learn the mentions' tags as well
        files += ("task.tag_weight=0",)
    run = train(
        *case.overrides(
            *files, "model.dropout=0", f"adapter={adapter}", "trainer.max_steps=80", *ROOM[adapter], *case.to_overfit
        )
    )
    assert run.history[-1]["dev"][case.score] == run.metrics["dev"][case.score] == case.perfect

    run.folder.rename("moved")
    result = forked("predict", "run=moved", f"input={rows}", "output=again.jsonl")
    assert result.status == 0, result.err
    assert read_rows("again.jsonl") == read_rows("moved/predictions/dev.jsonl")


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", ["generation", "masked_lm"])
@pytest.mark.parametrize("adapter", ["dora", "adalora", "ia3", "bottleneck", "prefix", "prompt"])
def test_adapters_that_overfit_elsewhere_lower_a_language_models_loss(task, adapter):
    """Several are too weak to make a random model's frozen head spell every answer. Dev is scored as saved."""

    def dev_loss(updates):
        keys = (f"adapter={adapter}", f"trainer.max_steps={updates}", "trainer.select=last", f"run_dir=run-{updates}")
        return train(*CASES[task].overrides(*keys)).metrics["dev"]["loss"]

    assert dev_loss(30) < dev_loss(1)
