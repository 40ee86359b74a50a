"""Copies and near copies among texts.

Copies differ only in case, spaces and signs. Near copies share most of their runs of four characters, which is judged
by one-permutation MinHash (Li et al., 2012): it hashes each run once, so a million rows take seconds.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

RUN = 4  # characters
BINS, BANDS = 64, 16
EMPTY = 2**16 - 1
NEAR = 0.7  # of the runs that either text has; one typing error in 30 letters leaves more
MOST_VARIANTS, MOST_VARIANT_SHARE = 10, 0.02  # more are a template, which new rows will follow too
CHUNK_CHARACTERS, CHUNK_TEXTS, CHUNK_PAIRS = 2**19, 2**13, 2**16
_SIGNS = re.compile(r"[\W_]+")


def _bare(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _SIGNS.sub("", folded) or folded


def hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Equal for copies."""
    return hashes(map(_bare, texts))


@dataclass(frozen=True)
class Copies:
    fingerprints: np.ndarray
    sets: np.ndarray
    """For each text, a number that it shares with its copies and near copies."""

    @classmethod
    def among(cls, texts: Iterable[str]) -> "Copies":
        parts = [(hashes(chunk), *_sketches(chunk)) for chunk in _chunks(map(_bare, texts))]
        prints, sketches, bands = map(np.concatenate, zip(*parts, strict=True))
        del parts
        _, firsts, exact = np.unique(prints, return_index=True, return_inverse=True)
        near = joined(len(firsts), exact[_near_pairs(firsts, sketches, bands)])
        is_template = np.bincount(near)[near] > max(MOST_VARIANTS, MOST_VARIANT_SHARE * len(firsts))
        return cls(prints, np.where(is_template, len(firsts) + np.arange(len(firsts)), near)[exact])


def joined(size: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `size` items, the number of the set that these [2, pairs] link it into."""
    from scipy import sparse

    links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk, characters = list[str](), 0
    for text in texts:
        if characters >= CHUNK_CHARACTERS or len(chunk) == CHUNK_TEXTS:
            yield chunk
            chunk, characters = [], 0
        chunk.append(text)
        characters += len(text)
    yield chunk


def _mixed(parts: Iterable[np.ndarray]) -> np.ndarray:
    total = np.zeros(1, np.uint32)
    for part in parts:
        total = (total ^ part) * np.uint32(0x9E3779B1)
        total ^= total >> 15
    return total


def _sketches(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """[texts, BINS]: the least hash that falls in each bin. And [texts, BANDS]: near copies agree in some band."""
    gap = "\0" * (RUN - 1)
    codes = np.frombuffer((gap.join(texts) + 2 * gap).encode("utf-32-le", "surrogatepass"), "<u4")
    rows = np.repeat(np.arange(len(texts)), [len(text) + len(gap) for text in texts])
    runs = _mixed(codes[start : start + len(rows)] for start in range(RUN))
    starts_in_text = codes[: len(rows)] != 0
    runs, rows = runs[starts_in_text], rows[starts_in_text]
    sketches = np.full((len(texts), BINS), EMPTY, np.uint16)
    np.minimum.at(sketches.ravel(), rows * BINS + runs % BINS, (runs >> 16).astype(np.uint16))
    # An empty bin borrows from the next full one, or all short texts would agree in their empty bands.
    places = np.where(np.tile(sketches != EMPTY, 2), np.arange(2 * BINS, dtype=np.uint8), 2 * BINS)
    next_full = np.minimum.accumulate(places[:, ::-1], 1)[:, ::-1][:, :BINS] % BINS
    filled = np.take_along_axis(sketches, next_full, 1)
    return sketches, _mixed(np.split(filled, BINS // BANDS, 1))


def _near_pairs(rows: np.ndarray, sketches: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """[2, pairs], among these rows. In each band a text is compared with the next that agrees with it there."""
    found = [np.empty((2, 0), np.int64)]
    for band in range(BANDS):
        keys = bands[rows, band].astype(np.uint64) << 32 | bands[rows, band - 1]
        order = rows[np.argsort(keys)]
        pairs = np.stack([order[:-1], order[1:]])[:, np.diff(bands[order, band]) == 0]
        for start in range(0, pairs.shape[1], CHUNK_PAIRS):
            first, second = sketches[some := pairs[:, start : start + CHUNK_PAIRS]]
            either = (first != EMPTY) | (second != EMPTY)
            found.append(some[:, ((first == second) & either).sum(1) >= NEAR * either.sum(1)])
    return np.concatenate(found, 1)
