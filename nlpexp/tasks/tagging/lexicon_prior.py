"""How a tagger uses its lexicon: as an input, as a prior on each word's label, or both."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError
from nlpexp.tasks.shapes import Prediction
from nlpexp.tasks.tagging.corpus import BASELINE_SENTENCES, TaggedCorpus
from nlpexp.tasks.tagging.decoding import Item
from nlpexp.tasks.tagging.prior import WEIGHTS, Prior, word_marks
from nlpexp.tasks.tagging.records import Sentence

MANY_SPANS = 5000
SETTLING_ROWS, LEAST_TO_SETTLE = 1000, 20


@dataclass(kw_only=True)
class Listed(TaggedCorpus):
    lexicon_input: Literal["auto"] | bool = "auto"
    """`auto`: where train has many spans to learn that from, or the head has no prior."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prior: Prior | None = None

    def fit_prior(self, train: Sequence[Sentence], spans: int, *, by_word: bool) -> None:
        if not (names := self.names):
            return
        if self.lexicon_input is False and not by_word:
            raise ConfigError("task.head=spans can use a lexicon only as an input. Drop task.lexicon_input=false.")
        earlier = self.earlier if self.earlier and self.earlier.names else None
        usual = earlier.is_fed if earlier else not by_word or spans >= MANY_SPANS
        self.is_fed = usual if self.lexicon_input == "auto" else self.lexicon_input
        if by_word:
            index_of = {label: index for index, label in enumerate(self.labels)}
            words = (
                (marks, index_of[label])
                for own in sample(self.regrouped(train), size=BASELINE_SENTENCES, seed=0)
                for marks, label in zip(word_marks(names, own, self.by_character), self.model_labels(own), strict=True)
                if label in index_of
            )
            self.prior = Prior.fit(words, len(names.kinds), len(self.labels))
            self.prior.weight /= 1 + self.is_fed  # such a model has heard most of it already

    def state(self) -> dict[str, Any]:
        return super().state() | ({"lexicon_prior": asdict(self.prior)} if self.prior else {})

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.prior = Prior(**state["lexicon_prior"]) if "lexicon_prior" in state else None

    def with_prior(self, record: Sentence, outputs: Sequence[Item]) -> Sequence[Item]:
        if not (self.names and self.prior and self.prior.weight):
            return outputs
        logits = np.concatenate([item.logits for item in outputs])
        logits = logits + self.prior.weight * self.prior.logits(word_marks(self.names, record, self.by_character))
        return [outputs[0]._replace(logits=logits)]

    def settling_rows(self) -> int:
        return SETTLING_ROWS * bool(self.prior)

    def settle(self, records: Sequence[Sentence], outputs: Sequence[Sequence[Item]]) -> list[Prediction]:
        """The prior's weight."""
        assert self.prior is not None
        if len(records) >= LEAST_TO_SETTLE:
            prior, metric = self.prior, next(iter(self.metrics()))

            def score(weight: float) -> float:
                self.prior = replace(prior, weight=weight)
                return self.score(records, list(map(self.decode, records, outputs)))[metric]

            self.prior = replace(prior, weight=max(WEIGHTS, key=score))
        return list(map(self.decode, records, outputs))
