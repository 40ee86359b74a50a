"""Build the cache of encoded examples and show the first ones. It takes train's overrides.

output=FILE gets every record as it was read, as JSON Lines that nlpexp reads again.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from nlpexp.cli.arguments import config_files, override_parser, split_output
from nlpexp.cli.console import out
from nlpexp.config.stored import resolve
from nlpexp.io.outputs import JSON, JSON_LINES, Output
from nlpexp.io.reads import note_read
from nlpexp.launch.training import check
from nlpexp.runs.as_read import AsRead

SHOWN = 5


def main(arguments: Sequence[str]) -> None:
    options = override_parser("prepare", __doc__).parse_intermixed_args(arguments)
    overrides, file = split_output(options.overrides)
    output, records = None if file is None else Output(file, (*JSON_LINES, *JSON)), AsRead()
    with output.apart_from_inputs() if output else nullcontext():
        note_read(Path(item[1:]) for item in arguments if item.startswith("@"))
        prepared = check(resolve(overrides, config_files(options)), records.add if output else None)

    prepared.log_findings()
    if output:
        count = records.write(output, prepared)
        if output.is_stream:  # its reader wants the rows alone
            return
        out.print(f"Wrote {count:,} records to {file}")
    for name, split in prepared.splits.items():
        out.print(f"{name}: {len(split.examples):,} encoded examples, {split.examples.lengths.sum():,} tokens")
    examples = prepared.splits["train"].examples
    for example in examples.take(range(min(SHOWN, len(examples)))):
        out.print(f"\n{prepared.task.show(example)}")
