"""N-gram models by interpolated, modified Kneser-Ney (Chen and Goodman, 1998), and the ARPA format."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from nlpexp.errors import DataError

UNKNOWN, START, END = MARKS = ("<unk>", "<s>", "</s>")
USUAL_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # where the counts are too few or too even to give any
NEVER = -99.0
BLOCK = 100_000
ROUNDING = 0.1  # by which a log-probability may pass 0, as IRSTLM's do

_CELL = re.compile(r"[^ \t\n]+")  # other white space may be a word
_WORD = r"(?!</?S>)[^ \t\n]++"
_MARKS_IN_CAPITALS = {START.upper(): START, END.upper(): END}


@dataclass
class _Order:
    """The distinct n-grams of one length. `prefixes` and `suffixes` are rows of the order below."""

    prefixes: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray
    counts: np.ndarray
    opens: np.ndarray
    """Whether it begins with the start of a sentence."""
    chances: np.ndarray = field(init=False)
    backoffs: np.ndarray | None = None


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For the counts 0, 1, 2, and 3 or more."""
    times, sizes = np.bincount(counts.clip(max=5), minlength=6)[1:5], np.arange(1, 4)
    if not times.all():
        return USUAL_DISCOUNTS
    found = sizes - (sizes + 1) * times[0] / (times[0] + 2 * times[1]) * times[1:] / times[:-1]
    return np.array([0, *found]) if (found > 0).all() else USUAL_DISCOUNTS


def _count(stream: np.ndarray, size: int, order: int) -> list[_Order]:
    """`stream` holds the ids of all sentences, each between its two marks."""
    is_start, ids = stream == MARKS.index(START), np.arange(size, dtype=np.int32)
    counts = np.bincount(stream[~is_start], minlength=size)
    orders = [_Order(0 * ids, ids, 0 * ids, counts, ids == MARKS.index(START))]
    rows = stream  # of the n-gram that ends at each place, or -1
    for _ in range(order - 1):
        ends = 1 + np.flatnonzero((rows[:-1] >= 0) & ~is_start[1:]).astype(np.int32)
        keys, inverse, counts = np.unique(
            rows[ends - 1].astype(np.int64) * size + stream[ends], return_inverse=True, return_counts=True
        )
        prefixes, words = (part.astype(np.int32) for part in np.divmod(keys, size))
        suffixes = np.empty_like(words)
        suffixes[inverse] = rows[ends]
        orders.append(_Order(prefixes, words, suffixes, counts.astype(np.int32), orders[-1].opens[prefixes]))
        rows = np.full(len(stream), -1, np.int32)
        rows[ends] = inverse
    return orders


def _smooth(orders: Sequence[_Order]) -> None:
    lower = np.array([1 / (len(orders[0].words) - 1)])  # any word but the start
    for length, order in enumerate(orders, 1):
        counts = order.counts
        if length < len(orders):  # a lower order counts the distinct words before it
            counts = np.where(order.opens, counts, np.bincount(orders[length].suffixes, minlength=len(counts)))
        taken = _discounts(counts)[counts.clip(max=3)]
        totals, freed = (np.bincount(order.prefixes, weights, len(lower)) for weights in (counts, taken))
        backoffs = np.where(totals > 0, freed / totals.clip(min=1), 1)
        order.chances = (counts - taken) / totals[order.prefixes] + backoffs[order.prefixes] * lower[order.suffixes]
        lower = order.chances
        if length > 1:
            orders[length - 2].backoffs = backoffs


