"""Nested mappings, such as configs and scores."""

from collections.abc import Iterator
from typing import Any


def flatten(tree: dict[str, Any], joint: str = ".", prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, joint, f"{prefix}{key}{joint}")
        else:
            yield f"{prefix}{key}", value
