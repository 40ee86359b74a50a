"""Rank the training rows whose labels are most likely wrong. It takes train's overrides, and output=FILE."""

from collections.abc import Sequence
from pathlib import Path

from nlpexp.cli.arguments import config_files, override_parser, split_output
from nlpexp.cli.console import err, out
from nlpexp.cli.terminal import Terminal
from nlpexp.errors import ConfigError
from nlpexp.io.outputs import JSON, JSON_LINES, TABLES, Output
from nlpexp.io.reads import note_read
from nlpexp.studies.suspects import find_suspects


def main(arguments: Sequence[str]) -> None:
    options = override_parser("suspects", __doc__).parse_intermixed_args(arguments)
    overrides, name = split_output(options.overrides)
    if name is None:
        raise ConfigError("nlpexp suspects needs output=FILE, for the ranked rows.")
    output = Output(name, (*JSON_LINES, *JSON, *TABLES))
    with output.apart_from_inputs():
        note_read(Path(item[1:]) for item in arguments if item.startswith("@"))
        rows = find_suspects(overrides, config_files(options), Terminal())
    from nlpexp.inference.predictions import write_rows  # with torch, for which a mistyped key should not wait

    with output.open() as stream:
        write_rows(stream, rows, output.ending)
    (err if output.is_stream else out).print(f"Wrote {len(rows):,} rows to {name}, the likeliest mistake first")
