"""Joins the notes with their files of pairs, and compares dev's categories with train's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError
from nlpexp.tasks.notes.labels import shift_between
from nlpexp.tasks.notes.pairs import mine_pairs, read_pairs, take_listed_pairs
from nlpexp.tasks.notes.records import Note, distinct_notes
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.notes.splitting import Splits, require_unique, split_by_pairs

PAIR_KEYS = {"train": "pairs", "dev": "dev_pairs", "test": "test_pairs"}


@dataclass(frozen=True)
class Corpus:
    """What train's records alone do not tell."""

    has_log: bool = False
    """There is a `dataset.interactions`."""
    given: set[frozenset[str]] = field(default_factory=set)
    """All pairs for training, those that `dataset.limit` leaves out too."""
    pool_size: int = 0
    shifted: Counter[str] = field(default_factory=Counter)
    """Dev's categories, if they differ widely from train's."""


def arrange(settings: NoteSettings, splits: Splits, findings: Mapping[str, Findings], source: Source) -> Corpus:
    corpus = _pair_up(settings, splits, findings, source)
    if dev := [note for note in splits.get("dev", ()) if note.content.category and not note.context]:
        counts = Counter(note.content.category for note in dev)
        usual = Counter(note.category for note in distinct_notes(splits["train"]) if note.category)
        if sentence := shift_between(usual, counts):
            cure = "predictions follow dev's" if settings.correct_prior else "task.correct_prior=true follows dev's"
            findings["dev"].add("category_shift", dev[0].place, f"{sentence}; {cure}")
            return replace(corpus, shifted=counts)
    return corpus


def _pair_up(settings: NoteSettings, splits: Splits, findings: Mapping[str, Findings], source: Source) -> Corpus:
    everyone = [note for notes in splits.values() for note in notes]
    known = dict.fromkeys(note.content.key for note in everyone)
    pairs = {
        name: read_pairs(tables, known, findings[name])
        for name, key in PAIR_KEYS.items()
        if (tables := source.side_tables(key))
    }
    training = [*pairs.pop("train", ()), *take_listed_pairs(everyone, known, findings["train"])]
    if interactions := source.side_tables("interactions"):
        rules: dict[str, Any] = {"bounds": tuple(settings.pair_scores), "per_note": settings.partners_per_note}
        training += mine_pairs(interactions, known, source.columns, findings["train"], **rules)
    if not training:
        if pairs:
            raise ConfigError("There are held-out pairs but none to train on. Set dataset.pairs or .interactions.")
        fate = "only generation trains"
        if settings.own_pairs and settings.contrastive:
            fate = "titles, bodies and shared tags make them, and a title is scored on finding its body"
            ask_for_bodies(everyone)
        message = f"There are no pairs, so {fate}; for your own, set dataset.pairs or .interactions"
        findings["train"].add("no_pairs", splits["train"][0].place if splits["train"] else "train", message)
        return Corpus()
    for notes in splits.values():
        require_unique(notes)
    pairs["train"] = list({pair[:2]: pair for pair in training}.values())
    splits |= split_by_pairs(splits, pairs, findings, source)
    pool = splits.get("dev") or distinct_notes(splits["train"])
    pool_size = len(pool) if "dev" not in splits or any(note.related for note in splits["dev"]) else 0
    return Corpus(bool(interactions), {frozenset(pair[:2]) for pair in training}, pool_size)


def link(records: Sequence[Note], tables: Sequence[Table], findings: Findings) -> None:
    require_unique(records)
    notes = {note.content.key: note for note in records}
    for query, partner, _ in read_pairs(tables, notes, findings):
        notes[query].labelled = True
        if partner not in notes[query].related:
            notes[query].related.append(partner)


def ask_for_bodies(notes: Sequence[Note]) -> None:
    for note in notes:
        note.seeks_body = bool(note.content.title and note.content.body)
        note.labelled |= note.seeks_body
