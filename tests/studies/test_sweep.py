import json
import os
import time
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from nlpexp.config.compose import compose
from nlpexp.config.spec import RunSpec
from nlpexp.studies.pool import Pool
from nlpexp.studies.sweep import Sweep, SweepJob
from tests.support.commands import Run, check, command, refusal, short, succeed, unnamed, write
from tests.support.processes import ROOT, assert_all_end, family, train_py


def sweep(*overrides):
    return "train", "-m", *unnamed("hydra.sweep.dir=sweep", *overrides)


def finished(folder="sweep"):
    return sorted(path.parent.name for path in Path(folder).glob("*/metrics.json"))


def report(folder="sweep"):
    return json.loads(Path(folder, "report.json").read_text())


def test_jobs_are_siblings_named_by_what_differs():
    jobs = Sweep(["model.name=acme/small,acme/large", "seed=range(1,3)", "hydra.sweep.dir=s"]).grid()
    assert [str(job.folder) for job in jobs] == [f"s/model-{m}_seed-{n}" for m in ("small", "large") for n in (1, 2)]
    assert len({job.name for job in Sweep(["model.name=a/x,b/x,语料,训练"]).grid()}) == 4


def test_failed_jobs_are_shown_at_once_and_the_others_finish():
    result = command(*sweep("optimizer.lr=1e30,1e-3,1e31,2e-3", "trainer.max_steps=4"))
    assert result.status == 1
    assert result.err.index("not finite") < result.err.index("Starting lr-0.001")
    assert result.err[result.err.index("2 of the jobs failed") :].count("not finite") == 2
    assert finished() == ["lr-0.001", "lr-0.002"]
    assert list(report()["left_out"].values()) == ["unfinished"] * 2


def test_stops_after_a_failure_on_request():
    assert command(*sweep("optimizer.lr=1e30,1e-3", "trainer.max_steps=4", "sweep.keep_going=false")).status == 1
    assert not Path("sweep/lr-0.001").exists()


def test_one_missing_file_starts_nothing():
    write("a.txt", "Mira B-PER\nleft O\n\n" * 3)
    assert "b.txt" in refusal(*sweep("dataset=files", "dataset.train=a.txt,b.txt", "seed=1,2,3,4"))
    assert not Path("sweep").exists()


@pytest.mark.exhaustive
def test_called_again_it_skips_resumes_and_adds():
    succeed(*sweep("seed=1,2", "sweep.parallel=2"))
    assert "Run folder" in Path("sweep/seed-1/output.log").read_text()
    Path("sweep/seed-2/metrics.json").unlink()
    shown = succeed(*sweep("adapter=lora,prefix", "seed=1,2")).err
    assert "seed-1 is already finished" in shown
    assert finished() == ["adapter-prefix_seed-1", "adapter-prefix_seed-2", "seed-1", "seed-2"]
    assert "Resuming from" in Path("sweep/seed-2/run.log").read_text()
    assert [(row["name"], row["n"]) for row in report()["tables"][0]["systems"]] == [
        ("adapter=prefix", 2),
        ("adapter=lora", 2),
    ]


