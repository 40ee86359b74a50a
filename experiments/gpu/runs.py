"""Short runs, and how far two of them may differ."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

STEPS = 6
# The rate is low, so that a run which skips an update in fp16 stays comparable.
SHORT = (f"trainer.max_steps={STEPS}", "trainer.batch_size=4", "optimizer.lr=2e-6", "trainer.select=last")
SHORT += (f"trainer.eval_every={STEPS}", "trainer.checkpoint_minutes=null")
EXACT = ("model.dropout=0", "trainer.precision=fp32")


@dataclass(frozen=True)
class Tolerance:
    loss: float
    norm: float
    """Both relative, at the worst update."""


SINGLE = Tolerance(2e-3, 2e-2)  # cuDNN's convolutions take TF32, whose 10 bits round by 1e-3
HALF = Tolerance(3e-2, 0.15)


class Failed(Exception):
    """A comparison is out of its bounds."""


def require(holds: bool, account: str) -> str:
    if not holds:
        raise Failed(account)
    return account


def updates(run: Path) -> list[dict[str, float]]:
    return [row for row in map(json.loads, (run / "history.jsonl").read_text().splitlines()) if "lr" in row]


def weights(run: Path) -> dict[str, torch.Tensor]:
    return load_file(run / "model/weights.safetensors")


def _worst(pairs: Sequence[tuple[float, float]]) -> float:
    return max((abs(own - other) / abs(other) for own, other in pairs), default=math.inf)


def compare(run: Path, reference: Path, tolerance: Tolerance) -> str:
    rows = list(zip(updates(run), updates(reference), strict=True))
    loss = _worst([(own["loss"], other["loss"]) for own, other in rows])
    applied = [(own["grad_norm"], other["grad_norm"]) for own, other in rows if own["grad_norm"] and other["grad_norm"]]
    norm, skipped = _worst(applied), len(rows) - len(applied)
    account = f"loss differs by {loss:.1e}, gradient norm by {norm:.1e}" + f"; {skipped} overflowed" * bool(skipped)
    return require(loss <= tolerance.loss and norm <= tolerance.norm, account)
