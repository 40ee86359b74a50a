"""A static model behind the backbone's one call."""

from torch import Tensor

from nlpexp.models.backbone import Backbone, Reshape
from nlpexp.models.tokens import Tokens


class StaticBackbone(Backbone):
    def _pass(self, tokens: Tokens, positions: Tensor | None, divert: Reshape) -> Tensor:
        return self.model(tokens.ids, lengths=tokens.lengths).logits
