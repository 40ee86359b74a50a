"""Label words whose logits are scaled and shifted to fit train, so that `O` can be a plain zero.

Untuned, a word's own token lies some 30 logits above any label word, and by a gap that differs from word to word. Where
`O` is that token, a short run is spent on closing the gap for the words that it sees, and learns little of other words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example, Examples
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.fitting import minimize
from nlpexp.models.heads.label_words import VocabularyHead
from nlpexp.models.placement import visiting
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.tagging.search import word_features

EXAMPLES = 256
ITERATIONS = 100
# Of a label's untuned logit over the words of train; it grows with the root of the number of spans. With too much, a
# few examples are fitted before anything is learned. With too little, many are never fitted.
LEAST_SPREAD, MOST_SPREAD, SPANS_AT_LEAST_SPREAD = 0.7, 3.0, 100
LEAST_REACH = 9.0  # the features are normalised, so the scale bounds how far training can move a logit
BIAS_SPREAD = 3.0  # around their mean; it keeps the bias of a label without examples finite
LEAD = 100.0  # of an export's label tokens over all others

Words = Mapping[str, Sequence[int]]


@dataclass
class Calibration:
    scale: float
    biases: dict[str, float]


@torch.no_grad()
def fit_calibration(
    backbone: Backbone, train: Examples, labels: Sequence[str], words: Words, spans: int, earlier: Calibration | None
) -> Calibration:
    """The scale, and the biases of `earlier`'s labels, stay as they were."""
    examples: Sequence[Example] = train.take(sample(range(len(train)), size=EXAMPLES, seed=0))
    distinct = list(dict.fromkeys(map(tuple, words.values())))
    with visiting(backbone, backbone.workplace), VocabularyHead.lent(backbone) as head:
        rows = [torch.tensor(ids, device=backbone.workplace) for ids in distinct]
        features = torch.cat(list(word_features(backbone, examples)))
        logits = torch.stack([head.logits(features, ids).mean(1) for ids in rows], 1).cpu().double()
        reach = float(
            features.norm(dim=1).mean() * torch.stack([head.weight[ids].mean(0).norm() for ids in rows]).mean()
        )
    spread = min(MOST_SPREAD, LEAST_SPREAD * max(1, spans / SPANS_AT_LEAST_SPREAD) ** 0.5)
    scale = max(spread / max(1e-3, float(logits.std(0, correction=0).mean())), LEAST_REACH / reach)
    scale = earlier.scale if earlier else scale
    columns = {label: distinct.index(tuple(words[label])) if label in words else len(distinct) for label in labels}
    targets = torch.tensor(list(columns.values()))[concatenate([example["labels"] for example in examples])]
    biases = _biases(scale * logits, targets, has_outside=len(words) < len(labels))
    fitted = {label: round(biases[columns[label]], 3) for label in words}
    return Calibration(float(f"{scale:.4g}"), fitted | (earlier.biases if earlier else {}))


def _biases(logits: Tensor, targets: Tensor, *, has_outside: bool) -> list[float]:
    means = logits.mean(0)
    shifts = torch.zeros_like(means, requires_grad=True)

    def objective() -> Tensor:
        loss = F.cross_entropy(F.pad(logits - means + shifts, (0, int(has_outside))), targets, reduction="sum")
        return loss + ((shifts - shifts.mean()) / BIAS_SPREAD).square().sum() / 2

    minimize(objective, [shifts], iterations=ITERATIONS, history=ITERATIONS)
    return (shifts.detach() - means).tolist()


@torch.no_grad()
def add_label_tokens(
    model: Any, tokenizer: Any, labels: Sequence[str], words: Words, fit: Calibration
) -> dict[str, list[str]]:
    """Give a plain masked LM a token for each label, `O` too, whose logit is that label's. Returns them by label."""
    if model.get_output_embeddings().bias is None:
        raise ConfigError("This masked LM has no bias that could hold the label words' calibration. Use format=onnx.")
    tokens = {label: f"<label:{label}>" for label in labels}
    tokenizer.add_tokens(list(tokens.values()), special_tokens=True)
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    decoder = model.get_output_embeddings()
    for label, id in zip(tokens, tokenizer.convert_tokens_to_ids(list(tokens.values())), strict=True):
        decoder.weight[id], decoder.bias[id] = 0, LEAD
        if ids := list(words.get(label, ())):
            decoder.weight[id] = fit.scale * decoder.weight[ids].mean(0)
            decoder.bias[id] += fit.scale * decoder.bias[ids].mean() + fit.biases[label]
    return {label: [token] for label, token in tokens.items()}
