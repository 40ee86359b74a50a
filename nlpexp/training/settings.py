"""How long to train and how to divide the work. This class is the `trainer` config node."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

import torch
from annotated_types import Interval
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nlpexp.training.choices import Precision
from nlpexp.training.precision import compute_type

Derived = Literal["epochs", "batch_size", "eval_every", "select", "lr", "layers"]


@dataclass(kw_only=True)
class TrainerSettings:
    batch_size: PositiveInt = 16
    epochs: Annotated[float, Interval(gt=0, le=1e9)] = 3
    max_steps: NonNegativeInt | None = None
    minutes: PositiveFloat | None = None
    max_tokens: PositiveInt = 4096
    precision: Precision = "auto"
    deterministic: bool = False
    compile: bool = False
    gradient_checkpointing: bool = False
    layer_cache_gb: Annotated[float, Interval(ge=0, le=1e6)] = 2
    clip: NonNegativeFloat = 1.0
    eval_every: PositiveInt | None = None
    metric: str | None = None
    select: Literal["best", "last"] = "best"
    patience: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat | Literal["auto"] | None = "auto"
    derive: list[Derived] = field(default_factory=lambda: list(get_args(Derived)))
    """The keys, with `optimizer.lr` and `adapter.layers`, whose values are only the usual ones. A run fits them."""
    least_updates: NonNegativeInt = 100

    def idle_keys(self) -> dict[str, str]:
        idle = {} if self.max_steps is None else {"epochs": "trainer.max_steps wins"}
        return idle | ({} if self.derives_length else {"least_updates": "the length of training is set"})

    @property
    def derives_length(self) -> bool:
        return "epochs" in self.derive and self.max_steps is None

    def updates(self, examples: int) -> int:
        in_epochs = math.ceil(self.epochs * math.ceil(examples / self.batch_size))
        return in_epochs if self.max_steps is None else self.max_steps

    def dtype(self, device: torch.device, model_config: Any = None) -> torch.dtype:
        return compute_type(self.precision, device, "trainer.precision", model_config)
