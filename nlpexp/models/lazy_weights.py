"""Weights that stay in their checkpoint until they are used, so that a process never holds a model that it will shard.

transformers can load onto the meta device, or whole. Neither will do: adapters, heads and label words are made from the
real numbers, and the frozen weights' fingerprint too, all before the engine shards.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from nlpexp.io.files import read_json


@dataclass
class _Entry:
    file: str
    key: str
    shape: torch.Size
    held: Tensor | None = None

    def read(self) -> Tensor:
        with safe_open(self.file, "pt") as stream:  # the mapping, and its pages, go with the tensor
            return stream.get_tensor(self.key)

    def value(self, *, keep: bool) -> Tensor:
        if keep and self.held is None:
            self.held = self.read().to(torch.float32, copy=True)
        return self.read().float() if self.held is None else self.held


class Stored(Tensor):
    """An fp32 tensor, or a view of one, that is read anew for each operation. Writing to it brings it into memory."""

    _entry: _Entry
    _view: Callable[[Tensor], Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, entry: _Entry, like: Tensor, view: Callable[[Tensor], Tensor]) -> "Stored":
        stored: Any = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype
        )
        stored._entry, stored._view = entry, view
        return stored

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _types: Any, given: Any = (), named: Any = None) -> Any:
        named, first = named or {}, given[0]
        if operation.is_view and isinstance(first, Stored):
            entry, before, rest = first._entry, first._view, given[1:]
            like = operation(before(torch.empty(entry.shape, device="meta")), *rest, **named)
            if isinstance(like, Tensor):
                return Stored(entry, like, lambda whole: operation(before(whole), *rest, **named))
        if operation is torch.ops.aten._to_copy.default and first._entry.held is None:  # with no fp32 copy in between
            return operation(first._view(first._entry.read()), **named | {"dtype": named.get("dtype") or first.dtype})
        keep = operation.is_view or operation._schema.is_mutable
        given, named = tree_map_only(Stored, lambda x: x._view(x._entry.value(keep=keep)), (given, named))
        return operation(*given, **named)


def stored_weights(source: str, revision: str | None) -> dict[str, Tensor] | None:
    """Those of a folder or a hub id, if it has them as safetensors."""

    def find(name: str) -> str | None:
        with suppress(OSError):
            return cached_file(source, name, revision=revision)
        return None

    files = [find(SAFE_WEIGHTS_NAME)]
    if not files[0] and (index := find(SAFE_WEIGHTS_INDEX_NAME)):
        files = [find(name) for name in sorted(set(read_json(Path(index))["weight_map"].values()))]
    if not all(files):
        return None
    weights = {}
    for file in files:
        with safe_open(file, "pt") as stream:
            for key in stream.keys():  # noqa: SIM118 (it is no dict)
                weights[key] = x = stream.get_tensor(key)
                if x.is_floating_point():
                    entry = _Entry(str(file), key, x.shape)
                    weights[key] = Stored(entry, torch.empty(x.shape, device="meta"), lambda whole: whole)
    return weights