class NgramModel:
    def __init__(self, sentences: Iterable[Sequence[str]], order: int) -> None:
        """A sentence's units hold no white space. Empty sentences are skipped."""
        ids, stream = {mark: id for id, mark in enumerate(MARKS)}, array("i")
        self.sentences = 0
        for sentence in sentences:
            if known := [ids.setdefault(unit, len(ids)) for unit in sentence if unit not in (START, END)]:
                stream.extend([ids[START], *known, ids[END]])
                self.sentences += 1
        if not stream:
            raise DataError("There is no text to build a language model from. Give a sentence on each line.")
        self.units = list(ids)
        counted = _count(np.frombuffer(stream, np.int32), len(ids), order)
        self._orders = [grams for grams in counted if len(grams.words)]
        _smooth(self._orders)

    @property
    def sizes(self) -> list[int]:
        return [len(grams.words) for grams in self._orders]

    def write(self, file: IO[str]) -> None:
        file.write("\\data\\\n" + "".join(f"ngram {n}={size}\n" for n, size in enumerate(self.sizes, 1)))
        for length, size in enumerate(self.sizes, 1):
            file.write(f"\n\\{length}-grams:\n")
            for start in range(0, size, BLOCK):
                file.write("".join(self._lines(length, np.arange(start, min(size, start + BLOCK)))))
        file.write("\n\\end\\\n")

    def _lines(self, length: int, rows: np.ndarray) -> Iterator[str]:
        highest, columns, at = self._orders[length - 1], [], rows
        for order in reversed(self._orders[:length]):
            columns.append(map(self.units.__getitem__, order.words[at].tolist()))
            at = order.prefixes[at]
        grams = map(" ".join, zip(*reversed(columns), strict=True))
        logs = np.where(
            highest.words[rows] == MARKS.index(START), NEVER, np.log10(highest.chances[rows]).clip(max=0)
        ).tolist()
        if highest.backoffs is None:
            return map("{:.5f}\t{}\n".format, logs, grams)
        return map("{:.5f}\t{}\t{:.5f}\n".format, logs, grams, np.log10(highest.backoffs[rows]).tolist())


def read_unigrams(lines: Iterable[tuple[int, str]], name: str) -> dict[str, float]:
    """An ARPA file's words, without its marks, and the log10 of each one's chance."""
    found, rest = {}, iter(lines)
    if not any(line.strip() == "\\1-grams:" for _, line in rest):
        raise DataError(f"{name} is no ARPA file. To make one from text, run nlpexp lm input={name} output=lm.arpa.")
    for number, line in rest:
        if line.lstrip(" \t").startswith("\\"):
            break
        if cells := [cell for cell in line.replace("\t", " ").split(" ") if cell]:
            try:
                found[cells[1]] = float(cells[0])
            except (ValueError, IndexError) as error:
                raise DataError(f"{name}:{number}: expected a number and a word; found {line!r:.60}.") from error
    return {word: chance for word, chance in found.items() if word.lower() not in MARKS}


def strict_arpa(lines: Iterable[str], name: str) -> Iterator[str]:
    """The lines after `\\data\\` as KenLM wants them, however another tool has laid them out."""
    order = highest = 0
    usual = None
    for line in lines:
        if usual and usual.fullmatch(line):  # most lines, of which there may be a hundred million
            yield line
        elif not (cells := _CELL.findall(line)):
            continue
        elif cells[0].startswith("\\"):
            yield f"\n{cells[0]}\n"
            if cells[0] == "\\end\\":
                return
            order += 1
            usual = re.compile(r"-\S++\t" + " ".join([_WORD] * order) + r"(?:\t\S++)?" * (order < highest) + r"\n")
        elif not order:
            highest += cells[0] == "ngram"
            yield f"{cells[0]} {''.join(cells[1:])}\n"
        else:
            chance = cells[0] if cells[0][0] == "-" else _no_more_than_certain(cells[0], name)
            words = " ".join(_MARKS_IN_CAPITALS.get(word, word) for word in cells[1 : order + 1])
            backoff = cells[order + 1 :] if order < highest else ()  # nothing backs off to the highest order
            yield "\t".join([chance, words, *backoff]) + "\n"


def _no_more_than_certain(log_chance: str, name: str) -> str:
    if not float(log_chance) <= ROUNDING:
        raise DataError(f"{name} has the log-probability {log_chance}, which is above 0. Build the model again.")
    return "0"
