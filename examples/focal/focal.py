"""The focal loss (Lin et al., 2017) for one label a row: the surer the model is of an example, the less it counts."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from nlpexp.tasks.classification import Classification


@dataclass(kw_only=True)
class Focal(Classification):
    gamma: float = 2.0

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        nll = F.cross_entropy(logits, targets, reduction="none")
        doubt = (1 - (-nll).exp()).clamp(min=1e-12)  # at 0, a power below 1 has no gradient
        return (doubt**self.gamma * nll).sum()
