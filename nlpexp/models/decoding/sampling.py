"""Sampling in which a row's draws follow from the seed and its own prompt, whatever else is in the batch."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor


class RowNoise:
    """A logits processor. The largest logit after Gumbel noise is a draw from their softmax."""

    def __init__(self, prompts: Sequence[Any], seed: int) -> None:
        self.rngs = [np.random.default_rng([seed, zlib.crc32(np.array(ids, np.int64).tobytes())]) for ids in prompts]

    def __call__(self, written: Tensor, logits: Tensor) -> Tensor:
        beams, size = len(logits) // len(self.rngs), logits.shape[1]
        # A stream for each step and beam, so that tokens which are added to a vocabulary move no other's noise.
        noise = np.stack([own.gumbel(size=size) for rng in self.rngs for own in rng.spawn(beams)])
        return logits + torch.from_numpy(noise).to(logits)


def sampling_by_row(options: dict[str, Any], prompts: Sequence[Any], seed: int) -> dict[str, Any]:
    """Options of transformers' `generate`, with processors in place of its own draws, which span the batch."""
    rest = dict(options)
    temperature, top_k, top_p = rest.pop("temperature", 1), rest.pop("top_k", 0), rest.pop("top_p", 1)
    if not rest.pop("do_sample", False):
        return rest
    steps = [*rest.get("logits_processor", ()), transformers.TemperatureLogitsWarper(float(temperature))]
    steps += [transformers.TopKLogitsWarper(top_k)] if top_k else []
    steps += [transformers.TopPLogitsWarper(top_p)] if top_p < 1 else []
    return rest | {"logits_processor": [*steps, RowNoise(prompts, seed)]}
