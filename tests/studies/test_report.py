import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from nlpexp.config.stored import resolve
from nlpexp.runs.preparation.steps import prepare
from nlpexp.runs.report import naming
from nlpexp.runs.report.changes import changes
from nlpexp.runs.scores.statistics import FORMULAS
from tests.support.browser import chromium, page_at
from tests.support.cases import CASES
from tests.support.commands import refusal, succeed, train, write
from tests.support.processes import Program
from tests.support.tiny import SCRATCH

SCRIPT = "<script>document.title='run'</script>"
ODD = "a_%&#{}$^~\\<b>|"


def report(folder, *keys):
    succeed("report", f"sweep={folder}", *keys)
    return json.loads(Path(folder, "report.json").read_text())


@pytest.fixture(scope="module")
def sweep():
    """One system learns the labels, and the other, whose name is odd, cannot."""
    rows = [{"text": f"{SCRIPT} {'good' if n % 2 else 'bad'} {n}", "label": ODD if n % 2 else "=b"} for n in range(40)]
    data = write(SCRATCH / "odd.jsonl", rows)
    common = (
        "task=classification",
        "adapter=full",
        "baselines=true",
        "task.head_start=random",
        "task.word_counts=false",
        "model.dropout=0",
        "dataset=files",
        *(f"dataset.{name}={data}" for name in ("train", "dev", "test")),
    )
    for seed in (1, 2, 3):
        for name, *keys in (
            ("good", "optimizer.lr=5e-3"),
            ("idle", "optimizer.lr=0"),
            ("odd", "optimizer.lr=0", f"task.template={ODD}"),
        ):
            more = (f"seed={seed}", "trainer.max_steps=" + ("40" if name == "good" else "1"), "trainer.eval_every=10")
            train(*common, *keys, *more, f"run_dir={SCRATCH}/reported/{name}-{seed}")
    return SCRATCH / "reported"


@pytest.mark.exhaustive
def test_numbers_in_names_are_ordered_by_size(sweep):
    for source, name in (("good-1", "rank-16"), ("odd-1", "rank-4")):
        shutil.copytree(sweep / source, f"ranks/{name}")
    assert [system["runs"] for system in report("ranks")["tables"][0]["systems"]] == [["rank-4"], ["rank-16"]]


def test_picks_on_dev_reports_test_and_gives_a_verdict(sweep):
    [table] = report(sweep)["tables"]
    good, odd = table["systems"]
    assert (table["split"], good["runs"], good["chosen"], good["settings_tried"]) == (
        "test",
        ["good-1", "good-2", "good-3"],
        "optimizer.lr=0.005",
        2,
    )
    assert good["mean"] == pytest.approx(np.mean(good["scores"])) and good["std"] == pytest.approx(
        np.std(good["scores"], ddof=1)
    )
    assert odd["comparison"]["sentence"].startswith(f"{ODD} is worse than template=null")
    assert odd["comparison"]["broken_count"] > odd["comparison"]["fixed_count"]
    assert (
        report(sweep, f"baseline=task.template={ODD}")["tables"][0]["systems"][1]["comparison"]["verdict"] == "better"
    )
    assert len(report(sweep, "tune=[task]")["tables"][0]["systems"]) == 2
    assert "none of the systems" in refusal("report", f"sweep={sweep}", "baseline=prefix")


def test_test_scores_choose_nothing(sweep):
    shutil.copytree(sweep, "copy")
    for file in Path("copy").glob("idle-*/metrics.json"):
        file.write_text(json.dumps({"dev": {"accuracy": 0.1}, "test": {"accuracy": 2}}))
    assert report("copy")["tables"][0]["systems"][0]["chosen"] == "optimizer.lr=0.005"


def test_one_seed_cannot_tell(sweep):
    for name in ("good-1", "odd-1"):
        shutil.copytree(sweep / name, f"copy/{name}")
    comparison = report("copy")["tables"][0]["systems"][1]["comparison"]
    assert comparison["p"] is None
    assert comparison["sentence"].startswith("Cannot tell with this many seeds (1)")
    assert "at least 3 seeds" in comparison["sentence"] and comparison["more_seeds"] == 2


