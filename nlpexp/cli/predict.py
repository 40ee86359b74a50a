"""`nlpexp predict`"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.console import out
from nlpexp.cli.saved_run import SHARED_HELP, RunKeys, open_run
from nlpexp.data.files import write_text
from nlpexp.errors import ConfigError, suggest

if TYPE_CHECKING:
    from nlpexp.training.inference import Predicted
    from nlpexp.training.world import World


@dataclass(kw_only=True)
class Keys(RunKeys):
    __doc__ = f"""Write a saved run's prediction for each input, in input order.

    run=DIR         a run folder
    input=FILE      a path or glob, in a training format or as raw text with an input a line
    output=FILE     JSON Lines, or CSV if the name ends in .csv; embeddings go beside it, as .npy
    layout=NAME     another layout that the task offers, such as clue, lists or generation_tags{SHARED_HELP}"""

    layout: str = "rows"


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "predict", arguments)
    if not keys.output:
        raise ConfigError("nlpexp predict needs output=FILE.")
    keys.launch("predict")


def work(keys: dict[str, Any], world: "World", _engine: object) -> None:
    from nlpexp.runs.predictions import write_predictions, write_vectors

    predictor, tables = open_run(keys, world)
    layouts, output = predictor.task.layouts(), Path(keys["output"])
    if keys["layout"] not in ("rows", *layouts):
        raise ConfigError(
            f"layout={keys['layout']} is not one of this task's. {suggest(keys['layout'], ['rows', *layouts])}"
        )
    parts = predictor.stream(tables)
    if not world.is_main:
        deque(parts, maxlen=0)  # this process's share of the work
        return

    def each_part() -> Iterator["Predicted"]:
        for part in parts:  # a task with embeddings has only one
            write_vectors(output.with_suffix(".npy"), part)
            yield part

    if keys["layout"] == "rows":
        count = write_predictions(output, (row for part in each_part() for row in part.rows))
    else:
        held = list(each_part())
        count = len(rows := [row for part in held for row in part.rows])
        write_text(output, layouts[keys["layout"]]([record for part in held for record in part.records], rows))
    out.print(f"Wrote {count:,} predictions to {output}")
