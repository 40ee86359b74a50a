"""`nlpexp predict`"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.cli.saved_run import SHARED_HELP, RunKeys, open_run
from nlpexp.errors import ConfigError

if TYPE_CHECKING:
    from nlpexp.training.world import World


@dataclass(kw_only=True)
class Keys(RunKeys):
    __doc__ = f"""Write a saved run's prediction for each input, in input order.

    run=DIR         a run folder
    input=FILE      a path or glob, in a training format or as raw text with an input a line
    output=FILE     JSON Lines, or CSV if the name ends in .csv{SHARED_HELP}"""


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "predict", arguments)
    if not keys.output:
        raise ConfigError("nlpexp predict needs output=FILE.")
    keys.launch("predict")


def work(keys: dict[str, Any], world: "World", _engine: object) -> None:
    from nlpexp.runs.predictions import write_predictions

    predictor, tables = open_run(keys, world)
    rows = (row for _, row in predictor.stream(tables))
    if world.is_main:
        out.print(f"Wrote {write_predictions(Path(keys['output']), rows):,} predictions to {keys['output']}")
    else:
        deque(rows, maxlen=0)  # this process's share of the work
