"""The training rows whose labels are most likely wrong: those that a model which has not seen them believes least."""

from collections.abc import Sequence
from typing import Any

from nlpexp.config.files import Files
from nlpexp.config.overrides import key_of
from nlpexp.config.stored import resolve
from nlpexp.errors import ConfigError, WorkerFailed
from nlpexp.launch.jobs import Frontend
from nlpexp.launch.training import check
from nlpexp.runs.report.results import read_rows
from nlpexp.studies.application import run_sweep
from nlpexp.studies.sweep import as_folds

FOLDS = 3


def find_suspects(
    overrides: Sequence[str], config_dirs: Files = (), frontend: Frontend | None = None
) -> list[dict[str, Any]]:
    """Every labelled training row, the likeliest mistake first. The folds are a sweep, so they resume."""
    from nlpexp.runs.scores.saved import SUSPECTS
    from nlpexp.tasks.protocols import Doubting

    spec = resolve(overrides, config_dirs)
    if spec.fold is not None:
        raise ConfigError("nlpexp suspects needs every fold. Drop dataset.fold.")
    usual = [f"dataset.folds={spec.folds or FOLDS}", "dataset.hold_out_unsure=true", "baselines=false"]
    if spec.names_test:  # rows that `dataset.split_by` sets aside stay aside
        usual.append("dataset.test=null")
    typed = set(map(key_of, overrides))
    sweep = as_folds([*overrides, *(item for item in usual if key_of(item) not in typed)], config_dirs)
    if not isinstance(task := check(sweep.grid()[0].spec).task, Doubting):
        raise ConfigError(f"task={task.name} cannot rank its labels. Classification and tagging can.")
    if failures := run_sweep(sweep, frontend).failures:
        raise WorkerFailed("\n".join(f"{ending.job.name}: {ending.error}" for ending in failures))
    rows = [row for job in sweep.grid() for row in read_rows(job.folder / SUSPECTS)]
    return sorted(rows, key=lambda row: -row["score"])
