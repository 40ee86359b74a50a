"""Tokenizers that models share. One takes half a second to load, and tens of megabytes to hold."""

import hashlib
from collections import deque
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary


class Loaded:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # Taken now, since calls leave their truncation settings in a tokenizer.
        described = tokenizer.backend_tokenizer.to_str() + repr(sorted(tokenizer.special_tokens_map.items()))
        self.digest = hashlib.sha256(described.encode()).hexdigest()


_IN_USE: WeakValueDictionary[Hashable, Loaded] = WeakValueDictionary()
_RECENT: deque[Loaded] = deque(maxlen=2)  # a sweep checks its jobs one after another


def shared(key: Hashable | None, load: Callable[[], Any]) -> Loaded:
    """Equal keys mean equal tokenizers. None shares nothing."""
    if key is None:
        return Loaded(load())
    _IN_USE[key] = loaded = _IN_USE.get(key) or Loaded(load())
    _RECENT.append(loaded)
    return loaded


def content_key(folder: Path) -> Hashable | None:
    """Equal for saved models with the same tokenizer."""
    files = sorted(folder.glob("tokenizer*"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest() if files else None


def folder_key(folder: Path) -> Hashable | None:
    """For any checkpoint, whatever its files are called. It changes when one of them does."""
    files = {file: file.stat() for file in folder.resolve().glob("*") if file.is_file()}
    return frozenset((file, state.st_size, state.st_ctime_ns) for file, state in files.items()) or None
