"""What the speech task decides for the user."""

from collections.abc import Iterator
from dataclasses import dataclass

from nlpexp.config.plan import Decision
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.speech.settings import SpeechSettings

MAX_SYMBOLS = 512
GUIDED_BEAM = 64


@dataclass(frozen=True, kw_only=True)
class SpeechProfile:
    unspaced: bool = False
    turkic: bool = False
    has_hotwords: bool = False
    """Some rows bring their own."""


def plan_speech(
    settings: SpeechSettings, data: SpeechProfile, model: ModelProfile, *, max_length: int | None, names_tokenizer: bool
) -> Iterator[Decision]:
    if settings.vocabulary == "auto":
        if names_tokenizer:
            yield Decision("task.vocabulary", "checkpoint", "you named a tokenizer")
        elif any(name.endswith("CTC") for name in model.architectures):
            yield Decision("task.vocabulary", "checkpoint", "the model has a trained CTC head, which is kept")
        else:
            yield Decision("task.vocabulary", "train", "the model has no CTC head, so the transcripts give the symbols")
    if settings.orthography == "auto" and settings.normalize:
        if data.turkic:
            yield Decision("task.orthography", "turkic", "the transcripts tell ı from i, so I is the capital of ı")
        else:
            yield Decision("task.orthography", "standard", "the transcripts have few or no ı and İ")
    if max_length is None:
        yield Decision("task.max_length", MAX_SYMBOLS, "the usual limit, in symbols of a training transcript")
    if settings.beam_size == 1:
        if settings.language_model or settings.hotwords or data.has_hotwords:
            yield Decision("beam", GUIDED_BEAM, "a language model or a hotword needs a beam; task.beam_size sets it")
        else:
            yield Decision("beam", 1, "no language model or hotword needs a beam, so decoding is greedy")
    if data.unspaced:
        yield Decision("scored_units", "characters", "the transcripts are in a script without spaces")
    else:
        yield Decision("scored_units", "words", "the transcripts have spaces between words")
