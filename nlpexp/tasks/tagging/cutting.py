"""The one way in which a run cuts text into the units that get a tag.

A record is the reference, and its words end wherever a gold span does. The model never sees those words: it gets the
record's `view`, whose units follow from the input alone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import regex

from nlpexp.data.language import CJK
from nlpexp.tasks.frame import pieces_with_offsets
from nlpexp.tasks.tagging.records import Sentence, segment
from nlpexp.tasks.tagging.schemes import Scheme, TagSet
from nlpexp.tasks.tagging.spans import Edges, first_words, moved

CutName = Literal["words", "parts", "pieces", "characters"]

WORDS_REMEMBERED = 100_000

_RUNNING = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # no space between words, and several characters in one
PART = regex.compile(rf"(?:(?!{CJK})[\p{{L}}\p{{M}}\u200c\u200d])+|\d+|(?!\s)\X")
SYLLABLE = regex.compile(rf"[{_RUNNING}\p{{Hangul}}]")
LINE_END = regex.compile(r"[\n\v\f\r\x85\u2028\u2029]")
_GRAPHEME = regex.compile(r"\X")
_CJK_WORD = regex.compile(rf"{CJK}{{2}}")
# The spaces that a corpus of words has, and ordinary writing lacks.
_ADDED_SPACE = regex.compile(
    rf"""(?<=[{_RUNNING}])\ (?=[{_RUNNING}])
    | (?<=\p{{Hangul}})\ (?=(?:[은는이가을를의에와과도로]|에서|에게|으로)\b)     # Korean particles
    | (?<=\p{{L}})\ (?=['’]\ ?\p{{Ll}}) | (?<=\p{{L}}\ ['’])\ (?=\p{{Ll}})    # Ankara 'da, Ankara ' da
    | (?<=\p{{L}}['’])\ (?=\p{{L}})                                          # l' Italie""",
    regex.VERBOSE,
)


@dataclass(frozen=True)
class Cut:
    """Each is finer than the last. `parts` are runs of letters, runs of digits, and signs. `pieces` cuts the letters
    as the tokenizer does, and `characters` after each."""

    name: CutName = "words"
    knows_spaces: bool = True
    """False where train came as words, which hides where Thai or Korean has spaces."""
    closes_lines: bool = True

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Cut":
        return cls(**state.get("cut", {"closes_lines": False}))


def retagged(scheme: Scheme, layers: Sequence[list[str]], source: Edges, target: Edges) -> list[list[str]]:
    if not scheme.has_spans:
        return [[tags[bisect_right(source.starts, start) - 1] for start in target.starts] for tags in layers]
    return [scheme.tags(moved(scheme.spans(tags), source, target).values(), len(target.starts)) for tags in layers]


class Aligned(NamedTuple):
    tokens: list[str]
    gold: list[list[str]]
    found: list[list[str]]


def aligned(tagset: TagSet, record: Sentence, tokens: list[str], found: list[list[str]]) -> Aligned:
    """The reference and a prediction on words that suit both, so that spans are equal only if their characters are."""
    gold = tagset.gold(record)
    if record.text is None or tokens == record.tokens:
        return Aligned(record.tokens, gold, found)
    true, cut = (side.edges(tagset.by_character) for side in (record, replace(record, tokens=tokens)))
    starts = sorted({*true.starts, *cut.starts})
    words = [record.text[start:stop].rstrip() for start, stop in pairwise([*starts, len(record.text)])]
    both = Edges(starts, [start + len(word) for start, word in zip(starts, words, strict=True)])
    return Aligned(words, retagged(tagset.scheme, gold, true, both), retagged(tagset.scheme, found, cut, both))


def cut_word(word: str, cut: Cut, piece_ends: Callable[[str], Iterable[int] | None]) -> list[str]:
    """Its units, each spelt with a space before it unless it continues a run of letters.

    `piece_ends` gives the offsets at which a text's pieces end, or None if one is unknown to the tokenizer.
    """
    units = []
    for part in PART.findall(word):
        pieces = [part] if cut.name == "parts" else _GRAPHEME.findall(part)
        # WordPiece gives up on a whole run that is long or odd, which then stays in characters.
        if cut.name == "pieces" and len(pieces) > 1 and (found := piece_ends(f" {part}")) is not None:
            ends = set(accumulate(map(len, pieces))) & {end - 1 for end in found}
            pieces = [part[start:end] for start, end in pairwise(sorted({0, *ends, len(part)}))]
        is_open = SYLLABLE.match(part) and not cut.knows_spaces
        units += [pieces[0] if is_open else f" {pieces[0]}", *pieces[1:]]
    return units or [f" {word}"]


def line_offsets(text: str) -> list[int]:
    return [end.start() for end in LINE_END.finditer(text)]


class Cutter:
    def __init__(self, cut: Cut, tagset: TagSet, tokenizer: Any) -> None:
        self.cut, self.tagset, self.tokenizer = cut, tagset, tokenizer
        self._units = lru_cache(WORDS_REMEMBERED)(partial(cut_word, cut=cut, piece_ends=self._piece_ends))

    def _piece_ends(self, text: str) -> list[int] | None:
        [(ids, offsets)] = pieces_with_offsets(self.tokenizer, [text])
        return None if self.tokenizer.unk_token_id in ids.tolist() else offsets[:, 1].tolist()

    def spelt(self, words: Iterable[str]) -> list[str]:
        if self.cut.name == "words":
            return [f" {word}" for word in words]
        return [unit for word in words for unit in self._units(word)]

    def words_of(self, record: Sentence) -> list[str]:
        return record.tokens if record.text is None else segment(record.text, self.tagset.by_character)

    def spelt_in_context(self, record: Sentence) -> list[list[str]]:
        """The units before it, its own, and those after it."""
        before, after = record.words_before, record.words_after
        if record.text is not None and self.tagset.by_character:  # train was read before that was known
            before, after = (segment(" ".join(side), by_character=True) for side in (before, after))
        return [self.spelt(words) for words in (before, self.words_of(record), after)]

    def units(self, words: list[str]) -> list[str]:
        return words if self.cut.name == "words" else [unit.removeprefix(" ") for unit in self.spelt(words)]

    def view(self, record: Sentence) -> Sentence:
        """The record in units. A span that ends inside one is widened, which is for training alone."""
        if (units := self.units(self.words_of(record))) == record.tokens:
            return record
        by_character = self.tagset.by_character
        view = replace(record, tokens=units, text=record.spelled_out(by_character)[0], lines=())
        if record.tags:
            edges = (side.edges(by_character) for side in (record, view))
            view.tags, *view.nested = retagged(self.tagset.scheme, record.layers, *edges)
        return view

    def line_starts(self, record: Sentence, view: Sentence) -> list[int]:
        """The first unit of each line but the first."""
        ends = line_offsets(record.text) if self.cut.closes_lines and record.text else []
        return first_words(ends, view.spelled_out(self.tagset.by_character)[1]) if ends else []

    def out_of_reach(self, record: Sentence) -> list[str]:
        """The text of each gold span that no prediction can equal."""
        if record.text is None or not record.tags or not self.tagset.has_spans:
            return []
        true, cut = (side.edges(self.tagset.by_character) for side in (record, self.view(record)))
        starts, ends = set(cut.starts), set(cut.ends)
        return [
            record.text[start:end]
            for start, end in map(true.place, self.tagset.gold_spans(record))
            if start not in starts
            or end not in ends
            or (self.cut.closes_lines and LINE_END.search(record.text, start, end))
        ]


@dataclass(frozen=True, kw_only=True)
class Reach:
    """How well each cut suits train."""

    shares: dict[CutName, float]
    """Of the spans, those whose edges it has. Finer cuts are not tried once one has all."""
    characters_per_piece: float = 1.0
    is_raw: bool = True
    has_cjk_words: bool = False
    """Train came as Chinese or Japanese words, which raw text is not cut into."""

    @classmethod
    def of(cls, train: Sequence[Sentence], tagset: TagSet, tokenizer: Any) -> "Reach":
        is_raw = has_raw_text(train)
        words = [word for sentence in train if sentence.text is None for word in sentence.tokens]
        has_cjk_words = 20 * sum(bool(_CJK_WORD.search(word)) for word in words) > len(words)
        written = [_as_written(sentence) for sentence in train]
        spans = max(1, sum(len(tagset.gold_spans(sentence)) for sentence in train))
        shares: dict[CutName, float] = {}
        sizes = {}
        # Pieces depend on the neighbouring letters, and so would differ between a corpus of words and raw text.
        names: list[CutName] = ["words", "parts", "pieces", "characters"]
        for name in (name for name in names if is_raw or name != "pieces"):
            cutter = Cutter(Cut(name, closes_lines=False), tagset, tokenizer)
            shares[name] = 1 - sum(len(cutter.out_of_reach(sentence)) for sentence in written) / spans
            if name in ("pieces", "characters"):
                sizes[name] = sum(len(cutter.units(cutter.words_of(sentence))) for sentence in written)
            if shares[name] == 1:
                break
        ratio = sizes["characters"] / sizes["pieces"] if len(sizes) == 2 else 1.0
        return cls(shares=shares, characters_per_piece=ratio, is_raw=is_raw, has_cjk_words=has_cjk_words)


def has_raw_text(train: Iterable[Sentence]) -> bool:
    return all(sentence.text is not None for sentence in train)


def _as_written(sentence: Sentence) -> Sentence:
    """With the text that it will have as raw input."""
    if sentence.text is not None:
        return sentence
    tokens = ["".join(word.split()) or "_" for word in sentence.tokens]
    return replace(sentence, tokens=tokens, text=_ADDED_SPACE.sub("", " ".join(tokens)))
