"""The notes task's side of the data: reading, pairs, splits, and what the data report says."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row, Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError
from nlpexp.tasks.base import Task
from nlpexp.tasks.notes.labels import shift_between
from nlpexp.tasks.notes.pairs import LOG_FIELDS, mine_pairs, read_pairs, take_listed_pairs
from nlpexp.tasks.notes.records import FIELDS, Note, distinct_notes, read_note
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.notes.splitting import require_unique, split_by_pairs

PAIR_KEYS = {"train": "pairs", "dev": "dev_pairs", "test": "test_pairs"}


@dataclass(kw_only=True)
class NoteCorpus(NoteSettings, Task[Note]):
    fields = FIELDS
    side_files = ("pairs", "dev_pairs", "test_pairs", "interactions")
    side_fields = LOG_FIELDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._mines = False
        self.pool_size = 0
        """The notes that dev's pairs are ranked among; 0 without pairs."""
        self.given: set[frozenset[str]] = set()
        """All pairs for training, those that `dataset.limit` leaves out too."""
        self.shifted: Counter[str] = Counter()
        """Dev's categories, if they differ widely from train's."""

    def read(self, row: Row, id: str | int, findings: Findings) -> Note:
        return read_note(row, id, separator=self.tag_separator, levels=self.category_levels)

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"title": value}

    def as_row(self, record: Note) -> dict[str, Any]:
        note = record.content
        return {"id": record.id, "title": note.title, "body": note.body, "tags": note.tags, "category": note.category}

    def stratum(self, record: Note) -> Hashable:
        return record.content.category

    def content_of(self, record: Note) -> tuple[Any, Any]:
        note = record.content
        return (note.title, note.body, record.partner and record.partner.key), (note.tags, note.category)

    def arrange(self, splits: dict[str, list[Note]], findings: Mapping[str, Findings], source: Source) -> None:
        self._pair_up(splits, findings, source)
        if dev := [note for note in splits.get("dev", ()) if note.content.category and not note.context]:
            counts = Counter(note.content.category for note in dev)
            usual = Counter(note.category for note in distinct_notes(splits["train"]) if note.category)
            if sentence := shift_between(usual, counts):
                self.shifted = counts
                cure = "predictions follow dev's" if self.correct_prior else "task.correct_prior=true follows dev's"
                findings["dev"].add("category_shift", dev[0].place, f"{sentence}; {cure}")

    def _pair_up(self, splits: dict[str, list[Note]], findings: Mapping[str, Findings], source: Source) -> None:
        everyone = [note for notes in splits.values() for note in notes]
        known = dict.fromkeys(note.content.key for note in everyone)
        pairs = {
            name: read_pairs(tables, known, findings[name])
            for name, key in PAIR_KEYS.items()
            if (tables := source.side_tables(key))
        }
        training = [*pairs.pop("train", ()), *take_listed_pairs(everyone, known, findings["train"])]
        if tables := source.side_tables("interactions"):
            self._mines = True
            rules: dict[str, Any] = {"bounds": tuple(self.pair_scores), "per_note": self.partners_per_note}
            training += mine_pairs(tables, known, source.columns, findings["train"], **rules)
        if not training:
            if pairs:
                raise ConfigError("There are held-out pairs but none to train on. Set dataset.pairs or .interactions.")
            fate = "only generation trains"
            if self.own_pairs and self.contrastive:
                fate = "titles, bodies and shared tags make them, and a title is scored on finding its body"
                ask_for_bodies(everyone)
            message = f"There are no pairs, so {fate}; for your own, set dataset.pairs or .interactions"
            findings["train"].add("no_pairs", splits["train"][0].place if splits["train"] else "train", message)
            return
        for notes in splits.values():
            require_unique(notes)
        pairs["train"] = list({pair[:2]: pair for pair in training}.values())
        self.given = {frozenset(pair[:2]) for pair in training}
        splits |= split_by_pairs(splits, pairs, findings, share=source.dev_share, seed=source.dev_seed)
        self.pool_size = len(splits["dev"]) * any(note.related for note in splits["dev"])

    def link(self, records: Sequence[Note], tables: Sequence[Table], findings: Findings) -> None:
        require_unique(records)
        notes = {note.content.key: note for note in records}
        for query, partner, _ in read_pairs(tables, notes, findings):
            notes[query].labelled = True
            notes[query].related += [partner] * (partner not in notes[query].related)


def ask_for_bodies(notes: Sequence[Note]) -> None:
    for note in notes:
        note.seeks_body = bool(note.content.title and note.content.body)
        note.labelled |= note.seeks_body
