"""The models of the two classification heads."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import LabelWordHead
from nlpexp.models.heads.pooling import head_layers
from nlpexp.models.sentence_encoders.pooling import Pooler
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.classification.losses import LossTerms, Targets

INNER_SCALE = 0.25  # of the features that a fitted last layer gets; it keeps a head's tanh nearly straight


class Classifier(TaskModel):
    def __init__(self, backbone: Backbone, terms: LossTerms, temperature: float) -> None:
        """The outputs are divided by the `temperature`, and the losses are not."""
        super().__init__()
        self.backbone, self.terms, self.temperature = backbone, terms, temperature


class LinearClassifier(Classifier):
    """The architecture's own head: for BERT, a pooler on the first token and then a linear layer."""

    @property
    def last_layer(self) -> str:
        return f"backbone.model.{head_layers(self.backbone.model)[1]}"

    def losses(self, tokens: Tokens, targets: Targets) -> dict[str, Tensor]:
        return self.terms(self.backbone(tokens).float(), targets)

    def outputs(self, tokens: Tokens) -> Tensor:
        return self.backbone(tokens).float() / self.temperature


class VectorClassifier(Classifier):
    """A linear layer on a sentence encoder's own vector."""

    last_layer = "classifier"

    def __init__(self, backbone: Backbone, terms: LossTerms, temperature: float, pooler: Pooler, labels: int) -> None:
        super().__init__(backbone, terms, temperature)
        self.pooler = pooler
        self.classifier = nn.Linear(pooler.pooling.width(backbone.model.config.hidden_size), labels)

    def _logits(self, vectors: Tensor) -> Tensor:
        return self.classifier(F.normalize(vectors, dim=-1) * INNER_SCALE * self.classifier.in_features**0.5).float()

    def losses(self, tokens: Tokens, embeds: Tensor, shares: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.terms(self._logits(self.pooler(self.backbone(tokens, embeds), shares)), targets)

    def outputs(self, tokens: Tokens, embeds: Tensor, shares: Tensor) -> Tensor:
        return self._logits(self.pooler(self.backbone(tokens, embeds), shares)) / self.temperature

    def padded_logits(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        return self._logits(self.pooler.of_padded(self.backbone, ids, mask, types))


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

    def losses(self, tokens: Tokens, masks: Tensor, targets: Targets) -> dict[str, Tensor]:
        features = self.backbone(tokens, masks)
        logits = self.head.class_logits(features)
        if self.whole_vocabulary:
            logits = torch.cat([logits, self.head.other_logit(features)[:, None]], 1)
        return self.terms(logits, targets)

    def outputs(self, tokens: Tokens, masks: Tensor) -> Tensor:
        return self.head.class_logits(self.backbone(tokens, masks)) / self.temperature
