"""An index's files.

    notes.sqlite       each note's id, title and traits; the run that made the index; the name of its vectors' file
    vectors-N.faiss    the vectors, under the notes' row numbers
    model/             a copy of the run's model, so that the index outlives the run

A change writes a new file of vectors, and then one transaction turns to it. A kill leaves the old state or the new.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.errors import RunError
from nlpexp.inference.index.vectors import Vectors
from nlpexp.io.owned import OwnFolder
from nlpexp.tasks.shapes import Entry

DATABASE = "notes.sqlite"
FORMAT_VERSION = 1
WAIT_SECONDS = 600  # for another command's transaction
SCHEMA = """
CREATE TABLE about (format_version INTEGER, run TEXT, fingerprint TEXT, generation INTEGER);
CREATE TABLE notes (number INTEGER PRIMARY KEY, key TEXT UNIQUE, digest BLOB, shown TEXT, traits BLOB);
CREATE INDEX by_digest ON notes (digest);
"""

Id = str | int


def key_of(id: Id) -> str:
    """A table spells the number 7 as "7"."""
    return str(id).strip()


class Store:
    def __init__(self, path: Path) -> None:
        if not (path / DATABASE).is_file():
            raise RunError(f"{path} holds no index. Make one with nlpexp index run=DIR input=FILE output={path}.")
        self.path, self._folder, self._lock = path, OwnFolder(path), threading.RLock()
        self._generation, self._vectors = -1, Vectors()
        with self._transaction() as database:
            version, self.run, self.fingerprint = database.execute("SELECT * FROM about").fetchone()[:3]
        if version > FORMAT_VERSION:
            raise RunError(
                f"{path} has format version {version}, and this nlpexp reads up to {FORMAT_VERSION}. Upgrade nlpexp."
            )

    @staticmethod
    def create(folder: OwnFolder, run: str, fingerprint: str) -> None:
        with folder.staged(folder.path / DATABASE) as partial, closing(sqlite3.connect(partial)) as database, database:
            database.executescript(SCHEMA)
            database.execute("INSERT INTO about VALUES (?, ?, ?, 0)", (FORMAT_VERSION, run, fingerprint))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """While one reads, no other can commit, so the file of vectors that it names stays."""
        try:
            with self._lock, closing(sqlite3.connect(self.path / DATABASE, WAIT_SECONDS)) as database, database:
                database.execute("BEGIN")
                yield database
        except sqlite3.Error as error:
            raise RunError(f"{self.path / DATABASE} cannot be used: {error}. Check the disk.") from error

    def _file(self, generation: int) -> Path:
        return self.path / f"vectors-{generation}.faiss"

    def _current(self, database: sqlite3.Connection) -> Vectors:
        [generation] = database.execute("SELECT generation FROM about").fetchone()
        if generation != self._generation:
            self._vectors = Vectors.read(self._file(generation)) if generation else Vectors()
            self._generation = generation
        return self._vectors

    def __len__(self) -> int:
        with self._transaction() as database:
            return len(self._current(database))

    def digests(self, ids: Iterable[Id]) -> list[bytes | None]:
        with self._transaction() as database:
            rows = (database.execute("SELECT digest FROM notes WHERE key = ?", [key_of(id)]).fetchone() for id in ids)
            return [row and row[0] for row in rows]

    def holds(self, digests: Iterable[bytes]) -> list[bool]:
        with self._transaction() as database:
            query = "SELECT 1 FROM notes WHERE digest = ?"
            return [bool(database.execute(query, [digest]).fetchone()) for digest in digests]

    def highest_id(self) -> int:
        """Of those that are numbers; -1 without any."""
        with self._transaction() as database:
            query = "SELECT max(CAST(key AS INTEGER)) FROM notes WHERE key NOT GLOB '*[^0-9]*'"
            return -1 if (found := database.execute(query).fetchone()[0]) is None else found

    def nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, list[str], list[bytes]]:
        """Cosines, and for each the JSON of its id and title, and its traits."""
        with self._transaction() as database:
            numbers, cosines = self._current(database).nearest(query, count)
            rows = database.execute(
                "SELECT shown, traits FROM json_each(?) AS wanted JOIN notes ON number = value ORDER BY wanted.key",
                [json.dumps(numbers.tolist())],
            ).fetchall()
        if len(rows) != len(numbers):
            raise RunError(f"The files of {self.path} do not belong together. Copy the index again, or make a new one.")
        return cosines, [row[0] for row in rows], [row[1] for row in rows]

    def change(self, gone: Iterable[Id], new: Sequence[tuple[Id, Entry]] = (), vectors: Any = None) -> None:
        """All of it or none. A new note takes the place of one with its id."""
        with self._folder.turn():
            with self._transaction() as database:
                held, generation = self._current(database), self._generation + 1
                self._generation = -1  # until the commit, what is in memory matches no file
                numbers = [
                    database.execute("SELECT number FROM notes WHERE key = ?", [key_of(id)]).fetchone()
                    for id in (*gone, *(id for id, _ in new))
                ]
                dropped = list(filter(None, numbers))
                held.remove(np.array(dropped, np.int64).ravel())
                first = 1 + (database.execute("SELECT max(number) FROM notes").fetchone()[0] or 0)
                if new:
                    held.add(np.arange(first, first + len(new)), vectors)
                with self._folder.staged(self._file(generation)) as partial:
                    held.write(partial)
                database.executemany("DELETE FROM notes WHERE number = ?", dropped)
                database.executemany(
                    "INSERT INTO notes VALUES (?, ?, ?, ?, ?)",
                    (
                        (number, key_of(id), entry.digest, json.dumps({"id": id, "title": entry.title}), entry.traits)
                        for number, (id, entry) in enumerate(new, first)
                    ),
                )
                database.execute("UPDATE about SET generation = ?", [generation])
            self._generation = generation
            for file in self._folder.files() - {self._file(generation)}:
                if file.suffix == ".faiss":
                    self._folder.remove(file)
