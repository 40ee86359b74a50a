"""The speech task's way from frames to rows: decoding, its weights, and alignment."""

import logging
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import FiniteFloat, NonNegativeFloat, PositiveFloat, PositiveInt

from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError, DataError
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Aligning
from nlpexp.tasks.shapes import Prediction
from nlpexp.tasks.speech import alignment, cutting, hotwords
from nlpexp.tasks.speech.decoding import Frames, beam_search, read_words, spelt, timed
from nlpexp.tasks.speech.language_model import FILE, KEY, LanguageModel
from nlpexp.tasks.speech.records import Utterance
from nlpexp.tasks.speech.scoring import error_tallies
from nlpexp.tasks.speech.vocabulary import Vocabulary

if TYPE_CHECKING:
    from nlpexp.tasks.speech.guided import GuidedDecoder, Weights

log = logging.getLogger(__name__)

FROM_TRAIN = "train"
BEAM_SYMBOLS = 16  # of each frame
HELD_ROWS, TUNED_FRAMES = 5000, 30_000  # of dev; the second is ten minutes
LEAST_GAIN = 2  # errors on dev, for a change of the weights
LANGUAGE_WEIGHTS, BONUSES, SPELLINGS = (0, 0.2, 0.5, 1, 2, 3), (-2, 0, 2, 4), (0, 0.15, 1, 3)


