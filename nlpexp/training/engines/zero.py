"""DeepSpeed's ZeRO, stages 1 to 3. Import and use it inside `using_deepspeed`."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nlpexp.errors import ConfigError, import_extra
from nlpexp.models.adapters.base import Weights
from nlpexp.models.allocator import give_back_large_blocks
from nlpexp.models.placement import cast_weights
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.training.engines.base import Engine, trainable
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.optimizers import Optimizer

deepspeed: Any = import_extra("deepspeed", extra="deepspeed", needed_by="launcher=deepspeed")

log = logging.getLogger(__name__)


def _size(weights: Iterable[Tensor]) -> int:
    return sum(weight.numel() for weight in weights)


def _require_input_gradient(layer: nn.Module) -> None:
    """ZeRO 3 takes a layer's backward pass as done when its input's gradient is, so the input must have one."""
    call = layer._call_impl

    def with_gradient(first: Tensor, *rest: Any, **named: Any) -> Any:
        needed = torch.is_grad_enabled() and not first.requires_grad
        return call(first.detach().requires_grad_() if needed else first, *rest, **named)

    layer._call_impl = with_gradient  # type: ignore[method-assign]


class Zero(Engine):
    sharded: ClassVar[bool] = True

    def __init__(
        self, model: TaskModel, optimizer: Optimizer, *, settings: tuple[dict[str, Any], list[str]], **options: Any
    ) -> None:
        super().__init__(model, optimizer, **options)
        given, overruled = settings
        for warning in overruled:
            log.warning("%s", warning)
        layers, stage_3 = model.backbone.sharding_units(), given["zero_optimization"]["stage"] == 3
        # Buckets default to 500 million numbers, which is gigabytes for an adapter that has a thousandth of that.
        usual = {"reduce_bucket_size": min(5 * 10**8, 2 * _size(trainable(model).values()) + 1024)}
        if stage_3:  # by default it gathers a billion weights ahead, and keeps as many from one pass for the next
            ahead = max((_size(layer.parameters()) for layer in layers), default=0)
            usual |= {"stage3_prefetch_bucket_size": ahead, "stage3_max_live_parameters": 2 * ahead}
            usual |= {"stage3_max_reuse_distance": 0}
        config: dict[str, Any] = given | {
            "zero_optimization": usual | given["zero_optimization"],
            "train_micro_batch_size_per_gpu": 1,  # unused: each update says where it ends
            "gradient_accumulation_steps": 2,  # any number above 1 makes every stage keep its gradients between passes
            "gradient_clipping": self.clip,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "torch_autocast": {
                "enabled": self.dtype != torch.float32,
                "dtype": "float16" if self.dtype == torch.float16 else "bfloat16",
                "lower_precision_safe_modules": [],
            },
        }
        offload = config["zero_optimization"].get("offload_param", {}).get("device", "none") != "none"
        self.placement, model.backbone.in_step = InferencePlacement(self.dtype, stage_3, stage_3 and offload), stage_3
        if stage_3 and self.world.device.type == "cpu":
            give_back_large_blocks()
        # Gather a whole layer at once: adapters read their base layer's weight without calling it.
        if layers:
            deepspeed.utils.set_z3_leaf_modules(model, list({type(layer) for layer in layers}))
        try:
            for module in [*layers, model]:  # a layer at a time, so that no process holds them all
                cast_weights(module, self.dtype)
                if stage_3:
                    deepspeed.zero.Init(module, config_dict_or_path=config)
                if stage_3 and module is not model and trainable(module):
                    _require_input_gradient(module)
            for buffer in model.buffers():  # DeepSpeed takes a model with partitioned weights to be in its place
                buffer.data = buffer.data.to(self.world.device)
            self.parameters = trainable(model)
            self.optimizer = optimizer.build(self.parameters, model.group_of)
            self.engine, self.zero, _, _ = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)
        except (ValueError, AssertionError) as error:
            raise ConfigError(f"DeepSpeed refuses the settings under launcher: {error}") from error
        # Under autocast it scales the loss by a scaler that its norm and its clipping know nothing of.
        self.zero.torch_autocast_gradscaler = None

    def _call(self, method: str, inputs: dict[str, Any]) -> Any:
        return self.engine(method, inputs)

    def outputs(self, batch: Batch) -> Tensor:
        outputs = super().outputs(batch)
        if self.placement.sharded:  # it has gathered layers for a backward pass, which does not come
            self.zero.empty_partition_cache()
        return outputs

    def backward(self, loss: Tensor, *, last: bool) -> None:
        if self.scale.is_used:  # with the factor below, the gradients are as large as on one process
            self.zero.loss_scaler.cur_scale = self.scale.value / self.world.size
        self.engine.set_gradient_accumulation_boundary(last)
        self.engine.backward(loss * self.world.size, scale_wrt_gas=False)  # DeepSpeed averages over the processes
        if not last:
            self.engine.step()  # only counts the micro-batch

    def step(self, rates: Mapping[str, float]) -> float | None:
        for group in self.optimizer.param_groups:
            group["lr"] = rates[group["group"]]
        self.engine.step()
        if not self.engine.was_step_applied():
            return self.scale.judge(float("nan"))
        self.steps_taken += 1
        return self.scale.judge(float(self.engine.get_global_grad_norm()))

    def clear_gradients(self) -> None:
        """DeepSpeed's step has done it."""

    def moments(self) -> Weights:
        # Stages 1 and 2 link weights to their state after the first group's step, when the other groups have none.
        if hasattr(self.zero, "_relink_hp_params_optimizer_state"):
            self.zero._relink_hp_params_optimizer_state()
        return super().moments()

    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor:
        if moment is None:
            return deepspeed.utils.safe_get_full_fp32_param(weight)
        return deepspeed.utils.safe_get_full_optimizer_state(weight, moment)

    def close(self) -> None:
        self.engine.destroy()

    def restore(self, moments: Weights, state: dict[str, Any]) -> None:
        self.steps_taken = state["steps_taken"]
        self.scale.restore(state)
        if not self.steps_taken:
            return
        # The optimizer works on DeepSpeed's flat partitions, and would create their state only at its first step.
        stage_3 = hasattr(self.zero, "fp32_partitioned_groups_flat")
        for flat in self.zero.fp32_partitioned_groups_flat if stage_3 else self.zero.single_partition_of_fp32_groups:
            self.optimizer.state[flat] = {key: torch.zeros_like(flat) for key in self.moment_names}
            self.optimizer.state[flat]["step"] = torch.tensor(float(self.steps_taken), device=flat.device)
        if not stage_3:
            self.zero._lazy_init_hp_params_optimizer_state()
        for name, weight in self.parameters.items():
            for key in self.moment_names:
                self._set_moment(weight, key, moments[f"{key}/{name}"], stage_3)

    def _set_moment(self, weight: Any, key: str, whole: Tensor, stage_3: bool) -> None:
        if not stage_3:
            deepspeed.utils.safe_set_full_optimizer_state(weight, whole, key)
            return
        # The setter for whole tensors fails where the process count does not divide the size.
        size = weight.partition_numel()
        padded = nn.functional.pad(whole.flatten(), (0, size * self.world.size - whole.numel()))
        deepspeed.utils.safe_set_local_optimizer_state(weight, padded.view(-1, size)[self.world.rank], key)
