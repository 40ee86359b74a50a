import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers

from nlpexp.models.backbone import Backbone
from nlpexp.runs.scores import dev as scoring
from nlpexp.tasks.tagging.models import Tagger
from nlpexp.training import loop
from nlpexp.training.checkpoints import Checkpoints
from nlpexp.training.engines.fsdp import FullySharded
from nlpexp.training.engines.replicated import Replicated
from tests.support.cases import CASES
from tests.support.commands import command, refusal, short, train, write

PLAIN_STEP = ("optimizer=sgd", "optimizer.lr=0.1", "scheduler=constant", "model.dropout=0", "trainer.select=last")


def same_weights(first, second, **tolerance):
    torch.testing.assert_close(first.weights, second.weights, **tolerance or {"atol": 0, "rtol": 0})


def test_rows_of_very_different_sizes_weigh_by_their_targets():
    rows = [{"tokens": ["the"] * size, "tags": ["B-X"] + ["O"] * (size - 1)} for size in (2, 3, 30, 40)]
    data = ("dataset=files", "dataset.train=" + write("a.jsonl", rows), "dataset.dev=a.jsonl", "trainer.batch_size=3")
    runs = [train(*data, *PLAIN_STEP, f"trainer.max_tokens={n}", f"run_dir={n}") for n in (1, 1000)]
    assert runs[0].column("examples") == [3, 1]
    same_weights(*runs, atol=1e-6, rtol=1e-4)


def test_clipping_bounds_the_step():
    start = train("run_dir=start", "trainer.max_steps=0").weights
    run = train(*PLAIN_STEP, "trainer.max_steps=1", "trainer.clip=0.01")
    assert run.column("grad_norm")[0] > 0.1
    assert torch.cat([(x - start[k]).flatten() for k, x in run.weights.items()]).norm() == pytest.approx(1e-3, rel=1e-2)


def test_epochs_count_updates_and_evaluate_at_each_end():
    run = train(
        "trainer.max_steps=null",
        "trainer.epochs=2",
        "trainer.eval_every=null",
        "dataset.limit=10",
        "trainer.batch_size=4",
    )
    assert run.column("step") == [1, 2, 3, 4, 5, 6]
    assert [row["step"] for row in run.history if "lr" not in row] == [3, 6]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(precision):
    more = ("model.dropout=0", "trainer.max_steps=10", "trainer.batch_size=2", "optimizer.lr=1e-5")
    half, full = train(*more, f"trainer.precision={precision}"), train(*more, "run_dir=full")
    assert half.column("loss") == pytest.approx(full.column("loss"), rel=0.03)
    assert half.column("loss") != pytest.approx(full.column("loss"), rel=1e-6)
    assert half.column("grad_norm")[-1] == pytest.approx(full.column("grad_norm")[-1], rel=0.1)
    assert {x.dtype for x in half.weights.values()} == {torch.float32}


def test_non_finite_loss_stops_the_run():
    message = refusal("train", *short("optimizer.lr=1e30", "trainer.max_steps=9"))
    assert "not finite" in message
    assert "optimizer.lr" in message
    assert not Path("run/model").exists()


class TestSelection:
    STEPS = ("trainer.eval_every=1", "trainer.checkpoint_every=1", "scheduler=constant")

    @pytest.fixture
    def dev_scores(self, monkeypatch):
        """Scores for the next evaluations during training. An exception is raised in its turn."""
        queue, score = [], scoring.score_labelled

        def scripted(*arguments):
            value = queue.pop(0) if queue else None
            if isinstance(value, BaseException):
                raise value
            return score(*arguments) if value is None else {"f1": value}

        monkeypatch.setattr(scoring, "score_labelled", scripted)
        return queue

    def test_resumes_from_the_latest_and_saves_the_best(self, dev_scores):
        dev_scores += [0.4, 0.8, 0.6, KeyboardInterrupt(), 0.7, KeyboardInterrupt(), 0.5]
        overrides = (*self.STEPS, "trainer.max_steps=5")
        assert command("train", *short(*overrides)).status == 128 + signal.SIGINT
        in_the_last = command("train", *short(*overrides))
        assert in_the_last.status == 128 + signal.SIGINT and "step-000003" in in_the_last.err
        assert "has not finished" in refusal("predict", "run=run", "input=run/run.log", "output=o.jsonl")
        run = train(*overrides)
        assert "step-000005" in run.result.err
        assert [row["dev"]["f1"] for row in run.history if "dev" in row] == [0.4, 0.8, 0.6, 0.7, 0.5]
        same_weights(run, train(*self.STEPS, "trainer.select=last", "run_dir=second"))

    def test_early_stopping(self, dev_scores):
        dev_scores += [0.4, 0.3, 0.5, 0.5, 0.2]
        run = train(*self.STEPS, "trainer.max_steps=50", "trainer.patience=2")
        assert run.column("step") == [1, 2, 3, 4, 5]
        assert run.json("summary.json")["selected_update"] == 3


