"""TensorBoard, MLflow and Weights & Biases. These classes are the `logger` config node.

A resumed run goes on in the same tracked run, whose id is kept in the run folder.
"""

import re
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from nlpexp.config.trees import flatten
from nlpexp.data.cache import default_cache_dir
from nlpexp.errors import import_extra
from nlpexp.io.owned import OwnFolder
from nlpexp.training.observers.base import HistoryRow, Observer


def _scalars(row: HistoryRow) -> dict[str, float]:
    pairs = flatten(row, "/", "train/" if "lr" in row else "")
    return {name: value for name, value in pairs if value is not None and name not in ("step", "train/step")}


def _lasting_id(file: Path, create: Callable[[], str]) -> str:
    if not file.exists():
        OwnFolder(file.parent).write_text(file, create())
    return file.read_text()


class Logger(Observer):
    _step = 0

    def write(self, scalars: dict[str, float], step: int) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """No more rows are waiting. A logger that collects them sends them now."""

    def record(self, row: HistoryRow) -> None:
        self._step = row["step"]
        self.write(_scalars(row), self._step)

    def conclude(self, metrics: dict[str, dict[str, float]]) -> None:
        self.write(_scalars({"final": metrics}), self._step)


@dataclass(kw_only=True)
class TensorBoard(Logger):
    dir: str | None = None
    """A folder shared by runs. By default each run has its own `tensorboard/`."""

    def __post_init__(self) -> None:
        self._module = import_extra("torch.utils.tensorboard", extra="tensorboard", needed_by="logger=tensorboard")
        self._writer: Any = None

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        place = Path(self.dir) / folder.name if self.dir else folder / "tensorboard"
        self._step, self._writer = step, self._module.SummaryWriter(place, purge_step=step + 1)

    def write(self, scalars: dict[str, float], step: int) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


@dataclass(kw_only=True)
class MLflow(Logger):
    uri: str | None = None
    """By default MLflow's own choice: $MLFLOW_TRACKING_URI, or a local store."""
    experiment: str = "nlpexp"

    def __post_init__(self) -> None:
        self._module = import_extra("mlflow", extra="mlflow", needed_by="logger=mlflow")
        self._run: str | None = None
        self._status = "KILLED"
        self._waiting: list[Any] = []

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        # Jobs that start together would each create the store's tables, and the experiment.
        default_cache_dir().mkdir(parents=True, exist_ok=True)
        with FileLock(default_cache_dir() / f"mlflow-{zlib.crc32(str(self.uri).encode()):x}.lock"):
            client = self._client = self._module.MlflowClient(self.uri)
            found = client.get_experiment_by_name(self.experiment)
            experiment = found.experiment_id if found else client.create_experiment(self.experiment)

        def create() -> str:
            run = client.create_run(experiment, run_name=folder.name).info.run_id
            given = [self._module.entities.Param(self._allowed(key), str(value)) for key, value in flatten(config)]
            client.log_batch(run, params=given)
            return run

        self._step, self._run = step, _lasting_id(folder / ".mlflow-run", create)
        client.update_run(self._run, status="RUNNING")

    def write(self, scalars: dict[str, float], step: int) -> None:
        now = self._module.utils.time.get_current_time_millis()
        self._waiting += [self._module.entities.Metric(self._allowed(k), x, now, step) for k, x in scalars.items()]

    def flush(self) -> None:
        metrics, self._waiting = self._waiting, []
        if metrics:
            self._client.log_batch(self._run, metrics=metrics)

    def conclude(self, metrics: dict[str, dict[str, float]]) -> None:
        super().conclude(metrics)
        self._status = "FINISHED"

    def close(self) -> None:
        if self._run is not None:
            self.flush()
            self._client.set_terminated(self._run, self._status)

    @staticmethod
    def _allowed(name: str) -> str:
        """MLflow takes few symbols in a name, and labels may hold any."""
        return re.sub(r"[^\w\-./ ]|(?<=/)[./]|/$", lambda match: f"_{ord(match[0]):x}", name)


@dataclass(kw_only=True)
class WandB(Logger):
    project: str = "nlpexp"
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None
    """By default $WANDB_MODE, or else online."""

    def __post_init__(self) -> None:
        self._module = import_extra("wandb", extra="wandb", needed_by="logger=wandb")
        self._run: Any = None

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        id = _lasting_id(folder / ".wandb-run", lambda: uuid.uuid4().hex)
        options = {"project": self.project, "entity": self.entity, "mode": self.mode, "resume": "allow"}
        self._step, self._run = step, self._module.init(id=id, name=folder.name, dir=folder, config=config, **options)
        # W&B's own step cannot go back, as a resumed run's does.
        self._run.define_metric("*", step_metric="update")

    def write(self, scalars: dict[str, float], step: int) -> None:
        self._run.log(scalars | {"update": step})

    def close(self) -> None:
        if self._run is not None:
            self._run.finish()