@pytest.mark.parametrize("launcher", ["ddp", pytest.param("deepspeed", marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_workers_of_a_job_start_no_new_interpreter(launcher, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")  # a new one would find no standard library
    result = command(
        *sweep("optimizer.lr=1e-3,1e30", "trainer.max_steps=4", f"launcher={launcher}", "launcher.nproc=2")
    )
    assert finished() == ["lr-0.001"]
    assert "on 2 x cpu" in Path("sweep/lr-0.001/run.log").read_text()
    assert "lr-1e" in result.err
    assert "not finite" in result.err


def note_devices(job):
    start = time.time()
    time.sleep(0.3)
    Path(job.folder, "seen.json").write_text(json.dumps([os.environ["CUDA_VISIBLE_DEVICES"], start, time.time()]))


def test_jobs_run_side_by_side_and_never_share_a_device():
    pool = Pool(note_devices, gpus=["4", "5", "7"], parallel=3, threads=1)
    jobs = [
        SweepJob(str(n), RunSpec(compose([f"run_dir={n}", "launcher=ddp", f"launcher.nproc={nproc}"])))
        for n, nproc in enumerate([1, 2, 1, 1, "null"])
    ]
    endings = []
    for job in jobs:
        while not pool.has_room(job):
            endings += pool.wait()
        pool.start(job)
    while len(pool):
        endings += pool.wait()
    assert [ending.error for ending in endings] == [None] * 5
    seen = [json.loads((job.folder / "seen.json").read_text()) for job in jobs]
    assert [len(gpus.split(",")) for gpus, _, _ in seen] == [1, 2, 1, 1, 3]
    together = [(a[0], b[0]) for i, a in enumerate(seen) for b in seen[:i] if a[1] < b[2] and b[1] < a[2]]
    assert together
    assert not any(set(a.split(",")) & set(b.split(",")) for a, b in together)


def trials(folder="sweep"):
    return optuna.load_study(
        study_name="sweep", storage=JournalStorage(JournalFileBackend(f"{folder}/optuna.journal"))
    ).trials


@pytest.mark.exhaustive
def test_search_resumes_and_a_diverged_trial_fails_only_itself():
    search = ("sweep.search=tpe", "optimizer.lr=tag(log,interval(1e-4,1e-1))", "adapter.alpha=8,1e38", "seed=1,2")
    command(*sweep(*search, "sweep.trials=2"))
    before = [trial.params for trial in trials()]
    command(*sweep(*search, "sweep.trials=5"))
    assert [trial.params for trial in trials()][:2] == before
    assert {(trial.params["adapter.alpha"], trial.state.name) for trial in trials()} == {
        ("8", "COMPLETE"),
        ("1e+38", "FAIL"),
    }
    [system] = report()["tables"][0]["systems"]
    assert (system["n"], system["settings_tried"]) == (2, sum(trial.state.name == "COMPLETE" for trial in trials()))
    assert "other values" in refusal(*sweep(*search, "adapter.rank=2,4"))
    assert "sweep.search=tpe" in refusal(*sweep(search[1]))


@pytest.mark.exhaustive
def test_search_prunes_a_poor_trial(monkeypatch):
    monkeypatch.setattr("nlpexp.studies.search.RANDOM_TRIALS", 1)
    search = sweep("sweep.search=tpe", "optimizer.lr=0,1e-2", "trainer.max_steps=100", "trainer.eval_every=25")
    search += ("trainer.batch_size=4", "trainer.metric=accuracy", "task.head=linear")
    succeed(*search, "sweep.trials=1")
    study = optuna.load_study(study_name="sweep", storage=JournalStorage(JournalFileBackend("sweep/optuna.journal")))
    assert study.trials[0].params == {"optimizer.lr": "0.01"}
    study.enqueue_trial({"optimizer.lr": "0"})
    study.ask()  # as an interrupted sweep leaves a trial
    succeed(*search, "sweep.trials=2")
    assert trials()[1].state.name == "PRUNED"
    assert report()["left_out"] == {"lr-0": "pruned"}
    assert Run("sweep/lr-0").column("step")[-1] < 100


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["local", "ddp"])
def test_killed_sweep_gives_the_report_of_an_unbroken_one(launcher):
    settings = (
        "adapter=full",
        "task.head=linear,label_words",
        "seed=1,2",
        "trainer.max_steps=12",
        "trainer.batch_size=4",
    )
    settings += ("trainer.checkpoint_every=2", f"launcher={launcher}", f"launcher.nproc={1 + (launcher == 'ddp')}")
    with train_py(*sweep(*settings)[1:]) as program:
        program.wait_for_update("sweep/head-linear_seed-2/history.jsonl", 4)
        jobs = family(program)
        program.process.kill()
        assert_all_end(jobs)
    assert finished() == ["head-linear_seed-1"]
    succeed(*sweep(*settings))
    succeed(*sweep(*settings, "hydra.sweep.dir=unbroken/sweep"))
    reports = [report(), report("unbroken/sweep")]
    for system in (system for each in reports for system in each["tables"][0]["systems"]):
        del system["seconds"]
    assert reports[0] == reports[1]


def test_shots_draw_each_label_by_the_seed():
    rows = [{"text": f"text {n}", "label": "aaaaaabbbc"[n % 10]} for n in range(30)]
    data = ("task=classification", "dataset=files", "dataset.train=" + write("a.jsonl", rows), "dataset.dev=a.jsonl")
    assert check(*data, "dataset.shots=4")["splits"]["train"]["examples"] == 4 + 4 + 3
    shown = [succeed("prepare", *short(*data, "dataset.shots=1", f"seed={seed}")).out for seed in (1, 1, 2)]
    assert shown[0] == shown[1] != shown[2]
    assert 2 <= check("dataset.shots=2")["splits"]["train"]["examples"] <= 6  # of three entity types


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "study", sorted((ROOT / "experiments").glob("*/study.yaml")), ids=lambda path: path.parent.name
)
def test_study_definitions_compose(study):
    assert succeed("train", "-cd", study.parent, "-cn", "study", "seed=1", "--cfg", "job").out.count("\n---\n") >= 2


def test_own_key_that_a_setting_reads_is_not_called_idle():
    assert "shots has no effect" in succeed("check", *short("+shots=9")).err
    assert "shots has no effect" not in succeed("check", *short("+shots=9", "dataset.limit=${shots}")).err


@pytest.mark.exhaustive
def test_training_file_that_follows_the_seed_varies_within_a_system():
    for seed in (1, 2):
        write(f"draw-{seed}.txt", f"Mira B-PER\nleft{seed} O\n")
    succeed(
        *sweep(
            "seed=1,2",
            "task.head=linear,spans",
            "dataset=files",
            "dataset.train=draw-${seed}.txt",
            "dataset.dev=draw-1.txt",
        )
    )
    [table] = report()["tables"]
    assert [system["n"] for system in table["systems"]] == [2, 2]
