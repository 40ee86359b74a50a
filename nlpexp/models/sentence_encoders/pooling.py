"""From an encoder's last hidden states to a vector for each text."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.sentence_encoders.recipe import Stage
from nlpexp.models.tokens import Tokens


@dataclass(frozen=True)
class Pooling:
    mode: str
    skipped: int = 0
    """The first tokens, which are the prompt's, do not count."""
    stages: tuple[Stage, ...] = ()

    @classmethod
    def from_json(cls, mode: str, skipped: int, stages: list[dict[str, Any]]) -> "Pooling":
        return cls(mode, skipped, tuple(Stage(**stage) for stage in stages))

    def width(self, hidden: int) -> int:
        return self.stages[-1].outputs if self.stages else hidden

    def shares(self, places: Tensor, lengths: Tensor) -> Tensor:
        """Each token's share in the vector, from its place in its text and that text's length."""
        first = (lengths - 1).clamp(max=self.skipped)
        if self.mode in ("first", "last"):
            return (places == (first if self.mode == "first" else lengths - 1)).float()
        counted, count = (places >= first).float(), (lengths - first).float()
        if self.mode == "weighted_mean":
            return counted * (places + 1) / (count * (first + lengths + 1) / 2)
        return counted / (count.sqrt() if self.mode == "root_mean" else count)

    def inputs(self, tokens: Tokens) -> dict[str, Any]:
        """The positions that count, and their [sequences, positions] shares: a product adds in a fixed order."""
        texts = torch.from_numpy(tokens.sequences())
        shares = self.shares(torch.from_numpy(tokens.offsets()), torch.from_numpy(tokens.lengths)[texts])
        embeds = shares.nonzero()[:, 0]
        members = torch.arange(len(tokens.lengths))[:, None] == texts[embeds]
        return {"tokens": tokens, "embeds": embeds, "shares": members * shares[embeds]}


def skipped_tokens(pretrained: Pretrained, prompt: str) -> int:
    """As sentence-transformers counts them: with the special tokens before the prompt, and without the one after."""
    if not prompt or not pretrained.sentence_encoder or pretrained.sentence_encoder.pools_prompt:
        return 0
    ids = pretrained.tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in pretrained.tokenizer.all_special_ids)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.float(), dim=-1)


class Pooler(nn.Module):
    """The dense stages are part of the base model, and stay frozen."""

    def __init__(self, pooling: Pooling, pretrained: Pretrained) -> None:
        super().__init__()
        self.pooling = pooling
        self.stages = nn.Sequential(*(_module(stage, pretrained) for stage in pooling.stages)).requires_grad_(False)

    def forward(self, states: Tensor, shares: Tensor) -> Tensor:
        """[positions, width] to [sequences, width], with the shares of `Pooling.inputs`."""
        with torch.autocast(states.device.type, enabled=False):
            if self.pooling.mode == "max":
                texts, blank = (
                    shares.argmax(0)[:, None].expand_as(states),
                    shares.new_zeros(len(shares), states.shape[1]),
                )
                vectors = blank.scatter_reduce(0, texts, states.float(), "amax", include_self=False)
            else:
                vectors = shares @ states.float()
        return self.stages(vectors).float()

    def of_padded(self, backbone: Backbone, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        """The same for an exported graph, with its three [sequences, length] inputs."""
        cells = torch.arange(ids.shape[0] * ids.shape[1])
        hidden = backbone.run_padded(ids, mask, types, cells).view(*ids.shape, -1)
        shares = (self.pooling.shares(mask.cumsum(1) - 1, mask.sum(1, keepdim=True)) * mask)[..., None]
        if self.pooling.mode == "max":
            return self.stages(hidden.masked_fill(shares == 0, -torch.inf).amax(1))
        return self.stages((hidden * shares).sum(1))

    def weights(self) -> dict[str, dict[str, Tensor]]:
        """As the library's files have them, by the stage's path."""
        parts = zip(self.pooling.stages, self.stages, strict=True)
        return {stage.path: module.state_dict() for stage, module in parts if stage.path}


def _module(stage: Stage, pretrained: Pretrained) -> nn.Module:
    if not stage.path:
        return _Normalize()
    module = nn.Sequential()
    module.add_module("linear", nn.Linear(stage.inputs, stage.outputs, stage.bias))
    module.add_module("activation", getattr(nn, stage.activation)())
    try:
        module.load_state_dict(pretrained.side_files.weights(stage.path))
    except RuntimeError as error:
        raise ConfigError(f"The weights in {stage.path} of {pretrained.name} do not fit its config.json.") from error
    return module
