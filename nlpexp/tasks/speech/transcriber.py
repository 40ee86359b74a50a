"""From frames to rows: decoding, the tuning of its weights, and alignment."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.splits import sample
from nlpexp.errors import DataError
from nlpexp.tasks.shapes import Prediction
from nlpexp.tasks.speech import alignment, cutting
from nlpexp.tasks.speech.decoding import Frames, read_words, searched_path, spelt, timed
from nlpexp.tasks.speech.hotwords import KEY, read_hotwords
from nlpexp.tasks.speech.language_model import LanguageModel, Units, Weights, require_flashlight, usual_weights
from nlpexp.tasks.speech.planning import GUIDED_BEAM
from nlpexp.tasks.speech.records import Utterance
from nlpexp.tasks.speech.scoring import error_tallies
from nlpexp.tasks.speech.settings import SpeechSettings
from nlpexp.tasks.speech.vocabulary import NOISE, Vocabulary

if TYPE_CHECKING:
    from nlpexp.tasks.speech.guided import GuidedDecoder

TUNED_FRAMES = 30_000  # ten minutes
LEAST_GAIN = 2  # errors on dev, for a change of the weights
LANGUAGE_WEIGHTS, BONUSES, SPELLINGS = (0, 0.2, 0.5, 1, 2, 3), (-2, 0, 2, 4), (0, 0.15, 1, 3)


@dataclass(frozen=True)
class Transcriber:
    settings: SpeechSettings
    symbols: Vocabulary
    unspaced: bool
    model_source: LanguageModel | Path | None = None
    """A saved model's file is read only when it is needed, since `predict` may name another."""
    hotwords: Sequence[str] = ()
    in_fold: "Callable[[Utterance], Transcriber] | None" = None
    """For a held-out row of train, the one whose language model has not read that row."""

    @property
    def units(self) -> Units:
        return "characters" if self.unspaced else "words"

    def plain(self, text: str) -> str:
        """As targets and references are spelt."""
        return self.symbols.normalise(text) if self.settings.normalize else " ".join(text.split())

    def unknown_symbols(self, records: Sequence[Utterance]) -> tuple[list[tuple[str, list[str]]], float]:
        """Each place with its unknown characters, and their share of all."""
        texts = [self.plain(record.text) for record in records]
        found = [
            (r.place, some) for r, text in zip(records, texts, strict=True) if (some := self.symbols.encode(text)[1])
        ]
        return found, sum(len(some) for _, some in found) / max(1, sum(map(len, texts)))

    def inspect(self, records: Sequence[Utterance], findings: Findings) -> None:
        found, rate = self.unknown_symbols(records)
        common = " ".join(symbol for symbol, _ in Counter(c for _, some in found for c in some).most_common(10))
        message = f"{rate:.2%} of the text is unknown symbols ({common}); spell them out, or set task.vocabulary=train"
        for place, some in found:
            findings.add("unknown_symbols", place, message, len(some))
        digits = set(filter(str.isdecimal, self.symbols.spellings))
        for record in records:
            if marks := sum(not self.plain(mark) for mark in NOISE.findall(record.text)):
                findings.add(
                    "noise_marks", record.place, "Marks such as [noise] and <unk> are no words, and are left out", marks
                )
            if digits and not digits.isdisjoint(self.plain(record.text)):
                message = "Transcripts have digits, which a model must learn to write for number words; spell them out"
                findings.add("digits", record.place, message)

    @cached_property
    def language_model(self) -> LanguageModel | None:
        return LanguageModel.read(self.model_source) if isinstance(self.model_source, Path) else self.model_source

    @property
    def is_guided(self) -> bool:
        return bool(self.model_source or self.hotwords)

    def decoder_settings(self) -> dict[str, Any]:
        beam = self.settings.beam_size if self.settings.beam_size > 1 else GUIDED_BEAM
        return {"unspaced": self.unspaced, "beam": beam}

    @cached_property
    def _decoder(self) -> "GuidedDecoder":
        require_flashlight()
        from nlpexp.tasks.speech.guided import GuidedDecoder

        return GuidedDecoder(self.symbols, self.language_model, **self.decoder_settings())

    def with_language_model(self, file: str | None) -> "Transcriber":
        other = replace(self, model_source=LanguageModel.read(Path(file)) if file else None)
        if file:
            other._decoder.require_fit()
        return other

    def with_model_of(self, train: Sequence[Utterance]) -> "Transcriber":
        texts = (self.plain(record.text) for record in train)
        return replace(self, model_source=LanguageModel.of_texts(texts, self.units))

    def with_hotwords(self, given: str | list[str] | None) -> "Transcriber":
        return replace(self, model_source=self.language_model, hotwords=self._spellable(read_hotwords(given), KEY))

    def _spellable(self, given: Sequence[str], place: str) -> list[str]:
        for word in given:
            if not self._decoder.can_write(self.plain(word)):
                raise DataError(
                    f"{place}: the model has no symbols for the hotword {word!r:.60}. Write it as it sounds."
                )
        return list(map(self.plain, given))

    def weights(self, tuned: Sequence[float] | None) -> Weights:
        """The user's come first, then the tuned ones, then the usual."""
        usual = Weights(*tuned) if tuned else usual_weights(self.language_model)
        keys: dict[str, Any] = {"language": self.settings.language_weight, "word": self.settings.word_bonus}
        given = {name: value for name, value in keys.items() if value != "auto"}
        return usual._replace(**given, hotword=self.settings.hotword_weight)

    def tune(self, records: Sequence[Utterance], outputs: Sequence[Sequence[Frames]], metric: str) -> Weights:
        """One weight at a time, from the usual ones. The bonus makes up for the model's price, so it scales with it."""
        held = list(zip(records, map(Frames.joined, outputs), strict=True))
        share = min(1, TUNED_FRAMES / max(1, sum(len(frames) for _, frames in held)))
        pairs = sample(held, size=max(1, int(share * len(held))), seed=0)

        @cache
        def errors(weights: Weights) -> float:
            paths = (self._path(record, frames, weights).tolist() for record, frames in pairs)
            texts = (" ".join(word for word, _ in spelt(path, self.symbols.spellings)) for path in paths)
            return sum(
                error_tallies(self.plain(r.text), text, metric)[0] for (r, _), text in zip(pairs, texts, strict=True)
            )

        best = self.weights(None)
        for axis in ("language", "word", "spelling", "language"):
            ratio = best.word / best.language if best.language else 0
            tries = {
                "language": [(value, ratio * value, best.spelling) for value in LANGUAGE_WEIGHTS],
                "word": [(best.language, value * best.language, best.spelling) for value in BONUSES],
                "spelling": [(best.language, best.word, value) for value in SPELLINGS],
            }
            found = min(map(self.weights, tries[axis]), key=errors)
            best = found if errors(found) <= errors(best) - LEAST_GAIN else best
        return best

    def _path(self, record: Utterance, frames: Frames, tuned: Weights | None) -> np.ndarray:
        if self.in_fold:
            return self.in_fold(record)._path(record, frames, tuned)
        hot = [*self.hotwords, *self._spellable(record.hotwords, record.place)]
        if hot or self.language_model:
            return self._decoder.path(frames, self.weights(tuned), hot)
        if self.settings.beam_size == 1:
            return frames.ids[:, 0]
        return searched_path(frames, self.symbols.blank, self.settings.beam_size)

    def _words(self, frames: Frames, path: np.ndarray) -> list[dict[str, Any]]:
        return read_words(path.tolist(), frames.of(path), frames.times, self.symbols.spellings, frames.loudness)

    def decode(self, record: Utterance, outputs: Sequence[Frames], tuned: Weights | None) -> Prediction:
        frames, more = Frames.joined(outputs), {}
        if record.aligned:
            if not len(frames):
                raise DataError(
                    f"{record.place}: the sound is shorter than one frame, so nothing can be aligned to it."
                )
            found = alignment.align(frames, alignment.words_of(record.text), self.symbols)
            words, text = timed(found, frames.times, frames.loudness), record.text
            if record.segmented:
                heard = list(cutting.in_the_recording({"words": self._words(frames, frames.ids[:, 0]), "offset": 0}))
                more = {"segments": cutting.clips(words, heard, record.sound.seconds, self.plain)}
        else:
            words = self._words(frames, self._path(record, frames, tuned))
            text = " ".join(word["word"] for word in words)
        reference = self.plain(record.text) if record.labelled else None
        return {"audio": record.name, "text": text, "reference": reference, "words": words} | record.extent() | more
