"""The Engine protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nlpexp.models.adapters.base import Weights
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.training.engines.loss_scale import LossScale
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.optimizers import Optimizer
from nlpexp.training.world import World


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


class Engine(ABC):
    """Gradients are summed over micro-batches and processes; the caller has already divided by the counts.

    Every method but `losses`, `outputs` and `backward` must be called on all processes. If `sharded`, those too.
    """

    sharded: ClassVar[bool] = False

    def __init__(
        self, model: TaskModel, optimizer: Optimizer, *, world: World, dtype: torch.dtype, clip: float
    ) -> None:
        self.model, self.world, self.dtype, self.clip = model, world, dtype, clip
        self.moment_names = optimizer.moments or ()
        self.knows_moments = optimizer.moments is not None
        self.steps_taken = 0
        """The optimizer's own count, which leaves out updates that overflowed in fp16."""
        self.scale = LossScale(dtype)
        self.placement = InferencePlacement(dtype)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if not self.model.training:
            self.model.train()
        return self._call("losses", batch.on(self.world.device))

    def outputs(self, batch: Batch) -> Tensor:
        if self.model.training:
            self.model.eval()
        return self._call("outputs", batch.on(self.world.device))

    def _call(self, method: str, inputs: dict[str, Any]) -> Any:
        with torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.model(method, inputs)

    @abstractmethod
    def backward(self, loss: Tensor, *, last: bool) -> None: ...

    @abstractmethod
    def step(self, rates: Mapping[str, float]) -> float | None:
        """Clip and apply the gradient, at each group's rate. Returns its first norm, or None if fp16 overflowed."""

    @abstractmethod
    def clear_gradients(self) -> None: ...

    def weights(self) -> Weights:
        """The trained weights at full shape, on the main process's host."""
        return self._collect({name: (name, None) for name in self.parameters})

    def moments(self) -> Weights:
        """The optimizer's state in the same way, keyed `moment/weight name`."""
        keys = self.moment_names if self.steps_taken else ()
        return self._collect({f"{key}/{name}": (name, key) for key in keys for name in self.parameters})

    def _collect(self, wanted: dict[str, tuple[str, str | None]]) -> Weights:
        whole = ((label, self._whole(self.parameters[name], key)) for label, (name, key) in wanted.items())
        return {label: x.detach().to("cpu", copy=True).contiguous() for label, x in whole if self.world.is_main}

    parameters: dict[str, nn.Parameter]

    @abstractmethod
    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor: ...

    def state(self) -> dict[str, Any]:
        """Step count and loss scale, as JSON."""
        return {"steps_taken": self.steps_taken} | self.scale.state()

    def close(self) -> None:  # noqa: B027
        """Let go of what would outlive the engine."""

    @abstractmethod
    def restore(self, moments: Weights, state: dict[str, Any]) -> None:
        """Take back `moments` and `state`. The weights are loaded before the engine is built."""


EngineFactory = Callable[..., Engine]
