"""`nlpexp suggest`"""

from collections.abc import Sequence

from nlpexp.cli.arguments import ON_FILE_HELP, parse_keys
from nlpexp.cli.console import err, out
from nlpexp.cli.terminal import Terminal
from nlpexp.launch.inference import Suggest

HELP = f"""Write the inputs that are most worth labelling, best first, with the run's guesses filled in.

    run=DIR         a run of a classifier or a tagger
    input=FILE      a path or glob, as for predict; rows that have a label, here or in the run, are left out
    output=FILE     JSON Lines, or by its ending .json, .csv or .tsv
    k=100           how many
    random_share=0.1  of them are drawn at random, and marked so; only those count for the next run's score
    candidates=20000  of a larger input, a sample of this size is looked at
    layout=NAME     label_studio or doccano, to label them there
    from_name=NAME  for Label Studio, the name of the project's control; to_name is that of its text{ON_FILE_HELP}"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Suggest, "suggest", arguments, HELP)
    if (count := work.start(Terminal())) is not None:
        (err if (output := work.target()) and output.is_stream else out).print(
            f"Wrote {count:,} rows to {work.output}. Their labels are guesses: correct them, keep the column "
            "suggested_as, and add the file to dataset.train."
        )
