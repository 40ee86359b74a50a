"""Decoding with a language model and hotwords, through flashlight's lexicon decoder.

That decoder writes only the words of its lexicon. So a first pass proposes words of the language model, and a second
chooses among those, the words as they were heard, and the hotwords.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flashlight.lib.text import decoder as flashlight

from nlpexp.errors import ConfigError
from nlpexp.tasks.speech.decoding import Frames, spelt
from nlpexp.tasks.speech.language_model import KEY, SPACE, Arpa, Units, Weights, units_of
from nlpexp.tasks.speech.vocabulary import Vocabulary

log = logging.getLogger(__name__)

LN_10 = math.log(10)
THRESHOLD = 40.0  # how far a hypothesis may trail the best, in log-probability
PROPOSALS = 20  # of the first pass's transcripts, whose words go on
SURE = math.log(0.9999)
PIECE = 1500  # frames; the decoder keeps all hypotheses of a piece
LEAST_CHANCE = -10.0  # log10; a model without <unk> gives other words none
IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class _Entry:
    """A word, a character or a hot phrase."""

    spelling: tuple[int, ...]
    ids: tuple[int, ...]
    """In the language model."""
    alone: float
    """Its score without context, which guides the search until it is whole."""
    extra: float


class _Scorer(flashlight.LM):
    """The second pass's. It is called once for each hypothesis that completes an entry."""

    def __init__(self, model: Any, entries: Sequence[_Entry], weight: float) -> None:
        super().__init__()
        self.model, self.entries, self.weight = model, entries, weight * LN_10

    def start(self, start_with_nothing: bool) -> Any:
        return self.model.start(start_with_nothing)

    def score(self, state: Any, index: int) -> tuple[Any, float]:
        entry, total = self.entries[index], 0.0
        for id in entry.ids:
            state, score = self.model.score(state, id)
            total += max(score, LEAST_CHANCE)
        return state, self.weight * total + entry.extra

    def finish(self, state: Any) -> tuple[Any, float]:
        state, score = self.model.finish(state)
        return state, self.weight * score


