"""An index's files.

    notes.sqlite       each note's id, title, opening and traits; the run that made the index; the name of its
                       vectors' file; from the first removal on, the next id for a note without one
    vectors-N.faiss    the vectors, under the notes' row numbers
    model/             a copy of the run's model, so that the index outlives the run

A change writes a new file of vectors, and then one transaction turns to it. A kill leaves the old state or the new.
"""

import json
import re
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from nlpexp.errors import RunError
from nlpexp.inference.index.vectors import Vectors
from nlpexp.io.files import SCRATCH, writing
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

DIGITS = 15  # a longer id is a code to take no count from, and JSON's readers would round the numbers after it

Id = str | int


def key_of(id: object) -> str:
    """A table spells the number 7 as "7", and a column with a gap has it as 7.0. SQLite takes no lone surrogate."""
    if isinstance(id, float | np.floating) and id.is_integer():
        id = int(id)
    return str(id).strip().encode(errors="backslashreplace").decode()


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for the other writers of this index, be they threads or processes. Readers go on."""
    with writing(path):
        lock = FileLock(path / f"{SCRATCH}lock").acquire()
    with lock:
        yield


def _shown(id: Id, entry: Entry) -> str:
    return json.dumps({"id": id, "title": entry.title} | ({"text": entry.opening} if entry.opening else {}))


class Store:
    def __init__(self, path: Path) -> None:
        if not (path / DATABASE).is_file():
            raise RunError(f"{path} holds no index. Make one with nlpexp index run=DIR input=FILE output={path}.")
        self.path, self._folder, self._lock = path, OwnFolder(path), threading.RLock()
        self._address = f"{(path / DATABASE).absolute().as_uri()}?mode=rw"  # which does not make one that is gone
        self._vectors = Vectors()
        self._read_from: tuple[int, ...] | None = None
        with self._connection() as database:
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
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, closing(sqlite3.connect(self._address, WAIT_SECONDS, uri=True)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise RunError(f"{self.path / DATABASE} cannot be used: {error}. Check the folder and the disk.") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """While one reads, no other can commit, so the file of vectors that it names stays."""
        with self._connection() as database:
            database.execute("BEGIN")
            if database.execute("SELECT fingerprint FROM about").fetchone() != (self.fingerprint,):
                raise RunError(f"{self.path} has been made anew by another model. Open it, or serve it, again.")
            yield database

    def _file(self, generation: int) -> Path:
        return self.path / f"vectors-{generation}.faiss"

    def _identity(self, generation: int) -> tuple[int, ...]:
        """Of a file of vectors. Its name would not do, since an index that is made anew counts from 1 again."""
        try:
            state = self._file(generation).stat()
        except OSError:
            return (generation,)
        return generation, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns

    def _current(self, database: sqlite3.Connection) -> Vectors:
        generation = _generation(database)
        if (identity := self._identity(generation)) != self._read_from:
            self._vectors = Vectors.read(self._file(generation)) if generation else Vectors()
            self._read_from = identity
        return self._vectors

    def __len__(self) -> int:
        with self._transaction() as database:
            return len(self._current(database))

    def digests(self, ids: Iterable[Id]) -> list[bytes | None]:
        with self._transaction() as database:
            rows = (database.execute("SELECT digest FROM notes WHERE key = ?", [key_of(id)]).fetchone() for id in ids)
            return [row and row[0] for row in rows]

    def holds(self, digests: Iterable[bytes], apart_from: Collection[str]) -> list[bool]:
        """Whether some note has each, not counting those with these keys."""
        with self._transaction() as database:
            query = "SELECT key FROM notes WHERE digest = ?"
            return [any(key not in apart_from for [key] in database.execute(query, [digest])) for digest in digests]

    def free_ids(self, size: int, given: Collection[str]) -> list[int]:
        """Above all numbers that notes have or had as ids, and those among the `given` keys. For `sole_writer`."""
        numbers = (int(key) + 1 for key in given if re.fullmatch(f"[0-9]{{1,{DIGITS}}}", key))
        with self._transaction() as database:
            following = count(max([_next_id(database), *numbers]))
            return list(islice((id for id in following if str(id) not in given and not _is_taken(database, id)), size))

    def nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, list[str], list[bytes]]:
        """Cosines, and for each the JSON that a search shows, and its traits."""
        with self._transaction() as database:
            numbers, cosines = self._current(database).nearest(query, count)
            rows = database.execute(
                "SELECT shown, traits FROM json_each(?) AS wanted JOIN notes ON number = value ORDER BY wanted.key",
                [json.dumps(numbers.tolist())],
            ).fetchall()
        if len(rows) != len(numbers):
            raise RunError(f"The files of {self.path} do not belong together. Copy the index again, or make a new one.")
        return cosines, [row[0] for row in rows], [row[1] for row in rows]

    def change(self, gone: Collection[Id], new: Sequence[tuple[Id, Entry]] = (), vectors: Any = None) -> None:
        """All of it or none. A new note takes the place of one with its id. For `sole_writer`."""
        with self._lock:
            with self._transaction() as database:
                held, generation = self._current(database), _generation(database) + 1
                self._read_from = None  # until the commit, what is in memory matches no file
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
                if gone:
                    _keep_count(database)
                database.executemany("DELETE FROM notes WHERE number = ?", dropped)
                database.executemany(
                    "INSERT INTO notes VALUES (?, ?, ?, ?, ?)",
                    (
                        (number, key_of(id), entry.digest, _shown(id, entry), entry.traits)
                        for number, (id, entry) in enumerate(new, first)
                    ),
                )
                database.execute("UPDATE about SET generation = ?", [generation])
            self._read_from = self._identity(generation)
        for file in self._folder.files() - {self._file(generation)}:
            if file.suffix == ".faiss":
                self._folder.remove(file)


def _generation(database: sqlite3.Connection) -> int:
    return database.execute("SELECT generation FROM about").fetchone()[0]


def _is_taken(database: sqlite3.Connection, id: int) -> bool:
    return bool(database.execute("SELECT 1 FROM notes WHERE key = ?", [str(id)]).fetchone())


def _next_id(database: sqlite3.Connection) -> int:
    query = "SELECT max(CAST(key AS INTEGER)) + 1 FROM notes WHERE key NOT GLOB '*[^0-9]*' AND length(key) <= ?"
    least = database.execute(query, [DIGITS]).fetchone()[0] or 0
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'numbering'").fetchone():
        least = max(least, database.execute("SELECT next FROM numbering").fetchone()[0])
    return next(id for id in count(least) if not _is_taken(database, id))


def _keep_count(database: sqlite3.Connection) -> None:
    """Before a removal, so that no id is given out twice."""
    following = _next_id(database)
    database.execute("CREATE TABLE IF NOT EXISTS numbering (next INTEGER)")
    database.execute("REPLACE INTO numbering (rowid, next) VALUES (1, ?)", [following])
