"""What can be had without training: the nearest row's answer, and the untuned model after a few of the nearest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nlpexp.data.splits import sample
from nlpexp.tasks.generation.encoding import Encoder
from nlpexp.tasks.generation.prompts import NEXT_TURN, beside_answer
from nlpexp.tasks.generation.records import Exchange, Wishes
from nlpexp.tasks.lexical import fit_tfidf
from nlpexp.tasks.shapes import Prediction

MOST_ROWS, BLOCK = 20_000, 256


class Neighbours:
    """Training rows, found by the TF-IDF of their inputs."""

    def __init__(self, train: Sequence[Exchange], encoder: Encoder, shots: int) -> None:
        self.train, self.encoder, self.shots = sample(train, size=MOST_ROWS, seed=0), encoder, shots

    @cached_property
    def _index(self) -> tuple:
        tfidf = fit_tfidf(texts := [record.question for record in self.train])
        return tfidf, tfidf.transform(texts).T

    def _nearest(self, records: Sequence[Exchange], count: int) -> Iterator[list[Exchange]]:
        tfidf, vectors = self._index
        for start in range(0, len(records), BLOCK):
            cosines = (tfidf.transform([one.question for one in records[start : start + BLOCK]]) @ vectors).toarray()
            yield from ([self.train[at] for at in row] for row in np.argsort(-cosines, kind="stable")[:, :count])

    def answers(self, records: Sequence[Exchange], _rows: Sequence[Prediction]) -> list[Prediction]:
        return [{"text": near.answers[0]} for [near] in self._nearest(records, 1)]

    def with_examples(self, records: Sequence[Exchange]) -> list[Exchange]:
        nearest = self._nearest(records, self.shots)
        return [self._after(near, record) for record, near in zip(records, nearest, strict=True)]

    def _after(self, near: list[Exchange], record: Exchange) -> Exchange:
        """As many as fit go in as earlier turns, the nearest last."""
        encoder, opening = self.encoder, int(record.turns[0]["role"] == "system")
        turns = record.turns
        for one in near:
            shot = [one.turns[-1], {"role": "assistant", "content": one.answers[0]}]
            longer = [*turns[:opening], *shot, *turns[opening:]]
            if len(encoder.prompts.prompt(longer)) > beside_answer(encoder.limit, encoder.new_tokens):
                break
            turns = longer
        return replace(record, turns=turns, answers=[], labelled=False, wishes=Wishes(stop=[NEXT_TURN]))
