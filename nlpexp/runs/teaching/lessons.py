"""What a student trains on beside its labels: the teacher's answers for its texts, and for noisy copies of them."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.tasks.shapes import Guesses

COPIES, LESSONS = "task.noisy_copies", "lessons"
MOST_ROWS = 100_000  # of train, and as many of the pool
MOST_COPIES, MOST_STATIC_COPIES = 8, 16
TOKENS, STATIC_TOKENS = 500_000, 1_000_000  # that the copies of all texts may have together
STATIC_PASSES = 3  # a table meets each word only where it occurs, and a pass costs little

DROPPED, SWAPPED = 0.1, 0.2  # of a copy's words
CROPPED = 0.25  # of the copies


def plan_lessons(parts: Sequence[Examples], given: int | None, *, is_static: bool) -> Iterator[Decision]:
    """`parts` are train and the pool, and `given` is the user's number of copies."""
    texts = sum(min(len(part), MOST_ROWS) for part in parts)
    tokens = sum(min(len(part), MOST_ROWS) * part.lengths.mean() for part in parts)
    most, room, passes = (MOST_STATIC_COPIES, STATIC_TOKENS, STATIC_PASSES) if is_static else (MOST_COPIES, TOKENS, 1)
    if (copies := given) is None:
        copies = min(most, max(1, math.floor(room / tokens)))
        yield Decision(COPIES, copies, f"of each of {texts:,} texts: at most {most}, or {room:,} tokens in all")
    reason = f"the teacher answers {texts:,} texts and their copies, and each trains {passes} times"
    yield Decision(LESSONS, texts * (1 + copies) * passes, reason.replace("1 times", "once"))


def _shape(word: str) -> tuple[bool, ...]:
    first = word.lstrip()[:1]
    return word.startswith(" "), first.isupper(), first.isdigit(), first.isalnum()


def noisy_copies(texts: Sequence[Sequence[str]], rounds: int) -> Iterator[tuple[int, list[str]]]:
    """Each with the position of its original. A word is swapped for one of the same shape, so a name for a name."""
    rng, donors = random.Random(0), defaultdict(list)
    for word in (word for words in texts for word in words):
        donors[_shape(word)].append(word)
    for _ in range(rounds):
        for number, words in enumerate(texts):
            start, stop = 0, len(words)
            if rng.random() < CROPPED and stop > 1:
                start, stop = sorted(rng.sample(range(stop + 1), 2))
            kept = (word for word in words[start:stop] if rng.random() >= DROPPED)
            copy = [rng.choice(donors[_shape(word)]) if rng.random() < SWAPPED else word for word in kept]
            if copy and copy != words:
                yield number, copy


@dataclass
class Lessons:
    of_train: dict[str, list[Example]]
    """By the text of the row that they come from."""
    of_pool: list[Example]

    @classmethod
    def ask(
        cls,
        teacher: Teacher,
        task: Any,
        train: Sequence[Record],
        pool: Sequence[Record],
        cache_dir: Path,
        device: torch.device,
    ) -> "Lessons":
        def lessons(given: Sequence[Record]) -> Iterator[tuple[Record, Example]]:
            originals = list(map(task.without_answer, sample(given, size=MOST_ROWS, seed=0)))
            copies = list(noisy_copies(list(map(task.words_in, originals)), task.setting("noisy_copies")))
            records = [*originals, *(task.with_words(originals[number], words) for number, words in copies)]
            origins = [*originals, *(originals[number] for number, _ in copies)]
            for example in task.taught(records, teacher.answers(records, cache_dir, device)) if records else ():
                yield origins[example["record"]], example

        of_train = defaultdict(list)
        for origin, example in lessons([record for record in train if not record.context]):
            of_train[task.input_text(origin)].append(example)
        return cls(of_train, [example for _, example in lessons(pool)])

    def beside(self, texts: Sequence[str]) -> Guesses:
        """For a model that trains on these rows. A fold must not hear the answers for the rows that it leaves out."""
        own = [example for text in dict.fromkeys(texts) for example in self.of_train.get(text, ())]
        return Guesses(examples=own + self.of_pool)
