"""DeepSpeed inference: tensor parallelism and injected kernels, checked against plain generation before use."""

import os
from dataclasses import replace
from typing import Any

import torch

from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, RunError
from nlpexp.runs.predictor import Predictor

# Of unequal length, so that the batch is padded: that is where injected kernels have gone wrong.
PROBES = ["A note", "A much longer note, about a walk in the hills and what to bring on it", "周末去爬山"]
LEAST_COSINE = 0.99


@torch.no_grad()
def split_model(predictor: Predictor, *, kernels: bool) -> None:
    task, adapter, world = predictor.task, predictor.saved.adapter, predictor.inference.world
    if task.steady_calls:
        raise ConfigError(f"engine=deepspeed is for generation, which task={task.name} does not do. Use nproc alone.")
    if not adapter.mergeable:
        raise ConfigError(f"engine=deepspeed needs a plain model, and adapter={adapter.name} cannot be merged.")
    if world.device.type == "cpu":
        if kernels:
            raise ConfigError("kernels=true needs a CUDA GPU. Drop it.")
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    from nlpexp.training.engines.zero import deepspeed

    def probe() -> tuple[torch.Tensor, list[Any]]:
        records = list(predictor.read(predictor.tables_of(PROBES), Findings()))
        examples = list(task.encode(records, Findings()))
        outputs = predictor.run(task.collate(examples, None))
        return outputs.vectors, [(row["category"], row["tags"][:1]) for row in task.split(examples, outputs)]

    vectors, answers = probe()
    backbone = predictor.model.backbone
    try:
        deepspeed.init_inference(
            backbone.plain(),
            tensor_parallel={"tp_size": world.size},
            replace_with_kernel_inject=kernels,
            dtype=torch.float16 if kernels else torch.float32,
        )
        split_vectors, split_answers = probe()
    except Exception as error:  # its policies and kernels raise all sorts
        raise RunError(f"DeepSpeed cannot run {backbone.name} this way: {error!r:.300} Use engine=torch.") from error
    if answers != split_answers or not (vectors * split_vectors).sum(-1).min() >= LEAST_COSINE:
        raise RunError(
            f"Under DeepSpeed the model answers a padded batch differently: {split_answers} for {answers}. "
            f"Use {'kernels=false' if kernels else 'engine=torch'}."
        )
    predictor.inference = replace(predictor.inference, packed=False, lockstep=True)
