"""Why this answer? A word's weight is how much the answer loses when the model reads the input without it.

That asks nothing of a model but its outputs, so it is the same for every head, adapter and export. A text of n words
costs n more predictions. A long one is first left out stretch by stretch, and only its heaviest stretches are divided.
"""

from collections.abc import Generator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import regex

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.language import HAN, chinese_words
from nlpexp.data.rows import Record
from nlpexp.errors import ConfigError
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Explaining
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.inference import NOTE, Inference

WORDS_GIVEN = 10
MOST_TRIED = 48  # stretches in one round
STRETCHES_KEPT = 6

_THAI_SYLLABLE = r"[เแโใไ]?(?=\p{Thai})\X[ะาำ]?"
_WORD = regex.compile(
    rf"(?P<han>{HAN}+)|\p{{Hiragana}}+|[\p{{Katakana}}ー]+|{_THAI_SYLLABLE}"
    rf"|[\w--[{HAN}\p{{Hiragana}}\p{{Katakana}}\p{{Thai}}]]+(?:['’]\p{{L}}+)?|(?=\p{{Extended_Pictographic}})\X|[!?！？؟]+",
    regex.V1,
)


class Stretch(NamedTuple):
    field: str
    start: int
    end: int


def explaining(task: Task) -> Explaining:
    if not isinstance(task, Explaining):
        raise ConfigError(f"explain is for classifiers, and this is a run of task={task.name}. Drop it.")
    return task


def words_in(field: str, text: str) -> list[Stretch]:
    found = []
    for match in _WORD.finditer(text):
        lengths = map(len, chinese_words(match[0])) if match["han"] else [len(match[0])]
        found += [Stretch(field, *edges) for edges in pairwise(accumulate(lengths, initial=match.start()))]
    return found


def _divided(words: Sequence[Stretch], parts: int) -> list[list[Stretch]]:
    """No part reaches from one text into the next."""
    edges = pairwise(len(words) * number // parts for number in range(parts + 1))
    return [list(part) for a, b in edges for _, part in groupby(words[a:b], lambda word: word.field)]


def _outputs(inference: Inference, records: Sequence[Record]) -> Generator[None, None, list[Any]]:
    examples = Examples.in_memory(inference.task.encode(records, Findings()))
    rows = yield from replace(inference, note=lambda _, items: deepcopy(items)).steps(records, examples)
    return [row[NOTE] for row in rows]


def explanation(inference: Inference, record: Record) -> Generator[None, None, Prediction]:
    """More keys for its row: its texts, and the words that weigh for the answer, the heaviest first.

    It pauses after each micro-batch. Call it on every process.
    """
    task = explaining(inference.task)
    texts = task.texts_of(record)
    words = [word for field, text in texts.items() for word in words_in(field, text)]
    parts, weights = _divided(words, MOST_TRIED), dict[Stretch, float]()
    while parts:
        shortened = ((part, task.without(record, part[0].field, part[0].start, part[-1].end)) for part in parts)
        trials = [(part, rest) for part, rest in shortened if rest is not None]
        records = [record, *(rest for _, rest in trials)]
        losses = task.losses(records, (yield from _outputs(inference, records)))
        ranked = [(part, loss) for (part, _), loss in zip(trials, losses, strict=True)]
        weights |= {part[0]: round(loss, 3) for part, loss in ranked if len(part) == 1}
        longer = sorted((item for item in ranked if len(item[0]) > 1), key=lambda item: -item[1])
        # Pairs and triples are cheap to divide, so more of those are.
        kept = longer[: max(STRETCHES_KEPT, MOST_TRIED // len(longer[0][0]))] if longer else []
        parts = [smaller for part, _ in kept for smaller in _divided(part, MOST_TRIED // STRETCHES_KEPT)]
    heaviest = sorted((word for word in weights if weights[word] > 0), key=lambda word: (-weights[word], word))
    given = [
        {"word": texts[word.field][word.start : word.end], "weight": weights[word]} | word._asdict()
        for word in heaviest[:WORDS_GIVEN]
    ]
    return texts | {"explanation": given}