class GuidedDecoder:
    def __init__(self, symbols: Vocabulary, model: Arpa | None, *, unspaced: bool, beam: int) -> None:
        self.symbols, self.model, self.beam = symbols, model, beam
        self.units: Units = "characters" if unspaced or (model and model.units == "characters") else "words"
        space = symbols.spellings.index(" ") if " " in symbols.spellings else symbols.blank
        # Where word pieces open with their space, or characters stand alone, nothing closes a word.
        self._closes = self.units == "words" and space != symbols.blank and not symbols.has_word_pieces
        self._silence = space if self._closes else symbols.blank
        self._words = list(model.unigrams) if model else []

    def require_fit(self) -> None:
        """Raises for a model that is damaged, or of other units than the run writes."""
        model, symbols = self.model, self.symbols
        if model and model.scorer and model.units != self.units:
            raise ConfigError(
                f"{KEY}: the transcripts have no spaces, and {model.name} is a model of words. "
                "Build one with nlpexp lm units=characters."
            )
        if model and model.units == "characters" and symbols.has_word_pieces:
            raise ConfigError(
                f"{KEY}: {model.name} is of characters, and the run writes word pieces. Use one of words."
            )

    def _spelling(self, text: str) -> tuple[int, ...]:
        """Empty if the vocabulary cannot write it."""
        ids, unknown = self.symbols.encode(text)
        if unknown or not ids:
            return ()
        return (*ids, self._silence) if self._closes else tuple(ids)

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Each unit as it is written here. Of words that differ only in case, the commonest stands for all."""
        chances, found = self.model.unigrams if self.model else {}, dict[str, int]()
        for id in sorted(range(len(self._words)), key=lambda id: -chances[self._words[id]]):
            word = self._words[id]
            text = word if word == SPACE else self.symbols.normalise(word)
            if text and " " not in text:
                found.setdefault(text, id)
        return found

    def _trie(self, entries: Iterator[tuple[Sequence[int], int, float]]) -> Any:
        trie = flashlight.Trie(len(self.symbols.spellings), self._silence)
        for spelling, label, score in entries:
            trie.insert(spelling, label, score)
        trie.smear(flashlight.SmearingMode.MAX)
        return trie

    @cached_property
    def _lexicon(self) -> Any:
        assert self.model is not None
        chances, spellings = self.model.unigrams, {id: self._spelling(self._plain(t)) for t, id in self._ids.items()}
        if 2 * (usable := sum(map(bool, spellings.values()))) < len(chances):
            log.warning("The run can write only %d of the %d entries of %s", usable, len(chances), self.model.name)
        return self._trie((ids, id, chances[self._words[id]]) for id, ids in spellings.items() if ids)

    def _plain(self, unit: str) -> str:
        return " " if unit == SPACE and self.units == "characters" else unit

    def _entry(self, text: str, weights: Weights, *, hot: bool) -> _Entry:
        units = [text] if text == SPACE else units_of(text, self.units)
        ids, alone = tuple(self._ids.get(unit, len(self._words)) for unit in units), 0.0
        extra = (weights.word * len(units) if self.model else 0) + (weights.hotword * _length(text) if hot else 0)
        if self.model:
            if self.units == "words" and not hot:
                new = sum(len(unit) for unit in units if unit not in self._ids)
                extra -= weights.language * LN_10 * weights.spelling * new
            nothing = self.model.scorer.start(True)
            alone = (
                weights.language * LN_10 * sum(max(self.model.scorer.score(nothing, id)[1], LEAST_CHANCE) for id in ids)
            )
        return _Entry(self._spelling(self._plain(text)), ids, alone + extra, extra)

    def _search(self, scores: np.ndarray, trie: Any, scorer: Any, weight: float, bonus: float) -> list[Any]:
        options = flashlight.LexiconDecoderOptions(
            beam_size=self.beam,
            beam_size_token=min(scores.shape[1], Frames.SYMBOLS),
            beam_threshold=THRESHOLD,
            lm_weight=weight,
            word_score=bonus,
            unk_score=-math.inf,
            sil_score=0,
            log_add=True,
            criterion_type=flashlight.CriterionType.CTC,
        )
        search = flashlight.LexiconDecoder(options, trie, scorer, self._silence, self.symbols.blank, -1, [], False)
        return sorted(search.decode(scores.ctypes.data, *scores.shape), key=lambda result: -result.score)

    def can_write(self, text: str) -> bool:
        return bool(self._spelling(text))

    def path(self, frames: Frames, weights: Weights, hotwords: Sequence[str] = ()) -> np.ndarray:
        """A symbol for each frame."""
        hot = [self._entry(text, weights, hot=True) for text in hotwords]
        pieces = (self._piece(frames[part], weights, hot) for part in frames.pieces(self.symbols.blank, PIECE))
        return np.concatenate([frames.ids[:0, 0], *pieces])

    def _piece(self, frames: Frames, weights: Weights, hot: list[_Entry]) -> np.ndarray:
        groups, scores = self._emissions(frames)
        heard = [word for word, _ in spelt(frames.ids[:, 0].tolist(), self.symbols.spellings)]
        units = units_of(" ".join(heard), self.units)
        if self.model and weights.language:
            found = self._search(scores, self._lexicon, self.model.scorer, weights.language * LN_10, weights.word)
            words = (self._words[id] for result in found[:PROPOSALS] for id in result.words if id >= 0)
            units += [word if word == SPACE else self.symbols.normalise(word) for word in dict.fromkeys(words)]
        entries = [self._entry(unit, weights, hot=False) for unit in dict.fromkeys(units)]
        entries = [*{entry.spelling: entry for entry in (*entries, *hot) if entry.spelling}.values()]
        trie = self._trie((entry.spelling, index, entry.alone) for index, entry in enumerate(entries))
        scorer = _Scorer(self.model.scorer if self.model else flashlight.ZeroLM(), entries, weights.language)
        best, *_ = [*self._search(scores, trie, scorer, 1, 0), None]
        return frames.ids[:, 0] if best is None else np.array(best.tokens[1:])[groups]

    def _emissions(self, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's row, and [rows, symbols] log-probabilities. Frames in which nothing can happen share a row."""
        best, blank = frames.ids[:, 0], self.symbols.blank
        is_idle = (best == blank) & (frames.scores[:, 0] > SURE)
        joins = is_idle & np.roll(is_idle, 1) & np.roll(is_idle, 2) & np.roll(is_idle, 3) & np.roll(is_idle, -1)
        if not self._closes:  # the decoder lets the last symbol of an entry last only one frame
            joins |= (best == np.roll(best, 1)) & (best != blank)
        joins[0] = False
        groups, dense = np.cumsum(~joins) - 1, frames.dense(len(self.symbols.spellings))
        for id, spelling in enumerate(self.symbols.spellings):
            if not spelling:  # other special symbols write nothing either
                dense[:, blank] = np.maximum(dense[:, blank], dense[:, id])
        closing = np.full((1, dense.shape[1]), IMPOSSIBLE)
        closing[0, [blank, self._silence]] = 0
        return groups, np.ascontiguousarray(np.vstack([dense[~joins], closing]), np.float32)


def _length(text: str) -> float:
    """A hotword's bonus grows with its length, since a long one is seldom heard by accident."""
    return min(len(text.replace(" ", "").encode()), 12)
