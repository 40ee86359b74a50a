from pathlib import Path

from nlpexp.studies.sweep import expand
from tests.support.commands import Run, command, refusal, short, write


def sweep(*overrides):
    return "train", "-m", "hydra.sweep.dir=sweep", *(item for item in short(*overrides) if item != "run_dir=run")


def test_jobs_are_siblings_named_by_what_differs():
    jobs = expand(["model.name=acme/small,acme/large", "seed=range(1,3)", "hydra.sweep.dir=s"])
    assert [job.config["run_dir"] for job in jobs] == [
        f"s/model-{m}_seed-{n}" for m in ("small", "large") for n in (1, 2)
    ]


def test_failed_job_does_not_stop_the_others():
    result = command(*sweep("optimizer.lr=1e30,1e-3", "trainer.max_steps=4"))
    assert result.status == 1
    assert "1 of 2 jobs failed" in result.err
    assert "not finite" in result.err
    assert [path.parent.name for path in Path("sweep").glob("*/metrics.json")] == ["lr-0.001"]
    assert Run("sweep/lr-0.001").column("step") == [1, 2, 3, 4]


def test_one_missing_file_starts_nothing():
    write("a.txt", "Mira B-PER\nleft O\n\n" * 3)
    assert "b.txt" in refusal(*sweep("dataset=files", "dataset.train=a.txt,b.txt"))
    assert not Path("sweep").exists()
