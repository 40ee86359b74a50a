"""A file that the user names with `output=`. It is replaced as a shell would do it, but whole or not at all."""

import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from nlpexp.errors import SIGPIPE, ConfigError, Stopped
from nlpexp.io.files import SCRATCH, json_text, turn_at, writing
from nlpexp.io.owned import owner_of
from nlpexp.io.reads import about_to_replace

JSON, JSON_LINES, TABLES = (".json",), (".jsonl", ".ndjson"), (".csv", ".tsv")
COLUMNS, TIMED = (".conll", ".iob", ".bio"), (".srt", ".vtt", ".ctm")
# A file with one of these endings that held anything else would not open. Any other ending gets the usual format.
KNOWN = {
    *(*JSON, *JSON_LINES, *TABLES, *COLUMNS, *TIMED, ".conllu", ".ann", ".spacy", ".wav", ".png"),
    *(".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".arrow", ".feather", ".db", ".sqlite"),
    *(".npy", ".npz", ".pkl", ".pickle", ".pt", ".safetensors", ".h5"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".md", ".tex", ".pdf", ".doc", ".docx", ".py", ".ipynb"),
}

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/dev/fd/\d+|/proc/\w+/fd/\d+")


class Output:
    def __init__(self, name: str | Path, endings: Collection[str]) -> None:
        """Refuses what cannot be written. `endings` are those of the formats that the command has."""
        self.path, self.ending = Path(name), Path(name).suffix.lower()
        with writing(self.path):
            if self.path.is_dir() or str(name).endswith(("/", "/.")):
                raise ConfigError(f"output={name} is a folder. Name a file.")
            if self.ending in KNOWN and self.ending not in endings:
                raise ConfigError(
                    f"output={name}: this command does not write {self.ending} files. Use {', '.join(endings)}."
                )
            if not self.is_stream and (owner := owner_of(self.path)):
                raise ConfigError(f"output={name} is one of the own files of {owner}. Name another output.")
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise ConfigError(f"output={name} is read-only. Name another output.")

    @property
    def is_stream(self) -> bool:
        """A pipe, a device, or whatever the shell has opened for this process."""
        return bool(_DESCRIPTOR.fullmatch(str(self.path))) or (self.path.exists() and not self.path.is_file())

    def apart_from_inputs(self) -> AbstractContextManager[None]:
        """Do all the command's reading inside this."""
        return about_to_replace([self.path])

    @contextmanager
    def open(self, before: Callable[[], None] = lambda: None) -> Iterator[IO[str]]:
        """The text arrives when the block ends. `before` runs just ahead of that, while other commands wait."""
        with writing(self.path):
            folder = self.path.resolve().parent
            if not self.is_stream:
                folder.mkdir(parents=True, exist_ok=True)
            is_near = not self.is_stream and os.access(folder, os.W_OK)  # /tmp may be small, or memory
            with tempfile.TemporaryFile(dir=folder if is_near else None) as spool:
                text = io.TextIOWrapper(spool, encoding="utf-8", errors="backslashreplace", newline="")
                yield text
                text.flush()
                spool.seek(0)
                if self.is_stream:
                    self._pour(spool)
                    return
                with turn_at(folder):
                    before()
                    self.replace(lambda file: shutil.copyfileobj(spool, file))

    def write_json(self, value: Any) -> None:
        with self.open() as text:
            text.write(json.dumps(value, ensure_ascii=False) + "\n" if self.ending in JSON_LINES else json_text(value))

    def _pour(self, spool: IO[bytes]) -> None:
        try:
            with self.path.open("ab") as stream:  # the shell may have opened it with >>
                with suppress(ImportError, OSError):
                    import fcntl

                    fcntl.flock(stream, fcntl.LOCK_EX)
                shutil.copyfileobj(spool, stream)
        except BrokenPipeError:
            raise Stopped(SIGPIPE) from None

    def replace(self, fill: Callable[[IO[bytes]], object]) -> None:
        """At the end of any links, with the old file's mode and owner."""
        target = self.path.resolve()
        old = target.stat() if target.exists() else None
        if old and (old.st_nlink > 1 or not os.access(target.parent, os.W_OK)):  # a new file cannot take its place
            with target.open("wb") as file:
                fill(file)
            return
        partial = target.with_name(f"{SCRATCH}{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                if old:
                    with suppress(AttributeError, PermissionError):
                        os.chown(partial, old.st_uid, old.st_gid)
                    with suppress(PermissionError):
                        shutil.copymode(target, partial)
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
