"""A file that was sent, read as `predict` reads it."""

import io
import tempfile
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.errors import DataError, UserError
from nlpexp.inference.predictor import Predictor
from nlpexp.serving.inputs import Limits, is_blank

ENDINGS = (".txt", ".csv", ".tsv", ".xlsx", ".json", ".jsonl")
MOST_ROWS = 100_000
# The readers go by content, and would unpack these to any size: gzip, bzip2, xz, zstd and Parquet.
PACKED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PAR1")
EXCEL_GROWTH = 20  # times the limit, once it is unzipped


def _require_plain(content: bytes, name: str, limits: Limits) -> None:
    if PurePath(name).suffix.lower() not in ENDINGS or content.startswith(PACKED):
        raise DataError(f"{name} is not a kind of file that the server reads. Save it as one of {', '.join(ENDINGS)}.")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > EXCEL_GROWTH * limits.max_megabytes * 1e6:
            raise DataError(f"{name} is too large once it is unzipped. Cut it into parts.")


def read_upload(predictor: Predictor, content: bytes, name: str, limits: Limits) -> list[dict[str, Any]]:
    """For each row its `line`, its `id`, and the `input` to send, which is None for an empty one."""
    _require_plain(content, name, limits)
    # Alone in its folder, under a name of ours, so that no reader finds another file through it.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"upload{PurePath(name).suffix.lower()}")).write_bytes(content)
        try:
            read = predictor.read(predictor.open(str(path)), Findings(), numbered=False)
            records = list(islice(read, MOST_ROWS + 1))
        except UserError as error:
            raise DataError(str(error).replace(str(path), name)) from None
    if len(records) > MOST_ROWS:
        raise DataError(f"{name} has over {MOST_ROWS:,} rows. Cut it into parts, or use nlpexp predict.")
    return [_row(predictor, record) for record in records]


def _row(predictor: Predictor, record: Record) -> dict[str, Any]:
    answers = {"id", *(field.name for field in predictor.task.fields if field.target)}
    fields = {key: value for key, value in predictor.task.as_row(record).items() if key not in answers}
    id = {} if record.id == "" else {"id": record.id}
    return {"line": record.place.rpartition(":")[2], "input": None if is_blank(fields) else fields} | id
