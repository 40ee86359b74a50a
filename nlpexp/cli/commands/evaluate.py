"""`nlpexp evaluate`"""

import json
from collections.abc import Sequence

from nlpexp.cli.arguments import ON_FILE_HELP, parse_keys
from nlpexp.cli.terminal import Terminal
from nlpexp.launch.inference import Evaluate

HELP = f"""Print a saved run's scores on a labelled file, as flat JSON.

    run=DIR         a run folder, an export, or a trained model of the hub
    input=FILE      a path or glob
    output=FILE     also write the scores there
    metrics=[A,B]   more scores, through the evaluate library{ON_FILE_HELP}"""


def main(arguments: Sequence[str]) -> None:
    work = parse_keys(Evaluate, "evaluate", arguments, HELP)
    if (scores := work.start(Terminal())) is not None:
        print(json.dumps(scores, ensure_ascii=False, indent=2))
