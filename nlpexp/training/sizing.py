"""Fits the length of training, the batch size, the evaluations and the selection to the size of the data."""

import math
from dataclasses import dataclass, replace

from nlpexp.data.cache import Examples
from nlpexp.training.optimizers import Schedule
from nlpexp.training.settings import TrainerSettings

LEAST_BATCH = 4
EVALUATIONS = 5
LEAST_TO_SELECT = 50  # dev rows; with fewer, one row is two points of accuracy and the noise is seven
DEV_TOKENS = 0.3  # for each trained token; a forward pass is about a third of the work, so this adds a tenth
LEAST_WATCHED = 1000


@dataclass
class Sizing:
    settings: TrainerSettings
    """As the loop takes them."""
    derived: dict[str, float | str]
    """For the record; empty if nothing followed from the data."""
    warning: str | None = None
    watched: int | None = None
    """The size of the sample of dev that is scored in training, where all of it would outweigh the training."""

    def sentence(self) -> str:
        return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in self.derived.items())


def fit_to_data(
    usual: TrainerSettings, schedule: Schedule, train: Examples, dev: Examples | None, *, coupled: bool, pooled: bool
) -> Sizing:
    """Smaller batches come first, since they cost nothing, and then more epochs.

    A `coupled` loss keeps its batches, and a `pooled` dev is scored whole.
    """
    examples, dev_rows = len(train), 0 if dev is None else int(dev.records[-1]) + 1
    own, warning = usual, None
    is_short = usual.derives_length and usual.updates(examples) < usual.least_updates
    if is_short:
        while "batch_size" in usual.derive and not coupled and own.batch_size // 2 >= LEAST_BATCH:
            if own.updates(examples) >= usual.least_updates:
                break
            own = replace(own, batch_size=own.batch_size // 2)
        own = replace(own, max_steps=max(own.updates(examples), usual.least_updates))
    total, per_epoch = own.updates(examples), math.ceil(examples / own.batch_size)
    if "eval_every" in usual.derive and usual.eval_every is None:
        too_often = total > 2 * EVALUATIONS * per_epoch and "epochs" in usual.derive and usual.patience is None
        own = replace(own, eval_every=math.ceil(total / EVALUATIONS)) if is_short or too_often else own
    if not dev_rows or ("select" in usual.derive and usual.select == "best" and dev_rows < LEAST_TO_SELECT):
        own = replace(own, select="last")
        if dev_rows and total > (own.eval_every or per_epoch):
            warning = (
                f"Dev has {dev_rows} rows, which is too small to select on, so the last weights are kept. "
                "To select all the same, add trainer.select=best"
            )
    derived: dict[str, float | str] = {"updates": total, "batch_size": own.batch_size}
    derived |= {"warmup_updates": schedule.warmup(total)}
    derived |= {"eval_every": own.eval_every or per_epoch, "select": own.select} if dev_rows else {}
    watched = None
    if dev is not None and usual.derives_length and "eval_every" in usual.derive and not pooled:
        trained_tokens = train.lengths.sum() * total / per_epoch
        scored_tokens = dev.lengths.sum() * math.ceil(total / (own.eval_every or per_epoch))
        affordable = max(LEAST_WATCHED, int(dev_rows * DEV_TOKENS * trained_tokens / scored_tokens))
        if 2 * affordable < dev_rows:
            derived["dev_rows_in_training"] = watched = affordable
    return Sizing(own, derived if usual.derives_length or own != usual else {}, warning, watched)
