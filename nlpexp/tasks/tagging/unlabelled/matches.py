"""A lexicon's matches in unlabelled sentences, in place of tagged ones.

A list misses most names, so a word without a match is unknown. It counts as `O` only where it looks less like a name
than nearly all names do that were hidden from the list on purpose: the spies of Liu et al. (ICML 2002).
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import regex

from nlpexp.data.cache import Example
from nlpexp.data.lexicon import LISTED, Lexicon, read_names
from nlpexp.data.spool import pick
from nlpexp.errors import ConfigError, DataError
from nlpexp.tasks.lexicon import FROM_GRAPH, TRAIN_ALONE
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE
from nlpexp.tasks.tagging.spans import Span

UNKNOWN = "unknown"
MOST_WORDS = 100_000  # that are compared with the names
MOST_SENTENCES, PER_NAME = 150, 3  # a model learns frequent names by heart, and little else from them
LEAST_NAMES = 4
LOST = 0.05  # the share of hidden names' words that may pass for O

_SHAPES = {regex.compile(rf"\p{{{kind}}}+"): sign for kind, sign in {"Lu": "A", "Ll": "a", "Lo": "a", "N": "0"}.items()}


@dataclass(slots=True, kw_only=True)
class Matched(Sentence):
    unknown: list[str] = field(default_factory=list)
    """Tags that mark the words which nothing is known of. In `tags` those are `O`."""


def in_place_of_rows(task: Any, pool: Sequence[Sentence]) -> list[Sentence]:
    if task.lexicon in (None, FROM_GRAPH, TRAIN_ALONE):
        raise ConfigError("To start without tags, add task.lexicon=FILE, with a name, a tab and its type on each line.")
    if task.scheme not in ("auto", BIO.name) or task.passage_words:
        raise ConfigError("task.scheme and task.passage_words are about tagged rows. Drop them.")
    return matched_sentences(read_names(task.lexicon), pool, task.lexicon)


def known_words(windows: Iterable[Example], marked: Sentence) -> Iterator[Example]:
    """Without a position for any word that is `marked` as unknown. The model still reads those."""
    is_known, done = np.array(marked.tags) == OUTSIDE, 0
    for window in windows:
        kept = is_known[done : (done := done + len(window["starts"]))]
        if kept.any():
            yield window | {key: window[key][kept] for key in ("starts", "sizes", "labels")}


def matched_sentences(listed: Mapping[str, list[str]], pool: Sequence[Sentence], place: str) -> list[Sentence]:
    """`context` records: some sentences for each name that the pool has."""
    lexicon = Lexicon([LISTED, *(LISTED + kind for kind in listed)], dict(listed))
    matches = [list(_matches(lexicon, sentence)) for sentence in pool]
    names = [
        [" ".join(one.tokens[start:end]) for _, start, end in some] for one, some in zip(pool, matches, strict=True)
    ]
    chosen = _chosen(matches, names)
    if (found := len({name for at in chosen for name in names[at]})) < LEAST_NAMES:
        raise DataError(
            f"Only {found} typed names of {place} occur in {len(pool):,} unlabelled texts, and it takes {LEAST_NAMES} "
            "to start from. Add names, each with a tab and its type, or label some rows."
        )
    room = int(np.searchsorted(np.cumsum([len(sentence.tokens) for sentence in pool]), MOST_WORDS))
    studied = np.array([*chosen, *sorted({*range(room)} - {*chosen})])
    is_outside = _unlike_names(pick(pool, studied), pick(matches, studied), pick(names, studied))
    return [_record(pool[at], matches[at], outside) for at, outside in zip(chosen, is_outside, strict=False)]


def _matches(lexicon: Lexicon, sentence: Sentence) -> Iterator[Span]:
    """The leftmost and longest ones, of whole words. A name of several types has none."""
    by_character = all(len(word) == 1 for word in sentence.tokens)
    text, starts = sentence.spelled_out(by_character)
    firsts = {start: index for index, start in enumerate(starts)}
    stops, covered = {start + len(sentence.tokens[index]): index + 1 for start, index in firsts.items()}, 0
    for start, end, kinds in lexicon.find(text):
        if start >= covered and start in firsts and end in stops:
            types, covered = [lexicon.kinds[kind].removeprefix(LISTED) for kind in kinds - {0}], end
            yield Span(types[0] if len(types) == 1 else "", firsts[start], stops[end])


def _chosen(matches: Sequence[list[Span]], names: Sequence[list[str]]) -> list[int]:
    """Each name gets one sentence before any gets a second, and the types take turns."""
    seen, places, turns = Counter[str](), Counter[str](), {}
    for at, (spans, some) in enumerate(zip(matches, names, strict=True)):
        typed = [(seen[name], kind, name) for (kind, _, _), name in zip(spans, some, strict=True) if kind]
        if typed and (rarest := min(typed))[0] < PER_NAME:
            seen.update(some)
            places[key := f"{rarest[0]} {rarest[1]}"] += 1
            turns[at] = rarest[0], places[key]
    return sorted(sorted(turns, key=turns.__getitem__)[:MOST_SENTENCES])


def _looks(words: Sequence[str], vocabulary: set[str]) -> Iterator[list[str]]:
    """Of each word. They leave out which word it is, or a common name that the list lacks would look like none."""
    shapes = list(words)
    for pattern, sign in _SHAPES.items():
        shapes = [pattern.sub(sign, shape) for shape in shapes]
    around = ["", *map(str.lower, words), ""]
    for at, word in enumerate(words):
        shape, is_also_lower = shapes[at], word != word.lower() and word.lower() in vocabulary
        yield [
            f"shape {shape} {is_also_lower}",
            f"first {shape} {not at}",
            f"ending {word[-3:].lower()}",
            f"before {around[at]}",
            f"after {around[at + 2]}",
        ]


def _unlike_names(
    sentences: Sequence[Sentence], matches: Sequence[list[Span]], names: Sequence[list[str]]
) -> list[np.ndarray]:
    """For each sentence's words. Each half of the names is hidden in turn."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    words = {word for sentence in sentences for word in sentence.tokens}
    looks = CountVectorizer(analyzer=list).fit_transform(x for one in sentences for x in _looks(one.tokens, words))
    ordered = sorted({name for some in names for name in some}, key=lambda name: (zlib.crc32(name.encode()), name))
    half_of, halves = {name: number % 2 for number, name in enumerate(ordered)}, []
    for sentence, spans, some in zip(sentences, matches, names, strict=True):
        halves.append(np.full(len(sentence.tokens), -1))
        for (_, start, end), name in zip(spans, some, strict=True):
            halves[-1][start:end] = half_of[name]
    half, margins = np.concatenate(halves), 0
    for hidden in range(2):
        model = LogisticRegression(C=0.1, solver="liblinear", class_weight="balanced", random_state=0)
        scores = model.fit(looks, half == 1 - hidden).decision_function(looks)
        margins += np.quantile(scores[half == hidden], LOST) - scores
    return np.split(np.asarray(margins) > 0, np.cumsum(list(map(len, halves))))


def _record(sentence: Sentence, matches: list[Span], is_outside: np.ndarray) -> Matched:
    is_known = is_outside.copy()
    for kind, start, end in matches:
        is_known[start:end] = bool(kind)
    given: dict[str, Any] = {part.name: getattr(sentence, part.name) for part in fields(Sentence)}
    tags = BIO.tags([span for span in matches if span.type], len(is_known))
    unknown = [OUTSIDE if known else BIO.spell("B", UNKNOWN) for known in is_known]
    given |= {"tags": tags, "labelled": True, "context": True}
    return Matched(**given, unknown=unknown)
