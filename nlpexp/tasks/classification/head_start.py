"""The linear head starts as the best classifier of the untuned model's features, and tuning goes on from there.

A random head would spend a small run on finding that, and its first gradients would damage the features meanwhile
(Kumar et al., 2022).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.data.cache import Example, Examples
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.fitting import minimize
from nlpexp.models.heads.pooling import head_layers
from nlpexp.models.memory import in_parts
from nlpexp.models.output_store import FrozenPart, OutputStore, bytes_of
from nlpexp.tasks.base import Batch
from nlpexp.tasks.classification.labels import MANY_CLASSES
from nlpexp.tasks.classification.losses import Loss
from nlpexp.tasks.classification.models import INNER_SCALE, Classifier

EXAMPLES = 4000  # in all, unless that leaves a class fewer than LEAST_PER_CLASS
LEAST_PER_CLASS = 16
PROTOTYPE_SCALE = 20.0  # the logit of a cosine of 1
INVERSE_PENALTY = 30.0  # on features of unit spread
MEAN_INVERSE_PENALTY = 10.0  # with more, a head learns noisy labels by heart, and leaves the updates no loss
ITERATIONS = 100
NOISY_EXAMPLES = 512
SCALES = (1, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05)

KnownFeatures = dict[tuple[int, int, bytes], Tensor]


def clear_the_way(backbone: Backbone) -> None:
    """Let the features reach the last layer unchanged, and keep it so.

    They differ little from text to text, so the fitted weights are large, and would magnify any noise before them.
    """
    for layer in head_layers(backbone.model)[0]:
        nn.init.eye_(layer.requires_grad_(False).weight).mul_(INNER_SCALE)
        if layer.bias is not None:
            layer.bias.zero_()
    inside = set(backbone.model.base_model.modules())
    for module in backbone.model.modules():
        if isinstance(module, nn.Dropout) and module not in inside:
            module.p = 0.0


def fit_head(
    model: Any, train: Examples, features_of: Callable[..., Tensor], problem: str, kept: int, *, by_cosine: bool
) -> dict[str, Tensor]:
    """The last layer's weights, by name. Its first `kept` rows come from an earlier run, and stay.

    Only a sentence encoder's features go `by_cosine`. In those of other models, a few large ones hide the rest.
    `features_of` is `known_features`, with all but the examples and the draw given.
    """
    last = model.get_submodule(name := model.last_layer)
    examples = train.take(sorted(_drawn(train, last.out_features), key=lambda index: train.lengths[index]))

    features = features_of(examples)
    targets = torch.from_numpy(np.stack([example["target"] for example in examples]))
    weight = last.weight.detach().cpu().clone()
    bias = torch.zeros(len(weight)) if last.bias is None else last.bias.detach().cpu().clone()
    if problem == "single_label" and (by_cosine or len(weight) > MANY_CLASSES):
        weight[kept:], bias[kept:] = _prototypes(features, targets, len(weight))[kept:], 0
    else:
        noisy = features + _dropout_noise(examples, features, partial(features_of, draw=1))
        copies = [features] if torch.equal(noisy, features) else [features, noisy]
        inputs, answers = torch.cat(copies), torch.cat([targets] * len(copies))
        old = F.linear(inputs, weight[:kept], bias[:kept])
        freedom = (MEAN_INVERSE_PENALTY if by_cosine or model.backbone.pools_by_mean else INVERSE_PENALTY) / len(copies)
        weight[kept:], bias[kept:] = _linear_model(
            inputs, answers, old, len(weight) - kept, model.terms.loss, problem, last.bias is not None, freedom
        )
        if len(copies) > 1 and not kept and last.bias is not None:
            noisy = features + _dropout_noise(examples, features, partial(features_of, draw=2))
            weight, bias = _shrunk(weight, bias, noisy, targets, model.terms.loss)
    fitted = {"weight": weight} | ({} if last.bias is None else {"bias": bias})
    return {f"{name}.{part}": value for part, value in fitted.items()}


def known_features(
    model: Any,
    collate: Callable[[list[Example]], Batch],
    known: KnownFeatures,
    store: OutputStore | None,
    some: Sequence[Example],
    draw: int = 0,
) -> Tensor:
    """The untuned model's. `known` keeps them for later fits, and `store` for other runs, as in a sweep of rates.

    Each `draw` but the first is with dropout, and then a repeated row gets noise of its own.
    """
    keys, repeats = [], Counter[bytes]()
    for given in map(_input_of, some):
        repeats[given] += bool(draw)
        keys.append((draw, repeats[given], given))
    if new := {key: example for key, example in zip(keys, some, strict=True) if key not in known}:
        if draw:
            model.train()
        last = model.get_submodule(model.last_layer)
        found = _features(model, last, list(new.values()), collate, None if draw else store)
        known.update(zip(new, found, strict=True))
        model.eval()
    return torch.stack([known[key] for key in keys])


def _input_of(example: Example) -> bytes:
    return b"".join(example[key].tobytes() for key in ("ids", "types", "links", "marks") if key in example)


def _drawn(train: Examples, classes: int) -> list[int]:
    """All of a small set. Of a large one a sample, with every class in it."""
    order = np.random.default_rng(0).permutation(len(train)).tolist()
    drawn, counts = order[:EXAMPLES], defaultdict[int, int](int)
    for place, index in enumerate(order[: LEAST_PER_CLASS * max(EXAMPLES, classes)]):
        if np.ndim(target := train.take([index])[0]["target"]):
            break
        counts[int(target)] += 1
        if place >= EXAMPLES and counts[int(target)] <= LEAST_PER_CLASS:
            drawn.append(index)
    return drawn


@torch.no_grad()
def _features(
    model: Classifier,
    last: nn.Linear,
    examples: Sequence[Example],
    collate: Callable[[list[Example]], Batch],
    store: OutputStore | None,
) -> Tensor:
    """[examples, width], as the last layer gets them. No setting changes the batches, or so the rounding."""
    batches: dict[int, list[Example]] = defaultdict(list)
    for example, done in zip(examples, np.cumsum([example["length"] for example in examples]), strict=True):
        batches[done // model.backbone.visit_tokens].append(example)
    seen: list[Tensor] = []

    def run(some: Sequence[Example]) -> Tensor:
        model("outputs", collate(list(some)).on(model.backbone.workplace))
        return seen.pop().float().cpu()

    def run_all(some: Sequence[list[Example]]) -> Tensor:
        return torch.cat([part for batch in some for part in in_parts(run, batch)])

    with last.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        first, *others = batches.values()
        if not (store and others):
            return run_all([first, *others])
        # The first batch is always computed. In the key, it stands for all that shapes features and is no weight.
        found = run_all([first])
        body = FrozenPart((module for module in model.modules() if module is not last), model.backbone.model.config)
        key = body.key([bytes_of(found), *(np.frombuffer(_input_of(example), np.uint8) for example in examples)])
        return torch.cat([found, store.get(key, partial(run_all, others))])


def _dropout_noise(
    examples: Sequence[Example], features: Tensor, with_dropout: Callable[[Sequence[Example]], Tensor]
) -> Tensor:
    """[examples, width]: what dropout adds to the features, measured on some and dealt out to all.

    Where texts differ less than this noise, a head that was fitted without it starts training far worse than chance.
    """
    step = math.ceil(len(examples) / NOISY_EXAMPLES)
    noise = with_dropout(examples[::step]) - features[::step]
    return noise.repeat_interleave(step, 0)[: len(examples)]


def _shrunk(weight: Tensor, bias: Tensor, noisy: Tensor, targets: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    """A fit on few rows has learned their noise by heart, so it is scaled to suit fresh noise."""
    centre = weight @ noisy.mean(0)
    spread = noisy @ weight.T - centre
    scale = min(SCALES, key=lambda scale: loss(scale * spread + centre + bias, targets).item())
    return scale * weight, bias + (1 - scale) * centre


def _prototypes(features: Tensor, targets: Tensor, classes: int) -> Tensor:
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, targets, F.normalize(features))
    return F.normalize(sums) * PROTOTYPE_SCALE / features.norm(dim=1).mean()


def _linear_model(
    features: Tensor,
    targets: Tensor,
    old: Tensor,
    rows: int,
    loss: Loss,
    problem: str,
    has_bias: bool,
    inverse_penalty: float,
) -> tuple[Tensor, Tensor]:
    """Under the task's own loss and a ridge penalty, beside the fixed logits `old`."""
    features, old = features.double(), old.double()
    targets = targets.double() if targets.is_floating_point() else targets
    mean = features.mean(0) * has_bias
    spread = (features - features.mean(0)).norm(dim=1).mean().clamp(min=1e-6)
    inputs = F.pad((features - mean) / spread, (0, 1), value=float(has_bias))
    weights = inputs.new_zeros(rows, inputs.shape[1], requires_grad=True)
    strength = 1.0 if problem == "regression" else 1 / (2 * inverse_penalty)
    offset = old.logsumexp(1).mean() if old.numel() and problem == "single_label" and has_bias else 0

    def objective() -> Tensor:
        total = loss(torch.cat([old, inputs @ weights.T + offset], 1), targets)
        # The slight penalty on the bias keeps that of a class without rows finite.
        return total + strength * (weights[:, :-1].square().sum() + 1e-2 * weights[:, -1].square().sum())

    minimize(objective, [weights], iterations=ITERATIONS)
    weight = weights.detach()[:, :-1] / spread
    return weight.float(), (weights.detach()[:, -1] + offset - weight @ mean).float()
