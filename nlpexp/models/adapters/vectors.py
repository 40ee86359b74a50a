"""Learned vectors: prefixes at every layer, and prompts at the input.

peft's versions work through the key-value cache and the attention mask, which rules out packed rows, gradient
checkpointing and ModernBERT. These go through nlpexp's attention function instead.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from nlpexp.errors import ConfigError
from nlpexp.models.adapters.base import Adapter, Layered, Weights
from nlpexp.models.architectures import ARCHITECTURES, find_linears
from nlpexp.models.backbone import Backbone


class PrefixRows(nn.Module):
    def __init__(self, layers: int, length: int, width: int, mlp: int | None, key_gain: float = 1.0) -> None:
        super().__init__()
        self.layers, self.key_gain = layers, key_gain
        self.rows = nn.Parameter(torch.randn(length, width) if mlp else 0.02 * torch.randn(length, layers * 2 * width))
        self.mlp = nn.Identity()
        if mlp:
            self.mlp = nn.Sequential(nn.Linear(width, mlp), nn.Tanh(), nn.Linear(mlp, layers * 2 * width))  # type: ignore[assignment]

    def forward(self) -> Tensor:
        """[layers, 2, length, width]"""
        keys, values = self.mlp(self.rows).unflatten(1, (self.layers, 2, -1)).permute(2, 1, 0, 3)
        return torch.stack([self.key_gain * keys, values], 1)


@dataclass(kw_only=True)
class Prefix(Layered):
    """Every layer attends over `length` learned keys and values as well (Li and Liang, 2021)."""

    name: ClassVar[str] = "prefix"

    length: PositiveInt = 32
    mlp: PositiveInt | None = None
    """Train the rows through an MLP with this bottleneck. Only its output is saved."""
    key_gain: PositiveFloat = 5.0
    """Keys are their weights times this, and so move that much faster than values.

    In RoBERTa a key of zeros lies some 9 logits below a sentence's own keys, so it has far to go before it is attended
    to. Values that moved as fast would swamp the layer's output.
    """

    def check(self, backbone: Backbone) -> None:
        super().check(backbone)
        if not backbone.architecture.prefix:
            known = ", ".join(name for name, entry in ARCHITECTURES.items() if entry.prefix)
            raise ConfigError(
                f"adapter=prefix does not work with {backbone.name} ({backbone.model.config.model_type}); "
                f"it does with {known}. Use adapter=prompt or adapter=lora."
            )

    def attach(self, backbone: Backbone) -> None:
        keys = find_linears(backbone.model, "key")[-(self.layers or 0) :]
        for slot, name in enumerate(keys):
            backbone.model.get_submodule(name.rpartition(".")[0]).prefix_slot = slot
        config, first = backbone.model.config, backbone.model.get_submodule(keys[0])
        width = first.out_features if keys[0].endswith("k_proj") else config.hidden_size  # key heads may be fewer
        backbone.prefix = PrefixRows(len(keys), self.length, width, self.mlp, self.key_gain)
        backbone.set_packed(backbone.packed)

    def for_saving(self, weights: Weights) -> tuple[Adapter, Weights]:
        if self.mlp is None:
            return self, weights
        kept = dict(weights)
        rows = next(name for name in kept if name.endswith("prefix.rows"))
        down, up = ([kept.pop(f"{rows[:-4]}mlp.{i}.{part}") for part in ("weight", "bias")] for i in (0, 2))
        kept[rows] = nn.functional.linear(nn.functional.linear(kept[rows], *down).tanh(), *up)
        return replace(self, mlp=None), kept


class PromptRows(nn.Module):
    def __init__(self, embeddings: Any, length: int) -> None:
        super().__init__()
        self.length = length
        # Real tokens' embeddings have the scale that the model expects.
        self.rows = nn.Parameter(embeddings.weight[torch.randint(len(embeddings.weight), (length,))].detach().clone())

    def forward(self) -> Tensor:
        """[length, width]"""
        return self.rows.clone()  # a sharding engine frees the weight itself when this call returns


@dataclass(kw_only=True)
class Prompt(Adapter):
    """`length` learned vectors go in front of the input embeddings (Lester et al., 2021)."""

    name: ClassVar[str] = "prompt"

    length: PositiveInt = 16

    @property
    def extra_tokens(self) -> int:
        return self.length

    def check(self, backbone: Backbone) -> None:
        if backbone.head == "ctc":
            raise ConfigError(
                f"adapter=prompt needs token embeddings, and {backbone.name} reads audio. Use adapter=lora."
            )
        if backbone.model.config.is_encoder_decoder:
            raise ConfigError(
                f"adapter=prompt does not work with the encoder-decoder {backbone.name}. Use adapter=lora."
            )

    def attach(self, backbone: Backbone) -> None:
        backbone.prompt = PromptRows(backbone.model.get_input_embeddings(), self.length)
