"""An index at work: what `run.index` and `nlpexp.load_index` return, and what `index` and `search` run."""

import hashlib
import json
import logging
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record, Table
from nlpexp.errors import ConfigError, DataError, RunError
from nlpexp.inference.index.store import DATABASE, Id, Store, key_of, sole_writer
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

Note = tuple[Record, Entry]


@dataclass
class Change:
    added: int = 0
    replaced: int = 0
    unchanged: int = 0


def is_index(folder: Path) -> bool:
    return (folder / DATABASE).is_file()


def _is_own_index(folder: Path) -> bool:
    return is_index(folder) and folder / DATABASE in OwnFolder(folder).files()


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
    if _is_own_index(folder):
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
        if _is_own_index(folder):  # now, so that it can tell if another model's index takes the folder
            self._store = Store(folder)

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

    def add_tables(self, tables: Iterable[Table], removing: Iterable[Id] = ()) -> Change:
        """The notes of `removing` go with the last commit, so that a failure before it leaves them."""
        findings, change, gone = Findings(), Change(), self._known(removing)
        records = list(self.model.read(tables, findings, numbered=False))
        if not records:
            raise DataError("There are no notes to index. Check the input.")
        given = _distinct_keys(records)
        self._begin()
        entries = [entry for part in _parts(records, CHUNK) for entry in self._task.entries(part)]
        notes, settled = list(zip(records, entries, strict=True)), set(gone)
        due = [notes[place] for place in self._lacking(notes, settled)]
        parts = list(_parts(due, NOTES_A_COMMIT)) or [[]]
        for done, part in enumerate(parts, 1):
            vectors = self.model.vectors_of([record for record, _ in part], findings)
            with sole_writer(self.folder):
                places = self._lacking(part, settled)  # another writer may have brought some in the meantime
                new = self._with_ids([part[place] for place in places], given)
                keys = [key_of(id) for id, _ in new]
                replaced = sum(old is not None for old in self._store.digests(set(keys) - gone))
                leaving = gone - given if done == len(parts) else set()
                if new or leaving:
                    self._store.change(leaving, new, vectors[places])
            settled.update(keys)
            change.added, change.replaced = change.added + len(new) - replaced, change.replaced + replaced
            if done < len(parts):
                log.info("Indexed %s of %s notes", f"{done * NOTES_A_COMMIT:,}", f"{len(due):,}")
        change.unchanged = len(records) - change.added - change.replaced
        for finding in findings.entries():
            log.warning("%s", finding)
        return change

    def _lacking(self, notes: Sequence[Note], settled: Collection[str]) -> list[int]:
        """The places of those that the index does not hold as they are. What it has under `settled` does not count."""
        digests = self._store.digests(record.id for record, _ in notes)
        has_text = self._store.holds((entry.digest for _, entry in notes), apart_from=settled)
        return [
            place
            for place, (record, entry) in enumerate(notes)
            if not (has_text[place] if record.id == "" else digests[place] == entry.digest)
            or key_of(record.id) in settled
        ]

    def _with_ids(self, notes: Sequence[Note], given: Collection[str]) -> list[tuple[Id, Entry]]:
        wanted = sum(record.id == "" for record, _ in notes)
        free = iter(self._store.free_ids(wanted, given) if wanted else ())
        return [(next(free) if record.id == "" else record.id, entry) for record, entry in notes]

    def _begin(self) -> None:
        saved, folder = self.model.saved, OwnFolder(self.folder)
        existed = is_index(self.folder)
        require_room(saved, self.folder)
        if existed:
            return
        with sole_writer(self.folder):
            if is_index(self.folder):  # another writer was first
                require_room(saved, self.folder)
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
        if keys := self._known(ids):
            with sole_writer(self.folder):
                self._store.change(keys)
        return len(keys)

    def _known(self, ids: Iterable[Id]) -> set[str]:
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise DataError("Pass a list of ids, even for one: remove([id]).")
        keys = list(map(key_of, ids))
        for key, digest in zip(keys, self._store.digests(keys) if keys else (), strict=True):
            if digest is None:
                raise DataError(f"{self.folder} has no note with the id {key!r}, so nothing was removed. Check it.")
        return set(keys)

    def search(self, queries: Inputs | str, k: int = 10) -> list[Prediction]:
        """A row for each query, with its `k` `nearest` notes. A query is a text, or a note's fields."""
        return list(self.search_tables(self.model.tables_of([queries] if isinstance(queries, str) else queries), k))

    def search_tables(self, tables: Iterable[Table], k: int) -> Iterator[Prediction]:
        if not isinstance(k, Integral) or k < 1:
            raise ConfigError(f"k={k!r}: ask for a whole number of notes, 1 or more.")
        for records in _parts(self.model.read(tables, findings := Findings()), CHUNK):
            yield from self.rows_for(records, self.model.vectors_of(self.model.queries(records), findings), int(k))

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


def _distinct_keys(records: Sequence[Record]) -> set[str]:
    first: dict[str, Record] = {}
    for record in records:
        if record.id != "" and (other := first.setdefault(key_of(record.id), record)) is not record:
            raise DataError(f"{record.place}: the id {record.id!r} is also at {other.place}. Give each its own.")
    return set(first)
