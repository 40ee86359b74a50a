"""The decisions that every task shares. Each is a pure function of the settings and of a few numbers on the data."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from nlpexp.config.plan import Decision, Plan
from nlpexp.data.sources import Source
from nlpexp.tasks.base import DEFAULT_MAX_LENGTH
from nlpexp.training.optimizers import Schedule
from nlpexp.training.settings import TrainerSettings

LEAST_BATCH = 4
EVALUATIONS = 5
LEAST_TO_SELECT = 50  # dev rows; with fewer, one row is two points of accuracy and the noise is seven
DEV_TOKENS = 0.3  # for each trained token; a forward pass is about a third of the work, so this adds a tenth
LEAST_WATCHED = 1000
FOLDS, FROZEN_FOLDS, FOLDS_WORK = 5, 10, 1.2  # brief folds have so many times the run's updates in all
LONG_FOLDS, LONG_FOLD_SHARE = 2, 0.6
ROWS_TO_COMPARE = 40
ROWS_FOR_HALF, LAYERS_FOR_HALF = 1500, 6  # half the layers have been tried up to these rows, and from this depth on
LESSONS_A_ROW = 3  # in an update, for each labelled example of the usual batch

WATCHED, CROSS_FIT = "dev_rows_in_training", "cross_fit"
GUESS_BATCH = "guesses_in_an_update"
FOLD_COUNT, FOLDS_SCORED, FOLD_UPDATES, CURVE_UPDATES = "folds", "folds_scored", "fold_updates", "curve_updates"
COMPARED_ROWS, PACE = "compared_rows", "seconds_an_update"
FOLLOW_THE_LENGTH = (
    *("trainer.max_steps", "trainer.eval_every", "scheduler.warmup_steps"),
    *(WATCHED, GUESS_BATCH, FOLD_UPDATES, CURVE_UPDATES),
)
USABLE_TIME = 0.85  # the rest is for baselines, files, and a pace that was misjudged


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The encoded data, and what the task asks of its training."""

    examples: int
    tokens: int
    dev_rows: int = 0
    dev_tokens: int = 0
    dev_is_fold: bool = False
    coupled: bool = False
    """The loss compares the examples of a batch."""
    pooled: bool = False
    """A row's score depends on all of dev."""
    most_updates: int | None = None
    """By `trainer.minutes`."""
    lessons: int = 0
    """A teacher's answers, each as often as it should train."""
    cheap_lessons: bool = False
    """The student is static, so it costs little to meet them more often."""
    rate_factor: float = 1.0
    length_factor: float = 1.0


def plan_length(limit: int) -> Decision:
    reason = "the usual limit, in tokens" if limit == DEFAULT_MAX_LENGTH else "all that the model was made for"
    return Decision("task.max_length", limit, reason)


def plan_selector(main: str, cheaper: str) -> Decision:
    if cheaper in ("", main):
        return Decision("trainer.metric", main, "the task's main score")
    return Decision("trainer.metric", cheaper, f"it costs far less than {main}, which the saved model is scored by")


