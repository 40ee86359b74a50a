"""A trained model of the hub, or its folder, in the place of a run."""

from pathlib import Path
from typing import Any

from nlpexp.errors import ConfigError, RunError
from nlpexp.inference.saved import MANIFEST, SavedModel, restored
from nlpexp.io.names import is_hub_id
from nlpexp.models.adapters import None_
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import preserving_process_state


@preserving_process_state()
def open_model(run: Path, base: str | None = None, settings: dict[str, Any] | None = None) -> SavedModel:
    """As `SavedModel.open`. A ready-made model stands as an export for transformers would."""
    if not is_hub_id(run) and ((run / MANIFEST).exists() or not (run / "config.json").is_file()):
        return SavedModel.open(run, base, settings)
    from nlpexp.tasks.ready_made import task_for

    pretrained = Pretrained(name=run.as_posix())
    try:
        architectures = pretrained.config.architectures or []
    except ConfigError as error:
        raise RunError(
            f"{run} holds no saved model. {str(error).replace('model.name=', 'As one of the hub, ')}"
        ) from error
    if not (found := task_for(pretrained)):
        raise RunError(
            f"{run} holds no saved model of nlpexp, and {' '.join(architectures) or 'its model'} is no trained "
            f"recogniser, classifier or tagger. Train it first, with model.name={run}."
        )
    task = restored(found[0], pretrained, found[1], settings or {}, extra_tokens=0)
    manifest = {"base": {"name": pretrained.name}, "columns": {}, "export": {"format": "hf"}}
    return SavedModel(run, manifest | {"trained_in": {"was_auto": True}}, task, None_())