def test_the_user_names_the_systems(sweep):
    [table] = report(sweep, f"names=[朴素=null,Odd one=task.template={ODD}]", "baseline=Odd one")["tables"]
    assert table["systems"][1]["comparison"]["sentence"].startswith("朴素 is better than Odd one")
    assert "| 朴素 | task.template=null |" in (sweep / "report.md").read_text()
    assert "xeCJK" in (sweep / "report.tex").read_text()
    assert "none of the systems" in refusal("report", f"sweep={sweep}", "names=[A=prefix]")
    assert "NAME=SYSTEM" in refusal("report", f"sweep={sweep}", "names=[A]")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["adapter=lora", "adapter=prefix"], ["adapter=lora", "adapter=prefix"]),
        (["task.head=linear adapter.rank=4", "task.head=spans adapter.rank=8"], ["linear, rank=4", "spans, rank=8"]),
        ([f"task.template={'a b ' * 20}", "task.template=null"], ["System A", "System B"]),
    ],
)
def test_long_names_are_shortened(names, expected):
    assert naming.labels(names, {}) == expected


def test_a_system_is_picked_by_the_whole_path_that_was_swept():
    names = ["model.name=bert task.lexicon=a/names.tsv", "model.name=bert task.lexicon=b/names.tsv"]
    given = {"First": "google/bert /data/a/names.tsv", "Second": "task.lexicon=/data/b/names.tsv"}
    assert naming.labels(names, given) == ["First", "Second"]
    assert not naming.matches("model.name=/data/a/names.tsv", names[0])


def test_changed_examples_show_the_answers_that_differ():
    def system(*answers):
        rows = [
            {"id": 0, "text": "", "expected": "a", "found": answer, "merit": float(answer == "a")} for answer in answers
        ]
        return SimpleNamespace(runs=[SimpleNamespace(review=[row]) for row in rows])

    [fixed] = changes(system("b", "a", "b"), system("b", "b", "c"))["fixed"]
    assert (fixed["found"], fixed["runs"], fixed["baseline"], fixed["baseline_runs"]) == ("a", 1, "b", 2)
    [broken] = changes(system("a", "a", "c"), system("a", "a", "a"))["broken"]
    assert (broken["found"], broken["baseline"]) == ("c", "a")


def test_any_runs_make_a_report(sweep):
    shutil.copytree(sweep / "odd-1", "other/odd-1")
    before = sorted(sweep.rglob("*"))
    succeed("report", f"runs=[{sweep}/good-1,{sweep}/good-2,{sweep}/odd-1,{sweep}/odd-2,other]", "output=both")
    found = json.loads(Path("both/report.json").read_text())
    assert [system["n"] for system in found["tables"][0]["systems"]] == [2, 2]
    assert [fate.split()[0] for fate in found["left_out"].values()] == ["repeats"]
    assert all(Path("both", name).is_dir() for system in found["tables"][0]["systems"] for name in system["runs"])
    assert sorted(sweep.rglob("*")) == before
    assert "output=DIR" in refusal("report", "runs=[other]")
    assert "its own report" in refusal("report", "runs=[other]", "output=other/odd-1")


def test_runs_are_listed_with_their_state(sweep):
    for name in ("done", "deep/stopped", "held", "damaged"):
        shutil.copytree(sweep / "good-1", f"all/{name}")
    for name in ("deep/stopped", "held"):
        Path("all", name, "metrics.json").unlink()
    Path("all/damaged/summary.json").write_text("{")
    with Path("all/held/.lock").open("a"):
        rows = list(map(json.loads, succeed("runs", "all", "format=jsonl").out.splitlines()))
    assert [(row["run"], row["state"], row["updates"]) for row in rows] == [
        ("all/damaged", "damaged", None),
        ("all/deep/stopped", "stopped", 40),
        ("all/done", "finished", 40),
        ("all/held", "running", 40),
    ]
    assert f"{json.loads(Path('all/done/metrics.json').read_text())['test']['accuracy']:.4f}" in succeed("runs").out
    assert "no folder" in refusal("runs", "folder=none")


