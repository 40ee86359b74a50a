"""The part of a model that lies below `adapter.layers`. It runs without dropout, so what it gives can be kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from nlpexp.models.layer_cache import LayerCache
from nlpexp.models.output_store import FrozenPart
from nlpexp.models.tokens import Tokens


class _Reached(Exception):
    """Ends a pass at the last of the lower layers."""


class LowerLayers(FrozenPart):
    def __init__(self, model: Any, layers: Sequence[nn.Module], count: int) -> None:
        """The first `count` of the model's `layers`, with all that comes before them."""
        self.layers, above = layers[:count], layers[count]
        before = takewhile(lambda module: module is not above, model.base_model.modules())
        super().__init__((module for module in before if above not in module.modules()), model.config)
        self.cache: LayerCache | None = None
        self._in_tuple: bool | None = None
        """How the installed version's layers return their states."""

    @property
    def can_be_skipped(self) -> bool:
        return bool(self.cache and self.cache.store.is_usable) and not self.trains

    def kept(self, tokens: Tokens, run: Callable[[Tokens], Any], *, training: bool) -> Tensor:
        """[1, tokens, width]. `run` passes a packed row through the model."""
        assert self.cache is not None

        def compute(some: Tokens) -> Tensor:
            found = []

            def stop(_module: nn.Module, _inputs: Any, output: Any) -> None:
                self._in_tuple = isinstance(output, tuple)
                found.append(output[0] if self._in_tuple else output)
                raise _Reached

            with self.layers[-1].register_forward_hook(stop), torch.no_grad(), suppress(_Reached):
                run(some)
            return found[0][0]

        if self._in_tuple is None:
            compute(Tokens.join([tokens.ids[:1]]))
        return self.cache.states(tokens, compute, self.key, training=training)[None]

    @contextmanager
    def giving(self, states: Tensor) -> Iterator[None]:
        """While active, the lower layers do no work."""
        for layer in self.layers:
            layer.forward = lambda *_, **__: (states,) if self._in_tuple else states
        try:
            yield
        finally:
            for layer in self.layers:
                del layer.forward
