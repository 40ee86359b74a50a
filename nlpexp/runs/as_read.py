"""Every record as it was read, before any is sampled, moved to dev or windowed."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

from nlpexp.data.rows import Record
from nlpexp.io.outputs import Output

if TYPE_CHECKING:
    from nlpexp.runs.preparation.prepared import Prepared


class AsRead:
    def __init__(self) -> None:
        self._splits: dict[str, Sequence[Record]] = {}

    def add(self, split: str, records: Sequence[Record]) -> None:
        self._splits[split] = copy(records)

    def rows(self, prepared: "Prepared") -> Iterator[dict[str, Any]]:

        task, group = prepared.task, prepared.source.group_by
        for split, records in self._splits.items():
            # Side files may give a record without an answer its use.
            keeps_all = split == "test" or bool(task.side_files)
            for record in (record for record in records if record.labelled or keeps_all):
                row = {"split": split} | task.as_row(record)
                yield row if group is None else row | {str(group): row.get(str(group), record.group)}

    def write(self, output: Output, prepared: "Prepared") -> int:
        from nlpexp.inference.predictions import write_rows

        with output.open() as stream:
            return write_rows(stream, self.rows(prepared), output.ending)