class TestOutOfMemory:
    @pytest.fixture
    def small_device(self, monkeypatch):
        """Above 100 tokens, training fails half way through the backward pass and prediction in the forward pass."""
        losses, outputs = Tagger.losses, Tagger.outputs

        def limited_losses(model, tokens, **inputs):
            def arm(_layer, _inputs, hidden):
                if len(tokens.ids) > 100:
                    hidden.register_hook(run_out)

            hook = model.backbone.model.roberta.encoder.layer[0].register_forward_hook(arm)
            try:
                return losses(model, tokens, **inputs)
            finally:
                hook.remove()

        def limited_outputs(model, tokens, **inputs):
            return run_out() if len(tokens.ids) > 100 else outputs(model, tokens, **inputs)

        def install():
            monkeypatch.setattr(Tagger, "losses", limited_losses)
            monkeypatch.setattr(Tagger, "outputs", limited_outputs)

        return install

    def test_micro_batch_is_split_and_the_update_unchanged(self, small_device):
        whole = train(*PLAIN_STEP, "run_dir=whole")
        small_device()
        split = train(*PLAIN_STEP)
        assert "Out of memory" in split.result.err
        same_weights(split, whole, atol=1e-6, rtol=1e-4)
        assert split.metrics == whole.metrics

    def test_sharding_engine_names_the_key(self, small_device, monkeypatch):
        small_device()
        monkeypatch.setattr(Replicated, "sharded", FullySharded.sharded)
        assert "trainer.max_tokens=" in refusal("train", *short())

    def test_single_example_names_the_key(self, small_device):
        small_device()
        path = write("a.txt", "Oslo B-LOC\n" + "the O\n" * 110)
        data = ("dataset=files", f"dataset.train={path}", f"dataset.dev={path}")
        assert "task.max_length" in refusal("train", *short(*data))


def run_out(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)  # the allocator's own error


@pytest.mark.parametrize("task", ["tagging", "classification"])
@pytest.mark.exhaustive
def test_search_for_label_words_splits_what_does_not_fit(task, monkeypatch):
    keys = CASES[task].overrides("task.head=label_words", "trainer.max_steps=0")
    whole, forward = train(*keys, "run_dir=whole"), Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda own, x, *a, **k: run_out() if len(x.ids) > 150 else forward(own, x, *a, **k)
    )
    split = train(*keys)
    assert "examples; going on with" in split.result.err
    assert split.model_bytes["model/nlpexp.json"] == whole.model_bytes["model/nlpexp.json"]


def test_generation_splits_what_does_not_fit(monkeypatch):
    keys, generate = CASES["notes"].overrides("trainer.max_steps=0"), transformers.GenerationMixin.generate
    whole = train(*keys, "run_dir=whole")

    def limited(model, *given, **named):
        [rows, *_] = (x for x in (*given, *named.values()) if isinstance(x, torch.Tensor))
        return run_out() if len(rows) > 2 else generate(model, *given, **named)

    monkeypatch.setattr(transformers.GenerationMixin, "generate", limited)
    split = train(*keys)
    assert "Out of memory" in split.result.err
    assert [row["tags"] for row in split.predictions()] == [row["tags"] for row in whole.predictions()]


@pytest.mark.parametrize(("method", "advice"), [("_place", "model.load_in_bits"), ("step", "adapter=lora")])
def test_what_cannot_be_split_names_a_key(method, advice, monkeypatch):
    monkeypatch.setattr(Replicated, method, run_out)
    assert advice in refusal("train", *short("adapter=full"))


@pytest.mark.parametrize(
    ("keys", "steps"), [((), [2, 22, 42, 45]), (["trainer.checkpoint_minutes=10"], [*range(10, 45, 10), 45])]
)
def test_slow_checkpoints_come_seldom_unless_the_user_has_said_when(keys, steps, monkeypatch):
    """An update takes a minute here, and so does a checkpoint."""
    clock, saved, record, save = [0], [], loop.Loop._update, Checkpoints.save

    def slow(work):
        return lambda *given: (work(*given), clock.append(clock[-1] + 60))[0]

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[-1], perf_counter=lambda: clock[-1]))
    monkeypatch.setattr(loop.Loop, "_update", slow(record))
    monkeypatch.setattr(Checkpoints, "save", slow(lambda own, at, x: saved.append(at.step) or save(own, at, x)))
    train("trainer.max_steps=45", "trainer.batch_size=1", "trainer.eval_every=45", *keys)
    assert saved == steps


def test_lion_steps_by_its_rate():
    settings = ("optimizer=lion", "optimizer.lr=1e-3", "scheduler=constant", "trainer.max_steps=1")
    steps = torch.cat([weight.flatten() for name, weight in train(*settings).weights.items() if "lora_B" in name])
    assert steps.abs().unique().tolist()[-1:] == pytest.approx([1e-3])
    assert steps.abs().median() == pytest.approx(1e-3)


@pytest.mark.parametrize(("task", "rate"), [("tagging", 1e12), ("speech", 1e12), ("notes", 1e30)])
def test_run_that_diverges_on_its_last_update_is_not_saved(task, rate):
    message = refusal("train", *CASES[task].overrides(f"optimizer.lr={rate}", "trainer.max_steps=1"))
    assert "not finite" in message
    assert "at update 1" in message
    assert not {"model", "metrics.json"} & {path.name for path in Path("run").iterdir()}
    assert "NaN" not in Path("run/history.jsonl").read_text()
