"""A `model.name` that is a run folder: the run's saved model becomes the base model."""

from pathlib import Path

from nlpexp.errors import ConfigError
from nlpexp.inference.saved import MANIFEST, SavedModel
from nlpexp.models.adapters import Adapter
from nlpexp.models.pretrained import Pretrained
from nlpexp.tasks.base import Task


def adopt_parent(pretrained: Pretrained) -> None:
    """Does nothing for any other name."""
    run = Path(pretrained.name)
    if (run / "config.json").exists() or not any((run / name).exists() for name in ("config.yaml", MANIFEST)):
        return
    saved = SavedModel.open(run)
    require_base(f"model.name={run}", saved.task, saved.adapter)
    saved.serve_as_base_of(pretrained)


def require_base(setting: str, task: Task, adapter: Adapter) -> None:
    if not task.is_backbone:
        raise ConfigError(f"{setting} is a {task.name} run. To build on it, first export it with format=hf.")
    if not adapter.mergeable:
        raise ConfigError(
            f"{setting} was trained with adapter={adapter.name}, which cannot be merged. "
            "Pre-train with lora, dora, adalora, ia3 or full."
        )
