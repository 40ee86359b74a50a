"""After the last layer's attention no token sees another, so the rest of that layer runs only where it is read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from nlpexp.models.architectures import find_linears


class LastLayer:
    """Keeps names and not modules, since adapters replace the modules."""

    def __init__(self, model: Any) -> None:
        layers = [name for name, module in model.named_modules() if isinstance(module, GradientCheckpointingLayer)]
        self.name = layers[-1] if layers else ""

        def find(*roles: str) -> list[str]:
            return [name for role in roles for name in find_linears(model, role) if name.startswith(f"{self.name}.")]

        self.narrowing, self.widening = find("attention_out", "ffn_in"), find("attention_out", "ffn_out")

    @contextmanager
    def only_at(self, model: nn.Module, rows: Tensor, length: int) -> Iterator[None]:
        """While active, the states of a packed row of `length` are right at the distinct `rows` alone."""

        def narrow(_module: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
            return (given[0].index_select(1, rows),)

        def widen(_module: nn.Module, _given: Any, output: Tensor) -> Tensor:
            return output.new_zeros(1, length, output.shape[-1]).index_copy_(1, rows, output)

        with ExitStack() as stack:
            for name in self.narrowing:
                stack.enter_context(model.get_submodule(name).register_forward_pre_hook(narrow))
            for name in self.widening:
                stack.enter_context(model.get_submodule(name).register_forward_hook(widen))
            yield
