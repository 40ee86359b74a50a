"""`nlpexp lm`"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import err, out
from nlpexp.data.sources import find_files
from nlpexp.errors import ConfigError
from nlpexp.io.outputs import Output
from nlpexp.io.reads import note_read


@dataclass(kw_only=True)
class Keys:
    """Build an n-gram language model, smoothed by Kneser-Ney, for task.language_model.

    input=FILE     a sentence on each line, or a manifest with a text column: a path or glob
    output=FILE    in the ARPA format
    order=N        from 2 to 6; by default 3 for words, and 5 for characters
    units=auto     words or characters; auto takes characters for a script without spaces
    run=DIR        normalise the text as this run's transcripts are; by default to lower case, without punctuation
    encoding=NAME  the input's encoding, if it is not UTF-8
    """

    input: str
    output: str
    order: Annotated[int, Interval(ge=2, le=6)] | None = None  # as KenLM reads them
    units: Literal["auto", "words", "characters"] = "auto"
    run: str | None = None
    encoding: str | None = None


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "lm", arguments)
    output, files = Output(keys.output, (".arpa",)), find_files(keys.input, "input")

    from nlpexp.tasks.speech.lm_text import estimate_from_files

    with output.apart_from_inputs():
        note_read(files)
        normalise = None if keys.run is None else _normaliser_of(keys.run)
        model = estimate_from_files(files, normalise, units=keys.units, order=keys.order, encoding=keys.encoding)
    with output.open() as file:
        model.write(file)
    grams = ", ".join(f"{size:,}" for size in model.sizes)
    (err if output.is_stream else out).print(
        f"Wrote {keys.output}, with {grams} n-grams of each length, from {model.sentences:,} sentences"
    )


def _normaliser_of(run: str) -> Callable[[str], str]:
    from nlpexp.inference.ready_made import open_model
    from nlpexp.tasks.speech import Speech

    if not isinstance(task := open_model(Path(run)).task, Speech):
        raise ConfigError(f"run={run} is of task={task.name}. Name one of task=speech, or drop it.")
    return task.transcriber.plain
