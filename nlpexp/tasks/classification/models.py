"""The two classification heads."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.models.backbone import Backbone
from nlpexp.models.label_words import LabelWordHead
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel

LOSSES = {
    "single_label": F.cross_entropy,
    "multi_label": F.binary_cross_entropy_with_logits,
    "regression": F.mse_loss,
}


class LinearClassifier(TaskModel):
    """The architecture's own head: for BERT, a pooler on the first token and then a linear layer."""

    def __init__(self, backbone: Backbone, problem: str) -> None:
        super().__init__()
        self.backbone, self.problem = backbone, problem

    def losses(self, tokens: Tokens, targets: Tensor) -> dict[str, Tensor]:
        return {"label": LOSSES[self.problem](self.outputs(tokens).float(), targets, reduction="sum")}  # type: ignore[operator]

    def outputs(self, tokens: Tokens) -> Tensor:
        return self.backbone(tokens)


class LabelWordClassifier(TaskModel):
    """Reads the label words' logits at the template's mask."""

    def __init__(
        self, backbone: Backbone, words: Sequence[Sequence[int]], *, whole_vocabulary: bool, train_rows: bool
    ) -> None:
        super().__init__()
        self.backbone, self.whole_vocabulary = backbone, whole_vocabulary
        self.head = LabelWordHead(backbone, words, train_rows=train_rows)

    def losses(self, tokens: Tokens, masks: Tensor, targets: Tensor) -> dict[str, Tensor]:
        features = self.backbone(tokens, masks)
        logits = self.head.class_logits(features)
        if self.whole_vocabulary:
            logits = torch.cat([logits, self.head.other_logit(features)[:, None]], 1)
        return {"label": F.cross_entropy(logits, targets, reduction="sum")}

    def outputs(self, tokens: Tokens, masks: Tensor) -> Tensor:
        return self.head.class_logits(self.backbone(tokens, masks))
