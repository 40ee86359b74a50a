"""How a model is held while it predicts. A run is scored as it was trained, so what could train can be scored."""

from dataclasses import dataclass
from typing import Any

import torch

from nlpexp.models.placement import cast_weights, room_for_weights
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.training.inference import Inference
from nlpexp.training.world import World

SMALLER = "Set precision=bf16, or device=cpu; predict and evaluate can also shard it, with engine=fsdp nproc=N."


@dataclass(frozen=True)
class InferencePlacement:
    dtype: torch.dtype = torch.float32
    sharded: bool = False
    """Each process has a part of the weights."""
    offload: bool = False
    """Those parts wait in the host's memory."""

    def inference(self, task: Task, model: TaskModel, world: World, max_tokens: int) -> Inference:
        """Puts the model in its place, for good."""
        if self.dtype != torch.float32 or self.sharded:
            model.requires_grad_(False)  # so that trained matrices are narrowed too
        with room_for_weights(SMALLER):
            if self.sharded:
                from nlpexp.training.engines.sharding import shard

                shard(model, world, self.dtype, offload=self.offload)
            else:
                cast_weights(model, self.dtype)
                model.to(world.device)

        def run(batch: Batch) -> Any:
            with torch.autocast(world.device.type, self.dtype, enabled=self.dtype != torch.float32):
                return model("outputs", batch.on(world.device))

        backbone = model.backbone
        return Inference(task, run, world, min(max_tokens, backbone.max_tokens), backbone.packed, self.sharded)
