"""Print the versions, the devices, what a run would use here, and what each extra lacks. It takes train's overrides."""

from collections.abc import Sequence

from nlpexp.cli.arguments import config_files, override_parser
from nlpexp.config.stored import resolve


def main(arguments: Sequence[str]) -> None:
    options = override_parser("doctor", __doc__).parse_intermixed_args(arguments)
    spec = resolve(options.overrides, config_files(options))
    from nlpexp.runs.diagnosis import diagnose  # late, so that a mistake is answered at once

    for title, lines in diagnose(spec).items():
        print(title, *(f"  {name:13} {text}" for name, text in lines.items()), sep="\n")
