"""Calibrated label words as plain transformers reads them: as tokens of the masked LM, and as a token classifier."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError
from nlpexp.tasks.tagging.label_words import Calibration, Words

LEAD = 100.0  # of the label tokens over all others
# Their layers are attention and then a feed-forward part, with a norm after each.
TAKE_A_LAYER = ("bert", "roberta", "xlm-roberta", "camembert", "ernie")
OFFSET = 12.0  # GELU leaves a number as it is from 6 on


@torch.no_grad()
def label_rows(model: Any, labels: Sequence[str], words: Words, fit: Calibration) -> tuple[Tensor, Tensor]:
    """The weights and the biases that give each label's logit, in place of a masked LM's last matrix."""
    decoder = model.get_output_embeddings()
    if decoder.bias is None:
        raise ConfigError("This masked LM has no bias that could hold the label words' calibration. Use format=onnx.")
    weights, biases = torch.zeros(len(labels), decoder.weight.shape[1]), torch.zeros(len(labels))
    for row, label in enumerate(labels):
        if ids := list(words.get(label, ())):
            weights[row] = fit.scale * decoder.weight[ids].mean(0)
            biases[row] = fit.scale * decoder.bias[ids].mean() + fit.biases[label]
    return weights, biases


@torch.no_grad()
def add_label_tokens(
    model: Any, tokenizer: Any, labels: Sequence[str], weights: Tensor, biases: Tensor
) -> dict[str, list[str]]:
    """Give a masked LM a token for each label, `O` too, whose logit is that label's. Returns them by label."""
    tokens = {label: f"<label:{label}>" for label in labels}
    tokenizer.add_tokens(list(tokens.values()), special_tokens=True)
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    decoder, ids = model.get_output_embeddings(), tokenizer.convert_tokens_to_ids(list(tokens.values()))
    decoder.weight[ids], decoder.bias[ids] = weights, biases + LEAD
    return {label: [token] for label, token in tokens.items()}


def can_classify(config: Any) -> bool:
    if config.model_type in TAKE_A_LAYER:
        return config.hidden_act == "gelu" and config.intermediate_size >= 3 * config.hidden_size
    return config.model_type == "modernbert"  # whose classifier has the masked LM's own transform


@torch.no_grad()
def add_classifier(model: Any, names: Sequence[str], weights: Tensor, biases: Tensor) -> None:
    """Make a masked LM's checkpoint load as a token classifier too, with these outputs."""
    if model.config.model_type in TAKE_A_LAYER:
        norm = _move_transform(model)
        weights, biases = weights * norm.weight, biases + weights @ norm.bias
    model.classifier = nn.Linear(weights.shape[1], len(names), device="meta")
    model.classifier.weight, model.classifier.bias = nn.Parameter(weights), nn.Parameter(biases)
    model.config.id2label, model.config.label2id = dict(enumerate(names)), {name: n for n, name in enumerate(names)}


def _move_transform(model: Any) -> nn.LayerNorm:
    """The head's dense layer, GELU and norm become one more layer of the encoder, where a classifier gets them too.

    That layer has no attention, and takes its residual out again, as gelu(x) - gelu(-x) = x. The head then lets its
    input through. It keeps the gain and the bias of its norm, which is returned.
    """
    inside, layers = set(model.base_model.modules()), model.base_model.encoder.layer
    head = [module for module in model.modules() if module not in inside]
    dense: Any = next(module for module in head if isinstance(module, nn.Linear))
    width, before, layer = dense.in_features, layers[-1].output.LayerNorm, copy.deepcopy(layers[-1])
    eye = torch.eye(width)
    for weight in layer.parameters():
        weight.zero_()
    layer.attention.output.LayerNorm.load_state_dict(before.state_dict())
    before.reset_parameters()
    layer.intermediate.dense.weight[: 3 * width] = torch.cat([dense.weight, eye, -eye])
    layer.intermediate.dense.bias[:width] = dense.bias
    layer.output.dense.weight[:, : 3 * width] = torch.cat([eye, -eye, eye], 1)
    layer.output.LayerNorm.reset_parameters()
    layers.append(layer)
    model.config.num_hidden_layers += 1
    dense.weight.copy_(eye)
    dense.bias.fill_(OFFSET)
    return next(module for module in head if isinstance(module, nn.LayerNorm))
