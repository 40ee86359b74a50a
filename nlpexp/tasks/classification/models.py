"""The two classification heads, and their loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import LabelWordHead
from nlpexp.models.tokens import Tokens, moved
from nlpexp.tasks.base import TaskModel


@dataclass
class Loss:
    """Each term is a sum over the examples, so weights keep it independent of how an update is divided."""

    problem: str
    class_weights: Sequence[float] | None = None
    margin: float = 0
    """By how many logits the right class should lead."""

    def __call__(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        if self.problem == "regression":
            return {"label": F.mse_loss(logits, targets, reduction="sum")}
        weights = None
        if self.class_weights:  # the whole vocabulary is one more column
            weights = moved(
                torch.tensor([*self.class_weights, 1][: logits.shape[1]], dtype=logits.dtype), logits.device
            )
        if self.problem == "multi_label":
            return {"label": F.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights, reduction="sum")}
        terms = {"label": F.cross_entropy(logits, targets, weights, reduction="sum")}
        if self.margin:
            handicapped = logits - self.margin * torch.zeros_like(logits).scatter_(1, targets[:, None], 1)
            terms["margin"] = F.cross_entropy(handicapped, targets, weights, reduction="sum")
        return terms


class Classifier(TaskModel):
    def __init__(self, backbone: Backbone, loss: Loss, temperature: float) -> None:
        """The outputs are divided by the `temperature`, and the losses are not."""
        super().__init__()
        self.backbone, self.loss, self.temperature = backbone, loss, temperature


class LinearClassifier(Classifier):
    """The architecture's own head: for BERT, a pooler on the first token and then a linear layer."""

    def losses(self, tokens: Tokens, targets: Tensor) -> dict[str, Tensor]:
        return self.loss(self.backbone(tokens).float(), targets)

    def outputs(self, tokens: Tokens) -> Tensor:
        return self.backbone(tokens).float() / self.temperature


class LabelWordClassifier(Classifier):
    """Reads the label words' logits at the template's mask."""

    def __init__(
        self,
        backbone: Backbone,
        loss: Loss,
        temperature: float,
        words: Sequence[Sequence[int]],
        *,
        whole_vocabulary: bool,
        train_rows: bool,
    ) -> None:
        super().__init__(backbone, loss, temperature)
        self.whole_vocabulary = whole_vocabulary
        self.head = LabelWordHead(backbone, words, train_rows=train_rows)

    def losses(self, tokens: Tokens, masks: Tensor, targets: Tensor) -> dict[str, Tensor]:
        features = self.backbone(tokens, masks)
        logits = self.head.class_logits(features)
        if self.whole_vocabulary:
            logits = torch.cat([logits, self.head.other_logit(features)[:, None]], 1)
        return self.loss(logits, targets)

    def outputs(self, tokens: Tokens, masks: Tensor) -> Tensor:
        return self.head.class_logits(self.backbone(tokens, masks)) / self.temperature
