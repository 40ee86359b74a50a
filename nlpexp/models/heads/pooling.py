"""Mean pooling, as sentence encoders have it, under an architecture's own classifier.

The classifier reads the first position. It gets the normalised mean of all positions there instead.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# These have one kind of layer: attention with no bias by position, then the feed-forward part, and a norm after each.
PLAIN_LAYERS = ("bert", "roberta", "xlm-roberta", "camembert", "ernie", "electra")
GAIN = 2.0**10


def normalised(sums: Tensor) -> Tensor:
    """The norm takes out the length, so a sum will do for the mean."""
    return F.layer_norm(sums.float(), sums.shape[-1:], eps=1e-12)


def read_by_head(model: Any) -> str | None:
    """ModernBERT's classifier may average the tokens. That of XLNet and XLM may too, or take a row's last column."""
    if model.config.model_type == "modernbert":
        return "mean" if model.config.classifier_pooling == "mean" else None
    summary = getattr(getattr(model, "sequence_summary", None), "summary_type", None)
    return {"mean": "mean", "last": "last", "cls_index": "last"}.get(str(summary))


def head_layers(model: Any) -> tuple[list[nn.Linear], str]:
    """The square layers between the first position and the last layer, and the name of that one."""
    inside = {module for name, module in model.base_model.named_modules() if not name.startswith("pooler")}
    found = {name: part for name, part in model.named_modules() if isinstance(part, nn.Linear) and part not in inside}
    *inner, last = found
    return [found[name] for name in inner if found[name].in_features == found[name].out_features], last


@torch.no_grad()
def append_averaging_layer(model: Any) -> None:
    """Make plain transformers pool in the same way, by one more layer of the encoder's own kind.

    Its attention is even, and its output a million times its input, which therefore drops out of the residual sum. The
    layer before is scaled down, so that nothing overflows in fp16.
    """
    layers = model.base_model.encoder.layer
    for weight in layers[-1].output.LayerNorm.parameters():
        weight /= GAIN
    layers.append(layer := copy.deepcopy(layers[-1]))
    for weight in layer.parameters():
        weight.zero_()
    for linear in (layer.attention.self.value, layer.attention.output.dense):
        linear.weight.fill_diagonal_(GAIN)
    for norm in (layer.attention.output.LayerNorm, layer.output.LayerNorm):
        norm.weight.fill_(1)
    model.config.num_hidden_layers += 1
