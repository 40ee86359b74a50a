"""Words to pieces, and long sentences to overlapping windows."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import Linker
from nlpexp.data.lexicon import Lexicon
from nlpexp.tasks.frame import LINK_SHIFT, Frame, carried, id_columns, pieces_of, room_beside
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.windows import widened, windows_with_context

WORDS_REMEMBERED = 500_000


class WindowEncoder:
    def __init__(
        self, tokenizer: Any, limit: int, overlap: float, linker: Linker | None = None, context: int = 0
    ) -> None:
        self.tokenizer, self.overlap, self.linker, self.context = tokenizer, overlap, linker, context
        self.opening, self.closing = Frame.of(tokenizer, pair=False).specials
        self.room = room_beside(limit, len(self.opening) + len(self.closing))
        self.unknown = tokenizer.unk_token_id if tokenizer.unk_token_id is not None else tokenizer.eos_token_id
        self._pieces: dict[str, list[int]] = {}

    def learn(self, sentences: Sequence[Sentence]) -> None:
        """Tokenise the new words in one call. Each follows a space, as it would inside a sentence."""
        if len(self._pieces) > WORDS_REMEMBERED:
            self._pieces.clear()
        parts = (part for row in sentences for part in (row.tokens, row.words_before, row.words_after))
        new = list({word for part in parts for word in part if word not in self._pieces})
        self._pieces.update(zip(new, pieces_of(self.tokenizer, [f" {word}" for word in new]), strict=True))

    def encode(
        self,
        sentence: Sentence,
        labels: Sequence[int],
        findings: Findings,
        by_character: bool = False,
        cuts: Sequence[int] = (),
        lexicon: Lexicon | None = None,
    ) -> Iterator[dict[str, Any]]:
        """For each window: its ids, and for each word that it owns the first position, piece count and label.

        A new window starts at each of the words `cuts`.
        """
        words = [self._pieces[word] for word in sentence.tokens]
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
        shift = len(sentence.words_before)
        words[:0] = [self._pieces[word] for word in sentence.words_before]
        words += [self._pieces[word] for word in sentence.words_after]
        sizes, bounds = [len(pieces) for pieces in words], [shift + at for at in (0, *cuts, len(labels))]
        windows = [
            [range(first + part.start, first + part.stop) for part in window]
            for first, stop in pairwise(bounds)
            for window in windows_with_context(sizes[first:stop], self.room, self.overlap)
        ]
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
