"""Puts backbone, adapter and head together, the same way for training and for loading."""

import hashlib
import re
from pathlib import Path

import torch
import xxhash
from torch import nn

from nlpexp.errors import RunError
from nlpexp.models.adapters import Adapter
from nlpexp.models.adapters.base import Layered, Weights
from nlpexp.models.backbone import Backbone
from nlpexp.models.layer_cache import LayerCache
from nlpexp.models.lazy_weights import Stored
from nlpexp.models.output_store import OutputStore, bytes_of
from nlpexp.tasks.base import Task, TaskModel
from nlpexp.training.engines.base import trainable

WHOLE = "xxh3:"  # the start of a digest that has seen every number
SAMPLED_NUMBERS = 1024


def load_backbone(task: Task, *, pretrained_weights: bool = True, sharded: bool = False) -> Backbone:
    head, settings = task.backbone_kind()
    make = task.make_backbone
    if not pretrained_weights:
        return make(task.pretrained.blank(head, **settings), set())
    task.pretrained.will_be_sharded = sharded
    return make(*task.pretrained.load(head, **settings))


def assemble(task: Task, adapter: Adapter, backbone: Backbone) -> TaskModel:
    adapter.attach(backbone)
    if isinstance(adapter, Layered) and adapter.layers:
        backbone.rest_below(adapter.layers)
    model = task.build(backbone)
    for module in model.modules():
        if isinstance(module, nn.Dropout) and task.pretrained.dropout == 0:
            module.p = 0.0
    return model.eval()


def keep_lower_layers(model: TaskModel, cache_dir: Path, gigabytes: float, *, across_epochs: bool) -> LayerCache | None:
    """For a run's own data. What users predict on later is never written there."""
    if not ((lower := model.backbone.lower) and gigabytes):
        return None
    store = OutputStore(cache_dir / "layers", gigabytes, "trainer.layer_cache_gb")
    lower.cache = LayerCache(store, model.backbone.model.config.hidden_size, across_epochs=across_epochs)
    return lower.cache


def _frozen(model: TaskModel) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if not weight.requires_grad}


def frozen_digest(model: TaskModel) -> str | None:
    """A fingerprint of the weights that do not train, if any. It shows a changed base model."""
    if not (frozen := _frozen(model)):
        return None
    if model.backbone.parent:  # merging its adapter rounds differently on another machine
        return model.backbone.parent.digest()
    parts = []
    for name, weight in frozen.items():
        # Of a name only the layer's number counts: the rest varies with the adapter and with transformers.
        layer = re.search(r"\.(\d+)\.", name)
        numbers = bytes_of(weight.detach().to("cpu", copy=isinstance(weight, Stored)))
        parts.append(xxhash.xxh3_128_digest(numbers.data, int(layer[1]) if layer else 0))
    return WHOLE + xxhash.xxh3_128_hexdigest(b"".join(sorted(parts)))


def has_base(model: TaskModel, stored: str | None) -> bool:
    """Whether its frozen weights are those of a stored digest. Up to release 2, that saw a sample of each."""
    if stored is None or stored.startswith(WHOLE) or model.backbone.parent:
        return frozen_digest(model) == stored
    samples = (x.detach().flatten()[:: max(1, x.numel() // SAMPLED_NUMBERS) | 1] for x in _frozen(model).values())
    parts = sorted(hashlib.sha256(sample.to("cpu", copy=True).numpy().tobytes()).digest() for sample in samples)
    return hashlib.sha256(b"".join(parts)).hexdigest() == stored


@torch.no_grad()
def load_weights(model: nn.Module, weights: Weights, source: str) -> None:
    """Every trained weight must be there, and nothing else."""
    wanted = trainable(model)
    for name in sorted(wanted.keys() | weights.keys()):
        found, needed = (tuple(side[name].shape) if name in side else "absent" for side in (weights, wanted))
        if found != needed:
            raise RunError(f"{source} does not fit its model: {name} is {found} in the file and {needed} in the model.")
        wanted[name].copy_(weights[name])
