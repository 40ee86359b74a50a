"""The knowledge task without a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nlpexp.errors import ConfigError
from nlpexp.tasks.knowledge.encoding import Passage
from nlpexp.tasks.knowledge.task import KnowledgePretraining
from nlpexp.tasks.shapes import Baseline, Prediction


@dataclass(kw_only=True)
class MaskedLM(KnowledgePretraining):
    name: ClassVar[str] = "masked_lm"
    side_files: ClassVar[tuple[str, ...]] = ()

    knowledge: bool = False
    sentence_order: bool = False

    def __post_init__(self) -> None:
        if self.knowledge:
            raise ConfigError("task=masked_lm has no graph. For one, use task=knowledge.")
        super().__post_init__()

    def decode(self, record: Passage, outputs: Sequence[Any]) -> Prediction:
        return {key: value for key, value in super().decode(record, outputs).items() if key != "mentions"}

    def baselines(self, train: Sequence[Passage]) -> dict[str, Baseline]:
        """The head for sentence order is new, so the untuned model has no score there."""
        return {"untuned": Baseline(None, ("token_loss", "token_accuracy") if self.sentence_order else None)}
