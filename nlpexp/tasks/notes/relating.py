"""The notes task's way from vectors to neighbours: in a file, on dev, and in an index."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nlpexp.errors import ConfigError
from nlpexp.tasks.notes import retrieval
from nlpexp.tasks.notes.corpus import NoteCorpus, ask_for_bodies
from nlpexp.tasks.notes.ranking import Mix, Ranker, Traits
from nlpexp.tasks.notes.records import Note
from nlpexp.tasks.protocols import Searchable
from nlpexp.tasks.shapes import Entry, Prediction

LEAST_CANDIDATES = 200


@dataclass(kw_only=True)
class Relating(NoteCorpus, Searchable):
    def take_state(self, state: dict[str, Any]) -> None:
        self._state = state
        self.ranker = Ranker(**state["ranker"]) if state.get("ranker") else None
        if not self.ranker and any(self.mix):
            raise ConfigError(
                "This run kept neither train's words nor its links, so it ranks by its vectors alone. "
                "Drop task.lexical_weight and task.link_weight, or train with them."
            )

    @property
    def mix(self) -> Mix:
        sides = zip((self.lexical_weight, self.link_weight), self._state.get("mix", Mix()), strict=True)
        return Mix(*(chosen if given == "auto" else given for given, chosen in sides))

    def settles(self) -> bool:
        return bool(self.ranker) and "auto" in (self.lexical_weight, self.link_weight)

    def settle_pool(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> None:
        if self.ranker and self.settles():
            lookup = retrieval.among_bodies(records, predictions) or retrieval.among_notes(records, predictions)
            lexical = retrieval.LEXICAL_WEIGHTS if self.lexical_weight == "auto" else [self.lexical_weight]
            links = retrieval.LINK_WEIGHTS if self.link_weight == "auto" else [self.link_weight]
            self._state = self._state | {"mix": list(lookup.best_mix(self.ranker, lexical, links))}

    def for_scoring(self, records: Sequence[Note]) -> None:
        if self._state.get("seeks_bodies") and not any(note.related for note in records):
            ask_for_bodies(records)

    def relate(self, records: Sequence[Note], predictions: Sequence[Prediction]) -> np.ndarray:
        return retrieval.relate(records, predictions, self.neighbours, self.ranker, self.mix)

    def entries(self, records: Sequence[Note]) -> list[Entry]:
        notes = [record.content for record in records]
        traits = self.ranker.traits(notes).packed() if self.ranker else [b""] * len(notes)
        texts = (repr((note.title, note.body, note.tags)).encode() for note in notes)
        return [
            Entry(note.title, hashlib.blake2b(text, digest_size=16).digest(), own)
            for note, text, own in zip(notes, texts, traits, strict=True)
        ]

    def candidates(self, wanted: int) -> int:
        return max(LEAST_CANDIDATES, 3 * wanted) if any(self.mix) else wanted

    def rescore(self, query: Entry, cosines: np.ndarray, traits: Sequence[bytes]) -> np.ndarray:
        if not self.ranker or not any(self.mix):
            return cosines
        pool = self.ranker.among(Traits.unpacked(traits))
        return pool.scores(torch.from_numpy(cosines)[None], Traits.unpacked([query.traits]), self.mix)[0].numpy()
