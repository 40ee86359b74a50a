"""The edge where a config becomes typed objects. Nothing below it sees the config's keys."""

from dataclasses import dataclass
from pathlib import Path

from hydra.utils import get_object

from nlpexp.config import nodes
from nlpexp.config.spec import RunSpec
from nlpexp.config.stages import with_stages_as
from nlpexp.data.cache import default_cache_dir
from nlpexp.data.rows import ID
from nlpexp.data.sources import SPLITS, Source
from nlpexp.errors import ConfigError, suggest
from nlpexp.inference.export.request import Export
from nlpexp.inference.extra_metrics import ExtraMetrics
from nlpexp.models.adapters import Adapter
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs.foreign import with_wrappers
from nlpexp.tasks.base import Task
from nlpexp.training.observers.base import Observer
from nlpexp.training.optimizers import Optimizer, Schedule
from nlpexp.training.settings import TrainerSettings


@dataclass(kw_only=True)
class Experiment:
    """Its task learns from the data, so it serves one run."""

    spec: RunSpec
    """For the record: the run folder, the model card and the loggers."""
    seed: int
    cache_dir: Path
    task: Task
    pretrained: Pretrained
    adapter: Adapter
    source: Source
    settings: TrainerSettings
    optimizer: Optimizer
    schedule: Schedule
    logger: Observer
    extra_metrics: ExtraMetrics
    export: Export
    init_from: Path | None
    teacher_name: Path | None
    baselines: bool

    @classmethod
    def of(cls, spec: RunSpec) -> "Experiment":
        """Check every key, and build every node but the launcher, which is the layer above's."""
        config = with_stages_as(with_wrappers(spec), {name: str(stage.folder) for name, stage in spec.stages.items()})
        nodes.validate(config)
        task = nodes.build(config, "task")
        return cls(
            spec=spec,
            seed=config["seed"],
            cache_dir=Path(config["cache_dir"] or default_cache_dir()),
            task=task,
            pretrained=nodes.build(config, "model"),
            adapter=nodes.build(config, "adapter"),
            source=_source(spec, task),
            settings=nodes.build(config, "trainer"),
            optimizer=nodes.build(config, "optimizer"),
            schedule=nodes.build(config, "scheduler"),
            logger=nodes.build(config, "logger"),
            extra_metrics=ExtraMetrics(config["metrics"]),
            export=nodes.build(config, "export"),
            init_from=Path(config["init_from"]) if config.get("init_from") else None,
            teacher_name=Path(config["teacher"]) if config.get("teacher") else None,
            baselines=bool(config.get("baselines")),
        )

    @property
    def data_keys(self) -> list[str]:
        """Those that say where data is. Data is compared by content, so its files may move."""
        return ["init_from", "teacher", *(f"dataset.{key}" for key in (*SPLITS, "unlabelled", *self.task.side_files))]


def _source(spec: RunSpec, task: Task) -> Source:
    keys, others = nodes.split_dataset(get_object(spec.target("dataset")), spec.config["dataset"])
    source = nodes.build(spec.config | {"dataset": keys}, "dataset")
    source.add_side_files({key: others.get(key, getattr(source, key, None)) for key in task.side_files})
    known = [wanted.name for wanted in (*task.fields, *task.side_fields, ID)]
    for name in source.columns.keys() - set(known):
        raise ConfigError(f"dataset.columns.{name}: task={task.name} has no such field. {suggest(name, known)}")
    return source
