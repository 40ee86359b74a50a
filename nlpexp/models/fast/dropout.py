"""Dropout that draws 16 bits an element. On a CPU, torch's own took a tenth of a training step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 2**16


def dropout(x: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 1/65536, and the scale follows the rounded rate."""
    dropped = round(rate * LEVELS)
    if not x.is_cpu or torch.compiler.is_compiling() or not 0 < dropped < LEVELS:
        return F.dropout(x, rate)
    # Seeded from torch's generator, so that seeding torch, or gradient checkpointing, replays the mask.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 4 + 1)
    keep = torch.from_numpy(bits.view(np.uint16)[: x.numel()] >= dropped).view(x.shape)
    return (x * keep.view(torch.uint8).to(x.dtype)).mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p else input
