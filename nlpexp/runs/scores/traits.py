"""What a report slices the scored rows by, and the words behind the gravest errors."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import regex

from nlpexp.data.findings import Findings
from nlpexp.data.language import UNSPACED
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.inference.explanations import MOST_TRIED, explanation
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Explaining
from nlpexp.tasks.shapes import Prediction, labelled
from nlpexp.training.inference import Inference, finish

TRAIN_ROWS_READ = 20_000
MOST_EXPLAINED, ERRORS_TRIED = 8, 30
# Tokens times the layers' weights: about a second on one core. A clock would give each process other rows.
WORK_ON_A_CPU, WORK_ON_A_GPU = 2e10, 1e12

_WORD = regex.compile(rf"{UNSPACED}|[\w--{UNSPACED}]+", regex.V1)
_SIGNS = {code: " " for code in range(128) if not chr(code).isalnum()}

Explained = dict[tuple[str, str | int, str], list[dict[str, Any]]]
"""By a row's place, its id, and the answer that the words weigh for."""


def _words(text: str) -> list[str]:
    return text.lower().translate(_SIGNS).split() if text.isascii() else _WORD.findall(text.lower())


def reported_split(prepared: Prepared) -> str:
    test = None if prepared.source.folds else prepared.splits.get("test")
    return "test" if test and any(record.labelled for record in test.records) else "dev"


class Traits:
    def __init__(self, task: Task, train: Sequence[Record]) -> None:
        read = sample(train, size=TRAIN_ROWS_READ, seed=0)
        self._task, self._rows_with = task, Counter(word for one in read for word in set(_words(task.wording(one))))

    def of(self, record: Record, *, is_of_train: bool) -> dict[str, Any]:
        words, rows_with = _words(self._task.wording(record)), self._rows_with.get
        unseen = sum(rows_with(word, 0) <= is_of_train for word in words)
        return {"words": len(words), "unseen": unseen} | ({"columns": dict(record.cells)} if record.cells else {})


def explain_errors(
    inference: Inference, records: Sequence[Record], rows: Sequence[Prediction], metric: str, parts: int = 1
) -> Explained:
    """The most confident, as far as one of so many `parts` of the work goes. Call it on every process."""
    task, found = inference.task, Explained()
    if not isinstance(task, Explaining):
        return found
    config, work = task.pretrained.config, WORK_ON_A_CPU if inference.world.device.type == "cpu" else WORK_ON_A_GPU
    weights = 12 * getattr(config, "hidden_size", 0) ** 2 * getattr(config, "num_hidden_layers", 0)
    tokens_left = work / parts / max(1, weights)
    records, rows = labelled(records, rows)
    order = sorted(range(len(rows)), key=lambda i: -c if isinstance(c := rows[i].get("confidence"), float) else 0)
    records = [records[index] for index in order]
    reviewed = zip(records, task.review(records, [rows[index] for index in order], metric), strict=False)
    wrong = ((record, review) for record, review in reviewed if any(match.error for match in review.matches))
    for record, review in islice(wrong, ERRORS_TRIED):
        tokens = sum(example["length"] for example in task.encode([record], Findings()))
        if len(found) * parts < MOST_EXPLAINED and (cost := tokens * min(tokens, 2 * MOST_TRIED)) <= tokens_left:
            tokens_left -= cost
            row = finish(explanation(inference, record))
            found[record.place, record.id, review.found] = _placed(row, task.texts_of(record), review.text)
    return found


def _placed(row: Prediction, texts: dict[str, str], whole: str) -> list[dict[str, Any]]:
    """Its words, with their offsets in the `whole`, which holds the texts in turn."""
    starts, at = {}, 0
    for field, text in texts.items():
        starts[field] = max(at, whole.find(text, at))
        at = starts[field] + len(text)
    return [word | {end: word[end] + starts[word["field"]] for end in ("start", "end")} for word in row["explanation"]]
