"""Where the plan adapts only the top half of the layers, and what then follows it."""

import json
import re

import pytest

from nlpexp.config.plan import Plan
from nlpexp.runs.planning import plan_layers
from nlpexp.training.loop import Loop
from tests.support.cases import first_quick
from tests.support.commands import Run, train, write
from tests.support.topics import encoder, rows_of


def topics(*more):
    file = write("train.jsonl", "".join(json.dumps(row) + "\n" for row in rows_of(6, 0)))
    return "task=classification", f"model.name={encoder(6)}", f"dataset.train={file}", *more


def adapted(run):
    return {int(found[1]) for name in run.weights if (found := re.search(r"layer\.(\d+)\.", name))}


@pytest.mark.parametrize(
    ("depth", "rows", "starts_near_best", "layers"),
    [(6, 50, True, [3]), (7, 1500, True, [4]), (12, 1501, True, []), (4, 50, True, []), (12, 50, False, [])],
)
def test_the_rule(depth, rows, starts_near_best, layers):
    assert [decision.value for decision in plan_layers(depth, rows, starts_near_best)] == layers


@pytest.mark.parametrize(
    ("override", "layers"),
    [("adapter=lora", 3), ("adapter.layers=null", 6), ("adapter.layers=1", 1), ("trainer.derive=[]", 6)],
)
def test_the_plan_yields_to_whoever_sets_the_layers(override, layers):
    run = train(*topics("dataset.dev_share=0", override))
    assert adapted(run) == set(range(6 - layers, 6))
    assert Plan.read(run.folder).get("adapter.layers") == (3 if layers == 3 else None)


@pytest.mark.parametrize(("first", "layers"), [("seed=1", 3), ("adapter.layers=null", 6)])
def test_a_run_that_goes_on_from_a_stage_adapts_the_same_layers(first, layers):
    stage = " ".join(topics("dataset.dev_share=0", "trainer.max_steps=2", "baselines=false", first))
    run = train(*topics("dataset.dev_share=0", f"+stages.first='{stage}'", "init_from=stage:first"))
    assert adapted(run) == set(range(6 - layers, 6))


def test_with_a_pool_the_run_and_its_baseline_adapt_all_layers():
    pool = write("pool.txt", "".join(row["text"] + "\n" for row in rows_of(30, 1)))
    run = train(*topics(f"dataset.unlabelled={pool}", "task.use_unlabelled=true", "baselines=true"))
    assert adapted(run) == adapted(Run(run.folder / "without_unlabelled")) == set(range(6))


@pytest.mark.parametrize("fatal", first_quick([16, 10]))  # in a fold, and in the 12 updates of the run itself
def test_a_resumed_run_has_the_same_bits_without_the_cache(monkeypatch, fatal):
    overrides = topics("trainer.max_steps=12", "trainer.batch_size=8", "trainer.checkpoint_every=2")
    whole, update, done = train(*overrides, "run_dir=whole", "cache_dir=first"), Loop._update, []

    def failing(loop):
        done.append(loop)
        if len(done) == fatal:
            raise MemoryError
        update(loop)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Loop, "_update", failing)
        train(*overrides, "cache_dir=second")
    resumed = train(*overrides, "cache_dir=third")
    assert adapted(resumed) == {3, 4, 5}
    assert (resumed.model_bytes, resumed.metrics) == (whole.model_bytes, whole.metrics)
