"""Any optimizer's state as tensors and JSON, so that a checkpoint needs no pickle."""

from typing import Any

from torch import Tensor

from nlpexp.errors import ConfigError


def taken_apart(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The tensors go into `tensors`."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"dict": [[key, taken_apart(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [taken_apart(item, tensors) for item in value]}
    if not isinstance(value, str | int | float | None):
        raise ConfigError(f"The optimizer keeps a {type(value).__name__}, which no checkpoint can hold. Use another.")
    return value


def put_together(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dict":
        return {key: put_together(item, tensors) for key, item in content}
    return (list if kind == "list" else tuple)(put_together(item, tensors) for item in content)
