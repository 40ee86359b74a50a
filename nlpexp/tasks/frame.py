"""A tokenizer's special tokens around one text or a pair, for tasks that put their sequences together themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from nlpexp.data.graph.linking import Linker, link_tokens
from nlpexp.data.lexicon import Lexicon
from nlpexp.errors import ConfigError
from nlpexp.models.tokenizers import encodings

# A token carries its link and its marks above its id, so that windows and templates move all without knowing.
LINK_SHIFT, MARK_SHIFT = 32, 64
PART_CHARACTERS = 200_000
CALL_CHARACTERS = 200_000

_LAST_WORD = regex.compile(r"(?r)(?<=\S) (?=\S)")


def _parts(text: str) -> Iterator[tuple[int, str]]:
    """A very long text is cut before a space, where a tokenizer starts a new word anyway."""
    start = 0
    while len(text) - start > PART_CHARACTERS:
        stop = start + PART_CHARACTERS
        if found := _LAST_WORD.search(text, stop - PART_CHARACTERS // 2, stop):
            stop = found.start()
        yield start, text[start:stop]
        start = stop
    yield start, text[start:]


def _tokenize(tokenizer: Any, texts: Sequence[str], *, offsets: bool) -> Iterator[tuple[int, list[int], Any]]:
    """The number of a text, ids and offsets, for each part. A tokenizer holds some 200 bytes for each character."""

    def call(parts: list[tuple[int, int, str]]) -> Iterator[tuple[int, list[int], Any]]:
        found = encodings(tokenizer, [text for _, _, text in parts], offsets=offsets)
        for (number, start, _), one in zip(parts, found, strict=True):
            yield number, one.ids, np.array(one.offsets, np.int32).reshape(-1, 2) + start if offsets else None

    held, size = list[tuple[int, int, str]](), 0
    for number, text in enumerate(texts):
        for start, part in _parts(text):
            held.append((number, start, part))
            if (size := size + len(part)) >= CALL_CHARACTERS:
                yield from call(held)
                held, size = [], 0
    if held:
        yield from call(held)


def pieces_of(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Token ids with nothing added. A `<mask>` or `[SEP]` in the user's text stays text."""
    pieces: list[list[int]] = [[] for _ in texts]
    known: dict[int, int] = {}  # millions of equal numbers would each be an object of their own
    for number, ids, _ in _tokenize(tokenizer, texts, offsets=False):
        pieces[number] += map(known.setdefault, ids, ids) if pieces[number] else ids
    return pieces


def pieces_with_offsets(tokenizer: Any, texts: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The same as an array, each with its [tokens, 2] character offsets."""
    found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in texts]
    for number, ids, offsets in _tokenize(tokenizer, texts, offsets=True):
        found[number].append((np.array(ids, np.int32), offsets))
    return [(np.concatenate([ids for ids, _ in parts]), np.concatenate([at for _, at in parts])) for parts in found]


def linked_pieces(
    tokenizer: Any, linker: Linker | None, texts: Sequence[str], lexicon: Lexicon | None = None
) -> list[list[int]]:
    if not (linker or lexicon) or not texts:
        return pieces_of(tokenizer, texts)
    return [
        [id + extra for id, extra in zip(ids.tolist(), carried(text, offsets, linker, lexicon), strict=True)]
        for text, (ids, offsets) in zip(texts, pieces_with_offsets(tokenizer, texts), strict=True)
    ]


def carried(text: str, offsets: np.ndarray, linker: Linker | None, lexicon: Lexicon | None) -> list[int]:
    """What to add to the id of the token at each of the offsets."""
    links = link_tokens(linker.link(text) if linker else [], offsets)[0].tolist()
    marks = lexicon.marks(text, offsets) if lexicon else [0] * len(links)
    return [(link << LINK_SHIFT) + (mark << MARK_SHIFT) for link, mark in zip(links, marks, strict=True)]


def id_columns(pieces: Sequence[int], linker: Linker | None, lexicon: Lexicon | None = None) -> dict[str, np.ndarray]:
    """An example's `ids`; with a linker its `links`, and with a lexicon its `marks`."""
    if not (linker or lexicon):
        return {"ids": np.array(pieces, np.int32)}
    more = {}
    if lexicon:
        marks = b"".join((piece >> MARK_SHIFT).to_bytes(len(lexicon.kinds), "little") for piece in pieces)
        more["marks"], pieces = np.frombuffer(marks, np.uint8), [piece % (1 << MARK_SHIFT) for piece in pieces]
    links, ids = np.divmod(np.array(pieces, np.int64), 1 << LINK_SHIFT)
    return {"ids": ids.astype(np.int32)} | ({"links": links.astype(np.int32)} if linker else {}) | more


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
