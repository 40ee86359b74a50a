"""In fp16 small gradients vanish unless the loss is scaled up. The scale halves on overflow and slowly grows.

It is a number on the host, and every engine uses this one, so they skip the same updates.
"""

import math
from typing import Any

import torch

START = 2.0**16
STEPS_TO_GROW = 2000


class LossScale:
    def __init__(self, dtype: torch.dtype) -> None:
        self.is_used = dtype == torch.float16
        self.value, self._steps = START if self.is_used else 1.0, 0

    def judge(self, norm: float) -> float | None:
        """The gradient's norm, or None if it has overflowed and a lower scale may help."""
        if not self.is_used:
            return norm
        if math.isfinite(norm):
            self._steps += 1
            if self._steps == STEPS_TO_GROW:
                self.value, self._steps = 2 * self.value, 0
            return norm
        self.value, self._steps = self.value / 2, 0
        return None if self.value >= 1 else norm

    def state(self) -> dict[str, Any]:
        return {"scale": self.value, "steps_at_scale": self._steps, "is_scaled": self.is_used}

    def restore(self, state: dict[str, Any]) -> None:
        """The 1 of another precision's checkpoint is no scale to go on with."""
        if self.is_used and state.get("is_scaled", state["scale"] > 1):
            self.value, self._steps = state["scale"], state["steps_at_scale"]
