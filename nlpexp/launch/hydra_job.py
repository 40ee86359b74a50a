"""A run as Hydra's job: what Hydra may write in its folder, and what the job returns."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from nlpexp.config.files import isolated_hydra
from nlpexp.config.stored import has_work
from nlpexp.errors import ConfigError
from nlpexp.io import names
from nlpexp.io.files import read_json, writing
from nlpexp.io.owned import RECORD, OwnFolder

RECORDED = ("config.yaml", "hydra.yaml", "overrides.yaml")


def dev_score(folder: Path) -> float | None:
    """What a sweeper optimises: the score that selects."""
    if not (folder / "metrics.json").exists():
        return None
    return read_json(folder / "metrics.json").get("dev", {}).get(read_json(folder / "summary.json")["metric"])


def make_room(folder: Path, subdir: str | None) -> bool:
    """Hydra writes its record without asking. Returns whether it may: a run that has work keeps the one it has."""
    with writing(folder):
        if subdir is None or has_work(folder) or int(os.environ.get("RANK", 0)):
            return False
        target, files = OwnFolder(folder), [folder / subdir / name for name in RECORDED]
        if not Path(subdir).parts or Path(subdir).is_absolute() or ".." in Path(subdir).parts:
            raise ConfigError(f"hydra.output_subdir={subdir} should be a folder inside the run's, or null.")
        target.claim(*files)
    return True


@contextmanager
def recorded(folder: Path, subdir: str | None) -> Iterator[bool]:
    """The same, and a run that is refused before it starts leaves nothing."""
    made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    had_record, may_write = os.path.lexists(folder / RECORD), make_room(folder, subdir)
    try:
        yield may_write
    except BaseException:
        if may_write and not names.is_run(folder):
            OwnFolder(folder).remove(folder / str(subdir))
            with suppress(OSError):
                if not had_record and not OwnFolder(folder).files():
                    (folder / RECORD).unlink()
                for path in made:
                    path.rmdir()
        raise


@contextmanager
def hydras_logging(config: DictConfig) -> Iterator[None]:
    """Where the user chose Hydra's logging, it hears nlpexp too. Afterwards the root logger is as it was."""
    root, logger = logging.getLogger(), logging.getLogger("nlpexp")
    level, handlers, propagate, logger_level = root.level, root.handlers[:], logger.propagate, logger.level
    logger.propagate = propagate or config.hydra.job_logging.get("root") is not None
    try:
        yield
    finally:
        for handler in (handler for handler in root.handlers if handler not in handlers):
            handler.close()
        root.setLevel(level)
        logger.setLevel(logger_level)
        root.handlers[:], logger.propagate = handlers, propagate


def returned(value: float | BaseException | None, overrides: list[str], config: DictConfig | None = None) -> JobReturn:
    status = JobStatus.FAILED if isinstance(value, BaseException) else JobStatus.COMPLETED
    return JobReturn(overrides=overrides, cfg=config, status=status, _return_value=value)


def run_in_sweep(whole: DictConfig, folder: Path, context: HydraContext, task: Callable[[DictConfig], object]) -> None:
    """In the job's own process, with Hydra's callbacks, working directory and record."""
    whole = deepcopy(whole)
    with isolated_hydra(), recorded(folder, whole.hydra.output_subdir) as may_write, hydras_logging(whole):
        whole.hydra.output_subdir = whole.hydra.output_subdir if may_write else None
        whole.hydra.mode = "MULTIRUN"
        OmegaConf.update(whole, "hydra.run.dir", str(folder).replace("${", r"\${"))
        result = run_job(task, whole, "hydra.run.dir", None, context)
        if result.status != JobStatus.COMPLETED:
            raise result._return_value
