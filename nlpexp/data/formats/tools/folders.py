"""A folder for each class, with a text in each file, as IMDb and 20 Newsgroups come."""

from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.sentence_lines import parallel_files
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_whole
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
UNLABELLED = {"unsup", "unlabeled", "unlabelled"}
TABLES = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"}
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


def _files(path: Path) -> list[Path]:
    """Relative to `path`, without what file managers leave."""
    names = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return sorted(n for n in names if not any(part[0] == "." or part.lower() in SYSTEM_FILES for part in n.parts))


def fits(file: Glimpse) -> bool:
    if not file.path.is_dir() or parallel_files(file.path):
        return False
    return any(len(name.parts) > 1 or (file.may_be_raw and name.suffix == ".txt") for name in _files(file.path))


def read(path: Path, reading: Reading) -> Table:
    names = _files(path)
    classes = {name.parts[0] for name in names if len(name.parts) > 1}
    splits = sorted(name for name in classes if name.lower() in SPLITS)
    if len(splits) > 1 or any(name.parts[0] in splits and len(name.parts) > 2 for name in names):
        raise DataError(f"{path} holds splits ({', '.join(splits)}), not classes. Name each split's own folder.")
    for name in names:
        if name.suffix.lower() in TABLES and len(name.parts) > 1:
            raise DataError(f"{path / name} is a table, and a class's folder holds texts. Name tables by a glob.")
    kept = [name for name in names if len(name.parts) > 1 or not classes]
    note_read(path / name for name in kept)

    def row(name: Path) -> Row:
        label = name.parts[0] if classes and name.parts[0].lower() not in UNLABELLED else None
        try:
            text = read_whole(path / name, reading.encoding)
        except DataError as error:
            return Row.bad(str(path / name), 1, str(error))
        return Row({"id": name.as_posix(), "text": text, "label": label}, str(path / name), 1)

    table = Table(str(path), ["id", "text", "label"], map(row, kept))
    for name in (name for name in names if classes and len(name.parts) == 1):
        table.findings.add("stray_files", str(path / name), "Files are in no class's folder, and are not read")
    return table


FORMAT = FileFormat("folders", read, fits, ("path",))
