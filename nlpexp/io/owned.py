"""A folder that nlpexp writes in. It replaces and deletes only the files that its record lists."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nlpexp.errors import RunError
from nlpexp.io import names
from nlpexp.io.files import SCRATCH, json_text, remove, staged, turn_at, write_json, writing

RECORD = f"{SCRATCH}files.json"
RUN_NAMES = (*names.RUN, *names.RUN_SINCE_1)
LAST = ("nlpexp.json", "state.json")  # these make a folder loadable, so they go first and come last


class OwnFolder:
    """Its methods take whole paths that lie under it. A name is recorded before its file is written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._holder: int | None = None  # the thread that has the turn

    def files(self) -> set[Path]:
        try:
            listed = [Path(name) for name in json.loads((self.path / RECORD).read_text(encoding="utf-8"))]
        except (OSError, ValueError, TypeError):
            return set(names.recognised(self.path))
        return {self.path / name for name in listed if not name.is_absolute() and ".." not in name.parts}

    def require_free(self, paths: Iterable[Path]) -> None:
        present = list(filter(os.path.lexists, paths))  # before the record is read, since others may be writing
        recorded = self.files()
        if clashes := sorted(
            str(path) for path in present if os.path.lexists(path) and (path not in recorded or path.is_dir())
        ):
            shown = ", ".join(clashes[:5]) + (" and more" if len(clashes) > 5 else "")
            raise RunError(
                f"nlpexp would replace {shown}, which it did not write. Move that away, or name another folder."
            )

    def require_names(self, patterns: Iterable[str]) -> None:
        """Before any work: no one else's file has a name that will be needed."""
        self.require_free(path for pattern in patterns for path in self.path.glob(pattern))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other commands and threads from writing here."""
        if self._holder == threading.get_ident():
            yield
            return
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with turn_at(self.path):
            self._holder = threading.get_ident()
            try:
                yield
            finally:
                self._holder = None

    def claim(self, *paths: Path) -> None:
        """For files that are written in place, such as logs."""
        with self.turn():
            self.require_free(paths)
            if not (recorded := self.files()).issuperset(paths) or not (self.path / RECORD).exists():
                self._record(recorded.union(paths))

    def _record(self, files: set[Path]) -> None:
        write_json(self.path / RECORD, sorted(file.relative_to(self.path).as_posix() for file in files))

    @contextmanager
    def staged(self, path: Path) -> Iterator[Path]:
        """As `files.staged`. A folder takes the place of nlpexp's files under `path`, and leaves the others."""
        place = path / "new" if path == self.path else path  # the folder itself is staged inside itself
        with self.turn(), staged(place, lambda partial, _: self._commit(partial, path)) as partial:
            yield partial

    def _commit(self, partial: Path, path: Path) -> None:
        if not partial.is_dir():
            self.claim(path)
            partial.replace(path)
            return
        moves = {file: path / file.relative_to(partial) for file in partial.rglob("*") if not file.is_dir()}
        self.require_free(moves.values())
        self.claim(*moves.values())
        self.remove(path, reserved=moves.values())
        if not os.path.lexists(path):
            partial.replace(path)
            return
        for file in sorted(moves, key=lambda file: file.name in LAST):
            moves[file].parent.mkdir(parents=True, exist_ok=True)
            file.replace(moves[file])

    def write_text(self, path: Path, text: str) -> None:
        with self.staged(path) as partial:
            partial.write_text(text, encoding="utf-8")

    def write_json(self, path: Path, value: Any) -> None:
        self.write_text(path, json_text(value))

    def remove(self, path: Path, reserved: Iterable[Path] = ()) -> None:
        """nlpexp's files at or under `path`, and the folders that this empties. `reserved` names stay recorded."""
        with self.turn(), writing(path):
            if path != self.path and path.name.startswith(SCRATCH):
                remove(path)
            recorded = self.files()
            gone = {file for file in recorded if file.is_relative_to(path)}
            for file in sorted(gone, key=lambda file: file.name not in LAST):
                # A record may come with a folder from anyone, and must not reach outside it through a link.
                if not file.is_dir() and (file == path or not _behind_a_link(file, path)):
                    file.unlink(missing_ok=True)
                    for folder in (up for up in file.parents if up.is_relative_to(path) and up != self.path):
                        with suppress(OSError):
                            folder.rmdir()
            if gone := gone.difference(reserved):
                self._record(recorded - gone)


def _behind_a_link(file: Path, top: Path) -> bool:
    return any(folder.is_symlink() for folder in file.parents if folder.is_relative_to(top) and folder != top)


def owner_of(path: Path) -> Path | None:
    """The run, export or sweep that this file belongs to, or that would write it."""
    for file in (Path(os.path.abspath(path)), path.resolve()):  # noqa: PTH100 (as it is spelt, and through its links)
        for folder in file.parents:
            name = file.relative_to(folder).as_posix()
            is_reserved = any(fnmatchcase(name, pattern) for pattern in RUN_NAMES) and names.is_run(folder)
            if is_reserved or name == RECORD or (file.exists() and file in OwnFolder(folder).files()):
                return folder
    return None
