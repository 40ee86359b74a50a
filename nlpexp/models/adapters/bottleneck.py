"""Bottleneck adapters: `h + W_up ReLU(W_down h)` on the output of each feed-forward block."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import PositiveInt
from torch import Tensor, nn

from nlpexp.models.adapters.base import Layered
from nlpexp.models.backbone import Backbone


class BottleneckLayer(nn.Module):
    def __init__(self, base_layer: Any, size: int) -> None:
        super().__init__()
        width = base_layer.out_features if isinstance(base_layer, nn.Linear) else base_layer.nf
        self.base_layer = base_layer
        self.down = nn.Linear(width, size)
        self.up = nn.Linear(size, width)
        # The untrained adapter changes nothing.
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.base_layer(x)
        return hidden + self.up(self.down(hidden).relu())


@dataclass(kw_only=True)
class Bottleneck(Layered):
    name: ClassVar[str] = "bottleneck"

    size: PositiveInt = 16
    targets: list[str] = field(default_factory=lambda: ["ffn_out"])

    def check(self, backbone: Backbone) -> None:
        self.find_targets(backbone, self.targets)

    def attach(self, backbone: Backbone) -> None:
        for name in self.find_targets(backbone, self.targets):
            backbone.model.set_submodule(name, BottleneckLayer(backbone.model.get_submodule(name), self.size))
