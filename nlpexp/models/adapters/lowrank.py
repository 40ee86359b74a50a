"""LoRA, DoRA, AdaLoRA and IA3, through peft. It is imported late, since that takes seconds."""

import sys
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import torch
from annotated_types import Interval
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from nlpexp.errors import ConfigError
from nlpexp.models.adapters.base import Layered, Weights
from nlpexp.models.architectures import find_linears
from nlpexp.models.backbone import Backbone

BelowOne = Annotated[float, Interval(ge=0, lt=1)]


@contextmanager
def _without_bitsandbytes() -> Iterator[None]:
    """peft imports it wherever it is installed, which takes seconds. A quantized model has imported it already."""
    from peft import import_utils

    hidden = sys.modules.setdefault("bitsandbytes", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["bitsandbytes"]
            import_utils.is_bnb_available.cache_clear()
            import_utils.is_bnb_4bit_available.cache_clear()


@dataclass(kw_only=True)
class PeftAdapter(Layered):
    mergeable: ClassVar[bool] = True

    targets: list[str] = field(default_factory=lambda: ["query", "value"])

    @abstractmethod
    def peft_config(self, backbone: Backbone, **common: Any) -> Any: ...

    def check(self, backbone: Backbone) -> None:
        self.find_targets(backbone, self.targets)

    def attach(self, backbone: Backbone) -> None:
        from peft import inject_adapter_in_model

        targets = self.find_targets(backbone, self.targets)
        transposed = isinstance(backbone.model.get_submodule(targets[0]), Conv1D)
        head = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
        with warnings.catch_warnings(action="ignore"), _without_bitsandbytes():
            config = self.peft_config(backbone, target_modules=targets, fan_in_fan_out=transposed)
            inject_adapter_in_model(config, backbone.model)
        for parameter in head:  # peft froze all but its own weights
            parameter.requires_grad_(True)
        backbone.speed_up(backbone.model, in_adapter=True)

    def merge(self, backbone: Backbone) -> None:
        for name, module in list(backbone.model.named_modules()):
            if hasattr(module, "get_base_layer"):
                module.merge()
                backbone.model.set_submodule(name, module.get_base_layer())
        vars(backbone.model).pop("peft_config", None)


@dataclass(kw_only=True)
class LoRA(PeftAdapter):
    """`W x + (alpha / rank) B A x` (Hu et al., 2021)."""

    name: ClassVar[str] = "lora"

    rank: PositiveInt = 8
    alpha: PositiveFloat = 8
    dropout: BelowOne = 0.0

    def peft_config(self, backbone: Backbone, **common: Any) -> Any:
        from peft import LoraConfig

        dora = isinstance(self, DoRA)
        return LoraConfig(r=self.rank, lora_alpha=self.alpha, lora_dropout=self.dropout, use_dora=dora, **common)


@dataclass(kw_only=True)
class DoRA(LoRA):
    """LoRA on each row's direction, with its length learned apart (Liu et al., 2024)."""

    name: ClassVar[str] = "dora"


@dataclass(kw_only=True)
class IA3(PeftAdapter):
    """Learned scales on keys, values and the feed-forward activations (Liu et al., 2022)."""

    name: ClassVar[str] = "ia3"

    targets: list[str] = field(default_factory=lambda: ["key", "value", "ffn_out"])

    def peft_config(self, backbone: Backbone, **common: Any) -> Any:
        from peft import IA3Config

        scaled_at_input = set(find_linears(backbone.model, "ffn_out")) & set(common["target_modules"])
        return IA3Config(feedforward_modules=sorted(scaled_at_input), **common)


@dataclass(kw_only=True)
class AdaLoRA(PeftAdapter):
    """Starts at `initial_rank` and prunes the least important directions to a mean of `rank` (Zhang et al., 2023)."""

    name: ClassVar[str] = "adalora"
    shardable: ClassVar[bool] = False

    rank: PositiveInt = 8
    initial_rank: PositiveInt = 12
    alpha: PositiveFloat = 32
    dropout: BelowOne = 0.0
    orthogonality: NonNegativeFloat = 0.5
    beta: Annotated[float, Interval(gt=0, lt=1)] = 0.85
    """Smoothing of the importance scores."""
    warmup_share: BelowOne = 0.1
    """Share of the updates before pruning starts."""
    final_share: BelowOne = 0.3
    """Share of the updates, at the end, in which the ranks are fixed."""

    def __post_init__(self) -> None:
        if self.initial_rank <= self.rank:
            raise ConfigError(f"adapter.initial_rank={self.initial_rank} must be above adapter.rank={self.rank}.")
        if self.warmup_share + self.final_share >= 1:
            raise ConfigError("adapter.warmup_share and adapter.final_share leave no updates to prune in. Lower one.")
        self._kept: dict[str, list[bool]] = {}

    def peft_config(self, backbone: Backbone, **common: Any) -> Any:
        from peft import AdaLoraConfig

        self._config = AdaLoraConfig(
            init_r=self.initial_rank,
            target_r=self.rank,
            lora_alpha=self.alpha,
            lora_dropout=self.dropout,
            beta1=self.beta,
            beta2=self.beta,
            total_step=1,  # known only to the loop; see after_update
            **common,
        )
        return self._config

    def attach(self, backbone: Backbone) -> None:
        from peft.tuners.adalora import RankAllocator

        super().attach(backbone)
        self._allocator = RankAllocator(backbone.model, self._config, "default")

    def penalty(self, backbone: Backbone) -> Tensor | None:
        # peft adds this only to a loss that the wrapped model returns, and ours returns none.
        named = list(backbone.named_parameters())
        factors = [p for name, p in named if "lora_A" in name] + [p.T for name, p in named if "lora_B" in name]
        errors = [torch.linalg.norm(x @ x.T - torch.eye(len(x), device=x.device)) for x in factors]
        return self.orthogonality * torch.stack(errors).mean()

    def after_update(self, backbone: Backbone, step: int, total: int) -> None:
        config = self._config
        config.total_step = total
        config.tinit, config.tfinal = int(self.warmup_share * total), int(self.final_share * total)
        if step <= total - config.tfinal:
            self._allocator.update_ipt(backbone.model)
            budget, prune = self._allocator.budget_schedule(step)
            if prune and budget < self._allocator.init_bgt:
                self._kept = self._allocator.mask_to_budget(backbone.model, budget)
        elif self._kept:
            self._allocator.mask_using_rank_pattern(backbone.model, self._kept)

    def _scores(self) -> dict[str, Weights]:
        return {kind: getattr(self._allocator, kind) for kind in ("ipt", "exp_avg_ipt", "exp_avg_unc")}

    def state(self) -> Weights:
        scores = {f"{kind}/{name}": x for kind, table in self._scores().items() for name, x in table.items()}
        return scores | {f"kept/{name}": torch.tensor(kept) for name, kept in self._kept.items()}

    def load_state(self, state: Weights) -> None:
        for key, value in state.items():
            kind, _, name = key.partition("/")
            if kind == "kept":
                self._kept[name] = value.tolist()
            else:
                self._scores()[kind][name] = value
