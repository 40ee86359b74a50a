"""A micro-batch of token sequences, stored end to end without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass
class Tokens:
    ids: Tensor  # [tokens]
    types: Tensor  # [tokens], the segment of each
    lengths: np.ndarray  # [sequences]; stays on the host, so that laying out a batch never waits for the device
    links: np.ndarray | None = None  # [tokens]: which graph entity each is part of; see `link_tokens`
    marks: np.ndarray | None = None  # [tokens, kinds]: the bytes of `Lexicon.marks`

    @classmethod
    def join(
        cls, ids: Sequence[Any], types: Sequence[Any] | None = None, links: Sequence[Any] | None = None
    ) -> "Tokens":
        flat, lengths = concatenate(ids), np.array([len(row) for row in ids])
        segments = concatenate(types) if types else torch.zeros_like(flat)
        return cls(flat, segments, lengths, np.concatenate(links) if links else None)

    @classmethod
    def of(cls, examples: Sequence[dict[str, Any]]) -> "Tokens":
        """From examples with `ids`, and perhaps `types`, `links` and `marks`."""
        ids, types, links = ([row[key] for row in examples if key in row] for key in ("ids", "types", "links"))
        tokens = cls.join(ids, types, links)
        if "marks" in examples[0]:
            tokens.marks = np.concatenate([row["marks"] for row in examples]).reshape(len(tokens.ids), -1)
        return tokens

    def to(self, device: torch.device) -> "Tokens":
        return Tokens(moved(self.ids, device), moved(self.types, device), self.lengths, self.links, self.marks)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def offsets(self) -> np.ndarray:
        """[tokens]: each token's position within its sequence."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    def sequences(self) -> np.ndarray:
        """[tokens]: the sequence that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def flat_positions(self, positions: Sequence[Any]) -> Tensor:
        """Turn positions within each sequence into positions among all tokens."""
        return concatenate([start + np.asarray(row) for start, row in zip(self.starts, positions, strict=True)])

    def padded(self, pad_id: int) -> tuple[Tensor, Tensor, Tensor]:
        """Ids, attention mask and segment ids, each [sequences, longest]."""
        mask = moved(torch.from_numpy(np.arange(self.lengths.max()) < self.lengths[:, None]), self.ids.device)
        ids = self.ids.new_full(mask.shape, pad_id).masked_scatter(mask, self.ids)
        return ids, mask.long(), self.ids.new_zeros(mask.shape).masked_scatter(mask, self.types)


def concatenate(rows: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.concatenate(rows).astype(np.int64))


def moved(value: Any, device: torch.device) -> Any:
    """Anything with a `to` method. A copy to a GPU from pinned memory does not wait for the work queued before it."""
    # MPS would read the source later, when it may be gone.
    if isinstance(value, Tensor) and value.is_cpu and device.type not in ("cpu", "mps"):
        return (value.pin_memory() if device.type == "cuda" else value).to(device, non_blocking=True)
    return value.to(device) if hasattr(value, "to") else value
