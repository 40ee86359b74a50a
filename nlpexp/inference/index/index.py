"""An index at work: what `run.index` and `nlpexp.load_index` return, and what `index` and `search` run."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record, Table
from nlpexp.errors import ConfigError, DataError, RunError
from nlpexp.inference.index.store import DATABASE, Id, Store, key_of
from nlpexp.inference.predictor import CHUNK, Inputs, Predictor
from nlpexp.inference.saved import MANIFEST, SavedModel
from nlpexp.io import names
from nlpexp.io.owned import OwnFolder
from nlpexp.io.reads import note_read
from nlpexp.tasks.protocols import Searchable
from nlpexp.tasks.shapes import Entry, Prediction

log = logging.getLogger(__name__)

NOTES_A_COMMIT = 50_000  # a kill loses the embedding of at most so many
WEIGHT_ENDINGS = (".safetensors", ".onnx", ".data")


@dataclass
class Change:
    added: int = 0
    replaced: int = 0
    unchanged: int = 0


def is_index(folder: Path) -> bool:
    return (folder / DATABASE).is_file()


def _model_files(saved: SavedModel) -> list[Path]:
    """nlpexp's own, whichever of the folders has the record of them."""
    listed = {file for place in (saved.folder, saved.folder.parent) for file in OwnFolder(place).files()}
    return sorted(file for file in listed if file.is_relative_to(saved.folder) and file.is_file())


def fingerprint(saved: SavedModel) -> str:
    total = hashlib.sha256()
    for file in _model_files(saved):
        if file.name == MANIFEST or file.suffix in WEIGHT_ENDINGS:
            with file.open("rb") as stream:
                total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def _searchable(saved: SavedModel) -> Searchable:
    if not isinstance(saved.task, Searchable):
        raise ConfigError(f"task={saved.task.name} has no embeddings to search. Use a run of task=notes.")
    return saved.task


def require_room(saved: SavedModel, folder: Path) -> None:
    """Before any embedding: the folder is free, or holds an index of this model."""
    _searchable(saved)
    if is_index(folder) and folder / DATABASE in OwnFolder(folder).files():
        if (store := Store(folder)).fingerprint != fingerprint(saved):
            raise RunError(
                f"{folder} was made by another model, that of {store.run}, and vectors of two models cannot be "
                "compared. Drop run= to add with the index's own model, or name another output."
            )
    elif folder.is_file() or names.is_run(folder) or folder.resolve().is_relative_to(saved.folder.resolve()):
        raise ConfigError(f"output={folder} is a file, a run or a saved model. Name a folder for the index alone.")
    else:
        copied = (f"model/{name}" for name in (*names.MODEL, *names.EXPORT))
        OwnFolder(folder).require_names([DATABASE, *copied, "vectors-*.faiss"])


