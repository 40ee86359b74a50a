"""Tokenizers that models share. One takes half a second to load, and tens of megabytes to hold."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import transformers
from tokenizers import Encoding, normalizers


class Loaded:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = _one_call_at_a_time(tokenizer)
        # Taken now, since calls leave their truncation settings in a tokenizer.
        described = tokenizer.backend_tokenizer.to_str() + repr(sorted(tokenizer.special_tokens_map.items()))
        self.digest = hashlib.sha256(described.encode()).hexdigest()


def _one_call_at_a_time(tokenizer: Any) -> Any:
    """A call first writes its options into the tokenizer, where another thread's call would meet them."""
    kind, lock = type(tokenizer), threading.RLock()

    def encode(self: Any, *given: Any, **named: Any) -> Any:
        with lock:
            return kind._encode_plus(self, *given, **named)

    tokenizer.__class__ = type(kind.__name__, (kind,), {"_encode_plus": encode, "lock": lock})
    return tokenizer


def encodings(tokenizer: Any, texts: Sequence[str], *, offsets: bool) -> list[Encoding]:
    """transformers' own call takes twice as long."""
    with _plain(tokenizer) as backend:
        return (backend.encode_batch if offsets else backend.encode_batch_fast)(texts, add_special_tokens=False)


def encoding_of_words(tokenizer: Any, words: Sequence[str]) -> Encoding:
    """Each is cut alone. A batch of them would wake threads, which lose more to torch's waiting ones than they gain."""
    with _plain(tokenizer) as backend:
        return backend.encode(words, is_pretokenized=True, add_special_tokens=False)


@contextmanager
def _plain(tokenizer: Any) -> Iterator[Any]:
    """Its backend, which cuts nothing off, pads nothing, and takes no text for a special token."""
    backend = tokenizer.backend_tokenizer
    with getattr(tokenizer, "lock", nullcontext()):
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        yield backend


def lower_casing(tokenizer: Any) -> Any:
    """Of the general class, since an architecture's own builds its normaliser anew whenever it is loaded."""
    backend = tokenizer.backend_tokenizer
    before = [] if backend.normalizer is None else [backend.normalizer]
    if before and before[0].normalize_str("A") == before[0].normalize_str("a"):
        return tokenizer
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *before])
    kept = {key: getattr(tokenizer, key) for key in ("model_input_names", "model_max_length", "padding_side")}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **kept, **tokenizer.special_tokens_map)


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
