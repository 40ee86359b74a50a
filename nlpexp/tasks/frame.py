"""A tokenizer's special tokens around one text or a pair, for tasks that put their sequences together themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpexp.data.graph.linking import Linker, link_tokens
from nlpexp.errors import ConfigError

# A token carries its link above its id, so that windows and templates move both without knowing.
LINK_SHIFT = 32


def pieces_of(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Token ids with nothing added. A `<mask>` or `[SEP]` in the user's text stays text."""
    if not texts:
        return []
    return tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]


def pieces_with_offsets(tokenizer: Any, texts: Sequence[str]) -> list[tuple[list[int], np.ndarray]]:
    """The same, each with its [tokens, 2] character offsets."""
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    found = tokenizer(list(texts), return_offsets_mapping=True, **options)
    offsets = (np.array(own, np.int64).reshape(-1, 2) for own in found["offset_mapping"])
    return list(zip(found["input_ids"], offsets, strict=True))


def linked_pieces(tokenizer: Any, linker: Linker | None, texts: Sequence[str]) -> list[list[int]]:
    if linker is None or not texts:
        return pieces_of(tokenizer, texts)
    return [
        (np.array(ids, np.int64) + (link_tokens(linker.link(text), offsets)[0] << LINK_SHIFT)).tolist()
        for text, (ids, offsets) in zip(texts, pieces_with_offsets(tokenizer, texts), strict=True)
    ]


def id_columns(pieces: Sequence[int], linker: Linker | None) -> dict[str, np.ndarray]:
    """An example's `ids` and, with a linker, its `links`."""
    links, ids = np.divmod(np.array(pieces, np.int64), 1 << LINK_SHIFT)
    return {"ids": ids.astype(np.int32)} | ({"links": links.astype(np.int32)} if linker else {})


def room_beside(limit: int, taken: int, what: str = "the tokenizer's own", least: int = 1) -> int:
    """The tokens that are left for the user's text."""
    if limit - taken < least:
        raise ConfigError(f"task.max_length={limit} leaves no room beside {what} {taken} tokens. Raise it.")
    return limit - taken


@dataclass
class Frame:
    specials: list[list[int]]
    """Before the first segment, between the two if there are two, and after the last."""
    special_types: list[list[int]]
    segment_types: list[int]

    @classmethod
    def of(cls, tokenizer: Any, *, pair: bool) -> "Frame":
        probe = tokenizer(" a", " a" if pair else None)
        types = probe.get("token_type_ids") or [0] * len(probe["input_ids"])
        frame = cls([[] for _ in range(2 + pair)], [[] for _ in range(2 + pair)], [0] * (1 + pair))
        gap = 0
        for id, kind, segment in zip(probe["input_ids"], types, probe.sequence_ids(), strict=True):
            if segment is None:
                frame.specials[gap].append(id)
                frame.special_types[gap].append(kind)
            else:
                frame.segment_types[segment], gap = kind, segment + 1
        return frame

    def __len__(self) -> int:
        return sum(map(len, self.specials))

    def wrap(self, segments: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
        """Token ids and segment ids."""
        ids, types = list(self.specials[0]), list(self.special_types[0])
        for index, segment in enumerate(segments):
            ids += [*segment, *self.specials[index + 1]]
            types += [self.segment_types[index]] * len(segment) + self.special_types[index + 1]
        return ids, types