class Index:
    """Notes and their vectors on disk, as `run.index` and `nlpexp.load_index` return them. `len` counts the notes."""

    def __init__(self, folder: Path, predictor: Predictor) -> None:
        """The folder need not hold an index before the first `add`."""
        self.folder, self.model, self._task = folder, predictor, _searchable(predictor.saved)
        note_read(OwnFolder(folder).files())

    @cached_property
    def _store(self) -> Store:
        return Store(self.folder)

    @property
    def run(self) -> str:
        """Where the run that made it was at the time."""
        return self._store.run

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"<Index {self.folder}, {len(self):,} notes>"

    def add(self, inputs: Inputs) -> Change:
        """Embeds the new and the changed notes, and counts those `added`, `replaced` and `unchanged`.

        A note replaces one with its id. Notes without ids are numbered on, unless their text is there already.
        """
        return self.add_tables(self.model.tables_of(inputs))

    def add_tables(self, tables: Iterable[Table]) -> Change:
        findings, change = Findings(), Change()
        records = list(self.model.read(tables, findings, numbered=False))
        if not records:
            raise DataError("There are no notes to index. Check the input.")
        _require_distinct(records)
        self._begin()
        entries = [entry for part in _parts(records, CHUNK) for entry in self._task.entries(part)]
        digests = self._store.digests(record.id for record in records)
        is_held = self._store.holds(entry.digest for entry in entries)
        numbers = (int(key) for record in records if (key := key_of(record.id)).isdecimal())
        first, due = 1 + max([self._store.highest_id(), *numbers]), []
        for place, (record, entry, old) in enumerate(zip(records, entries, digests, strict=True)):
            if is_held[place] if record.id == "" else old == entry.digest:
                change.unchanged += 1
                continue
            record.id = first + place if record.id == "" else record.id
            change.added, change.replaced = change.added + (old is None), change.replaced + (old is not None)
            due.append((record, entry))
        for done, part in enumerate(_parts(due, NOTES_A_COMMIT), 1):
            vectors = self.model.vectors_of([record for record, _ in part], findings)
            self._store.change((), [(record.id, entry) for record, entry in part], vectors)
            if done * NOTES_A_COMMIT < len(due):
                log.info("Indexed %s of %s notes", f"{done * NOTES_A_COMMIT:,}", f"{len(due):,}")
        for finding in findings.entries():
            log.warning("%s", finding)
        return change

    def _begin(self) -> None:
        saved, folder = self.model.saved, OwnFolder(self.folder)
        with folder.turn():
            require_room(saved, self.folder)
            if is_index(self.folder):
                return
            with folder.staged(self.folder / "model") as partial:
                for file in _model_files(saved):
                    (copy := partial / file.relative_to(saved.folder)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
            run = saved.folder.resolve()
            made_by = run.parent if names.is_run(run.parent) and run.name == "model" else run
            Store.create(folder, str(made_by), fingerprint(saved))

    def remove(self, ids: Iterable[Id]) -> int:
        """Removes the notes with these ids, and returns how many. If one is unknown, none is removed."""
        if isinstance(ids, str | int):
            raise DataError("Pass a list of ids, even for one: remove([id]).")
        keys = list(dict.fromkeys(map(key_of, ids)))
        if unknown := [key for key, digest in zip(keys, self._store.digests(keys), strict=True) if digest is None]:
            raise DataError(f"{self.folder} has no note with the id {unknown[0]!r}, so nothing was removed. Check it.")
        if keys:
            self._store.change(keys)
        return len(keys)

    def search(self, queries: Inputs | str, k: int = 10) -> list[Prediction]:
        """A row for each query, with its `k` `nearest` notes. A query is a text, or a note's fields."""
        return list(self.search_tables(self.model.tables_of([queries] if isinstance(queries, str) else queries), k))

    def search_tables(self, tables: Iterable[Table], k: int) -> Iterator[Prediction]:
        if not isinstance(k, int) or k < 1:
            raise ConfigError(f"k={k}: ask for 1 or more notes.")
        for records in _parts(self.model.read(tables, findings := Findings()), CHUNK):
            yield from self.rows_for(records, self.model.vectors_of(records, findings), k)

    def rows_for(self, records: Sequence[Record], vectors: np.ndarray, k: int) -> Iterator[Prediction]:
        for record, entry, vector in zip(records, self._task.entries(records), vectors, strict=True):
            yield {"id": record.id, "query": entry.title, "nearest": self._nearest(entry, vector, k)}

    def _nearest(self, query: Entry, vector: np.ndarray, k: int) -> list[dict[str, Any]]:
        cosines, shown, traits = self._store.nearest(vector, self._task.candidates(k))
        scores = self._task.rescore(query, cosines, traits) if shown else cosines
        best = np.argsort(-scores, kind="stable")[:k]
        return [json.loads(shown[index]) | {"score": round(float(scores[index]), 4)} for index in best]


def _parts(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    stream = iter(items)
    while part := list(islice(stream, size)):
        yield part


def _require_distinct(records: Sequence[Record]) -> None:
    first: dict[str, Record] = {}
    for record in records:
        if record.id != "" and (other := first.setdefault(key_of(record.id), record)) is not record:
            raise DataError(f"{record.place}: the id {record.id!r} is also at {other.place}. Give each its own.")
