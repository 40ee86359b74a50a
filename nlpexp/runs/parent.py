"""A `model.name` that is a run folder: the run's saved model becomes the base model."""

from pathlib import Path

from nlpexp.errors import ConfigError
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs.saved import MANIFEST, SavedModel
from nlpexp.tasks.protocols import Pretraining


def adopt_parent(pretrained: Pretrained) -> None:
    """Does nothing for any other name."""
    run = Path(pretrained.name)
    if (run / "config.json").exists() or not any((run / name).exists() for name in ("config.yaml", MANIFEST)):
        return
    saved = SavedModel.open(run)
    if not isinstance(saved.task, Pretraining):
        raise ConfigError(
            f"model.name={run} is a {saved.task.name} run. To build on it, first export it with format=hf."
        )
    if not saved.adapter.mergeable:
        raise ConfigError(
            f"model.name={run} was trained with adapter={saved.adapter.name}, which cannot be merged. "
            "Pre-train with lora, dora, adalora, ia3 or full."
        )
    saved.serve_as_base_of(pretrained)
