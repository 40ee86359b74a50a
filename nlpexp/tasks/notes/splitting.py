"""Puts notes and pairs into splits. A pair belongs to the split of its query, and a held-out note never trains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.sources import Source
from nlpexp.data.splitting.by_content import Groups
from nlpexp.data.splitting.by_position import hold_out
from nlpexp.errors import DataError
from nlpexp.tasks.notes.pairs import Pair
from nlpexp.tasks.notes.records import Note

Splits = dict[str, list[Note]]


def require_unique(notes: Sequence[Note]) -> None:
    places: dict[str, Note] = {}
    for note in notes:
        if (first := places.setdefault(note.content.key, note)) is not note:
            raise DataError(
                f"{note.place}: the id {note.id!r} is also at {first.place}. Give each note its own id, "
                "or check dataset.columns.id."
            )


def split_by_pairs(
    notes: Splits, pairs: Mapping[str, Sequence[Pair]], findings: Mapping[str, Findings], source: Source
) -> Splits:
    """`pairs` holds those given for each split. Train comes back as a record for each pair.

    Dev and test come back as their own notes, followed by the rest of their pool as context. No test note is in
    dev's pool.
    """
    homes = {name: {note.content.key: note for note in notes.get(name, ())} for name in ("train", "dev", "test")}
    for name in ("test", "dev"):
        _claim_queries(homes, name, {pair.query for pair in pairs.get(name, ())}, findings[name])
    for key in (homes["dev"].keys() | homes["test"].keys()) & homes["train"].keys():
        findings["train"].add("held_out", homes["train"].pop(key).place, "Notes that are in dev or test do not train")
    if not homes["dev"] and source.dev_share:
        drawn = _drawn(homes["train"], {pair.query for pair in pairs["train"]}, source)
        _claim_queries(homes, "dev", drawn, findings["dev"])

    train = homes["train"]
    result: Splits = {"train": []}
    rest: dict[str, list[Pair]] = {"dev": [], "test": []}
    for pair in pairs["train"]:
        owner = next((name for name in ("test", "dev") if pair.query in homes[name] and name not in pairs), None)
        if owner:
            rest[owner].append(pair)
        elif pair.query in train and pair.partner in train:
            partner = train[pair.partner].content
            result["train"].append(replace(train[pair.query], labelled=True, related=[partner.key], partner=partner))
        else:
            findings["train"].add("held_out", pair.place, "Pairs that hold a dev or test note do not train")
    if not result["train"]:
        raise DataError("Every pair holds a dev or test note, so none is left to train on. Add pairs.")
    paired = {key for note in result["train"] for key in (note.content.key, *note.related)}
    for key, note in train.items():
        if key not in paired:
            findings["train"].add("unpaired", note.place, "Notes that are in no training pair do not train")

    for name, others in (("dev", train), ("test", train | homes["dev"])):
        if homes[name]:
            result[name] = _with_pool(homes[name], others, pairs.get(name, rest[name]), findings[name])
    return result


def _drawn(notes: Mapping[str, Note], queries: set[str], source: Source) -> set[str]:
    """A share of the queries, with all their copies."""
    share, seed = source.dev_share, source.dev_seed
    if source.draw_by == "position":
        return set(hold_out(sorted(queries & notes.keys()), share=share, seed=seed, stratum=lambda _: None)[1])
    if not queries & notes.keys():
        return set()
    groups = Groups.of(list(notes.values()), lambda note: f"{note.content.title} {note.content.body}", lambda _: None)
    has_query = np.isin(np.arange(len(groups.keys)), groups.of_rows[[key in queries for key in notes]])
    drawn = set(compress(notes, replace(groups, is_new=has_query).hold_out(share, seed)))
    return drawn if queries & notes.keys() - drawn else set()


def _claim_queries(homes: dict[str, dict[str, Note]], name: str, wanted: set[str], findings: Findings) -> None:
    for key in [key for key in homes["train"] if key in wanted and key not in homes[name]]:
        homes[name][key] = homes["train"].pop(key)
        findings.add("held_out", homes[name][key].place, "The queries of held-out pairs were moved from train")


def _with_pool(held: dict[str, Note], others: dict[str, Note], pairs: Sequence[Pair], findings: Findings) -> list[Note]:
    """A split whose partners all lie within it is its own pool."""
    notes = {key: replace(note, related=[]) for key, note in held.items()}
    for pair in pairs:
        if pair.query in held and (pair.partner in held or pair.partner in others):
            notes[pair.query].related.append(pair.partner)
        else:
            findings.add("held_out", pair.place, "Pairs that reach into another held-out split are skipped")
    for note in notes.values():
        note.labelled = bool(note.related or note.content.tags or note.content.category)
        note.context = not note.labelled
    if all(key in held for note in notes.values() for key in note.related):
        return list(notes.values())
    pool = (note for key, note in others.items() if key not in held)
    return [*notes.values(), *(replace(note, related=[], labelled=False, context=True) for note in pool)]