@dataclass(kw_only=True)
class Transcribing(Task[Utterance], Aligning):
    settles_untrained = True

    normalize: bool = True
    beam_size: PositiveInt = 1
    language_model: str | None = None
    """An ARPA file, or `train`."""
    language_weight: Literal["auto"] | NonNegativeFloat = "auto"
    word_bonus: Literal["auto"] | FiniteFloat = "auto"
    hotwords: str | list[str] | None = None
    hotword_weight: PositiveFloat = 2.25

    def __post_init__(self) -> None:
        self.symbols: Vocabulary
        self.unspaced: bool
        self._hot: list[str] = []
        self._tuned: list[float] | None = None
        self._has_saved_model = False

    def plain(self, text: str) -> str:
        return self.symbols.normalise(text) if self.normalize else " ".join(text.split())

    def _reference(self, record: Utterance) -> str:
        """Targets and references are both this."""
        return self.plain(record.text)

    # What guides decoding

    @cached_property
    def _model(self) -> LanguageModel | None:
        return LanguageModel.read(Path(str(self.pretrained.config_from), FILE)) if self._has_saved_model else None

    @cached_property
    def _decoder(self) -> "GuidedDecoder":
        from nlpexp.tasks.speech.guided import GuidedDecoder

        return GuidedDecoder(self.symbols, self._model, unspaced=self.unspaced, beam=self.beam_size)

    def fit_guides(self, train: Sequence[Utterance]) -> None:
        if self.language_model == FROM_TRAIN:
            texts = map(self._reference, train)
            self._model = LanguageModel.of_texts(texts, "characters" if self.unspaced else "words")
        else:
            self._read_model()
        self._hot = self._spellable(hotwords.read_hotwords(self.hotwords), hotwords.KEY)

    def _read_model(self) -> None:
        self._model = LanguageModel.read(Path(self.language_model)) if self.language_model else None
        self._tuned = None
        if self._model:
            self._decoder.require_fit()

    def _spellable(self, given: Sequence[str], place: str) -> list[str]:
        for word in given:
            if not self._decoder.can_write(self.plain(word)):
                raise DataError(
                    f"{place}: the model has no symbols for the hotword {word!r:.60}. Write it as it sounds."
                )
        return list(map(self.plain, given))

    def readjust(self, keys: Collection[str]) -> None:
        if "language_model" in keys and self.language_model != FROM_TRAIN:
            self._read_model()
        elif "language_model" in keys and not self._has_saved_model:
            raise ConfigError(
                f"{KEY}={FROM_TRAIN}: the run did not keep its transcripts. Build the model with "
                "nlpexp lm input=<train's manifest> output=train.arpa, and name that file."
            )
        if "hotwords" in keys:
            self._hot = self._spellable(hotwords.read_hotwords(self.hotwords), hotwords.KEY)

    def sources(self) -> dict[str, Any]:
        is_given = self._model and self.language_model != FROM_TRAIN
        found = {"language model": is_given and self._model and self._model.digest(), "hotwords": self._hot}
        return {name: own for name, own in found.items() if own}

    def state(self) -> dict[str, Any]:
        own = {"language_model": bool(self._model), "decoding_weights": self._tuned, "hotwords": self._hot}
        return {key: value for key, value in own.items() if value}

    def load_state(self, state: dict[str, Any]) -> None:
        self._has_saved_model = state.get("language_model", False)
        self._tuned, self._hot = state.get("decoding_weights"), state.get("hotwords", [])

    def save_language_model(self, folder: Path) -> None:
        if self._model:
            shutil.copyfile(self._model.path, folder / FILE)

    def idle_guides(self) -> dict[str, str]:
        return dict.fromkeys(["language_weight", "word_bonus"] * (not self._model), f"there is no {KEY}")

    # Weights

    def _weights(self, chosen: Sequence[float] | None) -> "Weights":
        from nlpexp.tasks.speech.guided import Weights, usual_weights

        usual = Weights(*chosen) if chosen else usual_weights(self._model)
        given: dict[str, Any] = {"language": self.language_weight, "word": self.word_bonus}
        return usual._replace(**{key: own for key, own in given.items() if own != "auto"}, hotword=self.hotword_weight)

    def settling_rows(self) -> int:
        return HELD_ROWS * (bool(self._model) and "auto" in (self.language_weight, self.word_bonus))

    def settle(self, records: Sequence[Utterance], outputs: Sequence[Sequence[Frames]]) -> list[Prediction]:
        """One weight at a time, from the usual ones. The bonus makes up for the model's price, so it scales with it."""
        held = list(zip(records, map(Frames.joined, outputs), strict=True))
        share = min(1, TUNED_FRAMES / max(1, sum(len(frames) for _, frames in held)))
        pairs, metric = sample(held, size=max(1, int(share * len(held))), seed=0), next(iter(self.metrics()))

        @cache
        def errors(weights: "Weights") -> float:
            paths = (self._path(record, frames, weights).tolist() for record, frames in pairs)
            texts = (" ".join(word for word, _ in spelt(path, self.symbols.spellings)) for path in paths)
            return sum(
                error_tallies(self._reference(r), text, metric)[0] for (r, _), text in zip(pairs, texts, strict=True)
            )

        best = self._weights(None)
        for axis in ("language", "word", "spelling", "language"):
            ratio = best.word / best.language if best.language else 0
            tries = {
                "language": [(own, ratio * own, best.spelling) for own in LANGUAGE_WEIGHTS],
                "word": [(best.language, own * best.language, best.spelling) for own in BONUSES],
                "spelling": [(best.language, best.word, own) for own in SPELLINGS],
            }
            found = min(map(self._weights, tries[axis]), key=errors)
            best = found if errors(found) <= errors(best) - LEAST_GAIN else best
        self._tuned = list(best[:3])
        log.debug("Decoding weights, from dev: %s", best)
        return list(map(self.decode, records, outputs))

    # Rows

    def _path(self, record: Utterance, frames: Frames, weights: "Weights | None" = None) -> np.ndarray:
        hot = [*self._hot, *self._spellable(record.hotwords, record.place)]
        if hot or self._model:
            return self._decoder.path(frames, weights or self._weights(self._tuned), hot)
        if self.beam_size == 1:
            return frames.ids[:, 0]
        ranks = beam_search(
            frames.ids[:, :BEAM_SYMBOLS], frames.scores[:, :BEAM_SYMBOLS], self.symbols.blank, self.beam_size
        )
        return frames.ids[np.arange(len(frames)), np.array(ranks, int)]

    def _words(self, frames: Frames, path: np.ndarray) -> list[dict[str, Any]]:
        return read_words(path.tolist(), frames.of(path), frames.times, self.symbols.spellings, frames.loudness)

    def decode(self, record: Utterance, outputs: Sequence[Frames]) -> Prediction:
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
            words = self._words(frames, self._path(record, frames))
            text = " ".join(own["word"] for own in words)
        reference = self._reference(record) if record.labelled else None
        return {"audio": record.name, "text": text, "reference": reference, "words": words} | record.extent() | more

    def layouts(self) -> dict[str, Callable[[Sequence[Utterance], Sequence[Prediction]], str]]:
        return {"srt": cutting.srt, "vtt": cutting.vtt, "ctm": cutting.ctm}

    def to_align(self, record: Utterance, *, segments: bool) -> Utterance:
        if not record.labelled:
            raise DataError(
                f"{record.place}: there is no text to align. Give each recording its transcript, as `text`."
            )
        return replace(record, aligned=True, segmented=segments)

    def segments(self, record: Utterance, row: Prediction) -> list[Prediction]:
        source, start = record.sound.source, record.sound.offset
        shared = {"audio": str(source.resolve()) if isinstance(source, Path) else None}
        shared |= {"speaker": record.speaker} if record.speaker else {}
        return [
            {"id": f"{record.id}-{number}"} | shared | own | {"offset": round(start + own["offset"], 3)}
            for number, own in enumerate(row["segments"], 1)
        ]