def plan_layers(depth: int, rows: int, starts_near_best: bool) -> Iterator[Decision]:
    """A tagger needs all of them."""
    if starts_near_best and rows <= ROWS_FOR_HALF and depth >= LAYERS_FOR_HALF:
        reason = f"of {depth}: on few rows the fitted head does most of the work, so the lower half need not learn"
        yield Decision("adapter.layers", depth - depth // 2, reason)


@dataclass(frozen=True, kw_only=True)
class Spare:
    """What train could hold out."""

    rows: int
    distinct_rows: int
    new_share: float = 1.0
    """Of a usual dev, what is left without the rows that trained `init_from`."""
    can_cross_fit: bool = False
    needs_dev: bool = False
    """The settings watch one during training, or train on a sample that leaves rows to spare."""


def plan_dev(source: Source, train: Spare) -> Iterator[Decision]:
    """Where there is no dev file, the share of train that becomes dev, or else whether to cross-fit."""
    key, share, least = "dataset.dev_share", source.dev_share, source.least_dev or 0
    is_enough = round(share * train.rows * train.new_share) >= least and train.new_share > 0
    is_small = train.distinct_rows < source.cross_fit_below or train.new_share < 0.5
    prefers_folds = is_small and least and not train.needs_dev
    if source.folds:
        yield Decision(key, round(1 / source.folds, 4), f"one of {source.folds} folds")
    elif not share:
        yield Decision(key, 0, "you asked for no dev and no estimate")
    elif train.can_cross_fit and source.cross_fit_below and (prefers_folds or not is_enough):
        yield Decision(key, 0, "there is no dev file, and new rows are few, so all of them train")
        yield Decision(CROSS_FIT, True, "models that leave a fold out predict it, for the estimate and the confidences")
    elif is_enough:
        yield Decision(key, share, "there is no dev file, so this share of train chooses the checkpoint")
    else:
        yield Decision(key, 0, f"there is no dev file, and too few of the {train.rows} rows can be spared for one")


def plan_folds(groups: int, updates: int, *, starts_near_best: bool, is_frozen: bool) -> Iterator[Decision]:
    """The folds and the learning curve get at most one and a half times the run's updates."""
    if starts_near_best:
        folds = scored = min(groups, FROZEN_FOLDS if is_frozen else FOLDS)
        share, reason = FOLDS_WORK / (folds + 1), "the fitted head does most of the work, so each trains briefly"
    else:
        folds = min(groups, FOLDS)
        scored, share, reason = (
            LONG_FOLDS,
            LONG_FOLD_SHARE,
            "nearly as many epochs as the run, since this head needs them",
        )
    yield Decision(FOLD_COUNT, folds, f"each model trains on {1 - 1 / folds:.0%} of the rows")
    yield Decision(FOLDS_SCORED, scored, "all" if scored == folds else "all of them would take too long")
    yield Decision(FOLD_UPDATES, math.ceil(share * updates), reason)
    if starts_near_best and not is_frozen:
        yield Decision(COMPARED_ROWS, ROWS_TO_COMPARE, "these show how much surer the run's model is than the folds'")
    yield Decision(
        CURVE_UPDATES,
        math.ceil(share * updates / (1 if starts_near_best else 2)),
        "one more model, on half as many rows, shows what more labels would give",
    )


def plan_guesses(batch_size: int, to_cover: float) -> Decision:
    """With `to_cover` of them in an update, the run meets each once."""
    if to_cover > batch_size:
        return Decision(GUESS_BATCH, math.ceil(to_cover), "on top of the labelled examples, so that each trains once")
    return Decision(GUESS_BATCH, batch_size, "beside as many labelled examples, which train as they would without them")


def plan_training(usual: TrainerSettings, schedule: Schedule, lr: float, work: Workload) -> Iterator[Decision]:
    """`usual` and `lr` are as the config has them."""
    settings = yield from _length(usual, work)
    if work.most_updates:
        settings = replace(settings, max_steps=work.most_updates)
    updates = settings.updates(work.examples)
    if work.lessons:
        yield _lessons_in_an_update(usual.batch_size, updates, work)
    if "lr" in usual.derive:
        scaled = "the" if work.rate_factor == 1 else f"{work.rate_factor:g} times the"
        rate = lr if work.rate_factor == 1 else float(f"{lr * work.rate_factor:.6g}")
        yield Decision("optimizer.lr", rate, f"{scaled} usual rate for this task and adapter")
    if schedule.warmup_steps is None:
        yield Decision(
            "scheduler.warmup_steps", schedule.warmup(updates), f"{schedule.warmup_ratio:.0%} of the updates"
        )
    if not work.dev_rows:
        yield Decision("trainer.select", "last", "there is no dev split to choose a checkpoint on")
        return
    per_epoch = math.ceil(work.examples / settings.batch_size)
    every = usual.eval_every
    if every is None:
        is_lengthened = usual.max_steps != settings.max_steps
        many_epochs = updates > 2 * EVALUATIONS * per_epoch and "epochs" in usual.derive and usual.patience is None
        if "eval_every" in usual.derive and (is_lengthened or many_epochs):
            every, reason = math.ceil(updates / EVALUATIONS), f"{EVALUATIONS} times in all, since an epoch is short"
        else:
            every, reason = per_epoch, "after each epoch"
        yield Decision("trainer.eval_every", every, reason)
    if "select" in usual.derive:
        yield _selection(usual, work)
    if usual.derives_length and "eval_every" in usual.derive and not work.pooled:
        yield _watched(work, epochs=updates / per_epoch, evaluations=math.ceil(updates / every))


def _length(usual: TrainerSettings, work: Workload) -> Generator[Decision, None, TrainerSettings]:
    """Smaller batches come first, since they cost nothing, and then more epochs."""
    settings, least = usual, usual.least_updates if usual.derives_length else 0
    if usual.derives_length and work.length_factor != 1:
        settings = replace(settings, epochs=round(usual.epochs * work.length_factor))
    for_lessons = math.ceil(work.lessons / (LESSONS_A_ROW * usual.batch_size)) if usual.derives_length else 0
    is_short = settings.updates(work.examples) < max(least, for_lessons)
    if "batch_size" in usual.derive:
        while settings.updates(work.examples) < least and settings.batch_size // 2 >= LEAST_BATCH and not work.coupled:
            settings = replace(settings, batch_size=settings.batch_size // 2)
        reason = "the usual size"
        if settings.batch_size < usual.batch_size:
            reason = f"down from {usual.batch_size}, so that few examples give more updates"
        yield Decision("trainer.batch_size", settings.batch_size, reason)
    updates = settings.updates(work.examples)
    if usual.max_steps is None:
        reason = f"{work.examples:,} examples, for {settings.epochs:g} epoch{'' if settings.epochs == 1 else 's'}"
        if for_lessons > max(updates, least):
            reason, least = f"so many meet the teacher's {work.lessons:,} lessons", for_lessons
        elif updates < least:
            reason += f", would give {updates} updates, and trainer.least_updates is {least}"
        yield Decision("trainer.max_steps", max(updates, least), reason)
    return replace(settings, max_steps=max(updates, least)) if is_short else settings


def _lessons_in_an_update(batch_size: int, updates: int, work: Workload) -> Decision:
    most, to_cover = LESSONS_A_ROW * batch_size, math.ceil(work.lessons / max(1, updates))
    if work.cheap_lessons or to_cover >= most:
        return Decision(GUESS_BATCH, most, "of the teacher, on top of the labelled examples")
    return Decision(GUESS_BATCH, max(batch_size, to_cover), "of the teacher; so many more meet each lesson once")


def _selection(usual: TrainerSettings, work: Workload) -> Decision:
    if work.dev_is_fold:
        return Decision("trainer.select", "last", "a fold that chose the checkpoint would flatter its own score")
    if usual.select == "last":
        return Decision("trainer.select", "last", "the default for this data set")
    if work.dev_rows < LEAST_TO_SELECT:
        return Decision("trainer.select", "last", f"dev has {work.dev_rows} rows, too few to choose a checkpoint on")
    return Decision("trainer.select", "best", "the checkpoint with the best dev score is kept")


def _watched(work: Workload, *, epochs: float, evaluations: int) -> Decision:
    share = DEV_TOKENS * work.tokens * epochs / (work.dev_tokens * max(1, evaluations))
    affordable = max(LEAST_WATCHED, int(work.dev_rows * share))
    if 2 * affordable < work.dev_rows:
        return Decision(
            WATCHED, affordable, "all of dev would outweigh the training, so it is scored whole only at the end"
        )
    return Decision(WATCHED, work.dev_rows, "all of dev")


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    start: float
    """From loading a model to its first update."""
    trained_token: float
    predicted_token: float


@dataclass(frozen=True, kw_only=True)
class Reach:
    """A run's work as it is planned, in tokens."""

    updates: int
    an_update: float
    watched: float
    """Of one evaluation."""
    evaluations: int
    predicted: int
    """Once, whatever the length: dev and test, the folds' rows, and the pool."""
    repeats: int
    """The runs of that size, with a first model and a baseline without the pool."""


def plan_time(minutes: float, left: float, pace: Pace, plan: Plan, reach: Reach) -> Iterator[Decision]:
    """With so many seconds `left`. It never lengthens a run."""
    folds, update = plan.get(FOLDS_SCORED, 0), reach.an_update * pace.trained_token
    in_folds = folds * plan.get(FOLD_UPDATES, 0) + plan.get(CURVE_UPDATES, 0)
    starts, per_update = 2 + folds + bool(folds), update * (1 + in_folds / reach.updates)  # scoring loads it too

    def fixed(evaluations: int) -> float:
        return starts * pace.start + (reach.predicted + evaluations * reach.watched) * pace.predicted_token

    room = USABLE_TIME * left / reach.repeats
    if fixed(reach.evaluations) + reach.updates * per_update <= room:
        yield Decision(PACE, round(update, 4), f"all {reach.updates:,} updates fit in trainer.minutes={minutes:g}")
        return
    most = min(reach.updates, math.floor((room - fixed(EVALUATIONS)) / per_update))
    reason = f"{most:,} of the usual {reach.updates:,} updates fit in trainer.minutes={minutes:g}"
    if most < 1:
        reason = f"loading and scoring alone take about trainer.minutes={minutes:g} or more, so there is one update"
    yield Decision(PACE, round(update, 4), reason)
    yield Decision("trainer.max_steps", max(1, most), reason)


def planned_settings(usual: TrainerSettings, plan: Plan) -> TrainerSettings:
    """As the loop takes them."""
    keys = ("batch_size", "max_steps", "eval_every", "select", "metric")
    return replace(usual, **{key: plan.get(f"trainer.{key}", getattr(usual, key)) for key in keys})
