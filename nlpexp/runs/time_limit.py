"""`trainer.minutes`: a few trial updates show the pace, and the plan gets as many as the time allows."""

import logging
import math
import time
from copy import deepcopy
from dataclasses import replace
from statistics import median

import numpy as np

from nlpexp.config import plan
from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.spool import pick
from nlpexp.io.names import FOLDS
from nlpexp.models.memory import release
from nlpexp.runs.fitting import Fitter, only_warnings
from nlpexp.runs.planning import PACE, Pace, plan_time
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.report.results import read_history
from nlpexp.training.inference import Inference

log = logging.getLogger(__name__)

TRIAL_UPDATES, TRIAL_ROWS = 4, 32


def fit_into_minutes(prepared: Prepared, fitter: Fitter, started: float) -> None:
    """On every process, before training. A resumed run has its length in the stored plan, and times nothing."""
    minutes, folder = prepared.settings.minutes, fitter.folder
    if not minutes or PACE in prepared.plan or not prepared.planned.updates(len(prepared.splits["train"].examples)):
        return
    pace = _trial(prepared, fitter)
    left = 60 * minutes - (time.monotonic() - started)
    decisions = fitter.world.on_main(lambda: list(plan_time(minutes, left, pace, prepared.plan, prepared.reach())))
    prepared.replan(decisions)
    fitter.world.on_main(lambda: folder.write_json(folder.path / plan.FILE, prepared.plan.to_json()))
    fitter.world.on_main(lambda: folder.write_json(folder.path / "data_report.json", prepared.report()))
    log.info("%s", decisions[0].reason.capitalize())
    if len(decisions) > 1:
        log.info("%s", prepared.outline())


def _trial(prepared: Prepared, fitter: Fitter) -> Pace:
    """A model of its own trains and predicts a little. It leaves nothing behind but what the task has cached."""
    task, folder, train = prepared.task, fitter.folder, prepared.splits["train"]
    home, untrained, marks = folder.checkpoints / FOLDS / "trial", deepcopy(task.state()), list[float]()
    asked = prepared.splits.get("dev") or prepared.splits.get("test") or train
    some = np.arange(0, len(asked.records), math.ceil(len(asked.records) / TRIAL_ROWS))
    records = pick(asked.records, some)
    examples = Examples.in_memory(task.encode(records, Findings()))

    def predict(inference: Inference) -> None:
        marks.append(time.monotonic())
        inference.decode(records, examples)
        marks.append(time.monotonic())

    trial = replace(
        prepared,
        splits={"train": train},
        unlabelled=None,
        lessons=None,
        adapter=deepcopy(prepared.adapter),
        schedule=prepared.schedule.shortened(prepared.optimizer.lr, prepared.reach().updates, TRIAL_UPDATES),
        planned=replace(prepared.planned, max_steps=TRIAL_UPDATES, select="last", patience=None),
    )
    fitter.world.on_main(lambda: folder.remove(home))
    begun = time.monotonic()
    with only_warnings():
        fitter.fit(trial, home=home, at_end=predict)
    release()
    task.load_state(untrained)

    def pace() -> Pace:
        rows = read_history(home)
        folder.remove(home)
        trained = median(row["seconds"] / row["tokens"] for row in rows[1:])  # the first warms up
        predicted = (marks[1] - marks[0]) / examples.lengths.sum()
        return Pace(marks[0] - begun - sum(row["seconds"] for row in rows), trained, float(predicted))

    return fitter.world.on_main(pace)
