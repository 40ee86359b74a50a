"""The part of the plan that follows from the encoded data: updates, guesses and folds."""

from dataclasses import replace
from typing import cast

import numpy as np

from nlpexp.config.plan import Plan
from nlpexp.data.splitting.by_content import NEVER_HELD, Groups, apart
from nlpexp.models.adapters import None_
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.planning import (
    CROSS_FIT,
    FOLD_COUNT,
    FOLDS_SCORED,
    Workload,
    plan_folds,
    plan_guesses,
    plan_selector,
    plan_training,
    planned_settings,
)
from nlpexp.runs.preparation.encoding import stream_digest
from nlpexp.runs.reading import Folds, Split
from nlpexp.runs.teaching.lessons import LESSONS
from nlpexp.tasks.protocols import Coupled, Guessing, Pooled
from nlpexp.training.settings import TrainerSettings


def plan_updates(
    experiment: Experiment,
    data: dict[str, Split],
    unlabelled: Split | None,
    trained: np.ndarray | None,
    plan: Plan,
    most_updates: int | None = None,
) -> tuple[Plan, TrainerSettings, Folds | None]:
    task, usual, optimizer, train = experiment.task, experiment.settings, experiment.optimizer, data["train"]
    work = replace(_workload(experiment, data), most_updates=most_updates)
    plan = plan.extended(plan_training(usual, experiment.schedule, optimizer.lr, work))
    if usual.metric is None:
        plan = plan.extended([plan_selector(next(iter(task.metrics())), task.selects_by)])
    planned, optimizer.lr = planned_settings(usual, plan), plan.get("optimizer.lr", optimizer.lr)
    experiment.schedule.plan(optimizer.lr, updates := planned.updates(len(train.examples)))
    if unlabelled and not experiment.teacher_name:
        # In a limited time the guesses are not all met.
        covers = cast(Guessing, task).guesses_after_training and not most_updates
        plan = plan.extended([plan_guesses(planned.batch_size, covers * len(unlabelled.examples) / updates)])
    folds = None
    if CROSS_FIT in plan:
        plan, folds = _cross_fitting(experiment, train, trained, plan, updates)
    return plan, planned, folds


def _workload(experiment: Experiment, data: dict[str, Split]) -> Workload:
    task, train, dev = experiment.task, data["train"], data.get("dev")
    return Workload(
        examples=len(train.examples),
        tokens=int(train.examples.lengths.sum()),
        dev_rows=len(dev.records) if dev else 0,
        dev_tokens=int(dev.examples.lengths.sum()) if dev else 0,
        dev_is_fold=bool(experiment.source.folds),
        coupled=isinstance(task, Coupled) and task.coupled,
        pooled=isinstance(task, Pooled),
        lessons=task.decided.get(LESSONS, 0),
        cheap_lessons=experiment.pretrained.is_static,
        rate_factor=task.rate_factor(),
        length_factor=task.length_factor(train.size),
    )


def _cross_fitting(
    experiment: Experiment, train: Split, trained: np.ndarray | None, plan: Plan, updates: int
) -> tuple[Plan, Folds | None]:
    task, is_given = experiment.task, np.array([not record.context for record in train.records])
    groups = Groups.of(apart(train.records, is_given)[1], task.input_text, task.stratum, trained)
    if groups.new < 2:  # after `dataset.limit`, or without the rows that cannot train
        return plan, None
    traits = {"starts_near_best": task.starts_near_its_best(), "is_frozen": isinstance(experiment.adapter, None_)}
    plan = plan.extended(plan_folds(groups.new, updates, **traits))
    numbers = np.full(len(is_given), NEVER_HELD)
    numbers[is_given] = groups.folds(min(groups.new, plan.get(FOLD_COUNT)), experiment.source.dev_seed)
    folds = Folds(numbers, min(groups.new, plan.get(FOLDS_SCORED)), "")
    folds.digest = stream_digest(map(repr, apart(train.records, folds.is_scored)[1]))
    return plan, folds