def test_latex_has_the_chosen_columns_with_the_best_in_bold(sweep):
    [table] = report(sweep, "scores=[accuracy,macro_f1,trainable]", "digits=2", "caption=100% ours")["tables"]
    text, best = (sweep / "report.tex").read_text(), table["systems"][0]
    assert r"System & Accuracy & Macro F1 & Trainable \\" in text and r"\caption{100\% ours}" in text
    assert rf"template=null & \textbf{{{100 * best['mean']:.2f}}} $\pm$ {100 * best['std']:.2f} &" in text
    assert r"\textbf" not in next(line for line in text.splitlines() if line.startswith(r"a\_"))
    assert "accuracy" in refusal("report", f"sweep={sweep}", "scores=[acuracy]")
    assert (sweep / "report.tex").read_text() == text


def test_printed_table_keeps_its_figures_whole_in_80_columns(sweep, monkeypatch):
    monkeypatch.setattr("nlpexp.cli.console.out.width", 80)
    shown = succeed("report", f"sweep={sweep}").out.split()
    good = max(report(sweep)["tables"][0]["systems"], key=lambda system: system["mean"])
    assert {"Difference", "Trainable", f"{good['trainable_parameters']:,}", f"{good['mean']:.4f}"} <= set(shown)


def test_page_in_a_browser(sweep):
    report(sweep)
    with chromium() as browser, page_at(browser, (sweep / "report.html").as_uri()) as page:
        assert page.title() == "reported: report"
        assert page.locator("b").count() == 0
        assert page.locator(".main tr").count() == 5
        assert ODD in page.locator(".f1_by_label").inner_text()
        assert [chart.bounding_box()["width"] > 200 for chart in page.locator("svg").all()] == [True] * 4
        page.get_by_text("is worse on").click()
        assert page.locator(".changes td:visible").first.inner_text().startswith(SCRIPT)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert len(page.requested) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(sweep):
    report(sweep)
    table = (sweep / "report.tex").read_text()
    assert r"a\_\%\&\#\{\}\$" in table
    write("paper.tex", rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}")
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_markdown_and_csv_keep_their_columns(sweep):
    report(sweep)
    lines = (sweep / "report.md").read_text().split("\n\n")[0].splitlines()
    assert len({line.replace(r"\|", "").count("|") for line in lines}) == 1
    assert "<b>" not in "".join(lines)
    rows = list(csv.DictReader((sweep / "report.csv").read_text().splitlines()))
    assert [(row["system"], row["verdict"]) for row in rows[:2]] == [
        ("task.template=null", ""),
        (f"task.template={ODD}", "worse"),
    ]


def test_report_imports_no_torch(sweep):
    script = (
        f"import sys; from nlpexp.cli.main import run; print(run(['report', 'sweep={sweep}']), 'torch' in sys.modules)"
    )
    with Program(sys.executable, "-c", script) as program:
        assert program.finish().endswith("0 False\n")


def own_rows(label):
    rows = [{"text": f"good {n}", "label": label(n)} for n in range(12)]
    return ("task=classification", "dataset=files", "dataset.train=" + write("a.jsonl", rows), "dataset.dev=a.jsonl")


@pytest.mark.parametrize("task", [*CASES, "binary", "several", "regression"])
@pytest.mark.exhaustive
def test_single_run_reports_and_tallies_give_each_of_its_scores(task):
    labels = {"binary": lambda n: n % 2, "several": lambda n: list("abc"[n % 3 :]), "regression": lambda n: n / 7}
    overrides = CASES[task].overrides() if task in CASES else CASES["classification"].overrides(*own_rows(labels[task]))
    run, prepared = train(*overrides), prepare(resolve(overrides))
    [table] = report("run")["tables"]
    assert table["resamples_examples"] and "report.html" in run.result.out
    assert table["systems"][0]["mean"] == run.metrics[table["split"]][table["metric"]]

    records = [record for record in prepared.splits["dev"].records if not record.context]
    for metric in prepared.task.metrics():
        tallies = np.array(
            [row.tallies for row in prepared.task.review(records, run.predictions("dev"), metric)], float
        )
        found = FORMULAS[prepared.task.formula(metric)](tallies, np.ones((1, len(records))))
        assert found[0] == pytest.approx(run.metrics["dev"][metric], abs=1e-4), metric
