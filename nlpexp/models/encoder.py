"""Encoders without a head."""

from typing import Any

from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Pretrained


class EncoderBackbone(Backbone):
    """Gives the last hidden states."""

    def __init__(self, model: Any, pretrained: Pretrained, missing: set[str]) -> None:
        super().__init__(model, pretrained, "encoder", missing)
        self.width: int = model.config.hidden_size
