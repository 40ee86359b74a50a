"""Guesses by a first model, which trains on the labelled rows alone."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.io.names import FOLDS
from nlpexp.models.memory import release
from nlpexp.runs.planning import GUESS_BATCH
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.tasks.protocols import Guessing
from nlpexp.tasks.shapes import Guesses
from nlpexp.training.inference import Inference

log = logging.getLogger(__name__)


def guess_by_first_model(
    fit: Callable[..., object], prepared: Prepared, checkpoints: Path, home: Path | None
) -> Guesses | None:
    """On every process, for the run or for the fold in `home`. None unless the task guesses in this way.

    That model keeps its checkpoints until the run is finished, so a resumed run only predicts again.
    """
    task, train = prepared.task, prepared.splits["train"]
    if not (prepared.unlabelled and isinstance(task, Guessing) and task.guesses_after_training):
        return None
    reached = prepared.planned.updates(len(train.examples)) * prepared.plan.get(GUESS_BATCH)
    records, untrained, found = prepared.unlabelled.records[:reached], deepcopy(task.state()), []

    def guess(inference: Inference) -> None:
        log.info("It guesses %d unlabelled texts", len(records))
        # What `fit` has learned from a fold's held-out rows must not reach that fold through the guesses.
        guesser: Any = task.cross_fitted([(train.records, records)]) if home else task
        examples = Examples.in_memory(guesser.encode(records, Findings()))
        noting = replace(inference, task=guesser, note=lambda _, items: deepcopy(items))
        found.append(guesser.guess_from(records, examples, noting.predict(records, examples).notes))

    log.info("A first model, without the unlabelled texts")
    first = replace(
        prepared,
        splits={"train": train},
        unlabelled=None,
        adapter=deepcopy(prepared.adapter),
        planned=replace(prepared.planned, select="last", patience=None),
    )
    fit(first, home=checkpoints / FOLDS / f"before-{home.name if home else 'run'}", at_end=guess)
    release()
    task.load_state(untrained | found[0].state)
    return found[0]
