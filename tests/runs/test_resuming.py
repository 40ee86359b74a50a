import resource
import shutil
import signal
from pathlib import Path

import pytest

from nlpexp.runs.folder import RunFolder
from tests.support.cases import first_quick
from tests.support.commands import Run, refusal, short, train, write
from tests.support.processes import Signal, forked
from tests.support.tiny import SAMPLES, tiny

SETTINGS = ("trainer.max_steps=8", "trainer.checkpoint_every=2", "trainer.batch_size=4", "dataset.train=train.txt")
SETTINGS += ("dataset=files",)


def stop_after(update, number=signal.SIGTERM):
    shutil.copy(SAMPLES / "tagging/train.txt", "train.txt")
    # history.jsonl is opened once at the start, once for each update and once for each checkpoint.
    result = forked(
        "train", *short(*SETTINGS), before=Signal("history.jsonl", 1 + update + (update - 1) // 2, number=number)
    )
    assert result.status == 128 + number
    assert f"Stopped after update {update}" in result.err


def assert_like_unbroken(run):
    unbroken = train(*SETTINGS, "run_dir=unbroken")
    assert run.model_bytes == unbroken.model_bytes
    assert run.history == unbroken.history


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_saves_and_a_renamed_folder_goes_on(number):
    stop_after(3, number)
    Path("run").rename("新 name")
    run = train(*SETTINGS, "run_dir=新 name")
    assert "step-000003" in run.result.err
    assert_like_unbroken(run)


@pytest.mark.parametrize("file", first_quick(["weights.safetensors", "state.json"]))
def test_half_written_checkpoint_gives_way_to_the_one_before(file):
    stop_after(5)
    damaged = Path("run/checkpoints/step-000005", file)
    damaged.write_bytes(damaged.read_bytes()[:100])
    run = train(*SETTINGS)
    log = (run.folder / "run.log").read_text()
    assert "step-000005 is damaged" in log
    assert "Resuming from run/checkpoints/step-000004" in log
    assert_like_unbroken(run)


def test_changed_setting_or_data_is_refused_by_name():
    stop_after(3)
    before = Run("run").history
    assert "optimizer.lr was 0.002 and is now 0.5" in refusal("train", *short(*SETTINGS, "optimizer.lr=0.5"))
    write("train.txt", Path("train.txt").read_text().replace("the O", "a O"))
    assert "the train data has changed" in refusal("train", *short(*SETTINGS))
    assert Run("run").history == before


def _fill_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    room = Path("run/checkpoints/step-000003/optimizer.safetensors").stat().st_size - 1  # all else fits
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def test_full_disk_leaves_the_last_checkpoint_good():
    stop_after(3)
    result = forked("train", *short(*SETTINGS), before=_fill_disk)
    assert result.status == 2
    assert "step-000004 cannot be written" in result.err
    run = train(*SETTINGS)
    assert "step-000003" in run.result.err
    assert_like_unbroken(run)


def test_checkpoints_by_the_minute_hold_only_what_trains():
    run = train("trainer.checkpoint_minutes=1e-9", "trainer.max_steps=3")
    assert sorted(path.name for path in Path("run/checkpoints").glob("step-*")) == ["step-000002", "step-000003"]
    sizes = [path.stat().st_size for path in Path("run/checkpoints/step-000003").iterdir()]
    assert sum(sizes) < 3.3 * (run.folder / "model/weights.safetensors").stat().st_size
    assert sum(sizes) < Path(tiny(), "model.safetensors").stat().st_size


def test_finished_run_is_left_alone():
    first = train()
    times = {path: path.stat().st_mtime_ns for path in first.folder.rglob("*") if path.suffix}
    assert "already finished" in train().result.out
    assert {path: path.stat().st_mtime_ns for path in times} == times


def test_second_command_on_one_folder_is_turned_away():
    with RunFolder(Path("run")).claimed():
        result = forked("train", *short())
    assert result.status == 2
    assert "Another command is training in run" in result.err
    assert not Path("run/config.yaml").exists()


def test_someone_elses_folder_is_left_alone():
    write("run/model/mine.bin", "precious")
    assert "not from a run of nlpexp" in refusal("train", *short())
    assert Path("run/model/mine.bin").read_text() == "precious"


@pytest.mark.parametrize("kept", [0, 200, None])
@pytest.mark.exhaustive
def test_damaged_history_blocks_no_resume(kept):
    stop_after(5)
    history = Path("run/history.jsonl")
    history.unlink() if kept is None else history.write_bytes(history.read_bytes()[:kept])
    run, unbroken = train(*SETTINGS), train(*SETTINGS, "run_dir=unbroken")
    assert "history.jsonl is cut short" in run.result.err
    assert run.model_bytes == unbroken.model_bytes
    assert run.column("step") == [1] * bool(kept) + [6, 7, 8]
