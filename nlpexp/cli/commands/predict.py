"""`nlpexp predict`"""

from collections.abc import Sequence

from nlpexp.cli.arguments import ON_FILE_HELP, parse_keys
from nlpexp.cli.console import err, out
from nlpexp.cli.terminal import Terminal
from nlpexp.launch.inference import Predict

HELP = f"""Write a saved run's prediction for each input, in input order.

    run=DIR         a run folder, an export, or a trained model of the hub
    input=FILE      a path or glob, in a training format or as raw text with an input a line
    output=FILE     JSON Lines, or by its ending .json, .csv or .tsv; embeddings go beside it, as .npy
                    for speech also .srt, .vtt or .ctm
    explain=true    for a classifier, the words that weighed most; a text of n words costs n more predictions
    probabilities=false   a classifier's label and confidence alone, which is much faster for many classes
    layout=NAME     label_studio, doccano or conll, to correct them there; or a task's own, such as clue
    from_name=NAME  for Label Studio, the name of the project's control; to_name is that of its text{ON_FILE_HELP}"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Predict, "predict", arguments, HELP)
    if (count := work.start(Terminal())) is not None:
        # A pipe's reader wants the rows alone.
        (err if (output := work.target()) and output.is_stream else out).print(
            f"Wrote {count:,} predictions to {work.output}"
        )
