"""The Adapter protocol, and its two simplest cases: all weights train, or none."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from nlpexp.errors import ConfigError
from nlpexp.models.architectures import ROLES, find_linears
from nlpexp.models.backbone import Backbone

Weights = dict[str, Tensor]


@dataclass(kw_only=True)
class Adapter(ABC):
    name: ClassVar[str]
    mergeable: ClassVar[bool] = False
    shardable: ClassVar[bool] = True
    """False if it must see whole weights and gradients between updates."""

    @property
    def extra_tokens(self) -> int:
        """Positions that it takes from each sequence."""
        return 0

    def check(self, backbone: Backbone) -> None:  # noqa: B027 (most adapters fit any model)
        """Raise ConfigError if it cannot work on this model, whose weights are not loaded yet."""

    @abstractmethod
    def attach(self, backbone: Backbone) -> None:
        """Add the trainable weights to a frozen backbone."""

    def penalty(self, backbone: Backbone) -> Tensor | None:
        """A loss on the weights alone, added once to each update."""
        return None

    def after_update(self, backbone: Backbone, step: int, total: int) -> None:  # noqa: B027
        """Called after the optimizer's step, while the gradients still stand. Steps count from 1."""

    def state(self) -> Weights:
        """What resuming needs beside the weights."""
        return {}

    def load_state(self, state: Weights) -> None:  # noqa: B027
        """Take back what `state` returned."""

    def for_saving(self, weights: Weights) -> tuple["Adapter", Weights]:
        """Fold away weights that only training needs."""
        return self, weights

    def merge(self, backbone: Backbone) -> None:  # noqa: B027
        """If `mergeable`, fold the adapter into the model's own weights, leaving a plain Hugging Face model."""

    def find_targets(self, backbone: Backbone, roles: Sequence[str]) -> list[str]:
        names: set[str] = set()
        for role in ROLES if "all" in roles else roles:
            found = find_linears(backbone.model, role)
            if not found:
                raise ConfigError(
                    f"adapter={self.name} finds no '{role}' layer in {backbone.name} "
                    f"({backbone.model.config.model_type}). Set adapter.targets to a list of roles "
                    f"({', '.join(ROLES)}) or of the endings of its linear layers' names."
                )
            names.update(found)
        return sorted(names)


@dataclass(kw_only=True)
class Layered(Adapter):
    """Can keep to the model's top layers."""

    layers: PositiveInt | None = None

    def check(self, backbone: Backbone) -> None:
        if self.layers:
            backbone.top_layers(self.layers)

    def find_targets(self, backbone: Backbone, roles: Sequence[str]) -> list[str]:
        names = super().find_targets(backbone, roles)
        if not self.layers:
            return names
        inside = {module for layer in backbone.top_layers(self.layers) for module in layer.modules()}
        if not (names := [name for name in names if backbone.model.get_submodule(name) in inside]):
            raise ConfigError(f"None of adapter.targets lies in the top {self.layers} layers. Drop adapter.layers.")
        return names


@dataclass(kw_only=True)
class Full(Layered):
    """Trains every weight, or with `layers` those of the top layers."""

    name: ClassVar[str] = "full"
    mergeable: ClassVar[bool] = True

    def check(self, backbone: Backbone) -> None:
        super().check(backbone)
        if backbone.bits:
            raise ConfigError(
                "adapter=full cannot train weights that model.load_in_bits has quantized. Use adapter=lora."
            )

    def attach(self, backbone: Backbone) -> None:
        for module in backbone.top_layers(self.layers) if self.layers else [backbone]:
            module.requires_grad_(True)


@dataclass(kw_only=True)
class None_(Adapter):
    """The model stays frozen, and only the task's head trains."""

    name: ClassVar[str] = "none"
    mergeable: ClassVar[bool] = True

    rests: bool = True
    """The layers below the top one run without dropout, so that each text passes them only once."""

    def check(self, backbone: Backbone) -> None:
        if backbone.head == "masked_lm":
            raise ConfigError(
                "adapter=none trains a new head alone, and this run predicts through the model's own vocabulary. "
                "Use adapter=lora, or task.head=linear where the task has one."
            )

    def attach(self, backbone: Backbone) -> None:
        if self.rests and backbone.depth:
            backbone.rest_below(1)
