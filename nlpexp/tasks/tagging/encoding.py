"""Units to pieces, and long sentences to overlapping windows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import Linker
from nlpexp.data.lexicon import Lexicon
from nlpexp.tasks.frame import LINK_SHIFT, Frame, carried, id_columns, pieces_of, room_beside
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.windows import Window, widened, windows_with_context

WORDS_REMEMBERED = 500_000


def continuing(vocabulary: Any, unit: str, ids: list[int]) -> list[int]:
    """A unit's pieces inside a word, from those that it has as a word of its own."""
    prefix = getattr(vocabulary.model, "continuing_subword_prefix", None) or ""
    whole = vocabulary.token_to_id(prefix + unit)
    if whole is not None and vocabulary.decode([whole]).endswith(unit):  # a byte may be spelt like a letter
        return [whole]
    if not (first := vocabulary.id_to_token(ids[0]).lstrip("Ġ▁")):
        return ids[1:]
    return [vocabulary.token_to_id(prefix + first) or ids[0], *ids[1:]]


def windows_between(sizes: Sequence[int], bounds: Sequence[int], room: int, overlap: float) -> Iterator[Window]:
    """Of words with so many pieces. Each stretch between two `bounds` has windows of its own."""
    for first, stop in pairwise(bounds):
        for window in windows_with_context(sizes[first:stop], room, overlap):
            yield Window(*(range(first + part.start, first + part.stop) for part in window))


class WindowEncoder:
    def __init__(
        self, tokenizer: Any, limit: int, overlap: float, linker: Linker | None = None, context: int = 0
    ) -> None:
        self.tokenizer, self.overlap, self.linker, self.context = tokenizer, overlap, linker, context
        self.opening, self.closing = Frame.of(tokenizer, pair=False).specials
        self.room = room_beside(limit, len(self.opening) + len(self.closing))
        self.unknown = tokenizer.unk_token_id if tokenizer.unk_token_id is not None else tokenizer.eos_token_id
        self._pieces: dict[str, list[int]] = {}

    def learn(self, units: Iterable[str]) -> None:
        """Tokenise the new ones in one call. They are spelt as `Cutter` does."""
        if len(self._pieces) > WORDS_REMEMBERED:
            self._pieces.clear()
        new = list({unit for unit in units if unit not in self._pieces})
        as_words = pieces_of(self.tokenizer, [" " + unit.removeprefix(" ") for unit in new])
        vocabulary = self.tokenizer.backend_tokenizer
        for unit, ids in zip(new, as_words, strict=True):
            self._pieces[unit] = ids if unit[0] == " " or not ids else continuing(vocabulary, unit, ids)

    def encode(
        self,
        sentence: Sentence,
        units: Sequence[Sequence[str]],
        labels: Sequence[int],
        findings: Findings,
        by_character: bool = False,
        cuts: Sequence[int] = (),
        lexicon: Lexicon | None = None,
    ) -> Iterator[dict[str, Any]]:
        """For each window: its ids, and for each word that it owns the first position, piece count and label.

        `units` are those before it, its own and those after it. A new window starts at each of the words `cuts`.
        """
        before, words, after = ([self._pieces[unit] for unit in part] for part in units)
        for index, pieces in enumerate(words):
            if not pieces:
                words[index] = [self.unknown]
                findings.add("empty_words", sentence.place_of(index), "Words with no pieces are read as unknown tokens")
            elif len(pieces) > self.room:
                words[index] = pieces[: self.room]
                message = "Words longer than a window keep their tag and lose their last pieces; raise task.max_length"
                findings.add("cut_words", sentence.place_of(index), message)
        if self.linker or lexicon:
            words = _with_names(words, sentence, self.linker, lexicon, by_character)
        shift, words = len(before), before + words + after
        sizes, bounds = [len(pieces) for pieces in words], [shift + at for at in (0, *cuts, len(labels))]
        windows = list(windows_between(sizes, bounds, self.room, self.overlap))
        if len(windows) > len(cuts) + 1:
            findings.add("windowed", sentence.place, "Sentences above task.max_length are read in overlapping windows")
        for seen, owned in windows:
            seen = widened(seen, sizes, self.context, self.room) if self.context else seen
            ids = [*self.opening, *chain.from_iterable(words[seen.start : seen.stop]), *self.closing]
            starts = list(accumulate(sizes[seen.start : seen.stop], initial=len(self.opening)))
            yield id_columns(ids, self.linker, lexicon) | {
                "length": len(ids),
                "starts": np.array(starts[owned.start - seen.start : owned.stop - seen.start], np.int32),
                "sizes": np.array(sizes[owned.start : owned.stop], np.int32),
                "labels": np.array(labels[owned.start - shift : owned.stop - shift], np.int32),
            }


def _with_names(
    words: list[list[int]], sentence: Sentence, linker: Linker | None, lexicon: Lexicon | None, by_character: bool
) -> list[list[int]]:
    """Every piece of a word has the word's marks, and only the first can open a mention."""
    text, starts = sentence.spelled_out(by_character)
    offsets = np.array([(start, start + len(word)) for start, word in zip(starts, sentence.tokens, strict=True)])
    return [
        [id + (extra & ~(1 << LINK_SHIFT) if index else extra) for index, id in enumerate(pieces)]
        for pieces, extra in zip(words, carried(text, offsets.reshape(-1, 2), linker, lexicon), strict=True)
    ]
