"""The models of the two classification heads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import LabelWordHead
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.classification.losses import LossTerms


class Classifier(TaskModel):
    def __init__(self, backbone: Backbone, terms: LossTerms, temperature: float) -> None:
        """The outputs are divided by the `temperature`, and the losses are not."""
        super().__init__()
        self.backbone, self.terms, self.temperature = backbone, terms, temperature


class LinearClassifier(Classifier):
    """The architecture's own head: for BERT, a pooler on the first token and then a linear layer."""

    def losses(self, tokens: Tokens, targets: Tensor) -> dict[str, Tensor]:
        return self.terms(self.backbone(tokens).float(), targets)

    def outputs(self, tokens: Tokens) -> Tensor:
        return self.backbone(tokens).float() / self.temperature


class LabelWordClassifier(Classifier):
    """Reads the label words' logits at the template's mask."""

    def __init__(
        self,
        backbone: Backbone,
        terms: LossTerms,
        temperature: float,
        words: Sequence[Sequence[int]],
        *,
        whole_vocabulary: bool,
        train_rows: bool,
    ) -> None:
        super().__init__(backbone, terms, temperature)
        self.whole_vocabulary = whole_vocabulary
        self.head = LabelWordHead(backbone, words, train_rows=train_rows)

    def losses(self, tokens: Tokens, masks: Tensor, targets: Tensor) -> dict[str, Tensor]:
        features = self.backbone(tokens, masks)
        logits = self.head.class_logits(features)
        if self.whole_vocabulary:
            logits = torch.cat([logits, self.head.other_logit(features)[:, None]], 1)
        return self.terms(logits, targets)

    def outputs(self, tokens: Tokens, masks: Tensor) -> Tensor:
        return self.head.class_logits(self.backbone(tokens, masks)) / self.temperature
