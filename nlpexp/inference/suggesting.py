"""Which inputs are most worth labelling: those that the model is unsure of, unlike each other, and some at random."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.rows import AS_RANDOM, AS_UNSURE, SUGGESTED, Record
from nlpexp.data.splitting.by_content import lots
from nlpexp.data.splitting.copies import fingerprints
from nlpexp.data.splitting.drawing import Drawn
from nlpexp.errors import ConfigError, DataError
from nlpexp.inference.predictions import REVIEWED_CHARACTERS
from nlpexp.io.names import TRAINED_ROWS
from nlpexp.tasks.base import Task, overrides
from nlpexp.tasks.lexical import fit_tfidf
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.inference import Predicted

log = logging.getLogger(__name__)

ROWS, RANDOM_SHARE, CANDIDATES = 100, 0.1, 20_000
ORDER_SEED, ASIDE_SEED = 1, 2  # the folds draw by 0
SHORTLIST = 5  # for each row wanted, so many of the least sure are compared with each other


@dataclass(frozen=True)
class Wish:
    k: int = ROWS
    random_share: float = RANDOM_SHARE
    candidates: int = CANDIDATES

    def __post_init__(self) -> None:
        if not (isinstance(self.k, int) and self.k > 0 and 0 <= self.random_share <= 1 and self.candidates > 0):
            raise ConfigError("k and candidates must be whole numbers above 0, and random_share from 0 to 1.")


def suggest(
    task: Any, run: Path, records: Iterable[Record], predict: Callable[[list[Record]], list[Prediction]], wish: Wish
) -> Predicted:
    """Best first. Any first part of them has its share of random rows."""
    name, text = task.name, task.input_text
    if not overrides(task, Task.marked):
        raise ConfigError(f"task={name} has nothing to suggest. Use a classifier or a tagger.")
    candidates = _candidates(task, run, records, max(wish.candidates, wish.k))
    if len(candidates) < wish.k:
        log.warning("Only %d inputs are distinct and have no label yet", len(candidates))
    candidates = candidates[: wish.k] if wish.random_share == 1 else candidates
    rows = predict(candidates)
    unsureness = np.array(list(map(task.unsureness, candidates, rows)))
    places, is_random = choose(list(map(text, candidates)), unsureness, wish)
    chosen = [candidates[at] for at in places]
    marks = ({SUGGESTED: AS_RANDOM if random else AS_UNSURE} for random in is_random)
    parts = zip(chosen, (rows[at] for at in places), marks, strict=True)
    return Predicted(chosen, [_inputs(task, record, row) | row | mark for record, row, mark in parts])


def choose(texts: Sequence[str], unsureness: np.ndarray, wish: Wish) -> tuple[np.ndarray, np.ndarray]:
    """Positions among `texts`, which come in random order, and for each whether it is one of the random share.

    Every round sets the same texts aside for that share. Otherwise it would be drawn from the easy rows that earlier
    rounds have left, and flatter the score.
    """
    places = np.arange(min(wish.k, len(texts)))
    is_random = np.floor((places + 1) * wish.random_share + 0.5) > np.floor(places * wish.random_share + 0.5)
    is_aside = lots(fingerprints(texts), ASIDE_SEED) < wish.random_share
    places[is_random], others = np.split(np.argsort(~is_aside, kind="stable"), [is_random.sum()])
    merits = np.where(is_aside, 0, unsureness)[others]
    places[~is_random] = others[varied(merits, lambda at: texts[others[at]], int((~is_random).sum()))]
    return places, is_random


def varied(unsureness: np.ndarray, text: Callable[[int], str], count: int) -> np.ndarray:
    """Positions, one by one: the least sure, discounted by the words that it shares with one that is taken."""
    if not count:
        return np.empty(0, int)
    short = np.argsort(-unsureness, kind="stable")[: SHORTLIST * count]
    texts = list(map(text, short))
    words = fit_tfidf(texts, pairs=False).transform(texts)
    merits, likeness, taken = unsureness[short] + 1e-6, np.zeros(len(short)), np.zeros(count, int)
    for number in range(count):
        best = taken[number] = (merits * (1 - 0.999 * likeness)).argmax()
        likeness = np.maximum(likeness, (words @ words[best].T).toarray().ravel())
        merits[best] = -math.inf
    return short[taken]


def _inputs(task: Any, record: Record, row: Prediction) -> Prediction:
    marked = task.marked(record, row)
    return {"id": record.id, "text": marked.text} | ({} if marked.pair is None else {"text_pair": marked.pair})


def _candidates(task: Any, run: Path, records: Iterable[Record], most: int) -> list[Record]:
    """A sample, in random order, of the distinct inputs that have no answer, here or in the run's data."""
    answered: list[np.ndarray] = []

    def unanswered() -> Iterator[Record]:
        for record in records:
            if record.labelled:
                answered.append(fingerprints([task.input_text(record)]))
            elif task.input_text(record).strip():
                yield record

    trained = np.load(run / TRAINED_ROWS, allow_pickle=False) if (run / TRAINED_ROWS).exists() else None
    if trained is None:
        log.warning("%s does not say which rows trained it, so some of those may be suggested", run)
        trained = fingerprints(())
    drawn = Drawn.among(unanswered(), task.input_text, size=most, seed=ORDER_SEED, barred=trained).items
    is_known = np.isin(fingerprints(map(task.input_text, drawn)), np.concatenate([fingerprints(()), *answered]))
    is_known |= np.isin(fingerprints(task.input_text(one)[:REVIEWED_CHARACTERS] for one in drawn), _scored(run))
    if is_known.all():
        raise DataError("Every input has a label already, in its own row or in the run's data. Give texts without one.")
    return [record for record, known in zip(drawn, is_known, strict=True) if not known]


def _scored(run: Path) -> np.ndarray:
    """The fingerprints of the labelled rows of dev and test, as far as the run has kept their texts."""
    files = sorted(run.glob("predictions/*_review.jsonl"))
    return fingerprints(json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines())
