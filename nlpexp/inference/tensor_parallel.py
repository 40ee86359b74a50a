"""DeepSpeed inference: tensor parallelism and injected kernels, checked against plain generation before use."""

from dataclasses import replace
from typing import Any

import torch

from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, RunError
from nlpexp.inference.predictor import Predictor
from nlpexp.models.process_state import preserving_process_state
from nlpexp.tasks.protocols import Generating
from nlpexp.training.engines.zero_process import using_deepspeed

LEAST_COSINE = 0.99


@preserving_process_state()
@torch.no_grad()
def split_model(predictor: Predictor, *, kernels: bool) -> None:
    """The predictor holds its model in fp32, with the adapter merged."""
    task, adapter, world = predictor.task, predictor.saved.adapter, predictor.inference.world
    if not isinstance(task, Generating):
        raise ConfigError(f"engine=deepspeed is for generation, which task={task.name} does not do. Use nproc alone.")
    if not adapter.mergeable:
        raise ConfigError(f"engine=deepspeed needs a plain model, and adapter={adapter.name} cannot be merged.")
    if not task.probes:
        raise ConfigError(f"task={task.name} has no probes to check engine=deepspeed with. Use nproc alone.")
    if kernels and world.device.type == "cpu":
        raise ConfigError("kernels=true needs a CUDA GPU. Drop it.")

    def probe() -> tuple[torch.Tensor, list[Any]]:
        records = list(predictor.read(predictor.tables_of(task.probes), Findings()))
        examples = list(task.encode(records, Findings()))
        return task.answers(examples, predictor.run(task.collate(examples, None)))

    vectors, answers = probe()
    backbone = predictor.model.backbone
    with using_deepspeed(world.device) as deepspeed:
        try:
            deepspeed.init_inference(
                backbone.plain(),
                tensor_parallel={"tp_size": world.size},
                replace_with_kernel_inject=kernels,
                dtype=torch.float16 if kernels else torch.float32,
            )
            split_vectors, split_answers = probe()
        except Exception as error:  # its policies and kernels raise all sorts
            raise RunError(
                f"DeepSpeed cannot run {backbone.name} this way: {error!r:.300} Use engine=torch."
            ) from error
    if answers != split_answers or not (vectors * split_vectors).sum(-1).min() >= LEAST_COSINE:
        raise RunError(
            f"Under DeepSpeed the model answers a padded batch differently: {split_answers} for {answers}. "
            f"Use {'kernels=false' if kernels else 'engine=torch'}."
        )
    predictor.inference = replace(predictor.inference, packed=False, lockstep=True, equal_batches=True)
