"""The same run without its unlabelled texts, as a baseline. It is a run of its own, inside the other's folder."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from nlpexp.config.defaults import CONF
from nlpexp.config.spec import RunSpec
from nlpexp.config.stages import STAGES, with_stages_as
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.settings import TrainerSettings

NAME = "without_unlabelled"


def spec_without(spec: RunSpec, planned: TrainerSettings) -> RunSpec:
    config = with_stages_as(spec.config, {name: str(stage.folder) for name, stage in spec.stages.items()})
    config = {key: value for key, value in config.items() if key != STAGES}
    config |= {group: yaml.safe_load((CONF / group / "none.yaml").read_bytes()) for group in ("logger", "export")}
    config |= {"task": config["task"] | {"use_unlabelled": False}, "baselines": False}
    derived = [key for key in planned.derive if key != "layers"]  # it adapts as many as the other
    config["trainer"] = config["trainer"] | {"derive": derived}
    if planned.minutes:  # its time is part of the other's, and so is its length
        config["trainer"] = config["trainer"] | {"minutes": None, "max_steps": planned.max_steps}
        config["trainer"] |= {"batch_size": planned.batch_size}
    return replace(spec, config=config | {"run_dir": str(spec.folder / NAME)}, pause_at=None)


def rows_without(run: Path, split: str, own: list[Prediction]) -> list[Prediction]:
    """A run that found no use for the texts is that run already, and has its `own` rows."""
    if not (run / NAME).exists():
        return own
    with (run / NAME / "predictions" / f"{split}.jsonl").open(encoding="utf-8", newline="\n") as lines:
        return list(map(json.loads, lines))


@contextmanager
def apart_from_the_log() -> Iterator[None]:
    """That run has a log of its own, and would repeat this one's warnings."""
    logger = logging.getLogger("nlpexp")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
