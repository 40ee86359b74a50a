"""How near two notes are: their vectors' cosine, mixed with the words that they share and the links of train.

A note gains from links when it is linked, in train, to the query's nearest notes. Notes are recognised by a checksum of
their text, since another file may use the same ids for others.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from nlpexp.data.splits import sample
from nlpexp.tasks.lexical import terms
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.shapes import Entry

BUCKETS = 2**18  # words are hashed, so a saved model holds none of train's
NOTES_COUNTED = 50_000
LENDERS, SHARPNESS = 30, 10.0  # so many of the nearest notes lend their links, by a softmax of their scores
_TERM = np.dtype([("bucket", "<i4"), ("weight", "<f4")])
OPENING = 160  # characters of a body that an index keeps


class Mix(NamedTuple):
    """Beside 1 for the cosine."""

    lexical: float = 0.0
    links: float = 0.0


@dataclass
class Traits:
    """What ranking needs of some notes, beside their vectors."""

    words: Any  # sparse [notes, buckets], of unit length
    checksums: np.ndarray

    def __getitem__(self, rows: Any) -> "Traits":
        return Traits(self.words[rows], self.checksums[rows])

    def packed(self) -> list[bytes]:
        cells = np.rec.fromarrays([self.words.indices, self.words.data], dtype=_TERM).tobytes()
        ends = (self.words.indptr * _TERM.itemsize).tolist()
        sums = self.checksums.astype("<i8")
        return [head.tobytes() + cells[a:b] for head, a, b in zip(sums, ends, ends[1:], strict=False)]

    @classmethod
    def unpacked(cls, rows: Sequence[bytes]) -> "Traits":
        cells = np.frombuffer(b"".join(row[8:] for row in rows), _TERM)
        ends = np.cumsum([0, *((len(row) - 8) // _TERM.itemsize for row in rows)])
        words = sparse.csr_array((cells["weight"].copy(), cells["bucket"].copy(), ends), (len(rows), BUCKETS))
        return cls(words, np.frombuffer(b"".join(row[:8] for row in rows), "<i8").copy())


def checksum(note: Content) -> int:
    text = f"{note.title}\0{note.body}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)


def _spelt(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()


def _array(text: str, kind: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), kind)


def _counts(notes: Sequence[Content], *, pairs: bool) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    options = {"tokenizer": terms, "token_pattern": None, "alternate_sign": False, "norm": None, "dtype": np.float32}
    return HashingVectorizer(n_features=BUCKETS, ngram_range=(1, 1 + pairs), **options).transform(
        map(Content.text, notes)
    )


@dataclass
class Ranker:
    """Its fields are JSON."""

    rarity: str
    """The inverse document frequency of each bucket."""
    links: str
    """Pairs of checksums, each way round, in order."""
    word_pairs: bool

    @classmethod
    def fit(cls, notes: Sequence[Content], links: Iterable[tuple[Content, Content]], *, word_pairs: bool) -> "Ranker":
        notes = sample(notes, size=NOTES_COUNTED, seed=0)
        seen_in = np.bincount(_counts(notes, pairs=word_pairs).indices, minlength=BUCKETS)
        rarity = 1 + np.log((1 + len(notes)) / (1 + seen_in))
        pairs = np.array([(checksum(a), checksum(b)) for a, b in links], "<i8").reshape(-1, 2)
        return cls(
            _spelt(rarity.astype("<f2")), _spelt(np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0)), word_pairs
        )

    @cached_property
    def _rarity(self) -> np.ndarray:
        return _array(self.rarity, "<f2").astype(np.float32)

    @cached_property
    def _links(self) -> np.ndarray:
        return _array(self.links, "<i8").reshape(-1, 2).T.copy()

    @property
    def has_links(self) -> bool:
        return self._links.size > 0

    def traits(self, notes: Sequence[Content]) -> Traits:
        words = _counts(notes, pairs=self.word_pairs)
        words.data = (1 + np.log(words.data)) * self._rarity[words.indices]
        lengths = np.sqrt(np.add.reduceat(words.data**2, words.indptr[:-1]))  # every text has a term
        words.data /= np.repeat(lengths, np.diff(words.indptr))
        return Traits(words, np.array(list(map(checksum, notes)), np.int64))

    def rescore(self, query: Entry, cosines: np.ndarray, traits: Sequence[bytes], mix: Mix) -> np.ndarray:
        pool = self.among(Traits.unpacked(traits))
        return pool.scores(torch.from_numpy(cosines)[None], Traits.unpacked([query.traits]), mix)[0].numpy()

    def among(self, pool: Traits) -> "Pool":
        sources, targets = self._links
        first, last = (np.searchsorted(sources, pool.checksums, side) for side in ("left", "right"))
        degrees = last - first
        rows = np.repeat(np.arange(len(degrees)), degrees)
        wanted = targets[np.arange(len(rows)) + np.repeat(first - (np.cumsum(degrees) - degrees), degrees)]
        order = np.argsort(pool.checksums, kind="stable")
        columns = order[np.searchsorted(pool.checksums, wanted, sorter=order).clip(max=len(order) - 1)]
        found = pool.checksums[columns] == wanted
        shares = (degrees[rows[found]] ** -0.5).astype(np.float32)  # a note with many links says less by each
        return Pool(pool, sparse.csr_array((shares, (rows[found], columns[found])), (len(degrees),) * 2))


def index_entries(notes: Sequence[Content], ranker: Ranker | None) -> list[Entry]:
    traits = ranker.traits(notes).packed() if ranker else [b""] * len(notes)
    texts = (repr((note.title, note.body, note.tags)).encode() for note in notes)
    return [
        Entry(note.title, hashlib.blake2b(text, digest_size=16).digest(), packed, note.body[:OPENING])
        for note, text, packed in zip(notes, texts, traits, strict=True)
    ]


@dataclass
class Pool:
    traits: Traits
    links: Any  # sparse [notes, notes]

    def shared_words(self, queries: Traits) -> Tensor:
        """[queries, notes]"""
        if len(queries.checksums) == 1:  # a sparse product would first walk all buckets, twice
            return torch.from_numpy(self.traits.words @ queries.words.toarray()[0])[None]
        return torch.from_numpy((self.traits.words @ queries.words.T).T.toarray(order="C"))

    def lent(self, scores: Tensor, queries: Traits) -> Tensor:
        """From 0 to 1. A note gets all from itself, so that none of its partners passes it."""
        best, nearest = scores.topk(min(LENDERS, scores.shape[1]))
        shares = (SHARPNESS * best).softmax(1).nan_to_num().numpy()
        ends = np.arange(len(best) + 1) * best.shape[1]
        lenders = sparse.csr_array((shares.ravel(), nearest.numpy().ravel(), ends), tuple(scores.shape))
        same = queries.checksums[:, None] == self.traits.checksums
        return torch.from_numpy(np.maximum(np.sqrt((lenders @ self.links).toarray()), same))

    def scores(self, cosines: Tensor, queries: Traits, mix: Mix) -> Tensor:
        """[queries, notes], at most 1. A cosine of -inf rules a note out."""
        scores = cosines + mix.lexical * self.shared_words(queries) if mix.lexical else cosines
        scores = scores + mix.links * self.lent(scores, queries) if mix.links else scores
        return scores / (1 + sum(mix))
