"""`nlpexp predict`"""

from collections.abc import Sequence

from nlpexp.cli.arguments import ON_FILE_HELP, parse_keys
from nlpexp.cli.console import out
from nlpexp.cli.terminal import Terminal
from nlpexp.launch.inference import Predict

HELP = f"""Write a saved run's prediction for each input, in input order.

    run=DIR         a run folder
    input=FILE      a path or glob, in a training format or as raw text with an input a line
    output=FILE     JSON Lines, or CSV if the name ends in .csv; embeddings go beside it, as .npy
    layout=NAME     another layout that the task offers, such as clue, lists or generation_tags{ON_FILE_HELP}"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Predict, "predict", arguments, HELP)
    if (count := work.start(Terminal())) is not None:
        out.print(f"Wrote {count:,} predictions to {work.output}")
