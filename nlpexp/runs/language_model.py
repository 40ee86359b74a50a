"""From a user's text to an ARPA file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Interval

from nlpexp.data.language import is_unspaced
from nlpexp.data.sources import find_files, open_files
from nlpexp.data.text import read_lines
from nlpexp.errors import ConfigError, DataError
from nlpexp.io.outputs import JSON, JSON_LINES, TABLES, Output
from nlpexp.io.reads import note_read

if TYPE_CHECKING:
    from nlpexp.tasks.speech.ngrams import NgramModel

ENDINGS = (".arpa",)
MANIFESTS = (*JSON, *JSON_LINES, *TABLES, ".xlsx", ".parquet")
LINES_TO_TELL = 1000  # whether the text has spaces


@dataclass(kw_only=True)
class Building:
    input: str
    output: str
    order: Annotated[int, Interval(ge=2, le=6)] | None = None  # as KenLM reads them
    units: Literal["auto", "words", "characters"] = "auto"
    run: str | None = None
    encoding: str | None = None

    def build(self) -> "NgramModel":
        output, files = Output(self.output, ENDINGS), find_files(self.input, "input")
        from nlpexp.tasks.speech.language_model import estimate

        with output.apart_from_inputs():
            note_read(files)
            texts = map(self._normaliser(), (text for file in files for text in self._texts(file)))
            first = list(islice(texts, LINES_TO_TELL))
            units = self.units if self.units != "auto" else "characters" if is_unspaced(first) else "words"
            model = estimate(chain(first, texts), units, self.order)
        with output.open() as file:
            model.write(file)
        return model

    def _normaliser(self) -> Callable[[str], str]:
        from nlpexp.tasks.speech.vocabulary import normalise

        if self.run is None:
            return partial(normalise, case="lower", kept="'")
        from nlpexp.inference.ready_made import open_model
        from nlpexp.tasks.speech.transcribing import Transcribing

        if not isinstance(task := open_model(Path(self.run)).task, Transcribing):
            raise ConfigError(f"run={self.run} is of task={task.name}. Name one of task=speech, or drop it.")
        return task.plain

    def _texts(self, file: Path) -> Iterator[str]:
        if file.suffix.lower() not in MANIFESTS:
            yield from (line for _, line in read_lines(file, self.encoding))
            return
        from nlpexp.tasks.speech.records import FIELDS

        [text] = (field for field in FIELDS if field.name == "text")
        for table in open_files([str(file)], FIELDS, key="input", format="auto", encoding=self.encoding, names=()):
            if (
                column := next((own for own in table.columns if own.lower() in (text.name, *text.aliases)), None)
            ) is None:
                raise DataError(f"{file} has no column named text or sentence. Add one, or give a .txt file.")
            for row in table.rows:
                row.require_sound()
                yield str(row.values.get(column) or "")
