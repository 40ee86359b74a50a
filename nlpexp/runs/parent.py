"""A `model.name` that is a run folder: the run's saved model becomes the base model."""

import hashlib
from pathlib import Path

from torch import Tensor

from nlpexp.data.graph.tables import NAMES, Knowledge
from nlpexp.errors import ConfigError
from nlpexp.models.pretrained import Parent, Pretrained


def adopt_parent(pretrained: Pretrained, base: str | None = None) -> None:
    """Does nothing for any other name. `base` is where the parent's own base model is now, if it has moved."""
    from nlpexp.runs.saved import MANIFEST, WEIGHTS, SavedModel  # which imports this module

    run = Path(pretrained.name)
    if (run / "config.json").exists() or not any((run / name).exists() for name in ("config.yaml", MANIFEST)):
        return
    saved = SavedModel.open(run, base)
    if not saved.task.is_backbone:
        raise ConfigError(
            f"model.name={run} is a {saved.task.name} run. To build on it, first export it with format=hf."
        )
    if not saved.adapter.mergeable:
        raise ConfigError(
            f"model.name={run} was trained with adapter={saved.adapter.name}, which cannot be merged. "
            "Pre-train with lora, dora, adalora, ia3 or full."
        )

    def digest() -> str:
        with (saved.folder / WEIGHTS).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def weights() -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        backbone = saved.load().backbone
        saved.adapter.merge(backbone)
        return backbone.model.state_dict(), backbone.infusion.state_dict() if backbone.infusion else {}

    home = saved.folder / "base"
    knowledge = Knowledge.load(home) if (home / NAMES).exists() else None
    pretrained.parent = Parent(saved.folder, knowledge if knowledge and knowledge.infusion else None, digest, weights)
    pretrained.config_from = pretrained.config_from or str(home)
