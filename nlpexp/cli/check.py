"""Check the config and the data without loading weights. It takes train's overrides; output=FILE gets the report."""

from collections.abc import Sequence
from pathlib import Path

from nlpexp.cli.arguments import override_parser
from nlpexp.cli.console import out
from nlpexp.data.files import write_json
from nlpexp.runs import nodes
from nlpexp.runs.config import compose


def main(arguments: Sequence[str]) -> None:
    options = override_parser("check", __doc__).parse_intermixed_args(arguments)
    outputs = [item for item in options.overrides if item.startswith("output=")]
    config = compose([item for item in options.overrides if item not in outputs], options.config_dir)

    from nlpexp.runs.preparation import prepare

    prepared = prepare(config)
    for name in ("launcher", "optimizer", "scheduler", "logger"):
        nodes.build(config, name)
    prepared.log_findings()
    if outputs:
        write_json(Path(outputs[-1].partition("=")[2]), prepared.report())
    out.print("The config and the data are fit for training.")
