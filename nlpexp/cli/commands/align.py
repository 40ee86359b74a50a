"""`nlpexp align`"""

from collections.abc import Sequence

from nlpexp.cli.arguments import ON_FILE_HELP, parse_keys
from nlpexp.cli.console import err, out
from nlpexp.cli.terminal import Terminal
from nlpexp.launch.inference import Align

HELP = f"""Give each word of a known transcript its times.

    run=DIR         a run of task=speech, its export, or a CTC model of the hub
    input=FILE      a manifest with audio and text
    output=FILE     the rows of predict; or by its ending .srt, .vtt or .ctm
    segments=false  true cuts the recordings into a manifest to train on, and marks the doubtful parts{ON_FILE_HELP}"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Align, "align", arguments, HELP)
    if (count := work.start(Terminal())) is not None:
        (err if (output := work.target()) and output.is_stream else out).print(
            f"Wrote {count:,} {'segments' if work.segments else 'aligned transcripts'} to {work.output}"
        )
