"""`nlpexp search`"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from pydantic import PositiveInt

import nlpexp
from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.commands.index import EMBEDDING_HELP, Embedding
from nlpexp.cli.console import err, out
from nlpexp.errors import ConfigError
from nlpexp.io.outputs import JSON, JSON_LINES, TABLES, Output

HELP = f"""Find the nearest notes of an index, and write a row for each query.

    index=DIR        made by nlpexp index
    query=TEXT       or else
    input=FILE       notes, or raw text with a query a line
    k=10             notes for each query
    output=FILE      JSON Lines, or by its ending .json, .csv or .tsv; by default JSON Lines on standard output
    task.KEY=VALUE   task.lexical_weight and task.link_weight change the ranking{EMBEDDING_HELP}"""


@dataclass(kw_only=True)
class Keys(Embedding):
    index: str
    query: str | None = None
    k: PositiveInt = 10
    output: str | None = None
    task: dict[str, Any] = field(default_factory=dict)


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "search", arguments, HELP)
    if (keys.input is None) == (not (keys.query or "").strip()):
        raise ConfigError("nlpexp search needs either query=TEXT or input=FILE. See nlpexp search --help.")
    output = None if keys.output is None else Output(keys.output, (*JSON_LINES, *JSON, *TABLES))
    from nlpexp.inference.predictions import write_rows  # with torch, for which a mistyped key should not wait

    with output.apart_from_inputs() if output else nullcontext():
        index = nlpexp.load_index(keys.index, task=keys.task, **keys.loading())
        rows = index.search_tables(keys.tables(index) if keys.input else index.model.tables_of([keys.query]), keys.k)
        with output.open() if output else nullcontext(sys.stdout) as stream:
            count = write_rows(stream, rows, output.ending if output else "")
    if output:
        (err if output.is_stream else out).print(f"Wrote the nearest notes of {count:,} queries to {keys.output}")
