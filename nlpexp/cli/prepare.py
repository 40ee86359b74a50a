"""Build the cache of encoded examples and show the first ones. It takes train's overrides."""

from collections.abc import Sequence

from nlpexp.cli.arguments import override_parser
from nlpexp.cli.console import out
from nlpexp.launch.training import check
from nlpexp.runs.stored import resolve

SHOWN = 5


def main(arguments: Sequence[str]) -> None:
    options = override_parser("prepare", __doc__).parse_intermixed_args(arguments)
    prepared = check(resolve(options.overrides, options.config_dir))
    from nlpexp.tasks.protocols import Checking  # with torch, for which a mistyped key should not wait

    prepared.log_findings()
    for name, split in prepared.splits.items():
        out.print(f"{name}: {len(split.examples):,} encoded examples, {split.examples.lengths.sum():,} tokens")
    examples = prepared.splits["train"].examples
    for example in examples.take(range(min(SHOWN, len(examples)))):
        out.print(f"\n{Checking.of(prepared.task).show(example)}")
