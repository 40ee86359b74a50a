"""Loads runs so that equal frozen weights exist once.

Each run keeps its own modules, with its adapter unmerged, and only the frozen weights' storage is shared. There is
therefore nothing to switch between one run's request and another's.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.ready_made import open_model
from nlpexp.io.names import is_hub_id
from nlpexp.models.memory import release
from nlpexp.training.choices import Precision
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.world import World, pick_device

Runs = Sequence[str | PathLike[str]] | Mapping[str, str | PathLike[str]]

CPU_TOKENS = 512  # in a micro-batch, which other requests wait for; a CPU is no busier with more


def named(runs: Runs) -> dict[str, Path]:
    """A run is named by its folder, and where two would clash, by the folders above it too."""
    if isinstance(runs, Mapping):
        return {name: Path(run) for name, run in runs.items()}
    if isinstance(runs, str) or not runs:
        raise ConfigError("Give a list of run folders, as in runs=[runs/ner,runs/topics].")
    paths = list(dict.fromkeys(path if is_hub_id(path) else path.resolve() for path in map(Path, runs)))
    parts = [
        path.parts[path.is_absolute() : -1 if path.name == "model" and (path.parent / "config.yaml").exists() else None]
        for path in paths
    ]
    names = {}
    for path, pieces in zip(paths, parts, strict=True):
        depths = (n for n in range(1, len(pieces) + 1) if sum(other[-n:] == pieces[-n:] for other in parts) == 1)
        names["-".join(pieces[-next(depths, len(pieces)) :])] = path
    return names


def load_many(runs: Runs, device: str | None = None, precision: Precision = "auto") -> dict[str, Predictor]:
    # Every folder is checked before any loads.
    saved = {name: open_model(run) for name, run in named(runs).items()}
    held: dict[tuple[object, ...], list[Tensor]] = defaultdict(list)
    world, predictors = World(pick_device(device)), {}
    for name, model in saved.items():
        max_tokens, dtype = CPU_TOKENS if world.device.type == "cpu" else None, model.dtype(precision, world.device)
        predictors[name] = Predictor(model, world, max_tokens, merge=False, placement=InferencePlacement(dtype))
        if model.export_format != "onnx":
            _share(predictors[name].model, held, everything=bool(model.export_format))
        release()
    return predictors


def _share(model: nn.Module, held: dict[tuple[object, ...], list[Tensor]], *, everything: bool) -> None:
    weights = [weight for weight in model.parameters() if type(weight) is nn.Parameter]  # not quantized ones
    equal = {}
    for weight in weights:
        if everything or not weight.requires_grad:
            alike = held[weight.shape, weight.dtype, tuple(weight.detach().flatten()[-4:].tolist())]
            if (same := next((other for other in alike if torch.equal(other, weight)), None)) is None:
                alike.append(weight)
            else:
                equal[weight] = same
    # A weight that lies in a mapped checkpoint keeps all of that mapping alive, so where few remain they move out.
    unshared = [weight for weight in weights if weight not in equal]
    if sum(weight.numel() for weight in unshared) < sum(weight.numel() for weight in equal):
        for weight in unshared:
            weight.data = weight.data.clone()
    for weight, same in equal.items():
        weight.data = same.data
