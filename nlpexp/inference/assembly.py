"""Puts backbone, adapter and head together, the same way for training and for loading."""

import hashlib
from pathlib import Path

import torch
from torch import nn

from nlpexp.errors import RunError
from nlpexp.models.adapters import Adapter
from nlpexp.models.adapters.base import Layered, Weights
from nlpexp.models.backbone import Backbone
from nlpexp.models.layer_cache import LayerCache
from nlpexp.models.output_store import OutputStore
from nlpexp.tasks.base import Task, TaskModel
from nlpexp.training.engines.base import trainable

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


def frozen_digest(model: TaskModel) -> str | None:
    """A fingerprint of the weights that do not train, if any, from a sample of each. It shows a changed base model."""
    parts = []
    for weight in model.parameters():
        if not weight.requires_grad:
            sample = weight.detach().flatten()[:: max(1, weight.numel() // SAMPLED_NUMBERS) | 1]
            parts.append(hashlib.sha256(sample.to("cpu", copy=True).numpy().tobytes()).digest())
    if parts and model.backbone.parent:  # merging its adapter rounds differently on another machine
        return model.backbone.parent.digest()
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest() if parts else None


@torch.no_grad()
def load_weights(model: nn.Module, weights: Weights, source: str) -> None:
    """Every trained weight must be there, and nothing else."""
    wanted = trainable(model)
    for name in sorted(wanted.keys() | weights.keys()):
        found, needed = (tuple(side[name].shape) if name in side else "absent" for side in (weights, wanted))
        if found != needed:
            raise RunError(f"{source} does not fit its model: {name} is {found} in the file and {needed} in the model.")
        wanted[name].copy_(weights[name])
