"""`nlpexp lm`"""

from collections.abc import Sequence

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import err, out
from nlpexp.io.outputs import Output
from nlpexp.runs.language_model import ENDINGS, Building

HELP = """Build an n-gram language model, smoothed by Kneser-Ney, for task.language_model.

    input=FILE     a sentence on each line, or a manifest with a text column: a path or glob
    output=FILE    in the ARPA format
    order=N        from 2 to 6; by default 3 for words, and 5 for characters
    units=auto     words or characters; auto takes characters for a script without spaces
    run=DIR        normalise the text as this run's transcripts are; by default to lower case, without punctuation
    encoding=NAME  the input's encoding, if it is not UTF-8"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Building, "lm", arguments, HELP)
    model = work.build()
    grams = ", ".join(f"{size:,}" for size in model.sizes)
    (err if Output(work.output, ENDINGS).is_stream else out).print(
        f"Wrote {work.output}, with {grams} n-grams of each length, from {model.sentences:,} sentences"
    )
