"""A dictionary of train's spans, and each word's commonest tag."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from nlpexp.tasks.tagging.schemes import Scheme
from nlpexp.tasks.tagging.spans import Span

LONGEST = 30  # words in an entry

Tagged = Sequence[tuple[Sequence[str], Sequence[str]]]
Tagger = Callable[[Sequence[str]], list[str]]


def commonest_tags(train: Tagged) -> Tagger:
    """A new word gets the commonest tag among the words that train has only once."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for words, tags in train:
        for word, tag in zip(words, tags, strict=True):
            counts[word][tag] += 1
    usual = {word: tags.most_common(1)[0][0] for word, tags in counts.items()}
    rare = Counter(tag for word, tag in usual.items() if counts[word].total() == 1) or Counter(usual.values())
    other = rare.most_common(1)[0][0]
    return lambda words: [usual.get(word, other) for word in words]


def dictionary(train: Tagged, scheme: Scheme, lists: Sequence[Sequence[tuple[str, ...]]] = ()) -> Tagger:
    """The leftmost, longest match. An entry that is a span in under half of its matches in train is dropped.

    The names of each of `lists` join it, under the type that train most often gives to those that it has.
    """
    types: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for words, tags in train:
        for kind, start, end in scheme.spans(tags):
            if end - start <= LONGEST:
                types[tuple(words[start:end])][kind] += 1
    entries = {entry: kinds.most_common(1)[0][0] for entry, kinds in types.items()}
    for names in lists:
        votes = Counter(entries[name] for name in names if name in types)
        for kind, _ in votes.most_common(1):
            entries = dict.fromkeys(names, kind) | entries
    openings = {entry[:size] for entry in entries for size in range(1, len(entry) + 1)}

    def matches(words: Sequence[str]) -> list[Span]:
        found, start = [], 0
        while start < len(words):
            end = longest = start
            while end < len(words) and (opening := tuple(words[start : end + 1])) in openings:
                end += 1
                longest = end if opening in entries else longest
            if longest > start:
                found.append(Span(entries[tuple(words[start:longest])], start, longest))
            start = max(longest, start + 1)
        return found

    seen = Counter(tuple(words[start:end]) for words, _ in train for _, start, end in matches(words))
    entries = {entry: kind for entry, kind in entries.items() if 2 * types.get(entry, Counter()).total() >= seen[entry]}
    return lambda words: scheme.tags(matches(words), len(words))
