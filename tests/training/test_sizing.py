import pytest

from nlpexp.data.cache import Examples
from nlpexp.runs.config import compose
from nlpexp.runs.nodes import build
from nlpexp.training.sizing import fit_to_data
from tests.support.commands import Run, check, found, succeed, write
from tests.support.tiny import tiny


def sized(rows, *overrides, dev=200, coupled=False):
    config = compose(["task=classification", "dataset=files", *overrides])
    train, dev = (Examples([], [10] * size, range(size)) if size else None for size in (rows, dev))
    return fit_to_data(build(config, "trainer"), build(config, "scheduler"), train, dev, coupled=coupled, pooled=False)


@pytest.mark.parametrize(
    ("rows", "overrides", "updates", "batch_size", "eval_every"),
    [
        (20, [], 100, 4, 20),
        (300, [], 114, 8, 23),
        (5000, [], 939, 16, None),
        (20, ["trainer.batch_size=10"], 100, 10, 20),
        (20, ["trainer.eval_every=7"], 100, 4, 7),
        (20, ["trainer.epochs=3"], 6, 16, None),
        (20, ["trainer.max_steps=9"], 9, 16, None),
        (20, ["trainer.max_steps=200"], 200, 16, 40),
        (20, ["trainer.max_steps=200", "trainer.patience=2"], 200, 16, None),
        (20, ["trainer.derive=[]"], 6, 16, None),
    ],
)
def test_what_the_user_leaves_open_follows_the_data(rows, overrides, updates, batch_size, eval_every):
    settings = sized(rows, *overrides).settings
    assert (settings.updates(rows), settings.batch_size, settings.eval_every) == (updates, batch_size, eval_every)


def test_a_preset_is_only_the_usual_length_and_a_users_file_is_explicit():
    assert "epochs" in compose(["task=classification", "dataset=clue_tnews"])["trainer"]["derive"]
    write("own/experiment/mine.yaml", "# @package _global_\ntrainer:\n  epochs: 3\n")
    assert "epochs" not in compose(["experiment=mine"], ["own"])["trainer"]["derive"]


def test_a_coupled_loss_keeps_its_batches():
    assert sized(20, coupled=True).settings.batch_size == 16


def test_a_small_dev_selects_only_on_request():
    assert sized(20, dev=49).settings.select == "last"
    assert "too small to select on" in sized(20, dev=49).warning
    for sizing in (sized(20, dev=50), sized(20, "trainer.select=best", dev=5), sized(20, "trainer.patience=1", dev=5)):
        assert (sizing.settings.select, sizing.warning) == ("best", None)


def test_a_dev_that_outweighs_the_training_is_sampled_until_the_end():
    assert sized(20, dev=5000).watched == 1000
    assert sized(50_000, dev=5000).watched is None
    assert sized(20, "trainer.epochs=3", dev=5000).watched is None


def rows(count):
    return [{"text": f"{'good' if n % 2 else 'bad'} {n}", "label": "ab"[n % 2]} for n in range(count)]


def test_fifty_rows_all_train_and_the_run_says_so():
    data = ["task=classification", "dataset=files", f"dataset.train={write('d.jsonl', rows(50))}"]
    result = succeed("train", *data, f"model.name={tiny()}", "trainer.least_updates=12", "run_dir=run", "export=hf")
    run = Run("run")
    assert list(run.report["splits"]) == ["train"] and found(run.report, "train", "no_dev")[0]["count"] == 50
    assert run.metrics == {} and len(run.column("loss")) == run.report["derived"]["updates"] == 12
    assert "updates 12, batch size 16" in result.err and "dataset.folds=5" in result.out
    assert check(*data, "dataset.dev_share=0.1")["splits"]["dev"]["examples"] == 5


def test_the_final_score_is_of_all_dev_rows(monkeypatch):
    monkeypatch.setattr("nlpexp.training.sizing.LEAST_WATCHED", 10)
    data = [f"dataset.train={write('t.jsonl', rows(8))}", f"dataset.dev={write('d.jsonl', rows(90))}"]
    more = [f"model.name={tiny()}", "trainer.least_updates=10", "run_dir=run"]
    succeed("train", "task=classification", "dataset=files", *data, *more)
    run = Run("run")
    curve = [row for row in run.history if "dev" in row]
    assert [row["step"] for row in curve] == [0, 2, 4, 6, 8, 10]
    assert run.report["derived"]["dev_rows_in_training"] == 10 and len(run.predictions("dev")) == 90
