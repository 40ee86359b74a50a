"""`nlpexp predict`"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.cli.saved_run import SHARED_HELP, RunKeys, open_run
from nlpexp.data.files import write_text
from nlpexp.errors import ConfigError, suggest

if TYPE_CHECKING:
    from nlpexp.training.world import World


@dataclass(kw_only=True)
class Keys(RunKeys):
    __doc__ = f"""Write a saved run's prediction for each input, in input order.

    run=DIR         a run folder
    input=FILE      a path or glob, in a training format or as raw text with an input a line
    output=FILE     JSON Lines, or CSV if the name ends in .csv
    layout=NAME     another layout that the task offers, such as clue or lists{SHARED_HELP}"""

    layout: str = "rows"


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "predict", arguments)
    if not keys.output:
        raise ConfigError("nlpexp predict needs output=FILE.")
    keys.launch("predict")


def work(keys: dict[str, Any], world: "World", _engine: object) -> None:
    from nlpexp.runs.predictions import write_predictions

    predictor, tables = open_run(keys, world)
    layouts, output = predictor.task.layouts(), Path(keys["output"])
    if keys["layout"] not in ("rows", *layouts):
        raise ConfigError(
            f"layout={keys['layout']} is not one of this task's. {suggest(keys['layout'], ['rows', *layouts])}"
        )
    rows = (row for _, row in predictor.stream(tables))
    if not world.is_main:
        deque(rows, maxlen=0)  # this process's share of the work
        return
    if keys["layout"] == "rows":
        count = write_predictions(output, rows)
    else:
        count = len(held := list(rows))
        write_text(output, layouts[keys["layout"]](held))
    out.print(f"Wrote {count:,} predictions to {output}")
