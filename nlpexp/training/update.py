"""One update: its gradient is the same however it is divided among processes and micro-batches."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from nlpexp.data.cache import Examples
from nlpexp.errors import Diverged
from nlpexp.models.adapters import Adapter
from nlpexp.models.memory import is_out_of_memory
from nlpexp.models.process_state import seeded
from nlpexp.tasks.base import Batch, Task
from nlpexp.tasks.shapes import SHARED, BatchRng
from nlpexp.training.batching import micro_batches, share_out
from nlpexp.training.coupling import Coupling
from nlpexp.training.engines.base import Engine
from nlpexp.training.memory import smaller_budget


def diverged(what: str, step: int) -> Diverged:
    return Diverged(
        f"{what} at update {step}, so training has stopped. "
        "Lower optimizer.lr, lengthen the warm-up, or use trainer.precision=fp32."
    )


def require_finite(value: float, what: str, step: int) -> None:
    if not math.isfinite(value):
        raise diverged(f"The {what} is not finite ({value})", step)


@dataclass
class Accumulator:
    task: Task
    adapter: Adapter
    engine: Engine
    examples: Examples
    max_tokens: int
    seed: int

    def accumulate(self, step: int, epoch: int, indices: list[int]) -> tuple[float, dict[str, float]]:
        """Leave the update's gradient in the engine. Returns its loss, and the mean of each term."""
        world, weights = self.engine.world, self.task.term_weights()
        shares = share_out(indices, self.examples.lengths, world.size)
        batches = self._collate(step, epoch, shares)
        counts = sum(world.gather(sum((Counter(b.counts) for _, b, real in batches if real), Counter())), Counter())
        scales = {name: weights.get(name, 1.0) / count for name, count in counts.items()}

        coupling = Coupling(self.task, world, self.examples, indices, scales)
        while isinstance(sums := self._backward(step, batches, scales, coupling), list):
            # A backward pass that broke off has left part of its gradient behind, so the share starts over.
            tokens = int(self.examples.lengths[sums].sum())
            self.max_tokens = smaller_budget(tokens, len(sums), can_split=not self.engine.sharded)
            self.engine.clear_gradients()
            batches = self._collate(step, epoch, shares)

        names = sorted(counts)
        totals = world.sum([sums.get(name, 0.0) for name in names])
        totals = [coupling.sums.get(name, total) for name, total in zip(names, totals, strict=True)]
        means = {name: total / counts[name] for name, total in zip(names, totals, strict=True)}
        if (penalty := self.adapter.penalty(self.engine.model.backbone)) is not None:
            self.engine.backward(penalty / world.size, last=True)
            means["penalty"] = penalty.item()
        loss = sum(weights.get(name, 1.0) * mean for name, mean in means.items())
        require_finite(loss, "loss", step)
        return float(loss), means

    def _collate(self, step: int, epoch: int, shares: list[list[int]]) -> list[tuple[list[int], Batch, bool]]:
        """This process's micro-batches, each with its examples and whether it counts."""
        packed, lengths = self.engine.model.backbone.packed, self.examples.lengths
        plans = [micro_batches(share, lengths, self.max_tokens, packed=packed) for share in shares]
        mine = [(part, True) for part in plans[self.engine.world.rank]]
        if self.engine.sharded:  # all processes must call the model equally often: even them out at weight zero
            mine += [(shares[0][-1:], False)] * (max(map(len, plans)) - len(mine))
        return [
            (part, self.task.collate(self.examples.take(part), BatchRng(self.seed, epoch, step, part)), real)
            for part, real in mine
        ]

    def _backward(
        self, step: int, batches: list[tuple[list[int], Batch, bool]], scales: dict[str, float], coupling: Coupling
    ) -> dict[str, float] | list[int]:
        """The sum of each term, or else the examples of the micro-batch that did not fit in memory."""
        found: list[tuple[str, torch.Tensor]] = []
        try:
            # The first micro-batch keeps its graph while the coupled terms are computed, so it runs only once.
            if coupling.is_open:
                with torch.no_grad():
                    for part, batch, real in batches[1:]:
                        coupling.offer(part if real else [], self._losses(step, part, batch)[SHARED])
            for number, (part, batch, real) in enumerate(batches, 1):
                terms = self._losses(step, part, batch)
                shared = terms.pop(SHARED, None)
                parts = [value * scales.get(name, 0.0) for name, value in terms.items()]
                if shared is not None:
                    coupling.offer(part if real else [], shared)
                    coupling.close()
                    parts.append(coupling.surrogate(part, shared))
                self.engine.backward(torch.stack(parts).sum() * real, last=number == len(batches))
                found += [(name, value.detach().float()) for name, value in terms.items() if real]
        except RuntimeError as error:
            if is_out_of_memory(error):
                return part
            raise
        coupling.close()  # a process with no example takes part too
        sums: dict[str, float] = {}
        values = torch.stack([value for _, value in found]).tolist() if found else []  # one wait for all of them
        for (name, _), number in zip(found, values, strict=True):
            sums[name] = sums.get(name, 0.0) + number
        return sums

    def _losses(self, step: int, part: list[int], batch: Batch) -> dict[str, torch.Tensor]:
        # Dropout follows from the update and the examples, so a pass can be replayed and a checkpoint needs no state.
        seed = int(np.random.SeedSequence([self.seed, 3, step, part[0]]).generate_state(1)[0])
        with seeded(seed):
            return self.engine.losses(batch)
