"""An ARPA file, read by KenLM, with its words as a CTC vocabulary spells them."""

import hashlib
import os
import re
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nlpexp.data.text import open_text, read_lines
from nlpexp.errors import DataError, import_extra
from nlpexp.tasks.speech.ngrams import UNKNOWN, NgramModel, read_unigrams, strict_arpa

KEY = "task.language_model"
FILE = "language_model.arpa"
SPACE = "|"  # in a model of characters
FEW_WORDS, SELDOM = 1000, 0.05
USUAL_ORDER = {"words": 3, "characters": 5}

Units = Literal["words", "characters"]


def require_flashlight() -> None:
    import_extra("flashlight.lib.text.decoder", extra="decoder", needed_by="A language model or a hotword")


def units_of(text: str, units: Units) -> list[str]:
    return text.split() if units == "words" else list(SPACE.join(text.split()))


def estimate(texts: Iterable[str], units: Units, order: int | None = None) -> NgramModel:
    return NgramModel((units_of(text, units) for text in texts), order or USUAL_ORDER[units])


@contextmanager
def _without_chatter() -> Iterator[None]:
    """KenLM draws a progress bar and gives advice on the process's own stderr."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


class Arpa:
    """A file that is laid out as KenLM wants it."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path

    @cached_property
    def unigrams(self) -> dict[str, float]:
        with self.path.open(encoding="utf-8") as file:
            return read_unigrams(enumerate((line.rstrip("\n") for line in file), 1), self.name)

    @cached_property
    def units(self) -> Units:
        singles = sum(len(word) == 1 for word in self.unigrams)
        return "characters" if singles > 0.9 * len(self.unigrams) else "words"

    @cached_property
    def scorer(self) -> Any:
        """Its ids are the places in `unigrams`, and the next one is any other word. Its scores are log10."""
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        try:
            with _without_chatter():
                return KenLM(str(self.path), Dictionary([*self.unigrams, UNKNOWN]))
        except (RuntimeError, ValueError) as error:
            reason = re.split(r"threw \w+.*\n", str(error))[-1]
            reason = ".".join(part for part in reason.split(".") if "build_binary" not in part)
            raise DataError(f"{KEY}: {self.name} cannot be used: {' '.join(reason.split())[:300]}") from error


class LanguageModel(Arpa):
    """It holds a copy of its file, since KenLM reads only one layout of plain text, and the original may change."""

    def __init__(self, name: str) -> None:
        require_flashlight()
        descriptor, copy = tempfile.mkstemp(".arpa")
        os.close(descriptor)  # on Windows, KenLM could not open a file that is held here
        super().__init__(name, Path(copy))
        self._source = hashlib.sha256()
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    @classmethod
    def read(cls, path: Path) -> "LanguageModel":
        if not path.is_file():
            raise DataError(f"{KEY}: there is no file {path}. Name an ARPA file, or train for the transcripts.")
        model = cls(str(path))
        try:
            model.unigrams = read_unigrams(read_lines(path, None), str(path))
            with open_text(path, None) as text, model.path.open("w", encoding="utf-8", newline="") as copy:
                assert isinstance(text, TextIOWrapper)
                text.reconfigure(newline=None)
                # SRILM and others may put remarks first, which KenLM refuses.
                opening = next((line for line in text if line.strip() == "\\data\\"), "").strip() + "\n"
                lines = model._digested(chain([opening], text, ["\n"]))
                copy.write(next(lines))
                copy.writelines(strict_arpa(lines, str(path)))
                deque(lines, 0)  # what follows the end
        except Exception as error:  # each kind of packing raises its own
            if isinstance(error, UnicodeError) or "dataset.encoding" in str(error):
                raise DataError(f"{KEY}: {path} is not UTF-8 text. Use the ARPA file, not KenLM's binary.") from error
            if isinstance(error, DataError):
                raise
            raise DataError(f"{KEY}: {path} cannot be read: {error}.") from error
        return model

    def _digested(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._source.update(line.encode())
            yield line

    @classmethod
    def of_texts(cls, texts: Iterable[str], units: Units) -> "LanguageModel":
        model = cls("the model of train's transcripts")
        with model.path.open("w", encoding="utf-8", newline="") as file:
            estimate(texts, units).write(file)
        return model

    @cached_property
    def is_closed(self) -> bool:
        """Whether it has few words, and hardly expects a sentence to open with any other."""
        size = len(self.unigrams)
        log_chance = self.scorer.score(self.scorer.start(False), size)[1]
        return self.units == "words" and size <= FEW_WORDS and size * 10**log_chance < SELDOM

    def digest(self) -> str:
        """Of the text that `read` was given."""
        return self._source.hexdigest()


class Weights(NamedTuple):
    language: float
    word: float
    spelling: float = 0.0
    """In log10, for each character of a word that the language model lacks."""
    hotword: float = 0.0


# For a small model of open text, a large one, and one of a few commands, which the speaker is all but sure to keep to.
OPEN, LARGE, CLOSED = Weights(0.2, 0.0, 0.15), Weights(0.5, 0.0, 0.15), Weights(3.0, 12.0, 3.0)
MANY_WORDS = 50_000


def usual_weights(model: LanguageModel | None) -> Weights:
    if model is None:
        return OPEN
    return CLOSED if model.is_closed else LARGE if len(model.unigrams) >= MANY_WORDS else OPEN
