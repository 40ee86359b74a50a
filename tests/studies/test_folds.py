import json
import re
from pathlib import Path

import numpy as np
import pytest

from nlpexp.runs.scores import statistics
from tests.support.cases import CASES
from tests.support.commands import Run, check, found, read_rows, refusal, short, succeed, train, unnamed, write


def test_the_interval_over_folds_is_wider_than_that_of_independent_runs():
    scores = np.array([0.7, 0.8, 0.75, 0.9, 0.85])
    corrected, plain = statistics.over_folds(scores), statistics.mean(statistics.Sample(scores, scores[:, None]))
    assert (corrected.high - corrected.low) / (plain.high - plain.low) == pytest.approx(1.5)


FLIPPED = {7, 20}


def data():
    rows = [
        {"text": f"{'good good' if n % 2 else 'bad bad'} {n}", "label": "ab"[(n + (n in FLIPPED)) % 2], "who": n // 6}
        for n in range(48)
    ]
    return ["task=classification", "dataset=files", f"dataset.train={write('d.jsonl', rows)}"]


def test_folds_are_a_sweep_with_one_row():
    succeed("train", *short(*data(), "dataset.folds=2", "dataset.group_by=who", "baselines=true"))
    runs = [Run(f"run/fold-{n}") for n in range(2)]
    held = [{row["id"] for row in run.predictions("dev")} for run in runs]
    assert sorted(held[0] | held[1]) == list(range(48)) and not {n // 6 for n in held[0]} & {n // 6 for n in held[1]}
    [table] = json.loads(Path("run/report.json").read_text())["tables"]
    [row] = table["systems"]
    assert [row["n"] for row in table["baselines"]] == [2, 2]
    assert (row["n"], table["folds"], table["dev_selected"]) == (2, 2, False)
    assert row["mean"] == pytest.approx(np.mean([run.metrics["dev"]["accuracy"] for run in runs]))
    for fold in range(2):
        train(
            *data(),
            "dataset.folds=2",
            f"dataset.fold={fold}",
            "dataset.group_by=who",
            "adapter=none",
            f"run_dir=run/{fold}",
        )
    assert re.search(r"many folds \(2\) whether adapter=\w+ differs from adapter=", succeed("report", "sweep=run").out)


def test_groups_decide_dev_and_shared_ones_are_reported():
    assert check(*data(), "dataset.group_by=who", "dataset.dev_share=0.22")["splits"]["dev"]["examples"] in (6, 12, 18)
    assert (
        found(check(*data(), "dataset.group_by=who", "dataset.dev=d.jsonl"), "dev", "shared_groups")[0]["count"] == 48
    )
    assert "Did you mean 'who'" in refusal("check", *short(*data(), "dataset.group_by=whom"))
    assert "only 8 groups" in refusal("check", *short(*data(), "dataset.group_by=who", "dataset.folds=9"))
    assert "counts from 0" in refusal("check", *short(*data(), "dataset.folds=2", "dataset.fold=2"))


def test_a_sweep_on_little_data_is_judged_by_cross_fitting():
    for _ in range(2):
        succeed("train", "-m", *unnamed(*data()), "seed=1,1", "hydra.sweep.dir=s")
        assert [path.parent.name for path in Path("s").glob("*/metrics.json")] == ["seed-1"]
    [table] = json.loads(Path("s/report.json").read_text())["tables"]
    assert table["systems"][0]["mean"] == Run("s/seed-1").metrics["estimate"]["accuracy"]


def test_a_sweep_that_cannot_cross_fit_holds_out_dev():
    result = succeed("train", "-m", *unnamed(*data(), "dataset.cross_fit_below=0"), "seed=1,1", "hydra.sweep.dir=s")
    assert "A sweep needs dev scores" in result.err and Run("s/seed-1").predictions("dev")


@pytest.mark.exhaustive
def test_suspects_are_the_flipped_rows():
    succeed("suspects", *short(*data(), "task.pooling=mean", "adapter=none"), "output=s.jsonl")
    rows = read_rows("s.jsonl")
    assert len(rows) == 48 and {row["id"] for row in rows[:2]} == FLIPPED
    assert all(row["label"] != row["suggested"] and row["text"].endswith(f" {row['id']}") for row in rows[:2])
    assert "d.jsonl" in refusal("suspects", *short(*data()), "output=d.jsonl")
    assert "needs output=" in refusal("suspects", *short(*data()))
    assert "cannot rank" in refusal("suspects", "task=notes", "output=n.jsonl", *short(*CASES["notes"].overrides()))


@pytest.mark.exhaustive
def test_suspects_of_a_tagger():
    rows = [{"tokens": ["Oslo", "good", str(n)], "tags": ["O" if n == 5 else "B-LOC", "O", "O"]} for n in range(24)]
    data = ["dataset=files", f"dataset.train={write('d.jsonl', rows)}", "dataset.folds=2"]
    succeed(
        "suspects", *short(*data, "task.head=linear", "trainer.max_steps=15", "optimizer.lr=1e-2"), "output=s.jsonl"
    )
    first = read_rows("s.jsonl")[0]
    assert (first["id"], first["label"], first["suggested"]) == (5, ["O", "O", "O"], ["B-LOC", "O", "O"])


def test_a_run_records_the_rows_that_were_drawn():
    drawn = read_rows(train(*data(), "dataset.shots=3").folder / "drawn.jsonl")
    assert len(drawn) == 6 and all(row["place"] == f"d.jsonl:{row['id'] + 1}" for row in drawn)
